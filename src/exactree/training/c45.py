"""Fits C4.5 as Weka's J48 does: grow, collapse, prune."""

import numpy as np

from exactree.backends.criteria import ENTROPY
from exactree.data import TrainingData
from exactree.growth.builder import ignore_node_seed
from exactree.growth.partitioners.multiway import FractionalPartitioner, MultiwayPartitioner
from exactree.growth.policy import GrowthConfig
from exactree.growth.splitters.quinlan import WEKA_TOLERANCE, C45Splitter
from exactree.growth.stopping import StoppingCriteria
from exactree.growth.weights import Weights, to_fixed_point
from exactree.model import Model, Predictor, TreeMetadata
from exactree.pruning.error_based import (
    ErrorBasedPruner,
    collapse_subtrees,
    find_error_reducing_splits,
)
from exactree.pruning.subtree_raising import ONE_VS_REST, RowRouter, TrainingRows, WeightedRows
from exactree.training.context import FitContext
from exactree.training.multiway import count_categories
from exactree.training.params import C45Params
from exactree.training.tree import create_target, grow_tree
from exactree.tree import Tree
from exactree.tree.empty_branches import add_empty_branches
from exactree.tree.thresholds import compute_comparable_values
from exactree.utils.arrays import to_host

_METADATA = TreeMetadata(
    statistic_names=("gain", "gain_ratio"),
    has_thresholds_at_values=True,
    has_fractional_instances=True,
)
# J48 omits a feature from the average gain if it has at least this many categories per row.
_MAX_CATEGORIES_PER_ROW = 0.3


def fit_c45(context: FitContext, params: C45Params) -> Model:
    if params.prune and params.reduced_error_pruning:
        tree = _grow_with_reduced_error_pruning(context, params)
    else:
        tree = _grow_unpruned_tree(context, params)
        if params.collapse:
            tree = collapse_subtrees(tree)
        if params.prune and len(tree) > 1:
            tree = _prune_by_estimated_error(context, params, tree)
    if params.laplace:
        counts = tree.nodes.value * tree.nodes.weight[:, None] + 1
        tree = tree.replace_node_fields(value=counts / counts.sum(axis=1, keepdims=True))
    return _create_model(context, params, tree)


def _create_model(context: FitContext, params: C45Params, tree: Tree) -> Model:
    if not params.binary_splits:
        tree = add_empty_branches(tree, count_categories(context))
    return context.create_model([tree], metadata=_METADATA)


def _grow_unpruned_tree(context: FitContext, params: C45Params) -> Tree:
    presort, category_counts = context.presort, count_categories(context)
    is_in_average = category_counts < _MAX_CATEGORIES_PER_ROW * context.n_rows - WEKA_TOLERANCE
    splitter = C45Splitter(
        min_leaf_weight=params.min_samples_leaf,
        binary_splits=params.binary_splits,
        mdl_correction=params.mdl_correction,
        n_classes=presort.n_classes,
        is_in_average=is_in_average | (not is_in_average.any()),
    )
    config = GrowthConfig(
        splitter=splitter,
        stopping=StoppingCriteria(max_depth=params.max_depth),
        can_split=splitter.can_split,
        compute_thresholds=ignore_node_seed(TrainingData.compute_thresholds_at_values),
    )
    weights = Weights.from_array(context.weights)
    if presort.has_missing or weights.unquantized is not None:
        weights = Weights.quantize_globally(context.backend.to_device(context.get_host_weights()))
    target = create_target(context, ENTROPY, weights)
    if presort.has_missing:
        min_weight = splitter.min_weight_to_split
        return grow_tree(
            context, target, config, FractionalPartitioner, min_weight_to_split=min_weight
        )
    if category_counts.any() and not params.binary_splits:
        return grow_tree(context, target, config, MultiwayPartitioner)
    return grow_tree(context, target, config)


def _prune_by_estimated_error(context: FitContext, params: C45Params, tree: Tree) -> Tree:
    rule_values, exact_thresholds = compute_comparable_values([tree])
    columns = np.ascontiguousarray(to_host(context.data.build_matrix(exact_thresholds)).T)
    is_one_vs_rest = context.presort.is_categorical & params.binary_splits
    weights, weight_scale = to_fixed_point(context.get_host_weights())
    training_rows = TrainingRows(
        columns=columns,
        labels=to_host(context.data.target),
        n_keys=np.where(is_one_vs_rest, ONE_VS_REST, count_categories(context)),
        weight_scale=weight_scale,
    )
    pruner = ErrorBasedPruner(
        router=RowRouter(tree, training_rows, rule_values),
        confidence=params.confidence,
        subtree_raising=params.subtree_raising,
    )
    rows = np.flatnonzero(weights)
    root_rows = WeightedRows(
        row=rows, weight=weights[rows].astype(np.float64), node=np.zeros_like(rows)
    )
    return pruner.prune(root_rows)


def _grow_with_reduced_error_pruning(context: FitContext, params: C45Params) -> Tree:
    """Grow on all folds but one, and keep the splits that reduce the error on that fold."""
    holdout_rows = context.draw_holdout_rows(context.seed, 1 / params.n_folds)
    tree = _grow_unpruned_tree(context.exclude_rows(holdout_rows), params)
    if not len(holdout_rows):
        return tree
    # A row whose category was absent from a node in training must end in an empty branch.
    predictor = Predictor(_create_model(context, params, tree))
    padded_tree = predictor.model.trees[0]
    leaf_histograms = _build_leaf_histograms(context, predictor, holdout_rows)
    is_kept = find_error_reducing_splits(padded_tree, padded_tree.sum_subtrees(leaf_histograms))
    return tree.prune(is_kept[padded_tree.nodes.n_rows > 0])


def _build_leaf_histograms(
    context: FitContext, predictor: Predictor, rows: np.ndarray
) -> np.ndarray:
    """Return the weight of `rows` by node and class. It is 0 at internal nodes."""
    weights, labels = context.get_host_weights()[rows], to_host(context.data.target)[rows]
    matrix = context.move_to_backend(context.data.build_matrix(predictor.exact_thresholds, rows))
    traversal = predictor.get_fractional_traversal(0)
    histograms = np.zeros(predictor.model.trees[0].nodes.value.shape)
    for row, leaf, fraction in traversal.iter_leaf_fractions(context.backend, matrix):
        np.add.at(histograms, (leaf, labels[row]), fraction * weights[row])
    return histograms
