"""The command line. Commands import NumPy and other layers lazily, so `--help` is fast."""

from exactree.cli.app import main

__all__ = ["main"]
