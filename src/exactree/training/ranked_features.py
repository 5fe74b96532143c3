"""Prepares a table for `categorical_search="auto"`: ranks the features of many categories."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from exactree.data import FeatureKind, Schema, TrainingData
from exactree.data.columns import Column
from exactree.growth.ranking.ranks import NO_RANK, CategoryRanking
from exactree.growth.ranking.sums import CategoryRows, compress_target
from exactree.growth.sampling import derive_seed
from exactree.training.params import BinaryTreeParams, EnsembleParams, MethodParams
from exactree.utils.arrays import move_like, to_host

MAX_EXACT_CATEGORIES = 32
"""A feature with more categories is ranked."""

_FOLD_STREAM = 1 << 32  # for `derive_seed`; no method uses this stream
_MIN_RELATIVE_WEIGHT = 1e-50  # so that a weight's fourth power cannot underflow


def _uses_ranks(params: MethodParams) -> bool:
    if isinstance(params, EnsembleParams):
        return params.categorical_search == "auto" and _uses_ranks(params.tree)
    return isinstance(params, BinaryTreeParams) and params.categorical_search == "auto"


def list_usable_features(schema: Schema) -> np.ndarray | None:
    """Return `FitContext.features`, so that a feature without effect is not even sampled."""
    is_usable = np.array([not feature.is_redacted for feature in schema.features])
    return np.flatnonzero(is_usable) if is_usable.any() and not is_usable.all() else None


class CategoryRanker:
    """Replaces the columns of many categories by out-of-fold ranks; see `growth.ranking`."""

    def __init__(self, data: TrainingData, params: MethodParams) -> None:
        self._params = params
        self._data, self._n_classes = data, len(data.schema.target.categories or ())
        self._features = [
            index
            for index, feature in enumerate(data.schema.features if _uses_ranks(params) else ())
            if feature.kind is FeatureKind.CATEGORICAL
            and len(feature.categories) > MAX_EXACT_CATEGORIES
        ]
        self._rankings: dict[int, CategoryRanking] = {}  # of this process's significant features

    def rank_features(self, seed: int) -> TrainingData:
        """Return the table to fit. A feature with no effect on the target becomes all missing."""
        data = self._data
        if not self._features:
            return data
        local = (index for index in self._features if index in data.local_features)
        data = data.replace_columns((index, self._rank_feature(index, seed)) for index in local)
        for name in ("_target", "_weights"):  # growth needs their memory
            vars(self).pop(name, None)
        rankings = dict(data.communicator.all_gather_concat([*self._rankings.items()]))
        features = list(data.schema.features)
        for index in self._features:
            order = rankings[index].order.tolist() if index in rankings else ()
            categories = features[index].categories
            features[index] = replace(
                features[index],
                kind=FeatureKind.ORDINAL,
                categories=tuple(categories[code] for code in order),
                is_ranked=True,
                n_omitted_categories=len(categories) - len(order),
            )
        return replace(
            data,
            schema=replace(data.schema, features=tuple(features)),
            bin_starts={index: ranking.bin_starts for index, ranking in rankings.items()},
        )

    def rank_holdout(self, ranked: TrainingData, training_mask: np.ndarray) -> TrainingData:
        """Return `ranked` with each row's rank computed from the rows of `training_mask` alone."""

        def rank_rows(index: int, ranking: CategoryRanking) -> Column:
            column = self._data.get_host_column(index)
            ranks = ranking.compute_category_ranks(self._select_rows(index, training_mask)[1])
            is_missing = False if column.missing is None else column.missing
            return self._to_column(index, np.where(is_missing, NO_RANK, ranks[column.values]))

        return ranked.replace_columns(
            (index, rank_rows(index, ranking)) for index, ranking in self._rankings.items()
        )

    def _rank_feature(self, index: int, seed: int) -> Column:
        if self._data.schema.target.outputs:
            return self._rank_by_first_effect(index, seed)
        selected, rows = self._select_rows(index)
        ranks = np.full(self._data.n_rows, NO_RANK, np.int32)
        ranking = CategoryRanking.from_rows(rows, self._n_classes)
        if ranking is None and self._has_informative_missing_values(index):
            ranking = CategoryRanking.from_single_bin(rows)
        if ranking is not None:
            self._rankings[index] = ranking
            ranks[selected] = ranking.compute_out_of_fold_ranks(
                rows, derive_seed(seed, _FOLD_STREAM, index)
            )
        return self._to_column(index, ranks)

    def _rank_by_first_effect(self, index: int, seed: int) -> Column:
        """Rank by the first output on which the feature has an effect."""
        data = self._data
        for output, values in zip(data.schema.target.outputs, data.target.T, strict=True):
            single = replace(data, schema=replace(data.schema, target=output), target=values.copy())
            ranker = CategoryRanker(single, self._params)
            column = ranker._rank_feature(index, seed)
            self._rankings |= ranker._rankings
            if ranker._rankings:
                break
        return column

    def _has_informative_missing_values(self, index: int) -> bool:
        if (missing := self._data.columns[index].missing) is None:
            return False
        weights = self._weights
        selected = slice(None) if weights is None else weights > 0
        rows = self._create_rows(to_host(missing), 2, selected)
        is_mixed = 0 < np.count_nonzero(rows.codes) < len(rows.codes)
        return bool(is_mixed) and CategoryRanking.from_rows(rows, self._n_classes) is not None

    def _select_rows(
        self, index: int, row_mask: np.ndarray | None = None
    ) -> tuple[np.ndarray | slice, CategoryRows]:
        """Return the rows of `row_mask` that have a positive weight and a value of the feature."""
        column, weights = self._data.get_host_column(index), self._weights
        masks = [
            row_mask,
            None if column.missing is None else ~column.missing,
            None if weights is None else weights > 0,
        ]
        active = [mask for mask in masks if mask is not None]
        selected = np.flatnonzero(np.logical_and.reduce(active)) if active else slice(None)
        n_categories = len(self._data.schema.features[index].categories)
        return selected, self._create_rows(column.values, n_categories, selected)

    def _create_rows(
        self, codes: np.ndarray, n_categories: int, selected: np.ndarray | slice
    ) -> CategoryRows:
        return CategoryRows(
            codes=codes[selected].astype(np.intp),
            n_categories=n_categories,
            target=self._target[selected],
            weights=None if self._weights is None else self._weights[selected],
        )

    def _to_column(self, index: int, ranks: np.ndarray) -> Column:
        """Return `ranks` in the type and on the device of the column that they replace."""
        codes, missing = self._data.columns[index].values, ranks == NO_RANK
        return Column(
            values=move_like(np.maximum(ranks, 0).astype(codes.dtype), codes),
            missing=move_like(missing, codes) if missing.any() else None,
        )

    @cached_property
    def _weights(self) -> np.ndarray | None:
        if self._data.weights is None:
            return None
        weights = to_host(self._data.weights)
        return np.maximum(weights / weights.max(), _MIN_RELATIVE_WEIGHT) * (weights > 0)

    @cached_property
    def _target(self) -> np.ndarray:
        target = to_host(self._data.target)
        if self._data.schema.target.categories is not None:
            return target
        if self._weights is None:
            return compress_target(target)
        compressed, has_weight = np.zeros(len(target)), self._weights > 0
        compressed[has_weight] = compress_target(target[has_weight])
        return compressed
