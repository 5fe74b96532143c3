"""A tree in Graphviz's DOT language."""

import numpy as np

from exactree.explain.formatting import (
    TextArray,
    format_rows,
    join_segments,
    scatter_texts,
    to_text_array,
)
from exactree.explain.labels import EXACT_STYLE
from exactree.explain.palette import LINE_COLOR, TEXT_COLOR, compute_fill_colors, compute_node_bars
from exactree.explain.tree_formatter import TreeFormatter
from exactree.model import Model
from exactree.utils.arrays import sum_by_segment
from exactree.utils.strings import truncate_text

_MAX_LINE_LENGTH = 1000  # Graphviz rejects a string of 16 KB


def to_dot(model: Model, tree_index: int = 0, max_depth: int | None = None) -> str:
    formatter = TreeFormatter(model, tree_index)
    tree, (nodes, expanded) = formatter.tree, formatter.select_nodes(max_depth)
    node_labels = _format_node_labels(formatter, nodes, expanded)
    fill_colors = compute_fill_colors(compute_node_bars(formatter), nodes)
    lines = format_rows('  {} [label="{}", fillcolor="{}"];\n', nodes, node_labels, fill_colors)
    children, edge_labels = nodes[1:], _escape_lines(formatter.format_labels(expanded))
    tooltips = _format_tooltips(formatter, expanded, edge_labels)
    edges = format_rows(
        '  {} -> {} [label="{}"{}];\n', tree.parent[children], children, edge_labels, tooltips
    )
    lines[expanded] += join_segments(edges, tree.nodes.n_children[expanded], "")
    title = r"\n".join(map(_escape_line, [formatter.target_name, formatter.missing_note]))
    font = f'fontname="Helvetica", fontcolor="{TEXT_COLOR}"'
    return (
        "digraph tree {\n"
        f'  graph [rankdir=LR, labelloc=t, label="{title}", {font}];\n'
        f'  node [shape=box, style="rounded,filled", color="{LINE_COLOR}", {font}];\n'
        f'  edge [color="{LINE_COLOR}", fontsize=11, {font}];\n'
        f"{''.join(lines)}}}\n"
    )


def _format_tooltips(formatter: TreeFormatter, parents: np.ndarray, labels: TextArray) -> TextArray:
    """Return an attribute with the exact condition, for the branches of each rounded split."""
    tree, is_rounded = formatter.tree, np.array(["~" in label for label in labels], bool)
    n_children = tree.nodes.n_children[parents]
    has_rounded = sum_by_segment(is_rounded, n_children) > 0
    exact = _escape_lines(formatter.format_labels(parents[has_rounded], EXACT_STYLE))
    return scatter_texts(has_rounded.repeat(n_children), ', labeltooltip="' + exact + '"')


def _format_node_labels(
    formatter: TreeFormatter, nodes: np.ndarray, expanded: np.ndarray
) -> TextArray:
    labels = _escape_lines(formatter.format_predictions(nodes))
    labels += r"\n" + formatter.format_supports(nodes)
    for annotations in formatter.format_annotations(expanded):
        is_annotated = annotations != ""
        labels[expanded[is_annotated]] += r"\n" + _escape_lines(annotations[is_annotated])
    labels[nodes[~formatter.tree.is_leaf[nodes]][len(expanded) :]] += r"\n..."
    return labels


def _escape_lines(lines: TextArray) -> TextArray:
    return to_text_array(map(_escape_line, lines))


def _escape_line(line: str) -> str:
    """Escape backslashes, quotes and `&`, which starts an HTML entity in Graphviz."""
    line = truncate_text(line, _MAX_LINE_LENGTH)
    return line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
