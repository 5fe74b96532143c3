"""The fitted model as a plain record, and the aggregation of its trees' outputs."""

from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from exactree.backends.elementary import softmax
from exactree.data import Schema, Target
from exactree.data.conversion import build_arrow_table
from exactree.pruning.cost_complexity import PruningPath
from exactree.pruning.risk import Loss
from exactree.tree import Tree
from exactree.utils.arrays import compute_offsets

_MAX_EXPONENT = 1023  # one below float64's overflow, which leaves a margin for rounding

# A key of `Model.fit_attributes`, if `has_class_weights`: each class's fraction of the training
# weight before those are applied.
CLASS_FRACTIONS = "class fractions"

# A key of `Model.fit_attributes`, for CART with `monotonic_cst`: each feature's direction.
MONOTONIC_DIRECTIONS = "monotonic directions"

# A key of `Model.fit_attributes`, if the model is one output of a multi-output fit. Its impurities
# are then means over all the outputs.
OUTPUT_INDEX = "output index"

_PRUNING_PREFIX = "pruning."
_MIN_ROOT_IMPURITY = 1e-290  # below this, the impurities of later trees underflow


class AggregationRule(Enum):
    """How the trees' outputs are combined. The values are the spellings in model files."""

    MEAN = "mean"  # the weighted mean of the leaf values: a single tree, bagging, a forest
    VOTE = "vote"  # a tree adds its weight w to its class, and -w / (K - 1) to each other
    MEDIAN = "median"  # the weighted median of the leaf values
    # Tree i adds weight * value to output i % n_outputs, which starts at its base score. For a
    # classifier, the outputs are log-odds.
    SUM = "sum"


@dataclass(frozen=True, eq=False)
class Aggregation:
    rule: AggregationRule = AggregationRule.MEAN
    tree_weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    # Under SUM, each output's initial raw prediction; otherwise empty.
    base_score: np.ndarray = field(default_factory=lambda: np.empty(0))
    has_log_link: bool = False  # a regressor under SUM predicts the exponential of its output

    @property
    def trees_per_stage(self) -> int:
        return max(len(self.base_score), 1)


def scale_to_avoid_overflow(weights: np.ndarray, max_value: float) -> np.ndarray:
    """Scale `weights` by a power of two, so that weighted sums of `max_value` are finite.

    The scaling is exact and cancels in the division, so the rounding of a mean does not change.
    """
    n_bits = np.frexp([max_value, weights.sum()])[1].sum()
    return np.ldexp(weights, min(_MAX_EXPONENT - n_bits, 0))


