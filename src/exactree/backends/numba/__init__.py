"""The kernels as compiled loops."""

from exactree.backends.numba import overloads  # noqa: F401  (registers what the kernels call)
from exactree.backends.numba.backend import NumbaBackend

__all__ = ["NumbaBackend"]
