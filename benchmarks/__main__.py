"""Benchmark exactree against the other tree libraries that are installed."""

import argparse
import re
import sys
from dataclasses import asdict, replace

from benchmarks.chart import draw_chart
from benchmarks.options import add_common_options
from benchmarks.report import create_records, format_time, write_report
from benchmarks.runner import run_cases
from benchmarks.spec import BenchmarkCase, Record
from benchmarks.suites import SUITES


def main(args: list[str] | None = None) -> int:
    """Return the exit status: 1 if any competitor failed, and otherwise 0."""
    parser = _create_parser()
    options = parser.parse_args(args)
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {min(unknown)!r}; choose from {', '.join(SUITES)}")
    selected = {
        suite: cases for suite in options.suites if (cases := _select_cases(suite, options))
    }
    if not selected:
        parser.error("no case matches --cell and --contender; see --list")
    if options.list:
        for suite, cases in selected.items():
            for case in cases:
                names = ", ".join(competitor.name for competitor in case.competitors)
                print(f"{suite}: {case.name}: {names}")
        return 0
    records = [
        record for suite, cases in selected.items() for record in _run_suite(suite, cases, options)
    ]
    if len(selected) > 1:
        draw_chart(records, options.output_directory / "together.png")
    return int(any(record["status"] == "failed" for record in records))


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", default=["headline"], help=f"any of {', '.join(SUITES)}"
    )
    parser.add_argument(
        "--cell",
        dest="case_pattern",
        type=re.compile,
        default="",
        help="run only the cases whose name matches this regular expression",
    )
    parser.add_argument(
        "--contender",
        dest="competitor_pattern",
        type=re.compile,
        default="",
        help="run only the competitors whose name matches this regular expression",
    )
    add_common_options(parser)
    parser.add_argument(
        "--timeout", type=float, help="seconds per competitor; overrides each case's timeout"
    )
    parser.add_argument(
        "--list", action="store_true", help="list the cases and their competitors, and exit"
    )
    return parser


def _select_cases(suite: str, options: argparse.Namespace) -> list[BenchmarkCase]:
    cases = [
        replace(
            case,
            competitors=tuple(
                competitor
                for competitor in case.competitors
                if options.competitor_pattern.search(competitor.name)
            ),
            timeout=options.timeout or case.timeout,
        )
        for case in SUITES[suite]
        if options.case_pattern.search(case.name)
    ]
    return [case for case in cases if case.competitors]


def _run_suite(suite: str, cases: list[BenchmarkCase], options: argparse.Namespace) -> list[Record]:
    results = []
    for case, competitor, result in run_cases(cases, options.scale):
        results.append((case, competitor, result))
        line = f"{case.name}: {competitor.name}: {format_time(asdict(result))} {result.note}"
        print(line.rstrip(), file=sys.stderr)
    is_filtered = options.case_pattern.pattern or options.competitor_pattern.pattern
    is_partial = is_filtered or options.scale != 1
    stem = options.output_directory / (f"{suite}-partial" if is_partial else suite)
    records = create_records(results)
    print(write_report(records, stem, options.scale))
    print(f"Wrote {stem}.md, .json and .png", file=sys.stderr)
    return records


if __name__ == "__main__":
    sys.exit(main())
