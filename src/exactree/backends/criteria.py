"""The split criteria, which define "best" and "tie". `kernels/criteria.cuh` has them in CUDA.

Each formula works on NumPy arrays, and Numba compiles the same source for scalars. All use
+ - * / in the order written, so every backend computes the same bits.

term        The contribution of one sum (a class's weight, or the target sum) to its side. Terms
            are integers, so their sum does not depend on the order of the classes, and moving a
            row updates it exactly.
node score  A side's or a parent's contribution to a gain, computed from its sum of terms.
gain        The two sides' node scores minus the parent's. It must be convex in the left sums.
deviation   The normalized squared deviation of a split with two sums per side:
            (left target sum - its expected value)^2 / (left weight * right weight).
            With two classes, the second class's weight serves as the target sum.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from exactree.backends.entropy_table import xlog2x
from exactree.backends.score_math import add_ratios, next_power_of_two
from exactree.utils.arrays import Array, Numeric


class NodeContext(NamedTuple):
    """The per-node inputs of a criterion's formulas."""

    scale: Numeric  # from `Criterion.compute_scale`
    l2_regularization: Numeric  # added to each weight by SQUARED_ERROR
    xlog2x_table: np.ndarray | None = None  # for compiled code, if `Criterion.uses_xlog2x_table`


class SideSums(NamedTuple):
    """The sums of one side of a split, or of the parent."""

    term_sum: Numeric
    weight: Numeric


class GainBound(NamedTuple):
    """Guarantees gain <= intercept + slope * deviation for every split of a node."""

    intercept: Numeric
    slope: Numeric