def encode_votes(class_codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return SAMME's coding: 1 for each row's class, and -1 / (n_classes - 1) for the others."""
    return np.where(class_codes[:, None] == np.arange(n_classes), 1, -1 / max(n_classes - 1, 1))


def compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each row's lowest value whose cumulative weight is at least half the total."""
    order = np.argsort(values, axis=1, kind="stable")
    cumulative_weight = weights[order].cumsum(axis=1)
    median_index = (cumulative_weight >= cumulative_weight[:, -1:] / 2).argmax(
        axis=1, keepdims=True
    )
    return np.take_along_axis(values, np.take_along_axis(order, median_index, axis=1), axis=1)


class TreeMetadata(NamedTuple):
    """The properties of a fitting method that prediction and display depend on."""

    statistic_names: tuple[str, ...] = ()  # the column names of `SplitConditions.statistics`
    # Thresholds are just above training values, so they are displayed as `x <= value`.
    has_thresholds_at_values: bool = False
    # A row that no condition assigns goes down every branch, in proportion to branch weight.
    has_fractional_instances: bool = False
    has_unequal_weights: bool = False  # in `sample_weight`, so fractions are not of rows


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted model: everything that prediction, explanation and export read."""

    schema: Schema
    trees: tuple[Tree, ...]
    estimator_name: str  # the name of the class that fitted it
    parameters: dict[str, Any]  # those that affect the fit, encoded as JSON values
    metadata: TreeMetadata = field(default_factory=TreeMetadata)
    aggregation: Aggregation = field(default_factory=Aggregation)
    costs: np.ndarray | None = None  # misclassification costs, indexed by [actual, predicted]
    unpruned_tree: Tree | None = None  # CART's largest subtree, from which `prune` starts
    # Arrays that the method reports, such as `oob_score`. The keys are saved in model files.
    fit_attributes: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_classifier(self) -> bool:
        return self.schema.target.has_classes

    @property
    def has_shared_impurity(self) -> bool:
        """Whether each impurity is a mean over several outputs."""
        return bool(self.schema.target.outputs) or OUTPUT_INDEX in self.fit_attributes

    @property
    def is_single_tree(self) -> bool:
        return len(self.trees) == 1 and self.aggregation.rule is AggregationRule.MEAN

    @property
    def root_indices(self) -> np.ndarray:
        """The index of each tree's root when the trees' nodes are concatenated."""
        return compute_offsets(np.array([*map(len, self.trees)]))[:-1].astype(np.int32)

    @property
    def loss(self) -> Loss:
        criterion = self.get_tree_parameter("criterion")
        return Loss(is_classifier=self.is_classifier, costs=self.costs, criterion=criterion)

    @property
    def has_class_weights(self) -> bool:
        """Whether `class_weight` or `priors` reweighted the training rows."""
        return any(self.get_tree_parameter(name) is not None for name in ("class_weight", "priors"))

    @property
    def credits_surrogates(self) -> bool:
        """Whether `compute_importances` includes the gains of surrogate splits."""
        return any(tree.nodes.conditions.sizes.max() > 1 for tree in self.trees)

    def get_tree_parameter(self, name: str) -> Any:
        """Return a parameter of the estimator or else of its base estimator, or None."""
        match self.parameters:
            case {"estimator": {"parameters": dict() as nested}} if name not in self.parameters:
                return nested.get(name)
        return self.parameters.get(name)

    def compute_training_class_fractions(self) -> np.ndarray:
        """Return each class's fraction of the training weight; for a forest, of one sample's."""
        if CLASS_FRACTIONS in self.fit_attributes:
            return self.fit_attributes[CLASS_FRACTIONS]
        if self.aggregation.rule is AggregationRule.SUM:
            return softmax(self.aggregation.base_score[None])[0]
        return self.trees[0].nodes.value[0]

    def get_base_estimator(self, index: int) -> "Model":
        """Return one tree as a model. A boosted tree's output excludes the learning rate."""
        schema = self.schema
        if self.aggregation.rule is AggregationRule.SUM:
            schema = replace(schema, target=Target(name=schema.target.name), offset=None)
        trees = (self.trees[index],)
        kept = {name: value for name, value in self.fit_attributes.items() if name == OUTPUT_INDEX}
        return replace(
            self, schema=schema, trees=trees, aggregation=Aggregation(), fit_attributes=kept
        )

    def compute_importances(self) -> np.ndarray:
        """Return each feature's fraction of the impurity decrease; all 0 if there is none.

        Boosted trees are weighted by their impurity decrease, and others by `tree_weights`.
        """
        gains = np.array(
            [tree.sum_gain_by_feature(len(self.schema.features)) for tree in self.trees]
        )
        if self.aggregation.rule is not AggregationRule.SUM:
            return _normalize_gains(self.aggregation.tree_weights @ _normalize_gains(gains))
        root_impurities = np.array([tree.nodes.impurity[0] for tree in self.trees])
        if _MIN_ROOT_IMPURITY < root_impurities.max() < np.inf:
            return _normalize_gains(root_impurities / root_impurities.max() @ gains)
        return _normalize_gains(_compute_prediction_variances(self.trees) @ _normalize_gains(gains))

    def compute_pruning_path(self) -> PruningPath:
        """Return the path from CART's largest subtree, or else from the model's first tree."""
        directions = self.fit_attributes.get(MONOTONIC_DIRECTIONS)
        return PruningPath(self.unpruned_tree or self.trees[0], self.loss, directions)

    def get_pruning_table(self) -> pa.Table | None:
        """Return CART's subtrees, smallest first, with their errors; None for other methods."""
        columns = {
            name.removeprefix(_PRUNING_PREFIX): values
            for name, values in self.fit_attributes.items()
            if name.startswith(_PRUNING_PREFIX)
        }
        if not columns:
            return None
        chosen = columns["n_leaves"] == self.trees[0].is_leaf.sum()
        return build_arrow_table(columns | {"chosen": chosen})

    def with_pruning_table(self, columns: dict[str, np.ndarray]) -> "Model":
        prefixed = {_PRUNING_PREFIX + name: values for name, values in columns.items()}
        return replace(self, fit_attributes=self.fit_attributes | prefixed)

    def compute_weighted_outputs(
        self, tree_index: int, outputs: np.ndarray | None = None
    ) -> np.ndarray:
        """Return one tree's term of the raw prediction: for each node, or for rows' `outputs`."""
        outputs = self.trees[tree_index].nodes.value if outputs is None else outputs
        if self.aggregation.rule is AggregationRule.VOTE:
            outputs = encode_votes(self.loss.predict(outputs), outputs.shape[1])
        return outputs * self.scaled_tree_weights[tree_index]

    def compute_divisor(self, n_trees: int | None = None) -> float:
        """Return the divisor that turns the first `n_trees` terms' sum into raw predictions."""
        if self.aggregation.rule is AggregationRule.SUM:
            return 1.0
        return self.scaled_tree_weights[:n_trees].sum()

    @cached_property
    def scaled_tree_weights(self) -> np.ndarray:
        weights = self.aggregation.tree_weights
        if self.aggregation.rule is not AggregationRule.MEAN:
            return weights
        return scale_to_avoid_overflow(
            weights, max(np.abs(tree.nodes.value).max() for tree in self.trees)
        )

    def to_predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Convert class probabilities to class codes, or (n_rows, 1) regression outputs to 1-D.

        With several outputs, the result has a column for each.
        """
        if (target := self.schema.target).outputs:
            return np.column_stack([*map(self.loss.predict, target.split_values(outputs))])
        if self.aggregation.rule is AggregationRule.VOTE:  # each vote includes the costs
            return outputs.argmax(axis=1)
        return self.loss.predict(outputs)


def _compute_prediction_variances(trees: tuple[Tree, ...]) -> np.ndarray:
    """Return values proportional to each tree's impurity decrease, at any target scale."""
    scale = max(np.abs(tree.nodes.value).max() for tree in trees) or 1.0

    def compute_variance(tree: Tree) -> float:
        values, weight_fractions = (
            tree.nodes.value[:, 0] / scale,
            tree.nodes.weight / tree.nodes.weight[0],
        )
        return (weight_fractions * (values - values[0]) ** 2)[tree.is_leaf].sum()

    return np.array([*map(compute_variance, trees)])


def _normalize_gains(gains: np.ndarray) -> np.ndarray:
    total = gains.sum(axis=-1, keepdims=True)
    return gains / np.where(total > 0, total, 1)
