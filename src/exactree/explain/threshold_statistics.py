"""Row counts, impurities and gain at every candidate threshold of one feature in one node."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import entr

from exactree.data import Feature
from exactree.data.arrow_types import SECONDS_PER_DAY
from exactree.data.conversion import from_storage_values
from exactree.explain.formatting import format_thresholds, remove_float_noise


@dataclass(frozen=True, eq=False)
class ThresholdStatistics:
    """The data of a `SplitProfile`, which documents the fields. The plot imports only this."""

    feature: Feature
    target: str
    node: int
    classes: list[str] | None
    values: np.ndarray
    weights: np.ndarray
    threshold_expansions: np.ndarray
    n_left: np.ndarray
    n_rows: int
    n_missing: int
    value: np.ndarray
    value_left: np.ndarray
    value_right: np.ndarray
    impurity: float
    impurity_left: np.ndarray
    impurity_right: np.ndarray
    gain: np.ndarray

    @property
    def best(self) -> int:
        """The index of the first row of `table` that has the highest gain."""
        return int(self.gain.argmax())

    @property
    def best_threshold(self) -> str:
        """The threshold of row `best`, as exact text."""
        return next(iter(format_thresholds(self.feature, self.threshold_expansions[[self.best]])))

    @property
    def _best_threshold_label(self) -> str:
        is_float = pa.types.is_floating(self.feature.type)
        text = self.best_threshold
        return remove_float_noise(text, self.feature.type) if is_float else text

    @property
    def table(self) -> pa.Table:
        """An Arrow table with a row for each candidate threshold."""
        names = ["rows", "weight", "variance", "mean"]
        if self.classes is not None:
            names = ["rows", "weight", "entropy", *(f"share_{name}" for name in self.classes)]
        weight_left, weight_right = _compute_side_sums(self.weights.sum(axis=1))
        n_right = self.n_rows - self.n_left
        sides = {
            "left": (self.n_left, weight_left, self.impurity_left, *self.value_left.T),
            "right": (n_right, weight_right, self.impurity_right, *self.value_right.T),
        }
        columns = {
            f"{side}_{name}": column
            for side, side_columns in sides.items()
            for name, column in zip(names, side_columns, strict=True)
        }
        return pa.table({"threshold": self._build_threshold_column(), **columns, "gain": self.gain})

    def _build_threshold_column(self) -> pa.Array | np.ndarray:
        if not pa.types.is_temporal(arrow_type := self.feature.type):
            return self.threshold_expansions[:, 0] * self.feature.scale
        ticks = np.ceil(self.threshold_expansions).astype(np.int64).sum(axis=1)
        step = SECONDS_PER_DAY * 1000 if arrow_type == pa.date64() else 1
        return from_storage_values((-(-ticks // step) * step).tolist(), arrow_type)


def _compute_side_sums(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the prefix and suffix sums. Subtracting from the total would cancel a small side."""
    return values.cumsum(axis=0)[:-1], values[::-1].cumsum(axis=0)[-2::-1]


def compute_entropy_fields(
    value_index: np.ndarray, y: np.ndarray, weights: np.ndarray, n_classes: int
) -> dict[str, Any]:
    """Return the fields that depend on the target. `value_index` is each row's dense rank."""
    histogram = np.zeros((value_index.max() + 1, n_classes))
    np.add.at(histogram, (value_index, y), weights)
    fields: dict[str, Any] = {"weights": histogram}
    left, right = _compute_side_sums(histogram)
    child_entropy = 0.0
    for suffix, sums in (("", histogram.sum(axis=0)), ("_left", left), ("_right", right)):
        weight = sums.sum(axis=-1)
        fractions = fields[f"value{suffix}"] = sums / weight[..., None]
        entropy = fields[f"impurity{suffix}"] = entr(fractions).sum(axis=-1) / np.log(2)
        child_entropy += weight / histogram.sum() * entropy if suffix else 0
    return fields | {"gain": np.maximum(fields["impurity"] - child_entropy, 0)}


def compute_variance_fields(
    value_index: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    """Return the fields of `compute_entropy_fields`, for a regression."""
    mean, fractions = np.average(y, weights=weights), weights / weights.sum()
    # Central moments, as a large offset in `y` would cancel the variance.
    moments = np.column_stack(
        [np.bincount(value_index, fractions * (y - mean) ** power) for power in range(3)]
    )
    fields = {"weights": np.bincount(value_index, weights)[:, None], "value": np.array([mean])}
    fields["impurity"] = moments[:, 2].sum()
    left, right = _compute_side_sums(moments)
    for side, (fraction, total, squares) in (("left", left.T), ("right", right.T)):
        fields[f"value_{side}"] = (mean + total / fraction)[:, None]
        fields[f"impurity_{side}"] = np.maximum(squares / fraction - (total / fraction) ** 2, 0)
    difference = left[:, 1] / left[:, 0] - right[:, 1] / right[:, 0]
    return fields | {"gain": left[:, 0] * right[:, 0] * difference**2}
