"""The text that all views of one tree share. Each method formats an array of nodes."""

from functools import cached_property

import numpy as np

from exactree.explain.conditions import BranchConditions
from exactree.explain.formatting import (
    HEURISTIC_NOTE,
    MAX_DISPLAY_DIGITS,
    TextArray,
    count_distinguishing_digits,
    format_rows,
    format_statistics,
    has_p_values,
    join_segments,
    map_unique,
    select_text,
    to_text_array,
)
from exactree.explain.labels import (
    COMPACT_STYLE,
    DEFAULT_STYLE,
    LabelStyle,
    format_branch_labels,
    format_feature_names,
    format_missing_note,
)
from exactree.explain.ranked import merge_ranked_paths
from exactree.explain.validation import check_index, check_limit
from exactree.model import Model
from exactree.model.outputs import split_outputs
from exactree.tree import SplitConditions
from exactree.utils.arrays import concatenate_ranges
from exactree.utils.records import Ragged
from exactree.utils.strings import escape_unprintable, format_percent, pluralize

_NEGLIGIBLE_FRACTION = 1e-12


class TreeFormatter:
    """Formats tree `tree_index` of `model`. `is_compact` shortens the text, for diagrams."""

    def __init__(self, model: Model, tree_index: int = 0, is_compact: bool = False) -> None:
        check_index("tree", tree_index, len(model.trees), "model")
        self.model, self._is_compact = model.get_base_estimator(tree_index), is_compact
        self.tree = self.model.trees[0]
        self.target_name = escape_unprintable(model.schema.target.name)
        self.predictions = self.model.to_predictions(self.tree.nodes.value)
        # A formatter for each output, if there are several.
        self.outputs = [
            TreeFormatter(output, is_compact=is_compact)
            for output in (split_outputs(self.model) if model.schema.target.outputs else ())
        ]

    def get_children(self, node: int) -> range:
        first = self.tree.first_child.item(node)
        return range(first, first + self.tree.nodes.n_children.item(node))

    def select_nodes(self, max_depth: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes down to `max_depth`, and the expanded ones: the parents among them."""
        check_limit("max_depth", max_depth, 0)
        last_level = self.tree.depth_slices[: None if max_depth is None else max_depth + 1][-1]
        return np.arange(last_level.stop), np.flatnonzero(~self.tree.is_leaf[: last_level.start])

    def format_labels(self, parents: np.ndarray, style: LabelStyle | None = None) -> TextArray:
        """Return the labels of the branches of `parents`, concatenated."""
        nodes = self.tree.nodes
        children = concatenate_ranges(self.tree.first_child[parents], nodes.n_children[parents])
        merged = None if self._merged_paths is None else self._merged_paths[children - 1]
        style = style or (COMPACT_STYLE if self._is_compact else DEFAULT_STYLE)
        return format_branch_labels(
            self.model, nodes[parents], nodes.n_rows[children], merged, style
        )

    @cached_property
    def _merged_paths(self) -> BranchConditions | None:
        return merge_ranked_paths(self.model)

    @cached_property
    def missing_note(self) -> str:
        return format_missing_note(self.model, self.tree.nodes)

    def format_annotations(self, parents: np.ndarray) -> list[TextArray]:
        """Return one array per kind of split annotation; it is empty text where a node has none."""
        conditions, surrogates = self.tree.nodes.conditions, self._get_surrogates(parents)
        splits = conditions.items[conditions.segment_starts[parents]]
        names = format_feature_names(self.model, surrogates.items.feature)
        name_lists = join_segments(names, surrogates.sizes)
        annotations = [
            select_text(splits.is_heuristic, HEURISTIC_NOTE),
            select_text(surrogates.sizes > 0, "surrogates: ") + name_lists,
        ]
        statistic_names = self.model.metadata.statistic_names
        if has_p_values(statistic_names):
            annotations.insert(0, format_statistics(splits.statistics, statistic_names))
        return annotations

    def format_predictions(self, nodes: np.ndarray) -> TextArray:
        if self.outputs:
            texts = [output.format_predictions(nodes) for output in self.outputs]
            return format_rows(", ".join(["{}"] * len(texts)), *texts)
        if self.class_names:
            return to_text_array(self.class_names)[self.predictions[nodes]]
        n_digits = self.n_compact_digits if self._is_compact else MAX_DISPLAY_DIGITS
        return format_rows(f"{{:.{n_digits}g}}", self.display_values[nodes])

    def format_supports(self, nodes: np.ndarray) -> TextArray:
        """Return "12 rows"; for a classifier, "75.0% of 12 rows" or "6.0% by weight, 12 rows"."""
        n_rows = self.tree.nodes.n_rows[nodes]
        row_counts = map_unique(lambda count: pluralize(count, "row"), n_rows)
        if not self.class_names:
            return row_counts
        suffix = f" {self.fraction_qualifier}, " if self.fraction_qualifier else " of "
        purities = map_unique(lambda purity: format_percent(purity) + suffix, self.purity[nodes])
        return select_text(n_rows > 0, purities) + row_counts

    def format_summaries(self, nodes: np.ndarray) -> TextArray:
        return self.format_predictions(nodes) + " (" + self.format_supports(nodes) + ")"

    @cached_property
    def n_compact_digits(self) -> int:
        """Enough significant digits to distinguish node values that have a large common offset."""
        values = self.tree.nodes.value
        return count_distinguishing_digits(float(values.min()), float(values.max()))

    @cached_property
    def display_values(self) -> np.ndarray:
        """A regression tree's values. A mean that is 0 but for rounding error becomes 0."""
        if not self.model.loss.is_quadratic:  # a median or a mean of counts has no such error
            return self.predictions
        values, scale = self.predictions, np.sqrt(self.tree.nodes.impurity)
        if len(values) > 1:  # the impurity of a boosted tree is in the units of its gradients
            scale = np.minimum(scale, abs(values).max())
        is_noise = (abs(values) < scale * _NEGLIGIBLE_FRACTION) & np.isfinite(scale)
        return np.where(is_noise, 0.0, values)

    @cached_property
    def is_weighted(self) -> bool:
        """Whether the rows' weights differ: from the user, a sample, boosting or missing values."""
        nodes = self.tree.nodes
        has_weights = self.model.has_class_weights or self.model.metadata.has_unequal_weights
        equivalent_rows = nodes.weight / nodes.weight[0] * nodes.n_rows[0]
        if has_weights or not _is_close(equivalent_rows, nodes.n_rows):
            return True
        if not self.class_names or self._is_smoothed:
            return False
        class_weights = nodes.value[0] * nodes.n_rows[0]  # a lone root can have a mean weight of 1
        return not _is_close(class_weights, class_weights.round())

    @cached_property
    def fraction_qualifier(self) -> str:
        """What makes the class fractions differ from fractions of the rows, if anything does."""
        return " ".join(["smoothed"] * self._is_smoothed + ["by weight"] * self.is_weighted)

    @property
    def _is_smoothed(self) -> bool:
        return self.model.get_tree_parameter("laplace") is True

    @cached_property
    def class_names(self) -> list[str]:
        return [*map(escape_unprintable, self.model.schema.target.get_class_names())]

    @cached_property
    def purity(self) -> np.ndarray:
        """The predicted class's fraction of each node's weight."""
        return self.tree.nodes.value[np.arange(len(self.tree)), self.predictions]

    def _get_surrogates(self, nodes: np.ndarray) -> Ragged[SplitConditions]:
        conditions = self.tree.nodes.conditions
        sizes = np.maximum(conditions.sizes[nodes] - 1, 0)
        indices = concatenate_ranges(conditions.segment_starts[nodes] + 1, sizes)
        return Ragged(sizes=sizes, items=conditions.items[indices])


def _is_close(weights: np.ndarray, counts: np.ndarray) -> bool:
    return bool((abs(weights - counts) <= counts * _NEGLIGIBLE_FRACTION).all())
