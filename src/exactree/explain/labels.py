"""Conditions and branch labels as text, in the input's feature names and units."""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from exactree.data import Feature, FeatureKind
from exactree.explain.conditions import BranchConditions
from exactree.explain.formatting import (
    TextArray,
    format_by_feature,
    format_categories,
    format_rows,
    format_thresholds,
    format_values_below,
    join_segments,
    map_unique,
    remove_float_noise,
    scatter_texts,
    select_text,
)
from exactree.explain.ranked import list_ranked_categories
from exactree.model import Model
from exactree.tree import NO_BRANCH, Nodes
from exactree.utils.arrays import compute_offsets
from exactree.utils.strings import escape_unprintable, quote_category

MAX_NAMED_CATEGORIES = 10
_MAX_COMPACT_NUMBER_LENGTH = 9


class LabelStyle(NamedTuple):
    max_categories: float = MAX_NAMED_CATEGORIES  # named in one condition; the rest are counted
    # Rounds the text of a float threshold, and marks the result with `~`. None keeps it exact.
    round_threshold: Callable[[str, pa.DataType], str] | None = remove_float_noise


def _abbreviate_number(text: str, _: pa.DataType) -> str:
    return text if len(text) <= _MAX_COMPACT_NUMBER_LENGTH else f"~{float(text):.6g}"


DEFAULT_STYLE = LabelStyle()
COMPACT_STYLE = LabelStyle(max_categories=4, round_threshold=_abbreviate_number)  # for diagrams
EXACT_STYLE = LabelStyle(round_threshold=None)


def format_feature_names(model: Model, feature: np.ndarray) -> TextArray:
    return map_unique(lambda index: escape_unprintable(model.schema.features[index].name), feature)


class ConditionFormatter:
    """Formats an array of branch conditions.

    Unless `lists_all_categories`, a ranked feature's `conditions` list only the named categories.
    """

    def __init__(
        self,
        model: Model,
        conditions: BranchConditions,
        style: LabelStyle = DEFAULT_STYLE,
        *,
        lists_all_categories: bool = False,
    ) -> None:
        self._model, self._features, self._style = model, model.schema.features, style
        self._is_high_inclusive = model.metadata.has_thresholds_at_values
        self._n_categories = model.schema.category_counts[conditions.feature]
        is_complete = ~map_unique(self._omits_categories, conditions.feature).astype(bool)
        conditions, self._list_sizes = list_ranked_categories(
            conditions.shorten_category_lists(self._n_categories, is_complete),
            model.schema,
            None if lists_all_categories else MAX_NAMED_CATEGORIES,
        )
        self.conditions = conditions
        self.has_low = conditions.low[:, 0] > -np.inf
        self.has_high = ~np.isnan(conditions.high[:, 0])

    @cached_property
    def exact_bounds(self) -> tuple[TextArray, TextArray]:
        """The lower and upper bound of each interval; an absent bound is the empty string."""
        return self._format_bounds(None)

    @cached_property
    def bounds(self) -> tuple[TextArray, TextArray]:
        """The bounds in this style. Two that would round to the same text stay exact."""
        low, high = self._format_bounds(self._style.round_threshold)
        if (is_equal := self.has_low & (low == high)).any():
            low[is_equal], high[is_equal] = (texts[is_equal] for texts in self.exact_bounds)
        return low, high

    def format_conditions(self) -> TextArray:
        """Return each condition's text. It says "missing" only if no other value satisfies it."""
        names = format_feature_names(self._model, self.conditions.feature)
        texts, (low, high) = names + " " + self.format_predicates(), self.bounds
        is_two_sided = self.has_low & self.has_high & (self._single_codes < 0)
        template = "{} < {} <= {}" if self._is_high_inclusive else "{} <= {} < {}"
        texts[is_two_sided] = format_rows(
            template, low[is_two_sided], names[is_two_sided], high[is_two_sided]
        )
        return texts

    def format_predicates(self) -> TextArray:
        """Return each condition's text without the feature name."""
        conditions, (low, high) = self.conditions, self.bounds
        above, below = ("> ", "<= ") if self._is_high_inclusive else (">= ", "< ")
        texts = select_text(self.has_low, above) + low
        texts += select_text(self.has_low & self.has_high, ", ")
        texts += select_text(self.has_high, below) + high
        texts[~self.has_low & ~self.has_high] = "is present"
        texts[~conditions.has_values] = "is missing"
        is_list, is_single = conditions.categories.sizes > 0, self._single_codes >= 0
        texts[is_list] = self._format_category_lists(conditions[is_list], self._list_sizes[is_list])
        texts[is_single] = "= " + self._format_codes(
            conditions.feature[is_single], self._single_codes[is_single]
        )
        return texts

    @cached_property
    def _single_codes(self) -> np.ndarray:
        """The category code of each ordinal interval that contains exactly one; otherwise -1."""
        first = np.ceil(np.maximum(self.conditions.low[:, 0], 0))
        stop = np.where(self.has_high, np.ceil(self.conditions.high[:, 0]), self._n_categories)
        return np.where((self._n_categories > 1) & (stop == first + 1), first, -1).astype(np.int64)

    def _omits_categories(self, feature: int) -> bool:
        return self._features[feature].n_omitted_categories > 0

    def _format_category_lists(self, conditions: BranchConditions, sizes: np.ndarray) -> TextArray:
        categories, is_negated = conditions.categories, conditions.is_negated
        named = categories.filter_items(categories.local_indices < self._style.max_categories)
        names = self._format_codes(conditions.feature.repeat(named.sizes), named.items.code)
        lists, n_omitted = join_segments(names, named.sizes), sizes - named.sizes
        suffixes = select_text(n_omitted > 0, map_unique(", and {:,} more".format, n_omitted))
        memberships = select_text(is_negated, "not ") + "in {" + lists + suffixes + "}"
        equalities = select_text(is_negated, "!") + "= " + lists
        return np.where(categories.sizes > 1, memberships, equalities)

    def _format_codes(self, feature: np.ndarray, code: np.ndarray) -> TextArray:
        return format_by_feature(format_quoted_categories, self._features, feature, code)

    def _format_bounds(
        self, round_threshold: Callable[[str, pa.DataType], str] | None
    ) -> tuple[TextArray, TextArray]:
        def format_values(feature: Feature, expansions: np.ndarray) -> Iterable[str]:
            formatter = format_values_below if self._is_high_inclusive else format_thresholds
            texts, arrow_type = formatter(feature, expansions), feature.type
            if feature.kind is not FeatureKind.NUMERIC:
                return map(escape_unprintable, texts)
            if round_threshold is None or not pa.types.is_floating(arrow_type):
                return texts
            return map(round_threshold, texts, repeat(arrow_type))

        conditions, has_bound = self.conditions, np.append(self.has_low, self.has_high)
        feature = np.tile(conditions.feature, 2)[has_bound]
        expansions = np.vstack([conditions.low, conditions.high])[has_bound]
        texts = format_by_feature(format_values, self._features, feature, expansions)
        texts = scatter_texts(has_bound, texts)
        return texts[: len(conditions)], texts[len(conditions) :]


