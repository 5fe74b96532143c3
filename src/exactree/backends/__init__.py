"""The per-row kernels, implemented in NumPy, Numba and CUDA behind one interface."""

from exactree.backends.selection import (
    BACKEND_NAMES,
    create_backend,
    may_have_gpu,
    open_backend,
    prefers_gpu,
)

__all__ = ["BACKEND_NAMES", "create_backend", "may_have_gpu", "open_backend", "prefers_gpu"]
