"""Trees and lookup tables as CASE expressions.

A CASE follows each node's largest child, and nests another only for the smaller children. Those
hold at most half the nodes, so the nesting depth is logarithmic in the node count. The nodes that
one CASE follows form a chain, which starts at its head and ends at the literal of its ELSE.

Many trees are formatted at once, as a sequence of tokens that index one array of strings.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from exactree.export.sql.conditions import BranchFormatter
from exactree.export.sql.strings import Strings, join_to_python, take_strings, to_strings
from exactree.utils.arrays import (
    compute_local_indices,
    compute_offsets,
    concatenate_ranges,
    split_into_batches,
)

_MAX_NESTING = 7  # SQLite's parser stack holds about 12, and the enclosing query uses some
_LOOKUP_FAN_OUT = 32
_NODES_PER_BATCH = 1 << 18

# The first tokens. Those of a CASE at nesting depth n are at `_WHEN + n`, and so on.
_INDENTS = ["\n" + "  " * (nesting + 1) for nesting in range(_MAX_NESTING + 1)]
_KEYWORDS = [
    *(indent + keyword for keyword in ("  WHEN ", "  ELSE ", "END") for indent in _INDENTS),
    *("CASE", " THEN CASE", " THEN ", " AND "),
]
_WHEN, _ELSE, _END, _CASE = range(0, 4 * len(_INDENTS), len(_INDENTS))
_THEN_CASE, _THEN, _AND = _CASE + 1, _CASE + 2, _CASE + 3

type LiteralFormatter = Callable[[np.ndarray], Strings]
type NodeValues = tuple[int, np.ndarray]  # a tree's index, and a value for each of its nodes


class _Level(NamedTuple):
    """The nodes of one depth in all trees, and the parent of each."""

    nodes: np.ndarray
    parents: np.ndarray


class _Forest(NamedTuple):
    roots: np.ndarray
    n_children: np.ndarray
    first_child: np.ndarray


class _Chains(NamedTuple):
    """One record for each literal. The chains of the trees' roots come first."""

    parent: np.ndarray  # the chain whose CASE has this one's WHEN clause; a root's is itself
    nesting: np.ndarray  # 1 for a root's
    start: np.ndarray  # the head's position, among the nodes in the order of the text
    size: np.ndarray  # the number of nodes in the head's subtree
    value: np.ndarray
    # These two omit the roots' chains.
    fork: np.ndarray  # the parent node of the head
    branch: np.ndarray  # from `fork` to the head


def format_trees(
    formatter: BranchFormatter, trees: Sequence[NodeValues], format_literals: LiteralFormatter
) -> list[str]:
    """Return SQL for the value of a row's leaf, in each of `trees`."""
    sizes = np.array([len(values) for _, values in trees], np.int64)
    batches = split_into_batches(sizes, _NODES_PER_BATCH) if trees else []
    return [
        text
        for batch in batches
        for text in _format_batch(formatter, trees[batch], format_literals)
    ]


def _format_batch(
    formatter: BranchFormatter, trees: Sequence[NodeValues], format_literals: LiteralFormatter
) -> list[str]:
    sizes = np.array([len(values) for _, values in trees])
    roots, forest_roots = compute_offsets(sizes)[:-1], formatter.tree_offsets[[i for i, _ in trees]]
    forest_nodes = concatenate_ranges(forest_roots, sizes)
    first_child = formatter.first_child[forest_nodes] + (roots - forest_roots).repeat(sizes)
    n_children = formatter.n_children[forest_nodes]
    forest = _Forest(roots=roots, n_children=n_children, first_child=first_child)
    chains = _find_chains(forest, np.concatenate([values for _, values in trees], dtype=np.float64))

    with ThreadPoolExecutor(1) as executor:  # Arrow and NumPy release the GIL
        literals = executor.submit(format_literals, chains.value)
        layout = executor.submit(_build_tokens, chains, len(roots))
        conditions = _format_distinct_branches(formatter, forest_nodes[chains.fork], chains.branch)
    strings = pa.concat_arrays([to_strings(_KEYWORDS), literals.result(), conditions])
    tokens, offsets = layout.result()
    tree_offsets = offsets[np.append(chains.start[: len(roots)], -1)]
    return join_to_python(take_strings(strings, tokens), tree_offsets)


def _format_distinct_branches(
    formatter: BranchFormatter, parents: np.ndarray, branches: np.ndarray
) -> Strings:
    """Format a branch once, though each class's expression of a tree repeats it."""
    if (np.diff(children := formatter.first_child[parents] + branches) > 0).all():
        return formatter.format_branches(parents, branches)
    _, first, inverse = np.unique(children, return_index=True, return_inverse=True)
    return take_strings(formatter.format_branches(parents[first], branches[first]), inverse)


def _find_levels(forest: _Forest) -> list[_Level]:
    """Return the levels below the roots."""
    levels, nodes = [], forest.roots
    while len(inner := nodes.compress(forest.n_children[nodes])):
        n_children = forest.n_children[inner]
        nodes = concatenate_ranges(forest.first_child[inner], n_children)
        levels.append(_Level(nodes=nodes, parents=inner.repeat(n_children)))
    return levels


