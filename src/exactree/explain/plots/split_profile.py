"""The four panels of a split profile."""

from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from exactree.data import Feature
from exactree.data.arrow_types import SECONDS_PER_DAY, get_tick_size
from exactree.explain.palette import MUTED_COLOR, SERIES_COLORS, TEXT_COLOR, compute_class_bars
from exactree.explain.plots.style import apply_style, create_figure, format_label
from exactree.explain.threshold_statistics import ThresholdStatistics
from exactree.utils.strings import pluralize

_MAX_BINS, _MAX_MARKERS = 60, 30
_BEST_COLOR = SERIES_COLORS[3]
_LINE_STYLES = {"left (below the threshold)": "-", "right": "--", "whole node": ":"}
_LEGEND_OPTIONS: Any = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}


@apply_style
def plot_profile(profile: ThresholdStatistics) -> Figure:
    figure = create_figure(9, 9.5)
    panels = figure.subplots(4, sharex=True)
    x = _to_axis_units(profile, profile.threshold_expansions[:, 0])
    _plot_histogram(panels[0], profile)
    _plot_values(panels[1], profile, x)
    _plot_impurities(panels[2], profile, x)
    _plot_gain(panels[3], profile, x)
    for axes in panels:
        axes.axvline(x[profile.best], color=_BEST_COLOR, lw=1, alpha=0.7)
        axes.grid(axis="y")
    for axes in panels[1:3]:
        handles = [Line2D([], [], color=TEXT_COLOR, ls=style) for style in _LINE_STYLES.values()]
        axes.legend(handles, _LINE_STYLES, **_LEGEND_OPTIONS)
    name = format_label(profile.feature.name, 50)
    _set_x_label(panels[3], profile.feature, name)
    title = f"{name} at node {profile.node}: {pluralize(profile.n_rows, 'row')}"
    if profile.n_missing:
        title += f", excluding {profile.n_missing:,} with a missing value"
    figure.suptitle(title, x=0.01, ha="left", size=13, weight="bold")
    return figure


def _is_date(feature: Feature) -> bool:
    return pa.types.is_timestamp(feature.type) or pa.types.is_date(feature.type)


def _to_axis_units(profile: ThresholdStatistics, storage_values: np.ndarray) -> np.ndarray:
    """Convert dates to days and other times to seconds, and clip infinities to the finite range."""
    finite = profile.values[np.isfinite(profile.values)]
    low, high = (finite[0], finite[-1]) if len(finite) else (0, 1)
    axis_unit = SECONDS_PER_DAY if _is_date(profile.feature) else 1
    scale = get_tick_size(profile.feature.type) / axis_unit
    return np.nan_to_num(storage_values, neginf=low, posinf=high) * float(scale)


def _set_x_label(axes: Axes, feature: Feature, name: str) -> None:
    if _is_date(feature):
        locator = dates.AutoDateLocator()
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        name += " (UTC)" * bool(getattr(feature.type, "tz", None))
    elif pa.types.is_temporal(feature.type):
        name += " (seconds)"
    axes.set_xlabel(name)


def _plot_histogram(axes: Axes, profile: ThresholdStatistics) -> None:
    values = _to_axis_units(profile, profile.values)
    edges = _compute_bin_edges(values)
    totals = profile.weights.sum(axis=1, keepdims=True)
    node_fractions = profile.weights.mean(axis=0) / totals.mean()
    fractions = np.vstack([node_fractions, profile.weights / totals])
    bars = compute_class_bars(profile.classes or ["rows"], fractions)
    bottom, handles = np.zeros(len(edges) - 1), []
    for color, weights in zip(bars.colors, (bars.fractions[1:] * totals).T, strict=True):
        top = bottom + np.histogram(values, edges, weights=weights)[0]
        handles.append(axes.stairs(top, edges, baseline=bottom, fill=True, color=color, lw=0))
        bottom = top
    axes.set(title="Histogram", ylabel="Rows, by weight")
    axes.yaxis.set_major_formatter("{x:,.12g}")
    if profile.classes is not None:
        labels = [format_label(name, 24) for name in bars.names]
        title = format_label(profile.target, 24)
        axes.legend(handles, labels, title=title, alignment="left", **_LEGEND_OPTIONS)


def _compute_bin_edges(values: np.ndarray) -> np.ndarray:
    """Make the bin width a multiple of the smallest step in `values`, to avoid aliasing."""
    steps, extent = np.diff(np.unique(values)), values[-1] - values[0]
    step = max(steps.min(), extent * 1e-9) if len(steps) else max(abs(values[0]), 1.0)
    width = step * max(np.ceil(extent / step / _MAX_BINS), 1)
    return values[0] - step / 2 + width * np.arange((extent + step / 2) // width + 2)


def _plot_values(axes: Axes, profile: ThresholdStatistics, x: np.ndarray) -> None:
    stacked = np.vstack([profile.value, profile.value_left, profile.value_right])
    bars = compute_class_bars(profile.classes or ["mean"], stacked)
    is_binary = len(bars.names) == 2
    first = int(is_binary)  # with two classes, the first's fraction is redundant
    for color, values in zip(bars.colors[first:], bars.fractions.T[first:], strict=True):
        _plot_sides(axes, x, values[1 : len(x) + 1], values[len(x) + 1 :], values[0], color)
    if profile.classes is None:
        axes.set_title(f"Mean of {format_label(profile.target, 40)}")
        return
    title = f"Fraction of {format_label(bars.names[1], 40)}" if is_binary else "Class fractions"
    axes.set_title(title)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _plot_impurities(axes: Axes, profile: ThresholdStatistics, x: np.ndarray) -> None:
    left, right = profile.impurity_left, profile.impurity_right
    _plot_sides(axes, x, left, right, profile.impurity, TEXT_COLOR)
    if profile.classes is None:
        axes.set(title="Variance")
    else:
        axes.set(title="Entropy", ylabel="Bits")


def _plot_sides(
    axes: Axes, x: np.ndarray, left: np.ndarray, right: np.ndarray, parent: float, color: str
) -> None:
    left_style, right_style, parent_style = _LINE_STYLES.values()
    axes.plot(x, left, ls=left_style, color=color, lw=1.4, marker=_select_marker(x))
    axes.plot(x, right, ls=right_style, color=color, lw=1.4, marker=_select_marker(x))
    axes.axhline(parent, ls=parent_style, color=color, lw=1.2)


def _plot_gain(axes: Axes, profile: ThresholdStatistics, x: np.ndarray) -> None:
    gain, best, is_regression = profile.gain, profile.best, profile.classes is None
    axes.plot(x, gain, color=MUTED_COLOR, lw=1.4, marker=_select_marker(x))
    axes.fill_between(x, gain, color=MUTED_COLOR, alpha=0.12, lw=0)
    label = f"maximum {gain[best]:.4g}\nat {profile._best_threshold_label}"
    axes.plot(x[best], gain[best], "o", color=_BEST_COLOR, markersize=7, label=label)
    axes.legend(**_LEGEND_OPTIONS)
    axes.set(title="Variance reduction" if is_regression else "Information gain")
    axes.set(ylabel="" if is_regression else "Bits", ylim=(0, gain[best] * 1.15 or 1))


def _select_marker(x: np.ndarray) -> str | None:
    return "." if len(x) <= _MAX_MARKERS else None