def format_quoted_categories(feature: Feature, codes: np.ndarray) -> Iterable[str]:
    return map(quote_category, format_categories(feature, codes))


def format_branch_labels(
    model: Model,
    parents: Nodes,
    child_n_rows: np.ndarray,
    merged: BranchConditions | None,
    style: LabelStyle = DEFAULT_STYLE,
    *,
    with_names: bool = True,
) -> TextArray:
    """Return a label for each branch of `parents`, with or without its feature's name.

    The default branch is marked "or missing" unless it has strictly the most rows, which is the
    case that `format_missing_note` states. A branch on a ranked feature lists only the categories
    that reach it, so a model with such a feature requires each branch's `merged` path condition.
    """
    node_conditions, n_children = parents.conditions, parents.n_children
    splits = node_conditions.items[node_conditions.segment_starts]
    conditions = BranchConditions.from_splits(splits, model.schema.is_categorical, n_children)
    if merged is not None:
        is_ranked = model.schema.is_ranked[conditions.feature]
        conditions.low[is_ranked] = merged.low[is_ranked]
        conditions.high[is_ranked] = merged.high[is_ranked]
    formatter = ConditionFormatter(model, conditions, style)
    labels = formatter.format_conditions() if with_names else formatter.format_predicates()
    if model.metadata.has_fractional_instances:
        return labels
    first_branch = compute_offsets(n_children)[:-1]
    default = first_branch + parents.default_branch
    is_as_large = child_n_rows >= child_n_rows[default].repeat(n_children)
    is_marked = (np.add.reduceat(is_as_large, first_branch) > 1) & conditions.has_values[default]
    has_surrogates = node_conditions.sizes[is_marked] > 1
    labels[default[is_marked]] += " or missing" + select_text(has_surrogates, " with no surrogate")
    return labels


def format_missing_note(model: Model, nodes: Nodes) -> str:
    """Return a note on which branch missing values and unlisted categories take."""
    if not len(conditions := nodes.conditions.items):
        return ""
    n_categories = np.array([feature.n_training_categories for feature in model.schema.features])
    is_partial = conditions.rules.sizes < n_categories[conditions.feature]
    is_partial &= conditions.unlisted_branch == NO_BRANCH
    has_unlisted = model.schema.is_categorical[conditions.feature[is_partial]].any()
    subject = "missing and unlisted values" if has_unlisted else "missing values"
    if model.metadata.has_fractional_instances:
        return f"{subject} take every branch, by weight"
    surrogates = "surrogates, then " if nodes.conditions.sizes.max() > 1 else ""
    return f"{subject} follow {surrogates}the most rows, unless marked"
