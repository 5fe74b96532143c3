"""The Matplotlib style and label format of every figure."""

from typing import Any

from matplotlib import pyplot
from matplotlib.figure import Figure

from exactree.explain.palette import GRID_COLOR, LINE_COLOR, MUTED_COLOR, TEXT_COLOR
from exactree.utils.strings import escape_unprintable, truncate_text

_STYLE: Any = {
    "text.parse_math": False,  # otherwise a name with two "$" is parsed as mathtext
    "text.usetex": False,
    "text.color": TEXT_COLOR,
    "font.size": 10,
    "figure.constrained_layout.use": True,
    "axes.edgecolor": LINE_COLOR,
    "axes.labelcolor": MUTED_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "grid.color": GRID_COLOR,
    "xtick.color": LINE_COLOR,
    "ytick.color": LINE_COLOR,
    "xtick.labelcolor": MUTED_COLOR,
    "ytick.labelcolor": MUTED_COLOR,
    "legend.frameon": False,
    "legend.fontsize": 9,
}

apply_style: Any = pyplot.rc_context(_STYLE)  # a decorator


def create_figure(width: float, height: float) -> Figure:
    return pyplot.figure(figsize=(width, height))


def format_label(name: str, max_length: int) -> str:
    return truncate_text(escape_unprintable(name), max_length)
