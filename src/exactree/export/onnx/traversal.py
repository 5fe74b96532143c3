"""The table of binary steps that encodes any tree, and the ONNX Loop that traverses it.

The first steps are the trees' nodes, concatenated. A node with several branch rules or split
conditions continues through additional steps, and a leaf points to itself. A cursor is one row's
position in one tree; C4.5's fractional instances are forked cursors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from exactree.export.onnx.builder import GraphBuilder, make_value_info
from exactree.export.onnx.inputs import InputEncoder
from exactree.model import Model
from exactree.model.fractional_instances import ACCUMULATOR_SCALE, compute_node_fractions
from exactree.tree import NO_BRANCH
from exactree.tree.flat_forest import FlatForest
from exactree.utils.arrays import compute_offsets, compute_segment_ids
from exactree.utils.records import Records

_NO_FORK = -1


@dataclass(frozen=True, eq=False)
class _Steps(Records):
    left: np.ndarray  # the next step if value < threshold
    right: np.ndarray  # the next step if value >= threshold
    missing: np.ndarray  # the next step if the value is missing
    column: np.ndarray  # the feature's index among the used features
    threshold: np.ndarray
    fraction: np.ndarray  # multiplies the cursor's fraction
    fork: np.ndarray  # the step at which a copy of the cursor starts, or _NO_FORK

    @classmethod
    def from_targets(cls, targets: np.ndarray) -> "_Steps":
        """Return unconditional jumps to `targets`."""
        return cls(
            left=targets.copy(),
            right=targets.copy(),
            missing=targets.copy(),
            column=np.zeros(len(targets), np.int64),
            threshold=np.zeros(len(targets)),
            fraction=np.ones(len(targets)),
            fork=np.full(len(targets), _NO_FORK, np.int64),
        )


class _Intervals(NamedTuple):
    """Each split condition's maximal intervals with one branch: at least two, ascending."""

    condition: np.ndarray
    start: np.ndarray
    branch: np.ndarray


