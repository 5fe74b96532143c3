"""Quantized sums by node. Weight, impurity and value are derived from them on demand."""

from dataclasses import dataclass

import numpy as np

from exactree.backends.base import Quantizer
from exactree.backends.criteria import Criterion
from exactree.backends.gain import compute_max_class_weight, compute_weight
from exactree.growth.weights import floor_log2
from exactree.utils.records import Records, SharedValue


@dataclass(eq=False)
class NodeStats(Records):
    """A quantized weight of 1 represents `weight_scale * 2**weight_exponent`."""

    sums: np.ndarray  # int64 (n_nodes, n_sums): class weights, or (weight, target sum)
    quantized_weight: np.ndarray  # int64
    weight_exponent: np.ndarray
    weight_limit: np.ndarray  # see `Weights.compute_precision_limit`
    weight_scale: SharedValue[float]
    l2_regularization: np.ndarray  # in units of quantized weight
    is_pure: np.ndarray

    @property
    def additive_sums(self) -> np.ndarray:
        """The int64 sums, by node, in which a parent equals the total of its children."""
        raise NotImplementedError

    def set_additive_sums(self, sums: np.ndarray) -> None:
        raise NotImplementedError

    @property
    def weight(self) -> np.ndarray:
        return np.ldexp(self.quantized_weight * self.weight_scale.value, self.weight_exponent)

    @property
    def impurity(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def value(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def weighted_impurity(self) -> np.ndarray:
        """weight * impurity, in the same quantized units as the node's gains."""
        raise NotImplementedError

    @property
    def gain_exponent(self) -> np.ndarray:
        """A quantized gain of 1 represents `weight_scale * 2**gain_exponent`."""
        raise NotImplementedError


@dataclass(eq=False)
class ClassificationStats(NodeStats):
    criterion: SharedValue[Criterion]
    n_classes: SharedValue[int]

    @property
    def additive_sums(self) -> np.ndarray:
        return self.sums

    def set_additive_sums(self, sums: np.ndarray) -> None:
        self.sums, self.quantized_weight = sums, compute_weight(sums, self.criterion.value)
        self.is_pure = compute_max_class_weight(sums) == self.quantized_weight

    @property
    def impurity(self) -> np.ndarray:
        # NumPy is slow on rows of two. A sum of two terms is the same in either memory order.
        sums = np.asfortranarray(self.sums) if self.sums.shape[1] == 2 else self.sums
        return self.criterion.value.compute_impurity(sums, self.quantized_weight)

    @property
    def value(self) -> np.ndarray:
        return self.sums[:, : self.n_classes.value] / self.quantized_weight[:, None]

    @property
    def weighted_impurity(self) -> np.ndarray:
        return self.impurity * self.quantized_weight * self._gain_scale

    @property
    def gain_exponent(self) -> np.ndarray:
        return self.weight_exponent - floor_log2(self._gain_scale)

    @property
    def _gain_scale(self) -> np.ndarray:
        return self.criterion.value.compute_scale(self.quantized_weight)


@dataclass(eq=False)
class RegressionStats(NodeStats):
    """Statistics of a Newton step, in which `quantized_weight` is the sum of the hessians.

    For squared error the hessians are the sample weights, and the step is the weighted mean.
    """

    sample_weight: np.ndarray  # int64, the sum of the quantized sample weights
    sample_weight_exponent: np.ndarray
    sum_of_squares: np.ndarray  # int64, of the quantized targets
    min_target: np.ndarray  # these two may be an ancestor's, unless the node is pure
    max_target: np.ndarray
    quantizer: Quantizer

    @property
    def additive_sums(self) -> np.ndarray:
        """The result of `Backend.quantize_targets`."""
        return np.column_stack([self.sums, self.sample_weight, self.sum_of_squares])

    def set_additive_sums(self, sums: np.ndarray) -> None:
        self.sums, self.quantized_weight = sums[:, :2].copy(), sums[:, 0]
        self.sample_weight, self.sum_of_squares = sums[:, 2], sums[:, 3]

    @property
    def weight(self) -> np.ndarray:
        return np.ldexp(self.sample_weight * self.weight_scale.value, self.sample_weight_exponent)

    @property
    def impurity(self) -> np.ndarray:
        with np.errstate(over="ignore"):  # the variance of targets near the largest float
            return np.ldexp(self.normalized_variance, 2 * floor_log2(self.quantizer.unit))

    @property
    def value(self) -> np.ndarray:
        mean = self.quantizer.center + self._normalized_mean * self.quantizer.unit
        denominator = self.quantized_weight + self.l2_regularization
        ratio = np.ldexp(self.sample_weight / denominator, self._exponent_shift)
        return (np.clip(mean, self.min_target, self.max_target) * ratio)[:, None]

    @property
    def weighted_impurity(self) -> np.ndarray:
        exponent = 2 * floor_log2(self.quantizer.resolution) - self._exponent_shift
        return np.ldexp(self.normalized_variance * self.sample_weight, exponent)

    @property
    def gain_exponent(self) -> np.ndarray:
        target_exponent = floor_log2(self.quantizer.unit) - floor_log2(self.quantizer.resolution)
        return self.sample_weight_exponent + 2 * target_exponent + self._exponent_shift

    @property
    def normalized_variance(self) -> np.ndarray:
        """The variance of `target / quantizer.unit`."""
        mean = self._normalized_mean
        mean_square = self.sum_of_squares / self.quantizer.resolution / self.sample_weight
        return np.maximum(mean_square - mean * mean, 0) * ~self.is_pure

    @property
    def _normalized_mean(self) -> np.ndarray:
        """The mean of `(target - quantizer.center) / quantizer.unit`."""
        return self.sums[:, 1] / self.quantizer.resolution / self.sample_weight

    @property
    def _exponent_shift(self) -> np.ndarray:
        """log2 of the unit of the quantized sample weights over that of the quantized hessians."""
        return self.sample_weight_exponent - self.weight_exponent


@dataclass(eq=False)
class OutputStats(NodeStats):
    """The statistics that a target of `growth.output_targets` computes from each node's rows."""

    values: np.ndarray
    mean_impurity: np.ndarray  # over the outputs
    quantized_impurity: np.ndarray
    quantized_gain_exponent: np.ndarray

    @property
    def impurity(self) -> np.ndarray:
        return self.mean_impurity

    @property
    def value(self) -> np.ndarray:
        return self.values

    @property
    def weighted_impurity(self) -> np.ndarray:
        return self.quantized_impurity

    @property
    def gain_exponent(self) -> np.ndarray:
        return self.quantized_gain_exponent
