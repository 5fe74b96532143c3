"""Fits decision trees with scikit-learn's parameters, and AID."""

from itertools import batched
from typing import cast

from exactree.backends.criteria import SQUARED_ERROR
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.partitioners.binary import BinaryPartitioner
from exactree.growth.partitioners.multi_tree import MultiTreePartitioner
from exactree.growth.policy import MIDPOINT_THRESHOLDS, GrowthConfig
from exactree.growth.splitters.best import BestGainSplitter
from exactree.growth.splitters.gain_ratio import GainRatioSplitter
from exactree.growth.splitters.random import draw_thresholds
from exactree.growth.stopping import StoppingCriteria
from exactree.growth.weights import Weights
from exactree.model import Model, TreeMetadata
from exactree.training.class_weights import apply_class_weight
from exactree.training.constraints import get_monotonic_directions
from exactree.training.context import FitContext
from exactree.training.local_plan import choose_batch_size, create_local_partitioner
from exactree.training.params import AidParams, DecisionTreeParams
from exactree.training.tree import (
    CRITERIA,
    choose_partitioner_type,
    create_best_gain_partitioner,
    create_best_gain_splitter,
    create_partitioner,
    create_stopping_criteria,
    create_target,
    get_search_attributes,
    grow_tree,
    grow_trees,
    prune_at_ccp_alpha,
)
from exactree.tree.monotonic import enforce_monotonicity
from exactree.utils.scalars import resolve_count


def fit_decision_tree(context: FitContext, params: DecisionTreeParams) -> Model:
    return fit_decision_trees([context], params)[0]


def fit_decision_trees(contexts: list[FitContext], params: DecisionTreeParams) -> list[Model]:
    config = _create_config(contexts[0], params)  # only for planning
    batches = batched(contexts, choose_batch_size(contexts, params, config))
    return [model for batch in batches for model in _fit_batch([*batch], params, config)]


def _fit_batch(
    contexts: list[FitContext], params: DecisionTreeParams, config: GrowthConfig
) -> list[Model]:
    """Fit one tree per context, in a single frontier if the parameters and weights allow it."""

    def create_tree_partitioner(context: FitContext, tree_weights: Weights) -> Partitioner:
        target = create_target(context, CRITERIA[params.criterion], tree_weights)
        if batch_weights:
            return create_partitioner(context, target, BinaryPartitioner)
        return create_best_gain_partitioner(context, params, target)

    contexts = [apply_class_weight(context, params.class_weight) for context in contexts]
    weights = [Weights.from_array(context.weights) for context in contexts]
    if local_partitioner := create_local_partitioner(contexts, params, config, weights):
        return _grow_batch(contexts, params, local_partitioner)
    batch_weights = Weights.concatenate(weights) if _can_grow_as_batch(contexts, params) else None
    if batch_weights:
        partitioner = MultiTreePartitioner(
            [*map(create_tree_partitioner, contexts, weights)], batch_weights
        )
        return _grow_batch(contexts, params, partitioner)
    return [
        _grow_batch([context], params, create_tree_partitioner(context, tree_weights))[0]
        for context, tree_weights in zip(contexts, weights, strict=True)
    ]


def _can_grow_as_batch(contexts: list[FitContext], params: DecisionTreeParams) -> bool:
    return (
        len(contexts) > 1
        and params.max_leaf_nodes is None
        and params.split_search == "exhaustive"
        and choose_partitioner_type(contexts[0], params) is BinaryPartitioner
    )


def _create_config(context: FitContext, params: DecisionTreeParams) -> GrowthConfig:
    splitter = create_best_gain_splitter(context, params)
    return GrowthConfig(
        splitter=GainRatioSplitter(base_splitter=splitter)
        if params.criterion == "gain_ratio"
        else splitter,
        stopping=create_stopping_criteria(context, params),
        compute_thresholds=draw_thresholds if params.splitter == "random" else MIDPOINT_THRESHOLDS,
        monotonic_directions=get_monotonic_directions(context, params),
    )


def _grow_batch(
    contexts: list[FitContext], params: DecisionTreeParams, partitioner: Partitioner
) -> list[Model]:
    context, config = contexts[0], _create_config(contexts[0], params)
    splitter, directions = config.splitter, config.monotonic_directions
    base_splitter = splitter.base_splitter if isinstance(splitter, GainRatioSplitter) else splitter
    return [
        context.create_model(
            [enforce_monotonicity(prune_at_ccp_alpha(tree, params.ccp_alpha), directions)],
            metadata=TreeMetadata(statistic_names=splitter.statistic_names),
            fit_attributes=get_search_attributes(cast(BestGainSplitter, base_splitter)),
        )
        for tree in grow_trees(contexts, partitioner, config)
    ]


def fit_aid(context: FitContext, params: AidParams) -> Model:
    stopping = StoppingCriteria(
        max_depth=params.max_depth,
        max_leaf_nodes=params.max_groups and resolve_count(params.max_groups, context.n_rows),
        min_samples_leaf=resolve_count(params.min_group_size, context.n_rows),
        min_impurity_fraction=params.min_group_share,
        min_gain_fraction=params.min_reduction,
        prioritize_by_impurity=True,
    )
    splitter = BestGainSplitter(max_features=context.n_features)
    config = GrowthConfig(splitter=splitter, stopping=stopping)
    return context.create_model([grow_tree(context, create_target(context, SQUARED_ERROR), config)])
