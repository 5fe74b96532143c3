"""Numbers in the report's JSON."""

import math
from functools import partial
from typing import Any

import numpy as np

from exactree.explain.formatting import map_unique
from exactree.utils.strings import format_number

type JsonObject = dict[str, Any]


def format_numbers(numbers: np.ndarray, n_digits: int = 4) -> list[str]:
    """Return the text that the page displays, so that each of its parts rounds in the same way."""
    return map_unique(partial(format_number, n_digits=n_digits), numbers).tolist()


def round_numbers(numbers: np.ndarray, n_digits: int = 5) -> list[float | None]:
    """Round to more significant digits than the page displays. JSON has no infinity: use None."""

    def round_number(number: float) -> float | None:
        rounded = float(f"{number:.{n_digits}g}")
        return rounded if math.isfinite(rounded) else None

    return map_unique(round_number, numbers).tolist()
