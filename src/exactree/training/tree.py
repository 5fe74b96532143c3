"""The steps that all methods use to grow a tree, and those that binary trees share."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from exactree.backends.base import RowStats
from exactree.backends.criteria import CLASSIFICATION_CRITERIA, ENTROPY, SQUARED_ERROR, Criterion
from exactree.backends.output_criteria import ABSOLUTE_ERROR, POISSON
from exactree.errors import ParameterError
from exactree.growth.grower import grow_breadth_first
from exactree.growth.median_target import MedianTarget
from exactree.growth.output_targets import (
    MultiClassificationTarget,
    MultiRegressionTarget,
    OutputRegressionTarget,
    OutputTarget,
    PoissonTarget,
)
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.partitioners.binary import BinaryPartitioner
from exactree.growth.partitioners.histogram import HistogramPartitioner, HistogramPlan
from exactree.growth.partitioners.per_node_sort import (
    SORT_TO_PARTITION_COST_RATIO,
    PerNodeSortPartitioner,
)
from exactree.growth.partitioners.unsorted import UnsortedPartitioner, get_value_matrix
from exactree.growth.policy import GrowthConfig
from exactree.growth.splitters.best import BestGainSplitter
from exactree.growth.splitters.random import RandomSplitter
from exactree.growth.splitters.ranked import RankedSearch
from exactree.growth.stopping import StoppingCriteria
from exactree.growth.targets import ClassificationTarget, RegressionTarget, TrainingTarget
from exactree.growth.weights import Weights
from exactree.pruning.cost_complexity import compute_effective_alphas
from exactree.pruning.risk import check_prunable
from exactree.training.context import FitContext
from exactree.training.histogram_plan import plan_histograms
from exactree.training.params import BinaryTreeParams
from exactree.tree import Tree
from exactree.utils.scalars import resolve_count

REGRESSION_CRITERIA = {
    "squared_error": SQUARED_ERROR,
    "friedman_mse": SQUARED_ERROR,
    "absolute_error": ABSOLUTE_ERROR,
    "poisson": POISSON,
}
CRITERIA = CLASSIFICATION_CRITERIA | {"gain_ratio": ENTROPY} | REGRESSION_CRITERIA
CLASSIFIER_CRITERION_NAMES = (*CLASSIFICATION_CRITERIA, "gain_ratio")

_OUTPUT_TARGET_TYPES: dict[Criterion, type[OutputRegressionTarget]] = {
    SQUARED_ERROR: MultiRegressionTarget,
    ABSOLUTE_ERROR: MedianTarget,
    POISSON: PoissonTarget,
}

CANDIDATE_COUNTS = "candidates"  # a key of `Model.fit_attributes`: [encountered, skipped]

MIN_UNSORTED_CELLS = 1 << 15  # random trees on a smaller table are faster in one shared frontier
_UNSORTED_BYTES_PER_CELL = 16  # a float64 matrix, and its row-major copy


def grow_tree(
    context: FitContext,
    target: TrainingTarget,
    config: GrowthConfig,
    partitioner_type: type[Partitioner] = BinaryPartitioner,
    **partitioner_options: Any,
) -> Tree:
    partitioner = create_partitioner(context, target, partitioner_type, **partitioner_options)
    return grow_trees([context], partitioner, config)[0]


def grow_trees(
    contexts: list[FitContext], partitioner: Partitioner, config: GrowthConfig
) -> list[Tree]:
    """Grow one tree per context. `partitioner` has one root per context.

    The contexts supply the fields of `config` that do not depend on the method.
    """
    context, n_rows = contexts[0], partitioner.n_rows
    max_depth = config.stopping.max_depth or np.inf
    has_class_sums = isinstance(partitioner.target, ClassificationTarget)

    def report_progress(depth: int, n_nodes: int, n_active_rows: int) -> None:
        if has_class_sums:
            context.class_limit.check_node_count(n_nodes // len(contexts), len(contexts))
        fraction_done = max(depth / max_depth, 1 - n_active_rows / n_rows)
        context.progress.report(f"depth {depth}, {n_nodes:,} nodes", fraction_done)

    config = replace(
        config,
        seeds=[tree_context.seed for tree_context in contexts],
        features=context.features,
        record_competitors=context.record_competitors,
        spare_bytes=context.spare_bytes,
    )
    return grow_breadth_first(partitioner, config, report_progress)


def create_partitioner(
    context: FitContext, target: TrainingTarget, partitioner_type: type[Partitioner], **options: Any
) -> Partitioner:
    """Return a partitioner over the rows that have a positive weight."""
    row_mask = None if context.weights is None else context.weights > 0
    if row_mask is not None and bool(row_mask.all()):
        row_mask = None
    return partitioner_type.from_presort(
        context.presort, target, row_mask=row_mask, owns_presort=context.owns_presort, **options
    )


def create_target(
    context: FitContext, criterion: Criterion, weights: Weights | None = None
) -> TrainingTarget:
    weights = weights or Weights.from_array(context.weights)
    presort = context.presort
    if criterion == SQUARED_ERROR and presort.target.ndim == 1:
        return RegressionTarget(context.backend, presort.target, weights)
    if not criterion.has_classes:
        return _OUTPUT_TARGET_TYPES[criterion](context.backend, presort.target, weights)
    if presort.target.ndim == 2:
        counts = context.data.schema.target.value_counts.tolist()
        return MultiClassificationTarget(
            context.backend, criterion, presort.target, counts, weights
        )
    return ClassificationTarget(criterion, presort.target, presort.n_classes, weights)


def grow_binary_tree(
    context: FitContext, params: BinaryTreeParams, target: TrainingTarget, config: GrowthConfig
) -> Tree:
    """Grow a tree with the faster binary partitioner, and prune it at `params.ccp_alpha`."""
    tree = grow_tree(context, target, config, choose_partitioner_type(context, params))
    return prune_at_ccp_alpha(tree, params.ccp_alpha)


def create_best_gain_partitioner(
    context: FitContext, params: BinaryTreeParams, target: TrainingTarget
) -> Partitioner:
    """Return the fastest partitioner for a tree that has no surrogates."""
    if plan := _plan_target_histograms(context, params, target):
        return create_partitioner(context, target, HistogramPartitioner, plan=plan)
    return create_partitioner(context, target, choose_partitioner_type(context, params))


def can_use_histograms(context: FitContext, params: BinaryTreeParams) -> bool:
    """Return whether `create_best_gain_partitioner` would return a `HistogramPartitioner`."""
    target = create_target(context, CRITERIA[params.criterion])
    return _plan_target_histograms(context, params, target) is not None


def _plan_target_histograms(
    context: FitContext, params: BinaryTreeParams, target: TrainingTarget
) -> HistogramPlan | None:
    if isinstance(target, OutputTarget):
        return None
    return plan_tree_histograms(context, params, target.row_stats)


def plan_tree_histograms(
    context: FitContext, params: BinaryTreeParams, stats: RowStats, n_trees: int = 1
) -> HistogramPlan | None:
    successor_type = choose_partitioner_type(context, params)
    return plan_histograms(context, params, stats, successor_type, n_trees)


def choose_partitioner_type(
    context: FitContext, params: BinaryTreeParams
) -> type[BinaryPartitioner]:
    """If a node samples few features, sorting those costs less than partitioning all of them."""
    if params.splitter == "random" and can_grow_unsorted(context, params):
        return UnsortedPartitioner
    is_in_host_memory = not context.backend.is_gpu and not context.presort.is_sharded
    sort_cost = resolve_max_features(context, params) * SORT_TO_PARTITION_COST_RATIO
    if is_in_host_memory and sort_cost < context.n_features:
        return PerNodeSortPartitioner
    return BinaryPartitioner


def can_grow_unsorted(context: FitContext, params: BinaryTreeParams) -> bool:
    presort, n_cells = context.presort, context.data.n_rows * context.n_features
    return (
        context.backend.name == "numba"
        and params.criterion not in ("gain_ratio", "absolute_error", "poisson")
        and context.data.target.ndim == 1
        and not (presort.is_sharded or presort.is_categorical.any())
        and MIN_UNSORTED_CELLS <= n_cells <= context.spare_bytes // _UNSORTED_BYTES_PER_CELL
        and get_value_matrix(presort) is not None
    )


def create_stopping_criteria(context: FitContext, params: BinaryTreeParams) -> StoppingCriteria:
    n_rows, max_leaf_nodes = context.n_rows, params.max_leaf_nodes
    return StoppingCriteria(
        max_depth=params.max_depth,
        max_leaf_nodes=None if max_leaf_nodes is None else resolve_count(max_leaf_nodes, n_rows),
        min_samples_split=resolve_count(params.min_samples_split, n_rows),
        min_samples_leaf=resolve_count(params.min_samples_leaf, n_rows),
        min_weight_fraction_leaf=float(params.min_weight_fraction_leaf),
        min_impurity_decrease=params.min_impurity_decrease,
    )


def create_best_gain_splitter(context: FitContext, params: BinaryTreeParams) -> BestGainSplitter:
    max_features = resolve_max_features(context, params)
    if params.splitter == "random":
        if params.split_search != "exhaustive":
            raise ParameterError(
                f"split_search={params.split_search!r} requires splitter='best', not 'random'."
            )
        return RandomSplitter(max_features=max_features)
    if params.split_search == "exhaustive":
        return BestGainSplitter(max_features=max_features)
    if params.split_search == "two_stage":
        search = RankedSearch(resolve_count(params.two_stage_features, max_features))
    elif params.criterion == "gain_ratio":
        raise ParameterError(
            "split_search='fast' skips features, but criterion='gain_ratio' requires the gain of "
            "every feature. Use split_search='exhaustive'."
        )
    else:
        search = RankedSearch()
    return BestGainSplitter(max_features=max_features, search_strategy=search)


def get_search_attributes(splitter: BestGainSplitter) -> dict[str, np.ndarray]:
    """Return the entries of `Model.fit_attributes` that a ranked search records."""
    if not isinstance(search := splitter.search_strategy, RankedSearch):
        return {}
    return {CANDIDATE_COUNTS: np.array([search.n_candidates, search.n_skipped])}


def resolve_max_features(context: FitContext, params: BinaryTreeParams) -> int:
    """Return the number of features to sample in each node."""
    n_usable = context.n_features if context.features is None else len(context.features)
    return count_node_features(params.max_features, n_usable, context.n_features)


def count_node_features(max_features: float | str | None, n_usable: int, n_features: int) -> int:
    match max_features:
        case None:
            return n_usable
        case "sqrt":
            return math.isqrt(n_usable)
        case str():  # "log2"
            return max(n_usable.bit_length() - 1, 1)
        case _:
            return resolve_feature_count(max_features, n_usable, n_features)


def resolve_feature_count(max_features: float, n_usable: int, n_features: int) -> int:
    """Convert `max_features`, a count or a fraction of `n_usable`, to a count."""
    count = resolve_count(max_features, n_usable, math.floor)
    if count > n_features:
        raise ParameterError(
            f"max_features is {count}, but must not exceed the number of features, {n_features}."
        )
    return count


def prune_at_ccp_alpha(tree: Tree, ccp_alpha: float) -> Tree:
    if not ccp_alpha:
        return tree
    return tree.prune(compute_effective_alphas(tree, compute_impurity_risk(tree)) > ccp_alpha)


def compute_impurity_risk(tree: Tree) -> np.ndarray:
    """Return each node's impurity, multiplied by its fraction of the root's weight."""
    if len(tree) > 1:
        check_prunable(tree.nodes.impurity[0])
    return tree.nodes.impurity * (tree.nodes.weight / tree.nodes.weight[0])
