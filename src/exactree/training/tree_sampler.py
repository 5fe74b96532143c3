"""Draws the rows and features of each tree of an ensemble, so that the draws can be repeated."""

import math
import warnings
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Self

import numpy as np

from exactree.errors import FitWarning, ParameterError
from exactree.growth import sampling
from exactree.growth.weights import to_fixed_point
from exactree.training.context import FitContext
from exactree.training.params import BaggingParams
from exactree.training.tree import resolve_feature_count
from exactree.utils.arrays import Array, to_host
from exactree.utils.scalars import is_integer

_TREE_STREAM, _ROW_STREAM, _FEATURE_STREAM = range(3)  # arguments of `derive_seed`

# A sample is drawn in memory, so its size is limited to the larger of these.
_MAX_DRAWS, _MAX_DRAWS_PER_ROW = 10**7, 16
_MIN_WEIGHTED_DRAWS = 10  # fewer suggest that the weights were normalized


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeSampler:
    """The sampling parameters of one call of `fit`. A tree's sample depends on them alone."""

    seed: int
    n_rows: int  # of the table, including the rows of weight 0
    n_row_draws: int
    bootstrap: bool
    # A bootstrap draws each row in proportion to this. Otherwise only its zeros matter.
    weights: Array | None
    n_features: int
    n_feature_draws: int
    bootstrap_features: bool

    @classmethod
    def from_params(
        cls, params: BaggingParams, seed: int, shape: tuple[int, int], weights: Array | None
    ) -> Self:
        """`shape` is the table's, and `weights` has a value for each of its rows."""
        n_rows, n_features = shape
        n_included = n_rows if weights is None else int((weights > 0).sum())
        n_row_draws = _resolve_max_samples(params, n_included, weights)
        if params.oob_score and not params.bootstrap and n_row_draws == n_included:
            raise ParameterError(
                "oob_score=True requires out-of-bag rows. Set bootstrap=True, or lower max_samples."
            )
        if weights is not None and not (params.bootstrap and _are_unequal(weights)):
            weights = None if n_included == n_rows else weights > 0
        return cls(
            seed=seed,
            n_rows=n_rows,
            n_row_draws=n_row_draws,
            bootstrap=params.bootstrap,
            weights=weights,
            n_features=n_features,
            n_feature_draws=resolve_feature_count(
                params.max_features_per_tree, n_features, n_features
            ),
            bootstrap_features=params.bootstrap_features,
        )

    def to_host(self) -> Self:
        return self if self.weights is None else replace(self, weights=to_host(self.weights))

    def get_tree_seed(self, tree_index: int) -> int:
        return sampling.derive_seed(self.seed, _TREE_STREAM, tree_index)

    def draw_row_counts(self, xp: ModuleType, tree_index: int) -> Array:
        """Return how often each row occurs in the tree's sample."""
        seed, weights = sampling.derive_seed(self.seed, _ROW_STREAM, tree_index), self.weights
        if weights is not None and weights.dtype.kind != "b":
            return sampling.draw_weighted_bootstrap_counts(seed, weights, self.n_row_draws)
        draw = sampling.draw_bootstrap_counts if self.bootstrap else sampling.draw_subsample_mask
        if weights is None:
            return draw(xp, seed, self.n_rows, self.n_row_draws)
        counts = xp.zeros(self.n_rows, np.int64)
        counts[weights] = draw(xp, seed, int(weights.sum()), self.n_row_draws)
        return counts

    def draw_features(self, tree_index: int) -> np.ndarray:
        """Return the tree's features in increasing order, each as often as it is drawn."""
        seed = sampling.derive_seed(self.get_tree_seed(tree_index), _FEATURE_STREAM)
        if self.bootstrap_features:
            return np.sort(sampling.draw_integers(np, seed, self.n_feature_draws, self.n_features))
        mask = sampling.draw_subsample_mask(np, seed, self.n_features, self.n_feature_draws)
        return np.flatnonzero(mask)

    def create_tree_context(self, context: FitContext, tree_index: int) -> FitContext:
        subfit = context.create_subfit(seed=self.get_tree_seed(tree_index))
        if self.bootstrap:  # the counts already follow the weights
            subfit = replace(subfit, weights=self.draw_row_counts(context.backend.xp, tree_index))
        elif self.n_row_draws < context.n_rows:
            subfit = subfit.scale_weights(self.draw_row_counts(context.backend.xp, tree_index))
        if self.bootstrap_features or self.n_feature_draws < self.n_features:
            subfit = replace(subfit, features=np.unique(self.draw_features(tree_index)))
        return subfit


def _are_unequal(weights: Array) -> bool:
    return bool(((weights > 0) & (weights < weights.max())).any())


def _resolve_max_samples(params: BaggingParams, n_rows: int, weights: Array | None) -> int:
    """`n_rows` counts the rows with a positive weight."""
    max_samples = params.max_samples
    if max_samples is None:
        return n_rows
    total: float = n_rows
    if params.bootstrap and weights is not None and not is_integer(max_samples):
        quantized, scale = to_fixed_point(weights)
        total = int(quantized.sum()) * scale
    max_draws = max(_MAX_DRAWS, _MAX_DRAWS_PER_ROW * n_rows) if params.bootstrap else n_rows
    size = max_samples if is_integer(max_samples) else max_samples * total
    n_draws = max(math.floor(min(size, max_draws + 1)), 1)
    if n_draws > max_draws:
        limit = f"{max_draws:,}" if params.bootstrap else f"the number of rows, {n_rows:,}"
        raise ParameterError(
            f"max_samples={max_samples!r} gives too many rows for bootstrap={params.bootstrap}: "
            f"the sample size must not exceed {limit}. Set max_samples to a smaller count."
        )
    if total < n_rows and n_draws < min(_MIN_WEIGHTED_DRAWS, max_samples * n_rows - 1):
        warnings.warn(
            f"max_samples={max_samples!r} is a fraction of the total weight, {total:.4g}, so each "
            f"tree has only {n_draws} rows. Set max_samples to a count, or rescale sample_weight.",
            FitWarning,
            stacklevel=2,
        )
    return n_draws