@dataclass(frozen=True)
class Criterion:
    """Base class with the default formulas. A subclass's CUDA struct has the subclass's name."""

    has_classes: ClassVar = True  # otherwise the sums are (weight, target sum)
    is_separable: ClassVar = True  # otherwise the left side's terms are from `compute_joint_term`
    uses_xlog2x_table: ClassVar = False

    def compute_scale[Values: (Array, float)](self, node_weight: Values) -> Values:
        """Return the power of two by which a node's terms and gains are multiplied."""
        return node_weight * 0.0 + 1.0

    def compute_term(self, total: Numeric, context: NodeContext) -> Numeric:
        """Return the term of `total`, which is one class's weight or the target sum."""
        return total

    def compute_joint_term(
        self, left: Numeric, left_weight: Numeric, right: Numeric, right_weight: Numeric
    ) -> Numeric:
        """Return a class's term from its weights `left` and `right`, if not `is_separable`."""
        return 0

    def compute_node_score(self, side: SideSums, context: NodeContext) -> Numeric:
        return side.term_sum * 0

    def compute_gain(
        self, left: SideSums, right: SideSums, parent_score: Numeric, context: NodeContext
    ) -> Numeric:
        """Return a split's gain. `parent_score` is the node score of both sides together."""
        left_score = self.compute_node_score(left, context)
        return np.float64(left_score + self.compute_node_score(right, context) - parent_score)

    def compute_gain_upper_bound(
        self, weight: float, target_sum: float, context: NodeContext
    ) -> GainBound:
        """Bound the gains of a node with these sums. The bound affects speed, never the result."""
        return GainBound(intercept=np.inf, slope=1.0)

    def compute_class_slope(
        self, weight: float, class_weight: float, context: NodeContext
    ) -> Numeric:
        """No gain exceeds the sum of each class's slope times its deviation from all the others."""
        return np.inf

    def compute_impurity(self, class_weights: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return each classification node's reported impurity: by default, its Gini index."""
        node_weight = weight[:, None]
        return (class_weights / node_weight * (node_weight - class_weights)).sum(axis=1) / weight


class Gini(Criterion):
    """weight * Gini = weight - sum(w_k^2) / weight. A split leaves the first part unchanged."""

    def compute_scale[Values: (Array, float)](self, node_weight: Values) -> Values:
        bound = next_power_of_two(node_weight)
        return 2.0**62 / (bound * bound)  # keeps the terms, and their sums, under 2^62

    def compute_term(self, total: Numeric, context: NodeContext) -> Numeric:
        return np.int64(np.float64(total) * np.float64(total) * context.scale)

    def compute_node_score(self, side: SideSums, context: NodeContext) -> Numeric:
        return np.float64(side.term_sum) / np.float64(side.weight)

    def compute_gain(
        self, left: SideSums, right: SideSums, parent_score: Numeric, context: NodeContext
    ) -> Numeric:
        a, b = np.float64(left.term_sum), np.float64(right.term_sum)
        return add_ratios(a, np.float64(left.weight), b, np.float64(right.weight)) - parent_score

    def compute_gain_upper_bound(
        self, weight: float, target_sum: float, context: NodeContext
    ) -> GainBound:
        return GainBound(intercept=0.0, slope=2.0 * weight * context.scale)

    def compute_class_slope(
        self, weight: float, class_weight: float, context: NodeContext
    ) -> Numeric:
        return weight * context.scale


class Entropy(Criterion):
    """weight * entropy = weight log2(weight) - sum(w_k log2(w_k))."""

    uses_xlog2x_table = True

    def compute_scale[Values: (Array, float)](self, node_weight: Values) -> Values:
        return 2.0**56 / next_power_of_two(node_weight)  # log2 of a weight is under 2^6

    def compute_term(self, total: Numeric, context: NodeContext) -> Numeric:
        return np.int64(xlog2x(total, context.xlog2x_table) * context.scale)

    def compute_node_score(self, side: SideSums, context: NodeContext) -> Numeric:
        return side.term_sum - self.compute_term(side.weight, context)

    def compute_gain_upper_bound(
        self, weight: float, target_sum: float, context: NodeContext
    ) -> GainBound:
        """In nats, the gain is at most the chi-square statistic. 0.693 is just under log(2)."""
        denominator = 0.693 * target_sum * (weight - target_sum)
        slope = context.scale * weight * weight * weight / denominator
        return GainBound(intercept=0.0, slope=slope)

    def compute_class_slope(
        self, weight: float, class_weight: float, context: NodeContext
    ) -> Numeric:
        return context.scale * weight * weight / (0.693 * class_weight)

    def compute_impurity(self, class_weights: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.maximum(xlog2x(weight) - xlog2x(class_weights).sum(axis=1), 0) / weight


class Twoing(Criterion):
    """The decrease in weight * Gini, for the best partition of the classes into two groups."""

    is_separable = False

    def compute_joint_term(
        self, left: Numeric, left_weight: Numeric, right: Numeric, right_weight: Numeric
    ) -> Numeric:
        """Return 2^60 * the absolute difference between the class's fractions of the two sides."""
        a, b = np.float64(left_weight), np.float64(right_weight)
        difference = np.float64(left) * b - np.float64(right) * a
        return np.int64(np.abs(difference) / (a * b) * 2.0**60)

    def compute_gain(
        self, left: SideSums, right: SideSums, parent_score: Numeric, context: NodeContext
    ) -> Numeric:
        distance = np.float64(left.term_sum) * 2.0**-60
        weight_product = np.float64(left.weight) * np.float64(right.weight)
        return weight_product / np.float64(left.weight + right.weight) * (distance * distance) * 0.5

    def compute_gain_upper_bound(
        self, weight: float, target_sum: float, context: NodeContext
    ) -> GainBound:
        return GainBound(intercept=0.0, slope=2.0 * weight)

    def compute_class_slope(
        self, weight: float, class_weight: float, context: NodeContext
    ) -> Numeric:
        """By the Cauchy-Schwarz inequality, the gain is at most half the chi-square statistic."""
        return 0.5 * weight * weight / class_weight


class SquaredError(Criterion):
    """error = sum(w y^2) - target_sum^2 / weight. A split leaves the first part unchanged."""

    has_classes = False

    def compute_node_score(self, side: SideSums, context: NodeContext) -> Numeric:
        target_sum = np.float64(side.term_sum)
        return target_sum * target_sum / (side.weight + context.l2_regularization)

    def compute_gain(
        self, left: SideSums, right: SideSums, parent_score: Numeric, context: NodeContext
    ) -> Numeric:
        a, b, l2 = np.float64(left.term_sum), np.float64(right.term_sum), context.l2_regularization
        return add_ratios(a * a, left.weight + l2, b * b, right.weight + l2) - parent_score

    def compute_gain_upper_bound(
        self, weight: float, target_sum: float, context: NodeContext
    ) -> GainBound:
        """Regularization only lowers the sides' scores. The intercept is the parent's decrease."""
        l2 = context.l2_regularization
        intercept = target_sum * target_sum / weight * (l2 / (weight + l2))
        return GainBound(intercept=intercept, slope=weight)


class Agreement(Criterion):
    """The weight that a surrogate split, in either direction, sends where the primary split does.

    A row's weighted target is its weight, signed by the side that the primary split assigns it.
    """

    has_classes = False

    def compute_gain(
        self, left: SideSums, right: SideSums, parent_score: Numeric, context: NodeContext
    ) -> Numeric:
        return np.float64(left.weight + right.weight + np.abs(left.term_sum - right.term_sum)) * 0.5


GINI, ENTROPY, TWOING = Gini(), Entropy(), Twoing()
SQUARED_ERROR, AGREEMENT = SquaredError(), Agreement()

CLASSIFICATION_CRITERIA = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY, "twoing": TWOING}
"""The criteria by the names that the `criterion` parameter accepts."""
