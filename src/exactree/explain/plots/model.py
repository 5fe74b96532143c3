"""Plots of the tree, the feature importances and the pruning curve."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter

from exactree.explain.diagram import FONT_SIZE, Diagram
from exactree.explain.palette import LINE_COLOR, MUTED_COLOR, SERIES_COLORS, TEXT_COLOR
from exactree.explain.plots.style import apply_style, create_figure, format_label
from exactree.explain.pruning_curve import PruningCurve
from exactree.explain.validation import check_limit
from exactree.model import Model
from exactree.utils.strings import format_percent

_PIXELS_PER_INCH = 96
_MAX_MARKERS = 40  # on one curve
_MAX_LINEAR_AXIS_LEAVES = 40


@apply_style
def plot_tree(diagram: Diagram) -> Figure:
    """The figure has the size of `diagram`, so the font size is constant."""
    figure = create_figure(diagram.width / _PIXELS_PER_INCH, diagram.height / _PIXELS_PER_INCH)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, diagram.width), ylim=(diagram.height, 0))
    axes.set_axis_off()
    axes.add_collection(LineCollection(diagram.lines, colors=LINE_COLOR, linewidths=0.9, zorder=0))
    for x, y, width, height, fill, outline, radius in diagram.rectangles:
        shape = f"round,pad=0,rounding_size={radius}"
        axes.add_artist(FancyBboxPatch((x, y), width, height, shape, fc=fill, ec=outline, lw=0.8))
    size = 0.95 * FONT_SIZE * 72 / _PIXELS_PER_INCH  # Matplotlib's default font is wide
    for x, y, text, color, is_bold in diagram.texts:
        axes.text(x, y, text, color=color, size=size, weight="bold" if is_bold else "normal")
    return figure


@apply_style
def plot_importances(model: Model, max_features: int | None) -> Figure:
    check_limit("max_features", max_features, 1)
    importances = model.compute_importances()
    order = np.argsort(-importances, kind="stable")[:max_features]
    names = [format_label(model.schema.features[index].name, 40) for index in order]
    figure = create_figure(7, 1.1 + 0.28 * len(order))
    axes = figure.subplots()
    bars = axes.barh(range(len(order)), importances[order], 0.7, color=SERIES_COLORS[0])
    axes.bar_label(bars, fmt=format_percent, padding=4, color=MUTED_COLOR, size=9)
    axes.set_yticks(range(len(order)), names, color=TEXT_COLOR)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    title = "Importances"
    if len(order) < len(importances):
        title += f": the first {len(order):,} of {len(importances):,}"
    axes.set(xlim=(0, importances.max() * 1.12 or 1), ylim=(len(order) - 0.4, -0.6))
    credit = ", with credit to surrogate splits" if model.credits_surrogates else ""
    axes.set(title=title, xlabel=f"Fraction of the total impurity decrease{credit}")
    return figure


@apply_style
def plot_pruning(curve: PruningCurve) -> Figure:
    figure = create_figure(7.5, 4.4)
    axes, x, n_leaves = figure.subplots(), curve.n_leaves, curve.current_n_leaves
    marker = "o" if len(x) <= _MAX_MARKERS else None
    for (name, error, standard_error), color in zip(curve.series, SERIES_COLORS, strict=False):
        label = name if standard_error is None else f"{name}, ± 1 standard error"
        axes.plot(x, error, color=color, marker=marker, markersize=3.5, label=label)
        if standard_error is not None:
            low, high = error - standard_error, error + standard_error
            axes.fill_between(x, low, high, color=color, alpha=0.2, lw=0)
    if (threshold := curve.one_se_threshold) is not None:
        label = "minimum + 1 standard error"
        axes.axhline(threshold, color=MUTED_COLOR, ls="--", lw=1, label=label)
    axes.axvline(n_leaves, color=TEXT_COLOR, ls=":", lw=1.2, label=f"this tree: {n_leaves:,}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if max(x[-1], n_leaves) > _MAX_LINEAR_AXIS_LEAVES:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if x[-1] < 3000 else (1,)))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:,.0f}")
    if curve.metric_name == "Error rate":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(title="Pruning curve", xlabel="Leaves", ylabel=curve.metric_name)
    axes.grid(axis="y")
    figure.legend(loc="outside lower center", ncols=2)
    return figure
