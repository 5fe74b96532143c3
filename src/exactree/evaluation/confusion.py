"""The confusion matrix, and the error rate that follows from it."""

import math

import numpy as np
import pyarrow as pa

from exactree.data import Target
from exactree.data.conversion import build_arrow_table, from_storage_values, to_arrow


def sum_by_key(
    keys: np.ndarray, n_keys: int, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `keys`, which are below `n_keys`, and the total weight of each."""
    if n_keys > 4 * len(keys) + 1024:  # a dense histogram would be mostly empty
        distinct, inverse = np.unique(keys, return_inverse=True)
        return distinct, np.bincount(inverse, weights).astype(np.float64)
    distinct = np.flatnonzero(counts := np.bincount(keys))
    sums = counts if weights is None else np.bincount(keys, weights)
    return distinct, sums[distinct].astype(np.float64)


class ConfusionAccumulator:
    """Sums the weight of each pair of classes. An unseen class has the code `n_classes`."""

    def __init__(self, n_classes: int) -> None:
        self._n_classes = n_classes
        self._keys, self.weights = np.empty(0, np.int64), np.empty(0)
        self._weight_norms = [0.0, 0.0]  # of the correct rows, and of the misclassified rows

    def add_rows(
        self, actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
    ) -> None:
        n_keys = (self._n_classes + 1) * self._n_classes
        keys, sums = sum_by_key(
            actual.astype(np.int64) * self._n_classes + predicted, n_keys, weights
        )
        self._keys, self.weights = sum_by_key(
            np.append(self._keys, keys), n_keys, np.append(self.weights, sums)
        )
        # Dividing by the maximum keeps the squares from overflowing.
        scale = 1.0 if weights is None else float(weights.max()) or 1.0
        squares = np.bincount(
            actual != predicted, None if weights is None else (weights / scale) ** 2, 2
        )
        self._weight_norms = [*map(math.hypot, self._weight_norms, scale * np.sqrt(squares))]

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The actual and the predicted class of each entry of `weights`."""
        return np.divmod(self._keys, self._n_classes)

    def compute_error(self) -> tuple[float, float, float]:
        """Return the error rate, its standard error and the accuracy."""
        correct, wrong = np.bincount(np.not_equal(*self.pairs), self.weights, 2).tolist()
        total, (correct_norm, wrong_norm) = correct + wrong, self._weight_norms
        error, accuracy = wrong / total, correct / total
        return error, math.hypot(correct_norm * error, wrong_norm * accuracy) / total, accuracy

    def build_table(self, target: Target) -> pa.Table:
        names = pa.chunked_array(
            [from_storage_values(target.get_class_names(), pa.string()), pa.nulls(1, pa.string())]
        )
        actual, predicted = (names.take(to_arrow(codes)) for codes in self.pairs)
        return build_arrow_table({"actual": actual, "predicted": predicted, "weight": self.weights})
