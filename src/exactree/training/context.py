"""The state that a fitting procedure works on: data, weights, seed and validation set."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from exactree.backends.base import Backend
from exactree.backends.memory.budget import MemoryBudget
from exactree.data import Batch, Schema, TrainingData, read_labeled_batches
from exactree.data.offsets import read_with_offsets
from exactree.data.training_data import LazyMatrix
from exactree.errors import ParameterError
from exactree.growth import sampling
from exactree.growth.partitioners.presort import Presort
from exactree.model import Model, Predictor
from exactree.training.class_memory import ClassMemoryLimit
from exactree.training.progress import ProgressReporter
from exactree.training.ranked_features import CategoryRanker
from exactree.tree import Tree
from exactree.tree.thresholds import ExactThresholds
from exactree.utils.arrays import Array, is_device_array, to_host


class ValidationRows(NamedTuple):
    """A validation set's arrays, on the host."""

    matrix: np.ndarray  # any offsets follow the features
    target: np.ndarray
    weights: np.ndarray


class ValidationSet:
    """The `validation` argument of `fit`: (X, y) or (X, y, sample_weight)."""

    def __init__(self, validation: Any, schema: Schema) -> None:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            raise ParameterError("validation must be (X, y) or (X, y, sample_weight).")
        self._inputs = (*validation, None)[:3]
        self._schema = schema
        self.rows = self._read_rows({})

    def get_matrix(self, predictor: Predictor) -> np.ndarray:
        """Return the matrix for `predictor`. Exact thresholds require reading the input again."""
        thresholds = predictor.exact_thresholds
        return (self._read_rows(thresholds) if thresholds else self.rows).matrix

    def _read_rows(self, exact_thresholds: ExactThresholds) -> ValidationRows:
        X, y, sample_weight = self._inputs
        features = np.arange(len(self._schema.features))
        matrices, targets, weights = [], [], []

        def read(X: Any, schema: Schema, features: np.ndarray) -> Iterator[Batch]:
            return read_labeled_batches(X, y, sample_weight, schema, features, exact_thresholds)

        for batch in read_with_offsets(read, X, self._schema, features):
            assert batch.target is not None
            matrices.append(to_host(batch.matrix))
            targets.append(to_host(batch.target))
            row_count = len(batch.matrix)
            weights.append(np.ones(row_count) if batch.weights is None else to_host(batch.weights))
        return ValidationRows(
            matrix=np.concatenate(matrices),
            target=np.concatenate(targets),
            weights=np.concatenate(weights),
        )


