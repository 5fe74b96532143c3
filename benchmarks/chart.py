"""A dot plot with one row per case: each competitor's time as a multiple of the baseline's."""

from pathlib import Path

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.spec import Record

_MARKERS = "osD^vP*X"


def draw_chart(records: list[Record], path: Path) -> None:
    """Plot the `records` that have a ratio, and save the figure to `path`."""
    records = [record for record in records if record["ratio"]]
    case_names = list(dict.fromkeys(record["cell"] for record in records))
    competitor_names = list(dict.fromkeys(record["contender"] for record in records))
    height = max(1.2 + 0.4 * len(case_names), 1 + 0.25 * len(competitor_names))
    figure = Figure(figsize=(10, height), layout="constrained")
    axes = figure.subplots()
    for index, name in enumerate(competitor_names):
        series = [record for record in records if record["contender"] == name]
        y_offset = 0.5 * ((index + 0.5) / len(competitor_names) - 0.5)  # keeps ties visible
        x = [record["ratio"] for record in series]
        y = [case_names.index(record["cell"]) + y_offset for record in series]
        color, marker = colormaps["tab10"](index % 10), _MARKERS[index % len(_MARKERS)]
        axes.plot(x, y, marker, color=color, label=name, markersize=7)
        for record, point in zip(series, zip(x, y, strict=True), strict=True):
            if record["status"] == "timed out":
                axes.annotate("→", point, (5, -3), textcoords="offset points", color=color)
    _configure_axes(axes, case_names)
    if competitor_names:
        figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=120)


def _configure_axes(axes: Axes, case_names: list[str]) -> None:
    axes.axvline(1, color="0.3", linewidth=1, zorder=0)
    axes.set(xscale="log", xlabel="Time, as a multiple of the baseline's (→ timed out)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks(range(len(case_names)), case_names)
    axes.set_ylim(max(len(case_names), 1) - 0.5, -0.5)
    for row in range(0, len(case_names), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=-1)
    axes.grid(axis="x", which="both", color="0.88")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
