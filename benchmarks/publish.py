"""Rewrite the tables and the chart of docs/benchmarks.md from each suite's last complete run."""

import json
import re
from collections import defaultdict
from pathlib import Path

from benchmarks.chart import draw_chart
from benchmarks.options import RESULTS_DIRECTORY
from benchmarks.report import format_ratio, format_table, format_time
from benchmarks.spec import Record

_SUITE_BLOCK = re.compile(r"(<!-- suite: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)

CaseRecords = dict[str, Record]  # one case's records, by competitor name


def publish_results(results_directory: Path, page: Path) -> None:
    """Rewrite each suite's block in `page`. A suite without a results file keeps its tables."""
    grid_records: list[Record] = []

    def rewrite_block(block: re.Match[str]) -> str:
        start_marker, suite, end_marker = block.groups()
        if not (path := results_directory / f"{suite}.json").exists():
            print(f"{path} does not exist, so the tables of suite {suite!r} are unchanged.")
            return block[0]
        records = json.loads(path.read_text())["results"]
        if suite.startswith("grid"):
            grid_records.extend(records)
        return "\n".join([start_marker, *_format_suite_tables(records), end_marker])

    text = _SUITE_BLOCK.sub(rewrite_block, page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")
    if grid_records:
        draw_chart(grid_records, page.parent / "images" / "grid.png")


def _format_suite_tables(records: list[Record]) -> list[str]:
    """Return one table per baseline (a case's first competitor), with one row per case."""
    cases: dict[str, CaseRecords] = defaultdict(dict)
    for record in records:
        if record["status"] != "skipped":
            cases[record["cell"]][record["contender"]] = record
    cases_by_baseline = defaultdict(list)
    for case in cases.values():
        cases_by_baseline[next(iter(case))].append(case)
    return [_format_case_table(baseline, group) for baseline, group in cases_by_baseline.items()]


def _format_case_table(baseline: str, cases: list[CaseRecords]) -> str:
    baseline_records = [case[baseline] for case in cases]
    peaks = [record["peak_bytes_per_cell"] for record in baseline_records]
    columns = {
        "Case": [record["cell"] for record in baseline_records],
        baseline: [format_time(record) + _format_score(record) for record in baseline_records],
        "Bytes per cell": ["" if peak is None else f"{peak:,.0f}" for peak in peaks],
    }
    for name in dict.fromkeys(name for case in cases for name in case if name != baseline):
        columns[name] = [_format_comparison(case[name]) if name in case else "" for case in cases]
    return format_table(columns)


def _format_comparison(record: Record) -> str:
    return (format_ratio(record) or format_time(record)) + _format_score(record)


def _format_score(record: Record) -> str:
    """Return "" for a case with one seed, as only cases with several compare scores."""
    score_std = record["score_spread"]
    return "" if score_std is None else f", {record['score']:.3f} ± {score_std:.3f}"


if __name__ == "__main__":
    publish_results(RESULTS_DIRECTORY, Path("docs/benchmarks.md"))
