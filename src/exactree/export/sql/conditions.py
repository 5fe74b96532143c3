"""The SQL condition of each branch, for many nodes at once.

Conditions use SQL's three-valued logic: a split condition is NULL for a row that it cannot assign,
and COALESCE then tries the surrogates and the default branch. A test is one branch of one split
condition.
"""

from collections.abc import Mapping
from functools import cached_property
from itertools import chain

import numpy as np

from exactree.data import FeatureKind
from exactree.export.sql.columns import FeatureColumn
from exactree.export.sql.dialects import Dialect
from exactree.export.sql.strings import (
    Strings,
    format_strings,
    join_segments,
    merge_strings,
    replace_strings,
    take_strings,
    to_strings,
)
from exactree.model import Predictor
from exactree.tree import NO_BRANCH
from exactree.utils.arrays import (
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
    sum_by_segment,
)


class BranchFormatter:
    """Nodes, split conditions and branch rules have their indices in the model's `FlatForest`."""

    def __init__(
        self, predictor: Predictor, columns: Mapping[int, FeatureColumn], dialect: Dialect
    ) -> None:
        model, forest = predictor.model, predictor.flat_forest
        self._forest, self._exact_thresholds = forest, predictor.exact_thresholds
        self._columns, self._dialect = columns, dialect
        self.tree_offsets = compute_offsets(np.array([*map(len, model.trees)]))
        self.n_children = np.concatenate([tree.nodes.n_children for tree in model.trees])
        self.first_child = forest.nodes["first_child"].astype(np.int64)

        features = model.schema.features
        aliases = [columns[i].alias if i in columns else "" for i in range(len(features))]
        self._aliases = to_strings(aliases)
        self._is_numeric = np.array([each.kind is FeatureKind.NUMERIC for each in features])
        self._is_float = np.array(
            [i in columns and columns[i].is_float for i in range(len(aliases))]
        )
        self._n_categories = np.array([len(each.categories) for each in features])

        n_branches = self.n_children.repeat(np.diff(forest.condition_offsets))
        self._first_test = compute_offsets(n_branches)
        rule_test = self._first_test[:-1].repeat(np.diff(forest.rule_offsets)) + forest.rule_branch
        self._rules_by_test = np.argsort(rule_test, kind="stable")
        self._test_offsets = compute_offsets(np.bincount(rule_test, minlength=n_branches.sum()))

    def format_branches(
        self, parents: np.ndarray, branches: np.ndarray, use_default_branches: bool = True
    ) -> Strings:
        """Return SQL that is true if and only if a row at each parent takes its given branch."""
        forest = self._forest
        first = forest.condition_offsets[parents]
        sizes = forest.condition_offsets[parents + 1] - first
        is_default = (forest.default_branch[parents] == branches) & use_default_branches
        # What each test yields for a category that it does not assign: 1, 0, or -1 for NULL.
        if_unassigned = np.full(sizes.sum(), -1)
        if_unassigned[sizes.cumsum() - 1] = is_default
        texts = self._format_tests(
            concatenate_ranges(first, sizes), branches.repeat(sizes), if_unassigned
        )
        if len(texts) > len(parents):
            texts = join_segments(texts, sizes, ", ")
        coalesced = np.flatnonzero(is_default | (sizes > 1))
        suffixes = take_strings(["", ", TRUE"], is_default[coalesced])
        calls = format_strings("COALESCE({0}{1})", take_strings(texts, coalesced), suffixes)
        return replace_strings(texts, coalesced, calls)

    def find_aliases(self, tree_index: int) -> frozenset[str]:
        """Return the aliases of the columns that one tree reads."""
        start, stop = self._forest.condition_offsets[self.tree_offsets[tree_index : tree_index + 2]]
        features = np.flatnonzero(np.bincount(self._forest.condition_feature[start:stop]))
        return frozenset(self._columns[feature].alias for feature in features.tolist())

    def _format_tests(
        self, conditions: np.ndarray, branches: np.ndarray, if_unassigned: np.ndarray
    ) -> Strings:
        is_numeric = self._is_numeric[self._forest.condition_feature[conditions]]
        numeric, others = np.flatnonzero(is_numeric), np.flatnonzero(~is_numeric)
        groups = [(numeric, self._format_intervals(conditions[numeric], branches[numeric]))]
        if len(others):
            arguments = conditions[others], branches[others], if_unassigned[others]
            groups.append((others, self._format_category_tests(*arguments)))
        return merge_strings(len(conditions), *groups)

    def _format_intervals(self, conditions: np.ndarray, branches: np.ndarray) -> Strings:
        forest, tests = self._forest, self._first_test[conditions] + branches
        features, start = forest.condition_feature[conditions], self._test_offsets[tests]
        has_rule = self._test_offsets[tests + 1] > start
        rules = self._rules_by_test.take(start, mode="clip")
        has_low = has_rule & (rules > forest.rule_offsets[conditions])
        has_high = has_rule & (rules + 1 < forest.rule_offsets[conditions + 1])
        # Each template's tests, and the offsets from a test's rule to those of its bounds.
        forms = {
            "{0} >= {1}": (has_low & ~has_high, [0]),
            "{0} < {1}": (has_high & ~has_low, [1]),
            "{0} >= {1} AND {0} < {2}": (has_low & has_high, [0, 1]),
            "{0} = {0}": (has_rule & ~has_low & ~has_high, []),
            "{0} <> {0}": (~has_rule, []),
        }
        groups = [(tests[:0], self._aliases[:0])]
        for template, (mask, offsets) in forms.items():
            if len(indices := np.flatnonzero(mask)):
                feature, rule = features[indices], rules[indices]
                bounds = [self._format_thresholds(feature, rule + offset) for offset in offsets]
                aliases = take_strings(self._aliases, feature)
                groups.append((indices, format_strings(template, aliases, *bounds)))
        return merge_strings(len(conditions), *groups)

    def _format_thresholds(self, features: np.ndarray, rules: np.ndarray) -> Strings:
        values, is_float = self._forest.rule_value[rules], self._is_float[features]
        groups = [(np.flatnonzero(is_float), self._dialect.format_doubles(values[is_float]))]
        for feature in np.unique(features[~is_float]).tolist():
            indices = np.flatnonzero(features == feature)
            distinct, inverse = np.unique(values[indices], return_inverse=True)
            thresholds = distinct.tolist()
            if exact := self._exact_thresholds.get(feature):
                thresholds = [exact[int(rank) - 1] for rank in thresholds]
            literals = self._columns[feature].format_literals(thresholds)
            groups.append((indices, take_strings(literals, inverse)))
        return merge_strings(len(rules), *groups)

    def _format_category_tests(
        self, conditions: np.ndarray, branches: np.ndarray, if_unassigned: np.ndarray
    ) -> Strings:
        forest, tests = self._forest, self._first_test[conditions] + branches
        unlisted = forest.condition_unlisted_branch[conditions]
        has_unlisted = forest.condition_is_categorical[conditions] & (unlisted != NO_BRANCH)
        if_unlisted = np.where(has_unlisted, unlisted == branches, if_unassigned)
        n_rules = self._test_offsets[tests + 1] - self._test_offsets[tests]
        rules = self._rules_by_test[concatenate_ranges(self._test_offsets[tests], n_rules)]
        is_member = self._format_memberships(conditions, rules, n_rules)
        negated, nullable = np.flatnonzero(if_unlisted == 1), np.flatnonzero(if_unlisted < 0)
        is_negated_other, is_nullable_other = (
            self._format_other_branches(conditions[indices], branches[indices])
            for indices in (negated, nullable)
        )
        three_valued = format_strings(
            "CASE WHEN {0} THEN TRUE WHEN {1} THEN FALSE END",
            take_strings(is_member, nullable),
            is_nullable_other,
        )
        return merge_strings(
            len(tests),
            (np.arange(len(tests)), is_member),
            (negated, format_strings("NOT {0}", is_negated_other)),
            (nullable, three_valued),
        )

    def _format_other_branches(self, conditions: np.ndarray, branches: np.ndarray) -> Strings:
        """Return SQL for whether each condition lists the category under a different branch."""
        offsets = self._forest.rule_offsets
        n_rules = offsets[conditions + 1] - offsets[conditions]
        rules = concatenate_ranges(offsets[conditions], n_rules)
        is_other = self._forest.rule_branch[rules] != branches.repeat(n_rules)
        return self._format_memberships(
            conditions, rules[is_other], sum_by_segment(is_other, n_rules)
        )

    def _format_memberships(
        self, conditions: np.ndarray, rules: np.ndarray, n_rules: np.ndarray
    ) -> Strings:
        """Return SQL for whether the category is in each condition's segment of `rules`."""
        features = self._forest.condition_feature[conditions]
        first_code, n_codes = (values[rules] for values in self._code_ranges)
        codes, sizes = concatenate_ranges(first_code, n_codes), sum_by_segment(n_codes, n_rules)
        literals, first_literal = self._category_literals
        items = take_strings(literals, first_literal[features].repeat(sizes) + codes)
        lists, aliases = join_segments(items, sizes, ", "), take_strings(self._aliases, features)
        is_long = sizes > self._dialect.max_list_length
        forms = {
            "{0} <> {0}": sizes == 0,
            "{0} = {1}": sizes == 1,
            self._dialect.in_list_template: (sizes > 1) & ~is_long,
        }
        groups = []
        for template, mask in forms.items():
            indices = np.flatnonzero(mask)
            columns = take_strings(aliases, indices), take_strings(lists, indices)
            groups.append((indices, format_strings(template, *columns)))
        offsets, long_lists = compute_offsets(sizes), np.flatnonzero(is_long)
        masks = [
            self._columns[features[i]].format_bit_mask(codes[offsets[i] : offsets[i + 1]])
            for i in long_lists
        ]
        return merge_strings(len(conditions), *groups, (long_lists, to_strings(masks)))

    @cached_property
    def _code_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each rule's first category code and count of codes. An ordinal rule covers a range."""
        forest = self._forest
        condition = compute_segment_ids(np.diff(forest.rule_offsets))
        n_categories = self._n_categories[forest.condition_feature[condition]]
        first = np.ceil(forest.rule_value.clip(0, n_categories)).astype(np.int64)
        stop, last_rules = np.roll(first, -1), forest.rule_offsets[1:] - 1
        stop[last_rules] = n_categories[last_rules]
        return first, np.where(forest.condition_is_categorical[condition], 1, stop - first)

    @cached_property
    def _category_literals(self) -> tuple[Strings, np.ndarray]:
        """The operands that stand for all features' categories, and each feature's first index."""
        by_feature = [
            self._columns[index].get_category_operands() if index in self._columns else []
            for index in range(len(self._aliases))
        ]
        offsets = compute_offsets(np.array([*map(len, by_feature)]))
        return to_strings([*chain.from_iterable(by_feature)]), offsets
