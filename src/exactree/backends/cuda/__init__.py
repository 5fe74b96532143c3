"""The backend for NVIDIA GPUs. CuPy is imported only when a backend is created."""

from exactree.backends.cuda.backend import CudaBackend
from exactree.backends.cuda.device import describe_device

__all__ = ["CudaBackend", "describe_device"]
