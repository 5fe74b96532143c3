"""Run one case: fit a tree of depth 8 from Parquet on Numba. The time includes reading."""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.large.cases import CASES
from benchmarks.options import add_common_options


def main(args: list[str] | None = None) -> None:
    options = _create_parser().parse_args(args)
    with TemporaryDirectory() as work_directory:
        metrics = CASES[options.case](Path(work_directory), options.scale)
    lines = [f"| {options.case} | |", "|---|--:|"]
    lines += [f"| {name} | {_format_value(value)} |" for name, value in metrics.items()]
    options.output_directory.mkdir(parents=True, exist_ok=True)
    suffix = "" if options.scale == 1 else "-partial"
    stem = options.output_directory / f"large-{options.case}{suffix}"
    stem.with_suffix(".json").write_text(json.dumps(metrics, indent=1))
    stem.with_suffix(".md").write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.large", description=__doc__)
    parser.add_argument("case", choices=CASES)
    add_common_options(parser)
    return parser


def _format_value(value: object) -> str:
    return f"{value:,.2f}" if isinstance(value, float) else str(value)


if __name__ == "__main__":
    main()
