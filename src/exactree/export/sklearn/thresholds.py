"""Converts `x < t` to scikit-learn's `float32(x) <= t`."""

import numpy as np
import pyarrow as pa

from exactree.data import FeatureKind
from exactree.export.sklearn.features import FeatureLayout

_FLOAT32_INTEGER_LIMIT = 2**24  # float32 represents every integer up to this magnitude
_FLOAT32 = np.finfo(np.float32)


class ThresholdConverter:
    """Converts thresholds, and flags the features for which float32 is too narrow.

    If `matrix` is given, thresholds are adjusted so that its rows keep their branches.
    """

    def __init__(self, layout: FeatureLayout, matrix: np.ndarray | None) -> None:
        features = layout.model.schema.features
        self._has_thresholds_at_values = layout.model.metadata.has_thresholds_at_values
        self._sorted_values = None if matrix is None else np.sort(matrix.T[layout.feature_columns])
        is_numeric = np.array([feature.kind is FeatureKind.NUMERIC for feature in features])
        self._is_integer = is_numeric & [not pa.types.is_floating(each.type) for each in features]
        self._is_float64 = is_numeric & [feature.type == pa.float64() for feature in features]
        self.is_rounded = np.zeros(len(features), bool)  # values near a threshold may change branch
        self.is_merged = np.zeros(len(features), bool)  # a split's two values may round together

    @np.errstate(all="ignore")
    def convert_thresholds(self, feature: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        converted = np.nextafter(threshold, -np.inf)
        is_large = (threshold <= -_FLOAT32_INTEGER_LIMIT) | (threshold > _FLOAT32_INTEGER_LIMIT)
        is_rounded = self._is_integer[feature] & is_large
        is_rounded |= self._is_float64[feature] & (threshold < np.inf)
        feature, threshold = feature[is_rounded], threshold[is_rounded]
        # The value that a rule prints must keep its branch when it is rounded to float32.
        printed = converted[is_rounded] if self._has_thresholds_at_values else threshold
        is_merged = np.where(
            self._is_integer[feature], _merges_integers(threshold), _may_merge_floats(printed)
        )
        self.is_rounded[feature] = self.is_merged[feature[is_merged]] = True
        lower, higher = np.sort([printed, _round_to_float32(printed)], axis=0)
        adjusted = higher if self._has_thresholds_at_values else np.nextafter(lower, -np.inf)
        if self._sorted_values is not None:
            for index in np.unique(feature):
                mask, values = feature == index, self._sorted_values[index]
                adjusted[mask] = _adjust_to_values(adjusted[mask], threshold[mask], values)
        converted[is_rounded] = adjusted
        return converted


def _adjust_to_values(
    converted: np.ndarray, thresholds: np.ndarray, sorted_values: np.ndarray
) -> np.ndarray:
    """Move `converted` minimally, so that the values adjacent to `thresholds` keep their branch."""
    n_below = np.searchsorted(sorted_values, thresholds)
    below, above = _round_to_float32(np.append(sorted_values, np.nan)[[n_below - 1, n_below]])
    converted = np.fmax(converted, below)
    return np.where(above <= converted, np.nextafter(above, -np.inf), converted)


def _round_to_float32(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.float32).astype(np.float64)


def _merges_integers(thresholds: np.ndarray) -> np.ndarray:
    return _round_to_float32(np.ceil(thresholds) - 1) == _round_to_float32(np.ceil(thresholds))


def _may_merge_floats(thresholds: np.ndarray) -> np.ndarray:
    """A heuristic on `thresholds` alone, as a model does not store the adjacent training values."""
    magnitude = np.abs(thresholds)
    is_out_of_range = (magnitude > 0) & (magnitude < _FLOAT32.tiny) | (magnitude > _FLOAT32.max)
    # One ULP from a float32 is a rounded midpoint. A few ULPs suggest values that differ only in
    # their last digits.
    n_ulps = np.abs(thresholds - _round_to_float32(thresholds)) / np.spacing(magnitude)
    return is_out_of_range | (n_ulps > 1) & (n_ulps <= 8)
