"""Score the default models and their peers on held-out rows of 16 public tables."""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.options import add_output_option
from benchmarks.quality.models import FAMILIES
from benchmarks.quality.report import Reporter
from benchmarks.quality.trials import load_or_run_trial


def main(args: list[str] | None = None) -> None:
    options = _create_parser().parse_args(args)
    directory: Path = options.output_directory
    reporter = Reporter(
        get_result=partial(load_or_run_trial, cache_directory=directory / "quality-cache"),
        n_splits=options.n_splits,
    )
    families = options.families or [*FAMILIES]
    sections = [
        *map(reporter.format_scores, families),
        reporter.format_time_ratios(families),
        reporter.format_noise_costs(families),
    ]
    text = "\n\n".join(sections) + "\n"
    (directory / "quality.md").write_text(text, encoding="utf-8")
    print(text, end="")


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    parser.add_argument("families", nargs="*", choices=[*FAMILIES], help="by default, all")
    parser.add_argument("--splits", dest="n_splits", type=int, default=3, help="for each table")
    add_output_option(parser)
    return parser


if __name__ == "__main__":
    main()
