"""Write results as JSON, a Markdown table and a chart."""

import json
import platform
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import joblib
import psutil

from benchmarks.chart import draw_chart
from benchmarks.spec import BenchmarkCase, Competitor, Record, Result

_LEFT_ALIGNED_COLUMNS = ("Case", "Competitor", "Note")


def create_records(results: Sequence[tuple[BenchmarkCase, Competitor, Result]]) -> list[Record]:
    """Flatten `results`, and add each time's ratio to its baseline's."""
    baselines: dict[str, Result] = {}
    records = []
    for case, competitor, result in results:
        baselines.setdefault(case.name, result)
        baseline = baselines.get(case.baseline_case or case.name)
        ratio = None
        if baseline and baseline.status == "done" and baseline.seconds and result.seconds:
            ratio = result.seconds / baseline.seconds
        names = {"cell": case.name, "contender": competitor.name}
        job = asdict(competitor.resolve_job(case.job))
        records.append(names | asdict(result) | {"ratio": ratio, "job": job})
    return records


def write_report(records: list[Record], stem: Path, scale: float) -> str:
    """Write `stem`.json, `stem`.md and `stem`.png, and return the Markdown."""
    versions = sorted({record["version"] for record in records} - {""})
    environment = f"{_describe_machine()}; {', '.join(versions)}"
    if scale != 1:
        environment += f"; rows scaled by {scale:g}"
    markdown = f"## {stem.name}\n\n{environment}.\n\n{format_records(records)}"
    stem.parent.mkdir(parents=True, exist_ok=True)
    report = {"setting": environment, "results": records}
    Path(f"{stem}.json").write_text(json.dumps(report, indent=1))
    Path(f"{stem}.md").write_text(markdown, encoding="utf-8")
    draw_chart(records, Path(f"{stem}.png"))
    return markdown


def format_records(records: list[Record]) -> str:
    """Return a Markdown table with one row per record. Only a case's first row has its name."""
    columns = {title: [*map(formatter, records)] for title, formatter in _FORMATTERS.items()}
    names = columns["Case"]
    columns["Case"] = [
        "" if name == previous else name
        for previous, name in zip(["", *names], names, strict=False)
    ]
    return format_table(columns)


def format_table(columns: dict[str, list[str]]) -> str:
    """Return `columns` as a Markdown table, omitting those that are empty."""
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    alignments = ["---" if title in _LEFT_ALIGNED_COLUMNS else "--:" for title in columns]
    rows = [[*columns], alignments, *zip(*columns.values(), strict=True)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def format_time(record: Record) -> str:
    """Return the record's duration, or its status if it has none."""
    if record["seconds"] is None:
        return record["status"]
    return _get_bound_prefix(record) + _format_duration(record["seconds"])


def format_ratio(record: Record) -> str:
    if not record["ratio"]:
        return ""
    return f"{_get_bound_prefix(record)}{_format_number(record['ratio'])}x"


def _format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, unit_seconds in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= unit_seconds:
            return f"{_format_number(seconds / unit_seconds)} {unit}"
    return f"{_format_number(seconds * 1e6)} µs"


def _format_number(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def _get_bound_prefix(record: Record) -> str:
    return "> " if record["status"] == "timed out" else ""


def _format_field(key: str, template: str, record: Record) -> str:
    return "" if record[key] is None else template.format(record[key])


_FORMATTERS: dict[str, Callable[[Record], str]] = {
    "Case": partial(_format_field, "cell", "{}"),
    "Competitor": partial(_format_field, "contender", "{}"),
    "Time": format_time,
    "Ratio": format_ratio,
    "Read time": lambda record: _format_duration(record["read_seconds"]),
    "Peak bytes per cell": partial(_format_field, "peak_bytes_per_cell", "{:,.1f}"),
    "Held-out score": partial(_format_field, "score", "{:.4f}"),
    "SD over seeds": partial(_format_field, "score_spread", "{:.4f}"),
    "Leaves": partial(_format_field, "n_leaves", "{:,}"),
    "Note": lambda record: record["note"].replace("|", "\\|"),
}


def _describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu_models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    cpu_model = next(cpu_models, platform.machine())
    memory_gib = psutil.virtual_memory().total / 2**30
    return f"{joblib.cpu_count()} cores of {cpu_model}, {memory_gib:.0f} GiB"
