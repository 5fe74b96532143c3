"""Benchmarks of exactree against other libraries. See `python -m benchmarks --help`."""
