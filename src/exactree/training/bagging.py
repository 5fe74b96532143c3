"""Fits bagged ensembles and random forests, and computes their out-of-bag predictions."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np

from exactree.errors import DataError, FitWarning, ParameterError
from exactree.evaluation import Score, compute_score
from exactree.model import Aggregation, AggregationRule, Model, Predictor
from exactree.model.model import scale_to_avoid_overflow
from exactree.training.class_weights import apply_class_weight
from exactree.training.context import FitContext
from exactree.training.parallel import WorkerPool
from exactree.training.params import BaggingParams, DecisionTreeParams
from exactree.training.single_tree import fit_tree_batch
from exactree.training.tree import can_use_histograms
from exactree.training.tree_sampler import TreeSampler
from exactree.training.warm_start import adopt_trees, check_estimator_count
from exactree.utils.arrays import Array, to_host

OOB_SCORE = "oob_score"  # a key of `Model.fit_attributes`

_CELLS_PER_BATCH = 1 << 22  # rows * features * trees; smaller trees grow several at a time
_MAX_BATCH_ROWS = (1 << 31) - 1  # rows * trees, as an entry's row index has 31 bits
# From this size, one tree's histograms save a GPU more memory traffic than a level's launches cost.
_MIN_GPU_HISTOGRAM_CELLS = 1 << 25


class BaggingResult(NamedTuple):
    model: Model
    oob_outputs: np.ndarray | None  # (n_rows, n_outputs); None unless `params.oob_score`
    samplers: list[TreeSampler] | None  # by tree; None if those of a warm start are unknown


class _OutOfBagPredictions(NamedTuple):
    """The rows that are not in one tree's sample, and that tree's outputs for them."""

    rows: Array
    outputs: Array


_FittedTree = tuple[Model, _OutOfBagPredictions | None]


class _OutOfBagAccumulator:
    """Averages each row's outputs over the trees for which it is out of bag, on the device."""

    def __init__(self, context: FitContext, n_trees: int) -> None:
        self._context = context
        max_target = float(abs(context.data.target).max())
        self._tree_weight = scale_to_avoid_overflow(np.ones(n_trees), max_target)[0]
        xp, n_rows = context.backend.xp, context.data.n_rows
        self._output_sums = xp.zeros((n_rows, int(context.data.schema.target.value_counts.sum())))
        self._weight_sums = xp.zeros(n_rows)

    def add_predictions(self, predictions: _OutOfBagPredictions) -> None:
        self._output_sums[predictions.rows] += predictions.outputs * self._tree_weight
        self._weight_sums[predictions.rows] += self._tree_weight

    def compute_outputs(self) -> np.ndarray:
        """Return each row's mean output, which is NaN if it was in every tree's sample."""
        weight_sums = to_host(self._weight_sums)
        return to_host(self._output_sums) / np.where(weight_sums > 0, weight_sums, np.nan)[:, None]

    def evaluate_outputs(self, model: Model) -> Score | None:
        """Return None if no row with a positive weight has been out of bag yet."""
        actual, predicted, weights = self._select_scored_rows(model)
        if not len(actual):
            return None
        return compute_score(model.schema.target, [(actual, predicted, weights)])

    def compute_final_score(self, model: Model, oob_score: Any) -> float:
        """`oob_score` is True, or a metric of the actual and the predicted targets."""
        actual, predicted, weights = self._select_scored_rows(model)
        check_out_of_bag_rows(len(actual), self._context.n_rows)
        target = model.schema.target
        if callable(oob_score):
            return float(oob_score(target.decode_labels(actual), target.decode_labels(predicted)))
        return compute_score(target, [(actual, predicted, weights)]).score

    def _select_scored_rows(self, model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return the targets, predictions and weights of the rows that have been out of bag."""
        data = self._context.data
        rows = np.flatnonzero(
            to_host(self._weight_sums > 0) & (self._context.get_host_weights() > 0)
        )
        weights = None if data.weights is None else to_host(data.weights)[rows]
        return (
            to_host(data.target)[rows],
            model.to_predictions(self.compute_outputs()[rows]),
            weights,
        )


def check_out_of_bag_rows(n_scored: int, n_rows: int) -> None:
    if not n_scored:
        raise DataError(
            "oob_score cannot be computed, because every row is in every tree's sample. "
            "Increase n_estimators."
        )
    if n_scored < n_rows:
        warnings.warn(
            f"{n_rows - n_scored:,} rows are in every tree's sample, so oob_score_ excludes them "
            "and their out-of-bag predictions are NaN. Increase n_estimators.",
            FitWarning,
            stacklevel=2,
        )


def fit_bagging(
    context: FitContext,
    params: BaggingParams,
    previous: Model | None,
    previous_samplers: list[TreeSampler] | None,
) -> BaggingResult:
    """`previous` is the model of a warm start. Its samplers are None if they were not saved."""
    if params.class_weight != "balanced_subsample":
        context = apply_class_weight(context, params.class_weight)
    shape = (context.data.n_rows, context.n_features)
    sampler = TreeSampler.from_params(params, context.seed, shape, context.weights)
    accumulator = _OutOfBagAccumulator(context, params.n_estimators) if params.oob_score else None
    kept = [] if previous is None else _keep_trees(context, params, previous, previous_samplers)
    n_kept = 0 if previous is None else len(previous.trees)

    trees = []
    for tree_model, oob_predictions in chain(kept, _fit_trees(context, params, sampler, n_kept)):
        trees.append(tree_model.trees[0])
        if accumulator and oob_predictions:
            accumulator.add_predictions(oob_predictions)
        status = partial(_format_status, len(trees), params.n_estimators, tree_model, accumulator)
        context.progress.report(status, len(trees) / params.n_estimators)

    fit_attributes, oob_outputs = {}, None
    if accumulator:
        score = accumulator.compute_final_score(tree_model, params.oob_score)
        fit_attributes[OOB_SCORE], oob_outputs = np.array([score]), accumulator.compute_outputs()
    model = context.create_model(
        trees,
        metadata=tree_model.metadata,
        aggregation=Aggregation(rule=AggregationRule.MEAN, tree_weights=np.ones(len(trees))),
        costs=tree_model.costs,
        fit_attributes=fit_attributes,
    )
    new_samplers = [sampler.to_host()] * (len(trees) - n_kept)
    samplers = None if previous_samplers is None else previous_samplers + new_samplers
    return BaggingResult(model=model, oob_outputs=oob_outputs, samplers=samplers)


def _keep_trees(
    context: FitContext, params: BaggingParams, previous: Model, samplers: list[TreeSampler] | None
) -> Iterator[_FittedTree]:
    check_estimator_count(params.n_estimators, len(previous.trees), warns=True)
    trees = adopt_trees(previous, context.data.schema)
    if params.oob_score and {sampler.n_rows for sampler in samplers or ()} != {context.data.n_rows}:
        raise ParameterError(
            "oob_score with warm_start=True requires the rows of the previous fit and its "
            "estimators_samples_, which are not saved. Set one of the two to False."
        )
    for index, tree in enumerate(trees):
        model = context.create_model([tree], metadata=previous.metadata, costs=previous.costs)
        if not params.oob_score or samplers is None:
            yield model, None
            continue
        counts = context.backend.to_device(samplers[index].draw_row_counts(np, index))
        yield model, _predict_out_of_bag(replace(context, weights=counts), model)


def _fit_trees(
    context: FitContext, params: BaggingParams, sampler: TreeSampler, first_index: int
) -> Iterator[_FittedTree]:
    """Yield the trees in index order. Each worker fits one batch of trees at a time."""

    def fit_batch(worker_context: FitContext, indices: tuple[int, ...]) -> list[_FittedTree]:
        samples = [sampler.create_tree_context(worker_context, index) for index in indices]
        tree_contexts = samples
        if params.class_weight == "balanced_subsample":
            tree_contexts = [apply_class_weight(sample, "balanced") for sample in samples]
        models = fit_tree_batch(tree_contexts, params.tree)
        return [
            (model, _predict_out_of_bag(sample, model) if params.oob_score else None)
            for sample, model in zip(samples, models, strict=True)
        ]

    n_trees, n_cells = params.n_estimators - first_index, context.data.n_rows * context.n_features
    if n_trees <= 0:
        return iter(())
    is_large = n_cells * n_trees >= _CELLS_PER_BATCH
    pool = WorkerPool.from_params(context, params, n_trees=n_trees, is_large=is_large)
    max_batch_size = _CELLS_PER_BATCH // n_cells
    if context.backend.is_gpu and _should_batch_on_gpu(context, params, sampler):
        max_batch_size = _MAX_BATCH_ROWS // context.data.n_rows
    batch_size = max(min(max_batch_size, pool.trees_per_worker), 1)
    n_rounds = math.ceil(n_trees / (batch_size * pool.n_workers))
    batch_size = math.ceil(n_trees / (n_rounds * pool.n_workers))  # so that workers end together
    batches = batched(range(first_index, params.n_estimators), batch_size)
    return chain.from_iterable(pool.map_tasks(fit_batch, context, batches))


def _should_batch_on_gpu(context: FitContext, params: BaggingParams, sampler: TreeSampler) -> bool:
    """Return whether as many trees as fit in the device's memory should share a frontier."""
    if not isinstance(params.tree, DecisionTreeParams):
        return False
    if context.data.n_rows * context.n_features < _MIN_GPU_HISTOGRAM_CELLS:
        return True
    return not can_use_histograms(sampler.create_tree_context(context, 0), params.tree)


def _predict_out_of_bag(sample: FitContext, model: Model) -> _OutOfBagPredictions:
    assert sample.weights is not None
    predictor, backend = Predictor(model), sample.backend
    rows, matrix = (
        backend.xp.flatnonzero(sample.weights == 0),
        sample.get_training_matrix(predictor),
    )
    if model.metadata.has_fractional_instances:
        outputs = backend.to_device(predictor.predict_outputs(backend, matrix))[rows]
    else:
        leaves = backend.predict_leaves(predictor.flat_forest, matrix)[rows]
        outputs = backend.to_device(model.trees[0].nodes.value).take(leaves, axis=0)
    return _OutOfBagPredictions(rows=rows, outputs=outputs)


def _format_status(
    n_done: int, n_trees: int, model: Model, accumulator: _OutOfBagAccumulator | None
) -> str:
    evaluation = None if accumulator is None else accumulator.evaluate_outputs(model)
    error = "" if evaluation is None else f", out-of-bag error {evaluation.error:.4g}"
    return f"{n_done} of {n_trees} trees{error}"
