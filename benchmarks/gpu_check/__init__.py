"""Verifies and times the CUDA backend on a GPU: `python -m benchmarks.gpu_check`."""
