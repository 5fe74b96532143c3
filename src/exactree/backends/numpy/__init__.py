"""The reference implementation of the kernels, as NumPy array operations."""

from exactree.backends.numpy.backend import NumpyBackend

__all__ = ["NumpyBackend"]
