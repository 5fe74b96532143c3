"""Grows the trees of a boosting round, one for each output, from the gradients."""

from collections.abc import Iterator
from dataclasses import replace

from exactree.backends.base import RowStats
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.partitioners.histogram import HistogramPartitioner, Leaves
from exactree.growth.policy import GrowthConfig
from exactree.growth.sampling import derive_seed
from exactree.growth.stopping import ANY_POSITIVE_GAIN
from exactree.growth.targets import RegressionTarget
from exactree.growth.weights import Weights
from exactree.training.boosting_state import predict_training_leaves
from exactree.training.constraints import get_interaction_groups, get_monotonic_directions
from exactree.training.context import FitContext
from exactree.training.losses import Gradients
from exactree.training.params import GradientBoostingParams
from exactree.training.tree import (
    choose_partitioner_type,
    create_best_gain_splitter,
    create_partitioner,
    create_stopping_criteria,
    grow_trees,
    plan_tree_histograms,
    prune_at_ccp_alpha,
)
from exactree.tree import Tree


class RoundGrower:
    """Holds what all rounds share. `context` is any round's sample."""

    def __init__(self, context: FitContext, params: GradientBoostingParams, n_outputs: int) -> None:
        self._params, self._n_outputs = params, n_outputs
        # With L2 regularization the best split can have a negative gain, so require a positive one.
        stopping = replace(
            create_stopping_criteria(context, params.tree),
            min_gain_fraction=ANY_POSITIVE_GAIN if params.l2_regularization else 0.0,
        )
        self._config = GrowthConfig(
            splitter=create_best_gain_splitter(context, params.tree),
            stopping=stopping,
            monotonic_directions=get_monotonic_directions(context, params.tree),
            interaction_groups=get_interaction_groups(context, params.interaction_cst),
        )
        n_trees = 1 if stopping.max_leaf_nodes else n_outputs  # that limit requires a single root
        self._plan = plan_tree_histograms(context, params.tree, RowStats(n_classes=0), n_trees)

    def grow_trees(
        self, sample: FitContext, gradients: Gradients, round_seed: int
    ) -> Iterator[tuple[Tree, Leaves]]:
        """Yield each output's tree, and the leaf of every row of the table."""
        weights = Weights.from_array(sample.weights)
        batch_size = 1 if self._plan is None else self._plan.max_trees
        for first in range(0, self._n_outputs, batch_size):
            outputs = range(first, min(first + batch_size, self._n_outputs))
            contexts = [replace(sample, seed=derive_seed(round_seed, k)) for k in outputs]
            # Unnamed, so that the target is released before the next batch's is created.
            yield from self._grow_batch(
                contexts, self._create_target(sample, gradients, weights, outputs)
            )

    def _create_target(
        self, sample: FitContext, gradients: Gradients, weights: Weights, outputs: range
    ) -> RegressionTarget:
        """Return one target that has a copy of the rows for each of `outputs`."""
        selected, hessians = slice(outputs.start, outputs.stop), gradients.hessians
        l2_regularization = float(self._params.l2_regularization)
        return RegressionTarget(
            backend=sample.backend,
            targets=gradients.negative_gradients[selected].reshape(-1),
            hessians=None if hessians is None else hessians[selected].reshape(-1),
            weights=weights.tile(len(outputs)),
            l2_regularization=l2_regularization and l2_regularization * weights.compute_row_unit(),
            hessian_scale=gradients.hessian_scale,
        )

    def _grow_batch(
        self, contexts: list[FitContext], target: RegressionTarget
    ) -> list[tuple[Tree, Leaves]]:
        context, ccp_alpha = contexts[0], self._params.tree.ccp_alpha
        partitioner = self._create_partitioner(context, target, n_trees=len(contexts))
        trees = grow_trees(contexts, partitioner, self._config)
        trees = [prune_at_ccp_alpha(tree, ccp_alpha) for tree in trees]
        leaves = None
        if isinstance(partitioner, HistogramPartitioner):
            leaves = partitioner.get_leaves(n_nodes=sum(map(len, trees)))
        leaves = leaves or [predict_training_leaves(context, tree) for tree in trees]
        return list(zip(trees, leaves, strict=True))

    def _create_partitioner(
        self, context: FitContext, target: RegressionTarget, n_trees: int
    ) -> Partitioner:
        if self._plan is None:
            partitioner_type = choose_partitioner_type(context, self._params.tree)
            return create_partitioner(context, target, partitioner_type)
        options = {"plan": self._plan, "n_trees": n_trees}
        return create_partitioner(context, target, HistogramPartitioner, **options)
