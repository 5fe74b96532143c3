"""Predicts with a `Model`, and caches the arrays that the prediction kernels read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from exactree.backends.base import Backend, LeafValues, TraversalStarts
from exactree.backends.elementary import exp, softmax
from exactree.data import Batch, Schema, open_batches, read_labeled_batches
from exactree.data.offsets import read_with_offsets
from exactree.data.training_data import LazyMatrix
from exactree.model.fractional_instances import FractionalTraversal, disable_default_branches
from exactree.model.model import AggregationRule, Model, compute_weighted_median
from exactree.model.placement import BatchPlacement
from exactree.tree.flat_forest import FlatForest, flatten_trees
from exactree.tree.thresholds import ExactThresholds, compute_comparable_values
from exactree.utils.arrays import Array, to_host

Result = TypeVar("Result")

_MEDIAN_BATCH_CELLS = 1 << 20  # rows times trees, sorted at once


class Predictor:
    """Predicts with one model. Construction is cheap, because each array is built on first use.

    The cached arrays depend only on the model, so threads that race to build one get equal results.
    """

    def __init__(self, model: Model) -> None:
        self.model, self._rule = model, model.aggregation.rule
        # Whether a row's prediction is that of the one leaf that it reaches.
        self.is_lookup = model.is_single_tree and not model.metadata.has_fractional_instances

    @cached_property
    def flat_forest(self) -> FlatForest:
        return flatten_trees(
            self.model.trees, self.model.schema.is_categorical, self._comparable_values[0]
        )

    @cached_property
    def exact_thresholds(self) -> ExactThresholds:
        return self._comparable_values[1]

    @cached_property
    def used_features(self) -> np.ndarray:
        """The indices of the features that any split condition reads."""
        return np.flatnonzero(np.bincount(self.flat_forest.condition_feature))

    def __reduce__(self) -> tuple[type["Predictor"], tuple[Model]]:
        return Predictor, (self.model,)

    def read_batches(self, X: Any, keep: Sequence[str] = (), **options: Any) -> Iterator[Batch]:
        """`options` are those of `open_batches`."""
        read = partial(open_batches, exact_thresholds=self.exact_thresholds, keep=keep, **options)
        return read_with_offsets(read, X, self.model.schema, self.used_features)

    def read_labeled_batches(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[Batch]:
        """If `y` is None, it is the name of the model's target column."""
        schema = self.model.schema
        y = schema.target.name if y is None and not schema.target.outputs else y

        def read(X: Any, schema: Schema, features: np.ndarray) -> Iterator[Batch]:
            return read_labeled_batches(
                X, y, sample_weight, schema, features, self.exact_thresholds
            )

        return read_with_offsets(read, X, schema, self.used_features)

    def map_batches(
        self,
        batches: Iterable[Batch],
        predict: Callable[[Backend, Array], Result],
        backend_name: str = "auto",
        n_jobs: int | None = None,
    ) -> Iterator[tuple[Batch, Result]]:
        """Call `predict` on each batch, with the backend that `BatchPlacement` chooses for it."""
        placement = BatchPlacement(self.model, backend_name, n_jobs)
        for batch in batches:
            with placement.open_backend(batch.matrix) as backend:
                result = predict(backend, batch.matrix)
            yield batch, result

    def predict_leaves(
        self, backend: Backend, matrix: Array | LazyMatrix, tree_index: int = 0
    ) -> np.ndarray:
        """Return each row's leaf in one tree. Rows take default branches, not fractional ones."""
        if tree_index == 0:
            return to_host(backend.predict_leaves(self.flat_forest, matrix))
        starts = TraversalStarts(
            row=np.arange(len(matrix)), node=np.full(len(matrix), self._root_indices[tree_index])
        )
        return (
            to_host(backend.predict_leaves(self.flat_forest, matrix, starts))
            - self._root_indices[tree_index]
        )

    def predict_all_leaves(self, backend: Backend, matrix: Array) -> np.ndarray:
        """Return each row's leaf in each tree, as (n_rows, n_trees)."""
        leaves = [
            self.predict_leaves(backend, matrix, tree) for tree in range(len(self.model.trees))
        ]
        return np.stack(leaves, axis=1, dtype=np.intp)

    def predict_outputs(self, backend: Backend, matrix: Array | LazyMatrix) -> np.ndarray:
        """Return each row's class probabilities, or its regression value, as a 2-D array."""
        if self.model.is_single_tree:
            return self._predict_tree_outputs(backend, matrix, 0)
        assert not isinstance(matrix, LazyMatrix)  # only single trees predict training rows
        return self.apply_inverse_link(self.predict_raw(backend, matrix))

    def predict_targets(self, backend: Backend, matrix: Array | LazyMatrix) -> np.ndarray:
        """Return each row's class code, or its regression value."""
        if self.is_lookup:
            return self.node_predictions.take(self.predict_leaves(backend, matrix), axis=0)
        return self.model.to_predictions(self.predict_outputs(backend, matrix))

    def predict_raw(self, backend: Backend, matrix: Array) -> np.ndarray:
        """Return the aggregated outputs of all trees, before `apply_inverse_link`."""
        return next(self.staged_predict_raw(backend, matrix, len(self.model.trees)))

    def staged_predict_raw(
        self, backend: Backend, matrix: Array, step: int
    ) -> Iterator[np.ndarray]:
        """Yield the raw predictions of the first `step` trees, the first 2 * `step`, and so on."""
        aggregation = self.model.aggregation
        n_outputs = len(aggregation.base_score) or self.model.trees[0].nodes.value.shape[1]
        sums = backend.xp.zeros((len(matrix), n_outputs))
        if self._rule is AggregationRule.SUM:
            sums += backend.to_device(aggregation.base_score)
        if (schema := self.model.schema).offset is not None:
            sums += backend.to_device(matrix[:, len(schema.features) :].astype(np.float64))
        for stop in range(step, len(self.model.trees) + 1, step):
            if self._rule is AggregationRule.MEDIAN:
                yield self._predict_median(backend, matrix, stop)
                continue
            self._accumulate_trees(backend, matrix, slice(stop - step, stop), sums)
            yield to_host(sums) / self.model.compute_divisor(stop)

    def apply_inverse_link(self, raw_predictions: np.ndarray) -> np.ndarray:
        """Convert a classifier's raw predictions to probabilities, and a regressor's to values."""
        if self.model.aggregation.has_log_link:
            return exp(raw_predictions)
        if not self.model.is_classifier or self._rule is AggregationRule.MEAN:
            return raw_predictions
        if raw_predictions.shape[1] == 1 and self._rule is AggregationRule.VOTE:
            return np.ones_like(raw_predictions)  # there is only one class
        return softmax(
            raw_predictions / (raw_predictions.shape[1] - 1)
            if self._rule is AggregationRule.VOTE
            else raw_predictions
        )

    def get_fractional_traversal(self, tree_index: int) -> FractionalTraversal:
        return self._fractional_traversals[tree_index]

    def _accumulate_trees(self, backend: Backend, matrix: Array, trees: slice, sums: Array) -> None:
        if not self.model.metadata.has_fractional_instances:
            all_trees = self._leaf_values
            leaf_values = LeafValues(
                root=all_trees.root[trees],
                first_output=all_trees.first_output[trees],
                value=all_trees.value,
            )
            backend.accumulate_predictions(self.flat_forest, leaf_values, matrix, sums)
            return
        for tree_index in range(trees.start, trees.stop):
            outputs = self._predict_tree_outputs(backend, matrix, tree_index)
            sums += backend.to_device(self.model.compute_weighted_outputs(tree_index, outputs))

    def _predict_tree_outputs(
        self, backend: Backend, matrix: Array | LazyMatrix, tree_index: int
    ) -> np.ndarray:
        if self.model.metadata.has_fractional_instances:
            return self.get_fractional_traversal(tree_index).predict_proba(backend, matrix)
        leaves = self.predict_leaves(backend, matrix, tree_index)
        return self.model.trees[tree_index].nodes.value.take(leaves, axis=0)

    def _predict_median(self, backend: Backend, matrix: Array, n_trees: int) -> np.ndarray:
        leaf_values = LeafValues(
            root=self._root_indices[:n_trees],
            first_output=np.arange(n_trees, dtype=np.int32),
            value=self._node_values,
        )
        medians, batch_size = np.empty((len(matrix), 1)), _MEDIAN_BATCH_CELLS // n_trees + 1
        for rows in (
            slice(start, start + batch_size) for start in range(0, len(matrix), batch_size)
        ):
            tree_values = backend.xp.zeros((len(medians[rows]), n_trees))
            backend.accumulate_predictions(self.flat_forest, leaf_values, matrix[rows], tree_values)
            medians[rows] = compute_weighted_median(
                to_host(tree_values), self.model.aggregation.tree_weights
            )
        return medians

    @cached_property
    def _comparable_values(self) -> tuple[np.ndarray, ExactThresholds]:
        return compute_comparable_values(self.model.trees)

    @cached_property
    def _root_indices(self) -> np.ndarray:
        return self.model.root_indices

    @cached_property
    def _node_values(self) -> np.ndarray:
        return np.concatenate([tree.nodes.value for tree in self.model.trees])

    @cached_property
    def _leaf_values(self) -> LeafValues:
        trees = self.model.trees
        value = np.concatenate([*map(self.model.compute_weighted_outputs, range(len(trees)))])
        first_output = (
            np.arange(len(trees), dtype=np.int32) % self.model.aggregation.trees_per_stage
        )
        return LeafValues(
            root=self._root_indices, first_output=first_output, value=np.ascontiguousarray(value)
        )

    @cached_property
    def _fractional_traversals(self) -> list[FractionalTraversal]:
        forest, trees = disable_default_branches(self.flat_forest), self.model.trees
        return [
            FractionalTraversal(tree, forest, self._root_indices[index])
            for index, tree in enumerate(trees)
        ]

    @cached_property
    def node_predictions(self) -> np.ndarray:
        return np.ascontiguousarray(self.model.to_predictions(self.model.trees[0].nodes.value))
