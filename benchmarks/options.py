"""The command-line options that the benchmark commands have in common."""

import argparse
from pathlib import Path

RESULTS_DIRECTORY = Path("build/benchmarks")


def add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scale", type=float, default=1.0, help="multiplier for every row count")
    add_output_option(parser)


def add_output_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        dest="output_directory",
        type=Path,
        default=RESULTS_DIRECTORY,
        help="directory for the results",
    )
