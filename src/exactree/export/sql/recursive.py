"""A recursive query for C4.5's fractional instances, in which missing values take every branch.

The generated SQL calls a fraction `share`, the recursive CTE `trips` and the result `spread`.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from exactree.export.sql.case import format_lookup
from exactree.export.sql.columns import FeatureColumn
from exactree.export.sql.conditions import BranchFormatter
from exactree.export.sql.dialects import Dialect
from exactree.export.sql.strings import (
    Strings,
    format_numbers,
    format_strings,
    join_segments,
    replace_strings,
    take_strings,
)
from exactree.model import Model
from exactree.model.fractional_instances import ACCUMULATOR_SCALE, compute_node_fractions
from exactree.utils.arrays import compute_local_indices, compute_segment_ids

# A smaller fraction rounds to 0 in the sums. It must be dropped early, because PostgreSQL raises
# an error when a product underflows.
_MIN_FRACTION = 2.0**-60


def format_sum_name(tree_index: int, class_code: int) -> str:
    return f"spread_{tree_index}_{class_code}"


class FractionalQuery:
    """Node 0 is a virtual parent of all the roots. The trees' nodes follow it, concatenated."""

    def __init__(
        self,
        model: Model,
        columns: Mapping[int, FeatureColumn],
        branch_formatter: BranchFormatter,
        dialect: Dialect,
        cte_prefix: str,
    ) -> None:
        self._branch_formatter = branch_formatter
        self._model, self._columns, self._dialect = model, columns, dialect
        self._cte_prefix, self._roots = cte_prefix, model.root_indices.astype(np.int64) + 1
        self._n_classes = model.trees[0].nodes.value.shape[1]
        self.result_name = f"{cte_prefix}spread"
        self.sum_names = [
            format_sum_name(tree_index, class_code)
            for tree_index, class_code in np.ndindex(len(model.trees), self._n_classes)
        ]

    def iter_ctes(self, source: str, kept_aliases: Sequence[str]) -> Iterator[str]:
        """Yield the CTEs from `source` to `result_name`, which has `kept_aliases` and the sums."""
        rows, edges, leaf_values, instances, sums = (
            self._cte_prefix + name for name in ("rows", "edges", "shares", "trips", "sums")
        )
        numbered_rows = f"SELECT ROW_NUMBER() OVER () AS row_id, * FROM {source}"
        yield f"{rows} AS MATERIALIZED ({numbered_rows})"
        yield _format_values_cte(f"{edges}(parent, child, share)", self._format_edges())
        yield _format_values_cte(f"{leaf_values}(leaf, slot, share)", self._format_leaf_values())
        yield f"{instances} AS (\n{self._format_traversal(rows, edges, instances)}\n)"
        scale = self._dialect.format_double(ACCUMULATOR_SCALE)  # adding it rounds to an integer
        aggregates = ",\n".join(
            f"    SUM(CASE WHEN slot = {index} THEN share * fraction * {scale} + {scale} - {scale} "
            f"ELSE 0 END) AS {name}"
            for index, name in enumerate(self.sum_names)
        )
        yield (
            f"{sums} AS (\n  SELECT row_id,\n{aggregates}\n"
            f"  FROM {instances} JOIN {leaf_values} ON leaf = node GROUP BY row_id\n)"
        )
        yield (
            f"{self.result_name} AS (SELECT {', '.join([*kept_aliases, *self.sum_names])} "
            f"FROM {rows} JOIN {sums} USING (row_id) "
            f"ORDER BY row_id {self._dialect.optimization_fence})"
        )

    def _format_traversal(self, rows: str, edges: str, instances: str) -> str:
        features = "".join(f", {column.alias}" for column in self._columns.values())
        next_node = format_lookup("node", ["0", *self._format_next_nodes().to_pylist()])
        one, minimum = map(self._dialect.format_double, (1.0, _MIN_FRACTION))
        return (
            f"  SELECT row_id, 0 AS node, {one} AS fraction{features} FROM {rows}\n  UNION ALL\n"
            f"  SELECT row_id, child, fraction * CASE WHEN {next_node} = 0 THEN share ELSE 1 END"
            f"{features}\n  FROM {instances} JOIN {edges} ON parent = node\n"
            f"  WHERE fraction > {minimum} "
            f"AND CASE {next_node} WHEN 0 THEN share > {minimum} WHEN child THEN TRUE END"
        )

    def _format_next_nodes(self) -> Strings:
        """Return, for each node, SQL for the child that a row moves to, or 0 for every child."""
        formatter = self._branch_formatter
        n_children = formatter.n_children
        parents, branches = compute_segment_ids(n_children), compute_local_indices(n_children)
        conditions = formatter.format_branches(parents, branches, use_default_branches=False)
        children = format_numbers(formatter.first_child[parents] + branches + 1)
        inner = np.flatnonzero(n_children)
        clauses = format_strings("WHEN {0} THEN {1}", conditions, children)
        cases = format_strings(
            "CASE {0} ELSE 0 END", join_segments(clauses, n_children[inner], " ")
        )
        return replace_strings(take_strings(["0"], np.zeros_like(n_children)), inner, cases)

    def _format_edges(self) -> Strings:
        trees = self._model.trees
        parents = np.concatenate(
            [
                np.append(0, tree.parent[1:] + root)
                for tree, root in zip(trees, self._roots, strict=True)
            ]
        )
        fractions = np.concatenate([*map(compute_node_fractions, trees)])
        return self._format_rows(parents, np.arange(len(parents)) + 1, fractions)

    def _format_leaf_values(self) -> Strings:
        value = np.concatenate([tree.nodes.value for tree in self._model.trees])
        is_leaf = self._branch_formatter.n_children == 0
        leaves, codes = np.nonzero(value * is_leaf[:, None] > _MIN_FRACTION)
        tree_indices = np.searchsorted(self._roots, leaves + 1, "right") - 1
        sum_indices = tree_indices * self._n_classes + codes
        return self._format_rows(leaves + 1, sum_indices, value[leaves, codes])

    def _format_rows(self, first: np.ndarray, second: np.ndarray, fractions: np.ndarray) -> Strings:
        literals = self._dialect.format_doubles(fractions)
        return format_strings("({0}, {1}, {2})", *map(format_numbers, (first, second)), literals)


def _format_values_cte(signature: str, rows: Strings) -> str:
    return f"{signature} AS MATERIALIZED (VALUES\n  " + ",\n  ".join(rows.to_pylist()) + "\n)"
