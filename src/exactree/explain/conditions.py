"""The set of feature values that satisfies each branch, and the intersection of such sets."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from exactree.tree import NO_BRANCH, SplitConditions
from exactree.tree.thresholds import is_below
from exactree.utils.arrays import compute_offsets, concatenate_ranges
from exactree.utils.records import Ragged, Records

_CODE_BITS = 32  # a key holds a condition index in its high bits, and a category code in these


class MissingRule(IntEnum):
    """Whether a row with a missing value satisfies a condition. A path takes the minimum.

    The member names are public: `rules()` returns their labels.
    """

    NEVER = 0
    IN_PART = 1
    BY_SURROGATE = 2
    ALWAYS = 3

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True, eq=False)
class CategoryCodes(Records):
    code: np.ndarray


@dataclass(frozen=True, eq=False)
class BranchConditions(Records):
    """Each record is an interval of an ordered feature, or a set of categories."""

    feature: np.ndarray
    low: np.ndarray  # (n, k) as in `BranchRules.value`, for low <= x < high; NaN if no interval
    high: np.ndarray  # NaN if unbounded, since infinity is an ordinary value
    categories: Ragged[CategoryCodes]  # ascending
    is_negated: np.ndarray  # the set is the complement of `categories`
    missing_rule: np.ndarray

    @classmethod
    def from_splits(
        cls, splits: SplitConditions, is_categorical: np.ndarray, n_branches: np.ndarray
    ) -> "BranchConditions":
        """Return a condition for each branch of each split. `is_categorical` is by feature."""
        rules, rule_split = splits.rules.items, splits.rules.segment_ids
        first_branch, n_conditions = compute_offsets(n_branches)[:-1], int(n_branches.sum())
        rule_condition = first_branch[rule_split] + rules.branch
        is_categorical_split = is_categorical[splits.feature]
        is_threshold = ~is_categorical_split[rule_split]

        next_value = np.roll(rules.value, -1, axis=0)
        next_value[splits.rules.offsets[1:] - 1] = np.nan
        low, high = np.full((2, n_conditions, rules.value.shape[1]), np.nan)
        low[rule_condition[is_threshold]] = rules.value[is_threshold]
        high[rule_condition[is_threshold]] = next_value[is_threshold]

        # The branch for unlisted categories is the complement of the other branches' categories.
        has_complement = is_categorical_split & (splits.unlisted_branch != NO_BRANCH)
        complement = first_branch + splits.unlisted_branch
        is_negated = np.zeros(n_conditions, bool)
        is_negated[complement[has_complement]] = True
        listed = np.flatnonzero(~is_threshold & ~is_negated[rule_condition])
        split, code = rule_split[listed], rules.value[listed, 0].astype(np.int64)
        keys = np.append(
            _pack_keys(rule_condition[listed], code),
            _pack_keys(complement[split], code)[has_complement[split]],
        )
        return cls(
            feature=splits.feature.repeat(n_branches),
            low=low,
            high=high,
            categories=_unpack_keys(np.sort(keys), n_conditions),
            is_negated=is_negated,
            missing_rule=np.full(n_conditions, MissingRule.NEVER),
        )

    @property
    def is_interval(self) -> np.ndarray:
        return ~np.isnan(self.low[:, 0])

    @property
    def has_values(self) -> np.ndarray:
        """Whether any non-missing value satisfies each condition."""
        return self.is_interval | (self.categories.sizes > 0) | self.is_negated

    def __and__(self, other: "BranchConditions") -> "BranchConditions":
        low = np.where(is_below(self.low, other.low)[:, None], other.low, self.low)
        is_looser = np.isnan(self.high[:, 0]) | is_below(other.high, self.high)
        high = np.where(is_looser[:, None], other.high, self.high)
        is_nonempty = np.isnan(high[:, 0]) | is_below(low, high)
        is_interval = self.is_interval & other.is_interval & is_nonempty
        low[~is_interval] = high[~is_interval] = np.nan

        keys, is_negated = np.union1d(self._keys, other._keys), self.is_negated & other.is_negated
        is_in_both = self._is_satisfied_by(keys) & other._is_satisfied_by(keys)
        return BranchConditions(
            feature=self.feature,
            low=low,
            high=high,
            categories=_unpack_keys(keys[is_in_both != is_negated[keys >> _CODE_BITS]], len(self)),
            is_negated=is_negated,
            missing_rule=np.minimum(self.missing_rule, other.missing_rule),
        )

    def intersect_chains(self, previous: np.ndarray) -> "BranchConditions":
        """Intersect each condition with all its predecessors, by pointer jumping.

        `previous` holds each condition's predecessor. The first of a chain points to itself.
        """
        merged = self & self[previous]
        while (previous != (jumped := previous[previous])).any():
            merged, previous = merged & merged[jumped], jumped
        return merged

    def shorten_category_lists(
        self, n_categories: np.ndarray, is_complete: np.ndarray
    ) -> "BranchConditions":
        """Replace a negated list by its complement, if that is known and is not longer."""
        is_flipped = self.is_negated & is_complete & (n_categories <= 2 * self.categories.sizes)
        first_keys = np.flatnonzero(is_flipped) << _CODE_BITS
        all_keys = concatenate_ranges(first_keys, n_categories[is_flipped])
        categories = _unpack_keys(np.setxor1d(self._keys, all_keys, assume_unique=True), len(self))
        return replace(self, categories=categories, is_negated=self.is_negated & ~is_flipped)

    @property
    def _keys(self) -> np.ndarray:
        return _pack_keys(self.categories.segment_ids, self.categories.items.code)

    def _is_satisfied_by(self, keys: np.ndarray) -> np.ndarray:
        return np.isin(keys, self._keys, assume_unique=True) != self.is_negated[keys >> _CODE_BITS]


def _pack_keys(condition_index: np.ndarray, code: np.ndarray) -> np.ndarray:
    return condition_index << _CODE_BITS | code


def _unpack_keys(sorted_keys: np.ndarray, n_conditions: int) -> Ragged[CategoryCodes]:
    condition_index, code = np.divmod(sorted_keys, 1 << _CODE_BITS)
    sizes = np.bincount(condition_index, minlength=n_conditions)
    return Ragged(sizes=sizes, items=CategoryCodes(code=code))