def _collapse_subtrees(levels: list[_Level], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each subtree's node count, and its largest child. Ties go to the last child.

    A subtree of equal leaves counts as one node, and its entry of `values` becomes their value.
    """
    sizes, largest = np.ones(len(values), np.int64), np.zeros(len(values), np.int64)
    for nodes, parents in reversed(levels):
        node_sizes, values[parents] = sizes[nodes], (node_values := values[nodes])
        values[parents.compress(node_values != values[parents])] = np.nan
        np.add.at(sizes, parents, node_sizes * np.isnan(values[parents]))
        np.maximum.at(largest, parents, node_sizes << 32 | nodes)
    largest &= 0xFFFFFFFF
    return sizes, largest


def _find_chains(forest: _Forest, values: np.ndarray) -> _Chains:
    levels, roots = _find_levels(forest), forest.roots
    sizes, largest = _collapse_subtrees(levels, values)
    forks = np.flatnonzero(sizes > 1)
    n_others = forest.n_children[forks] - 1
    fork, branch = forks.repeat(n_others), compute_local_indices(n_others)
    others = forest.first_child[fork] + branch
    is_after_largest = others >= largest[fork]
    heads = np.append(roots, others + is_after_largest)
    head_sizes = sizes[heads]

    # Each of these starts as a difference from the parent, and is then summed down the tree.
    start, nesting, chain = np.zeros((3, len(sizes)), np.int64)
    preceding = compute_offsets(head_sizes)
    siblings = np.arange(len(roots), len(heads)) - branch  # the first head of the same fork
    start[heads] = np.append(
        preceding[: len(roots)], preceding[len(roots) : -1] - preceding[siblings] + 1
    )
    else_nodes = largest[forks]
    start[else_nodes] = sizes[forks] - sizes[else_nodes]  # the ELSE comes last
    nesting[heads], chain[heads] = 1, np.arange(len(heads))
    for nodes, parents in levels:
        is_head = nesting[nodes]
        chain[nodes] += chain[parents] * (1 - is_head)
        start[nodes] += start[parents]
        nesting[nodes] = is_head + nesting[parents]

    value, ends = values[heads], else_nodes.compress(sizes[else_nodes] == 1)
    value[chain[ends]] = values[ends]
    return _Chains(
        parent=chain[np.append(roots, fork)],
        nesting=nesting[heads],
        start=start[heads],
        size=head_sizes,
        value=value,
        fork=fork,
        branch=branch + is_after_largest,
    )


def _build_tokens(chains: _Chains, n_roots: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the tokens, and the offset of the first token at each position.

    A token indexes the keywords, then each chain's literal, then the conditions of the heads.
    """
    nesting, end = chains.nesting, chains.start + chains.size - 1
    literal = len(_KEYWORDS) + np.arange(len(nesting))
    condition, when = literal + len(nesting) - n_roots, _WHEN + (nesting - 1).clip(0, _MAX_NESTING)
    is_root, has_case = nesting == 1, (chains.size > 1) & (nesting <= _MAX_NESTING)
    # Each entry is a set of chains, their positions, and the tokens there.
    entries: list[tuple[np.ndarray, np.ndarray, list[np.ndarray | int]]] = [
        (is_root & ~has_case, end, [literal]),
        (is_root & has_case, chains.start, [_CASE]),
        (~is_root & has_case, chains.start, [when, condition, _THEN_CASE]),
        (has_case, end, [_ELSE + nesting, literal, _END + nesting]),
    ]
    # A chain without a CASE is one clause, with the conditions of its ancestors that have none.
    clauses = np.flatnonzero(~is_root & ~has_case)
    n_conditions = np.maximum(nesting[clauses] - _MAX_NESTING, 1)

    counts = np.zeros(chains.size[:n_roots].sum(), np.int64)
    counts[end[clauses]] = 2 * n_conditions + 2
    selections = [np.flatnonzero(mask) for mask, _, _ in entries]
    for selected, (_, position, parts) in zip(selections, entries, strict=True):
        counts[position[selected]] = len(parts)
    offsets = compute_offsets(counts)
    tokens = np.full(offsets[-1], _AND)
    for selected, (_, position, parts) in zip(selections, entries, strict=True):
        first = offsets[position[selected]]
        for index, part in enumerate(parts):
            tokens[first + index] = part if isinstance(part, int) else part[selected]

    first = offsets[end[clauses]]
    last = first + 2 * n_conditions
    tokens[first], tokens[last], tokens[last + 1] = when[clauses], _THEN, literal[clauses]
    while len(clauses):
        tokens[last - 1] = condition[clauses]
        has_more = nesting[clauses] > _MAX_NESTING + 1
        clauses, last = chains.parent[clauses[has_more]], last[has_more] - 2
    return tokens, offsets


def format_lookup(index: str, entries: Sequence[str], offset: int = 0) -> str:
    """Format `entries[index - offset]` as a search tree, as engines scan WHEN clauses in order."""
    if len(entries) == 1:
        return entries[0]
    size = -(-len(entries) // _LOOKUP_FAN_OUT)
    *blocks, last_block = (
        format_lookup(index, entries[start : start + size], offset + start)
        for start in range(0, len(entries), size)
    )
    clauses = [
        f"WHEN {index} < {offset + size * (i + 1)} THEN {block}" for i, block in enumerate(blocks)
    ]
    return f"CASE {' '.join(clauses)} ELSE {last_block} END"