def _build_steps(model: Model, forest: FlatForest, used_features: Sequence[int]) -> _Steps:
    """Encode each split condition as a binary search. `used_features` is ascending."""
    first_child = forest.nodes["first_child"].astype(np.int64)
    steps = _Steps.from_targets(np.arange(len(forest.nodes)))
    default = first_child + forest.default_branch
    if model.metadata.has_fractional_instances:
        forks, default = _build_fork_steps(model)
        steps = _Steps.concatenate([steps, forks])

    # Each boundary between intervals is a step, and the search starts at the middle one. A primary
    # split starts at its node's own step.
    intervals = _compute_intervals(forest)
    condition, node = intervals.condition, compute_segment_ids(np.diff(forest.condition_offsets))
    offsets = compute_offsets(np.bincount(condition))
    entry, is_primary = (offsets[:-1] + offsets[1:]) // 2, np.diff(node, prepend=-1) > 0
    is_added = np.diff(condition, prepend=-1) == 0
    is_added[entry[is_primary]] = False
    step = len(steps) + is_added.cumsum() - 1
    step[entry[is_primary]] = node[is_primary]
    steps = _Steps.concatenate([steps, _Steps.from_targets(step[is_added])])

    # A row that a condition cannot assign goes to the next surrogate, or else to the default.
    fallback = np.where(np.roll(is_primary, -1), default[node], np.roll(step[entry], -1))[condition]
    child = first_child[node[condition]] + intervals.branch
    exit_step = np.where(intervals.branch == NO_BRANCH, fallback, child)
    column = np.searchsorted(used_features, forest.condition_feature)[condition]
    low, high = offsets[:-1], offsets[1:]
    while len(low):
        middle = (low + high) // 2
        current = step[middle]
        steps.column[current], steps.threshold[current] = column[middle], intervals.start[middle]
        steps.missing[current] = fallback[middle]
        low, high = np.append(low, middle), np.append(middle, high)
        is_unresolved = high - low > 1
        targets = np.where(is_unresolved, step[(low + high) // 2], exit_step[low])
        steps.left[current], steps.right[current] = np.split(targets, 2)
        low, high = low[is_unresolved], high[is_unresolved]
    return steps


def _build_fork_steps(model: Model) -> tuple[_Steps, np.ndarray]:
    """Return a step into each child with nonzero weight, which forks to the previous sibling's.

    These steps must directly follow those of the nodes. Also return each parent's last such step.
    """
    trees, roots = model.trees, model.root_indices
    parent = np.concatenate([tree.parent + root for tree, root in zip(trees, roots, strict=True)])
    fraction = np.concatenate([compute_node_fractions(tree) for tree in trees])
    fraction[roots] = 0
    child = np.flatnonzero(fraction)
    parent, step = parent[child], len(fraction) + np.arange(len(child))
    forks, is_first = _Steps.from_targets(child), np.diff(parent, prepend=-1) > 0
    forks.fraction[:], forks.fork[:] = fraction[child], np.where(is_first, _NO_FORK, step - 1)
    last_step = np.zeros(len(fraction), np.int64)
    np.maximum.at(last_step, parent, step)
    return forks, last_step


def _compute_intervals(forest: FlatForest) -> _Intervals:
    """The codes before, between and after a categorical split's rules take its unlisted branch."""
    condition, value = compute_segment_ids(np.diff(forest.rule_offsets)), forest.rule_value
    is_categorical = forest.condition_is_categorical[condition]
    unlisted = forest.condition_unlisted_branch[condition]
    is_first = np.diff(condition, prepend=-1) > 0
    is_next_unlisted = np.roll(is_first, -1) | (np.roll(value, -1) > value + 1)
    # Each rule has up to three intervals: the codes before it, its own, and the codes after it.
    exists = np.column_stack(
        [is_categorical & is_first, np.ones_like(is_first), is_categorical & is_next_unlisted]
    )
    start = np.column_stack([np.full_like(value, -np.inf), value, value + 1])[exists]
    branch = np.column_stack([unlisted, forest.rule_branch, unlisted])[exists]
    condition = condition.repeat(exists.sum(axis=1))
    kept = np.flatnonzero((np.diff(condition, prepend=-1) > 0) | (branch != np.roll(branch, 1)))
    # A single interval is duplicated, as the condition still needs a step for missing values.
    kept = kept.repeat(1 + (np.bincount(condition[kept]) == 1)[condition[kept]])
    return _Intervals(condition=condition[kept], start=start[kept], branch=branch[kept])


class _Cursors(NamedTuple):
    """The names of the loop-carried values."""

    step: str
    result_index: str  # tree * n_rows + row
    fraction: str


_CURSOR_DTYPES = (np.int64, np.int64, np.float64)


class TraversalLoop:
    """Adds to `graph` the nodes that traverse every tree with every row."""

    def __init__(self, graph: GraphBuilder, model: Model, encoder: InputEncoder) -> None:
        self._graph, self._model = graph, model
        self._roots = model.root_indices.tolist()
        self._steps = _build_steps(model, encoder.encode_thresholds(), encoder.used_features)
        columns = [encoder.encode_feature(graph, index) for index in encoder.used_features]
        self.row_shape = graph("Shape", columns[0])
        self._n_rows, self._values = graph("Size", columns[0]), graph("Concat", *columns, axis=0)
        self._tree_row_shape = graph("Concat", [len(model.trees)], self.row_shape, axis=0)

    def add_leaves(self) -> list[str]:
        """Return, for each tree, the value that holds each row's leaf."""
        graph = self._graph
        steps = graph("Reshape", self._add_loop().step, self._tree_row_shape, allowzero=1)
        return [graph("Sub", graph("Gather", steps, i), root) for i, root in enumerate(self._roots)]

    def add_fractional_sums(self) -> str:
        """Return the class probabilities times ACCUMULATOR_SCALE, by (class, tree, row)."""
        graph, cursors = self._graph, self._add_loop()
        value = np.concatenate([tree.nodes.value for tree in self._model.trees])
        weighted = graph("Mul", graph("Gather", value.T, cursors.step, axis=1), cursors.fraction)
        quantized = graph("Round", graph("Mul", weighted, ACCUMULATOR_SCALE))
        shape = graph("Concat", [value.shape[1]], self._tree_row_shape, axis=0)
        zeros = graph("Flatten", graph("Expand", 0.0, shape))
        indices = graph("Expand", cursors.result_index, graph("Shape", quantized))
        sums = graph("ScatterElements", zeros, indices, quantized, axis=1, reduction="add")
        return graph("Reshape", sums, shape, allowzero=1)

    def _add_loop(self) -> _Cursors:
        graph = self._graph
        roots = graph("Expand", np.array(self._roots)[:, None], self._tree_row_shape)
        step = graph("Reshape", roots, [-1])
        initial = _Cursors(
            step=step,
            result_index=graph("Range", 0, graph("Size", step), 1),
            fraction=graph("Expand", 1.0, graph("Shape", step)),
        )
        final = _generate_cursor_names(graph)
        graph.add_node("Loop", ["", True, *initial], [*final], body=self._build_body())
        return final

    def _build_body(self) -> onnx.GraphProto:
        body = self._graph.create_subgraph()
        before = _generate_cursor_names(body)
        step = self._add_next_step(body, before)
        has_moved = body.add_cast(body("Not", body("Equal", step, before.step)), np.int64)
        keep_going = body("Greater", body("ReduceSum", has_moved, keepdims=0), 0)
        if self._model.metadata.has_fractional_instances:
            after = self._fork_cursors(body, before, step)
        else:
            after = _Cursors(
                step=step,
                result_index=body("Identity", before.result_index),
                fraction=body("Identity", before.fraction),
            )
        iteration = make_value_info(body.generate_name(), np.int64)
        condition = make_value_info(body.generate_name(), bool)
        return body.build_graph(
            [iteration, condition, *_make_cursor_infos(before)],
            [make_value_info(keep_going, bool), *_make_cursor_infos(after)],
        )

    def _add_next_step(self, body: GraphBuilder, cursors: _Cursors) -> str:
        steps = self._steps
        column, threshold, left, right, missing = (
            body("Gather", table, cursors.step)
            for table in (steps.column, steps.threshold, steps.left, steps.right, steps.missing)
        )
        row = body("Mod", cursors.result_index, body("Max", self._n_rows, 1))
        value = body("Gather", self._values, body("Add", body("Mul", column, self._n_rows), row))
        next_step = body("Where", body("Less", value, threshold), left, right)
        return body("Where", body("Equal", value, value), next_step, missing)

    def _fork_cursors(self, body: GraphBuilder, before: _Cursors, step: str) -> _Cursors:
        fork = body("Gather", self._steps.fork, before.step)
        fraction = body("Gather", self._steps.fraction, before.step)
        is_forked = body("Greater", fork, _NO_FORK)
        advanced = before._replace(step=step, fraction=body("Mul", before.fraction, fraction))
        forked = before._replace(step=fork)

        def append_forked(values: str, forked_values: str) -> str:
            copies = body("Compress", forked_values, is_forked, axis=0)
            return body("Concat", values, copies, axis=0)

        return _Cursors(
            step=append_forked(advanced.step, forked.step),
            result_index=append_forked(advanced.result_index, forked.result_index),
            fraction=append_forked(advanced.fraction, forked.fraction),
        )


def _generate_cursor_names(graph: GraphBuilder) -> _Cursors:
    return _Cursors(**{field: graph.generate_name() for field in _Cursors._fields})


def _make_cursor_infos(cursors: _Cursors) -> list[onnx.ValueInfoProto]:
    pairs = zip(cursors, _CURSOR_DTYPES, strict=True)
    return [make_value_info(name, dtype, None) for name, dtype in pairs]
