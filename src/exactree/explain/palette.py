"""The colors of diagrams and plots, and each node's stacked bar."""

from typing import NamedTuple

import numpy as np

from exactree.explain.formatting import TextArray, map_unique
from exactree.explain.tree_formatter import TreeFormatter

TEXT_COLOR = "#1c2430"
MUTED_COLOR = "#5d6878"
LINE_COLOR = "#b9c1cd"
GRID_COLOR = "#e7ebf0"
BACKGROUND_COLOR = "#ffffff"
# The first few are distinguishable with the common kinds of color blindness.
SERIES_COLORS = (
    *("#3b7dbf", "#e8853a", "#2f9e82", "#c2558b", "#d9b521"),
    *("#7a62b8", "#62bcdd", "#96613c", "#8aab3c"),
)
_OTHER_CLASSES_COLOR = "#9aa3b0"
_MAX_FILL_OPACITY = 0.26


class StackedBars(NamedTuple):
    names: list[str]
    colors: list[str]
    fractions: np.ndarray  # (n, len(names)): each bar's segment lengths, which sum to at most 1


def compute_class_bars(names: list[str], fractions: np.ndarray) -> StackedBars:
    """Return a bar per row. If colors run out, the rarest classes of `fractions[0]` are merged."""
    if len(names) <= len(SERIES_COLORS):
        return StackedBars(names=names, colors=[*SERIES_COLORS[: len(names)]], fractions=fractions)
    frequent = np.sort(np.argsort(-fractions[0], kind="stable")[: len(SERIES_COLORS)])
    remainder = np.maximum(1 - fractions[:, frequent].sum(axis=1), 0)
    others = np.delete(np.arange(len(names)), frequent)
    others_name = names[others[0]] if len(others) == 1 else f"{len(others):,} others"
    return StackedBars(
        names=[*(names[code] for code in frequent), others_name],
        colors=[*SERIES_COLORS, _OTHER_CLASSES_COLOR],
        fractions=np.column_stack([fractions[:, frequent], remainder]),
    )


def compute_node_bars(formatter: TreeFormatter) -> StackedBars:
    """Return a bar per node. A regression bar spans the tree's minimum to maximum value."""
    if formatter.outputs:  # the bars show the first
        first = formatter.outputs[0]
        bars = compute_node_bars(first)
        return bars._replace(names=[f"{first.target_name}: {name}" for name in bars.names])
    value = formatter.tree.nodes.value
    if formatter.class_names:
        return compute_class_bars(formatter.class_names, value)
    low, high = formatter.display_values.min(), formatter.display_values.max()
    lengths = (formatter.display_values[:, None] / 2 - low / 2) / (
        high / 2 - low / 2 or 1
    )  # halved to avoid overflow
    n_digits = formatter.n_compact_digits
    name = f"value, from {low:.{n_digits}g} to {high:.{n_digits}g}"
    return StackedBars(names=[name], colors=[SERIES_COLORS[0]], fractions=lengths)


def compute_fill_colors(bars: StackedBars, nodes: np.ndarray | list[int]) -> TextArray:
    """Blend white with the color of each node's longest segment, more for a longer segment."""
    fractions = bars.fractions[nodes]
    rgb = np.array([[*bytes.fromhex(color[1:])] for color in bars.colors])
    opacity = _MAX_FILL_OPACITY * fractions.max(axis=1, keepdims=True) ** 2
    blended = np.rint(255 + (rgb[fractions.argmax(axis=1)] - 255) * opacity).astype(int)
    return map_unique("#{:06x}".format, blended @ [1 << 16, 1 << 8, 1])