@dataclass(frozen=True, kw_only=True)
class FitContext:
    """One fit, or a sub-fit such as a fold or a tree of an ensemble.

    A context is immutable: methods that change a field return a copy, which shares the presort.
    """

    presort: Presort
    weights: Array | None  # by row, on the backend's device; 0 excludes a row, None is all 1
    n_rows: int  # the row count that fractional size limits refer to
    seed: int
    progress: ProgressReporter
    budget: MemoryBudget  # of the top-level fit, or a pool worker's part of that
    class_limit: ClassMemoryLimit
    features: np.ndarray | None = None  # indices of the usable features; None is all
    validation: ValidationSet | None = None
    groups: np.ndarray | None = None  # by row, for a cross-validation splitter
    spare_bytes: int = 0  # of the backend's memory, beyond the fit's `MemoryEstimate`
    n_concurrent_trees: int = 1  # that share `spare_bytes`
    ranker: CategoryRanker | None = None  # has the categories that `data` replaces by ranks
    # `create_subfit` clears these three flags.
    record_competitors: bool = True  # store each node's competitor splits, for the report
    owns_presort: bool = True  # no later tree needs the presort, so growth may overwrite it
    recounts_rows: bool = True  # rows with a class weight of 0 are subtracted from `n_rows`

    @property
    def backend(self) -> Backend:
        return self.presort.backend

    @property
    def data(self) -> TrainingData:
        return self.presort.data

    @property
    def n_features(self) -> int:
        """The number of features in `data`, whether or not `features` includes them."""
        return len(self.data.columns)

    def create_subfit(self, **changes: Any) -> Self:
        """Return the context of a fold or an ensemble's tree, with `changes` to its fields."""
        return replace(
            self,
            record_competitors=False,
            owns_presort=False,
            recounts_rows=False,
            progress=self.progress.create_silent_copy(),
            **changes,
        )

    def scale_weights(self, factors: Array) -> Self:
        """Multiply each row's weight by its entry in `factors`."""
        return replace(self, weights=factors if self.weights is None else self.weights * factors)

    def recount_rows(self) -> Self:
        """Set `n_rows` to the number of rows with a positive weight."""
        n_rows = self.data.n_rows if self.weights is None else int((self.weights > 0).sum())
        return replace(self, n_rows=n_rows)

    def exclude_rows(self, rows: np.ndarray) -> Self:
        row_mask = np.ones(self.data.n_rows, np.uint8)
        row_mask[rows] = 0
        return self.scale_weights(self.backend.to_device(row_mask)).recount_rows()

    def sample_rows(self, seed: int, n_draws: int) -> Self:
        """Keep the weights of `n_draws` rows, drawn without replacement, and set the rest to 0."""
        if n_draws == self.n_rows:
            return self
        xp = self.backend.xp
        counts = sampling.draw_subsample_mask(xp, seed, self.n_rows, n_draws)
        if self.n_rows < self.data.n_rows:  # rows of weight 0 are never drawn
            assert self.weights is not None
            included_counts, counts = counts, xp.zeros(self.data.n_rows, counts.dtype)
            counts[self.weights > 0] = included_counts
        return self.scale_weights(counts)

    def sample_features(self, seed: int, n_draws: int) -> Self:
        """Restrict `features` to `n_draws` features, drawn without replacement."""
        if n_draws == self.n_features:
            return self
        feature_mask = sampling.draw_subsample_mask(np, seed, self.n_features, n_draws)
        return replace(self, features=np.flatnonzero(feature_mask))

    def draw_holdout_rows(self, seed: int, fraction: float) -> np.ndarray:
        """Return the indices of a stratified `fraction` of the rows with a positive weight."""
        rows = np.flatnonzero(self.get_host_weights())
        return rows[sampling.draw_holdout_rows(seed, to_host(self.data.target)[rows], fraction)]

    def rank_categories_by(self, row_mask: np.ndarray) -> Self:
        """Return a context for prediction, in which only the rows of `row_mask` rank categories."""
        if self.ranker is None or not self.data.bin_starts:
            return self
        data = self.ranker.rank_holdout(self.data, row_mask)
        return replace(self, presort=self.presort.copy_for_prediction(data))

    def count_classes(self) -> int:
        """Return the number of classes, less those whose rows all have a weight of 0."""
        if self.weights is None:
            return self.presort.n_classes
        return len(np.unique(to_host(self.data.target)[self.get_host_weights() > 0]))

    def get_host_weights(self) -> np.ndarray:
        if self.weights is None:
            return np.ones(self.data.n_rows)
        return to_host(self.weights).astype(np.float64, copy=False)

    def create_model(self, trees: Iterable[Tree], **fields: Any) -> Model:
        """Return a model of `trees`. The estimator fills in its own name and parameters later."""
        return Model(
            schema=self.data.schema, trees=tuple(trees), estimator_name="", parameters={}, **fields
        )

    def create_predictor(self, tree: Tree) -> Predictor:
        return Predictor(self.create_model([tree]))

    def get_training_matrix(self, predictor: Predictor) -> Array | LazyMatrix:
        """Return all rows of `data` as input for `predictor`, on the backend's device."""
        thresholds = predictor.exact_thresholds
        if self.presort.is_sharded:
            return LazyMatrix(data=self.data, exact_thresholds=thresholds)
        if thresholds:
            return self.move_to_backend(self.data.build_matrix(thresholds))
        return self.presort.get_or_compute(
            "matrix", lambda: self.move_to_backend(self.data.build_matrix({}))
        )

    def move_to_backend(self, matrix: Array) -> Array:
        """Return `matrix` on the backend's device, keeping its C or Fortran order."""
        if not self.backend.is_gpu:
            return to_host(matrix)
        if is_device_array(matrix):
            return matrix
        to_device = self.backend.to_device
        return to_device(matrix.T).T if matrix.flags.f_contiguous else to_device(matrix)
