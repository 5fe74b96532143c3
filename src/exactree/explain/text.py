"""A tree as indented text."""

import numpy as np

from exactree.explain.formatting import TextArray, format_rows, select_text
from exactree.explain.tree_formatter import TreeFormatter
from exactree.model import Model
from exactree.tree import Tree
from exactree.tree.traversal import compute_preorder

_MAX_INDENT_DEPTH = 32  # deeper lines print their depth, so that the text's size is not quadratic


def export_text(model: Model, tree_index: int = 0, max_depth: int | None = None) -> str:
    return "\n".join([*format_lines(model, tree_index, max_depth), ""])


def format_lines(model: Model, tree_index: int = 0, max_depth: int | None = None) -> list[str]:
    """Return a line for each node down to `max_depth`, in preorder."""
    formatter = TreeFormatter(model, tree_index)
    tree, (nodes, expanded) = formatter.tree, formatter.select_nodes(max_depth)
    lines = format_rows(
        "{}{}: {} ({})",
        _format_indents(tree, len(nodes)),
        np.append(np.array(formatter.target_name, object), formatter.format_labels(expanded)),
        formatter.format_predictions(nodes),
        formatter.format_supports(nodes),
    )
    internal = nodes[~tree.is_leaf[nodes]]
    for annotations in formatter.format_annotations(internal):
        is_annotated = annotations != ""
        lines[internal[is_annotated]] += " [" + annotations[is_annotated] + "]"
    lines[0] += formatter.missing_note and f" [{formatter.missing_note}]"
    lines[internal[len(expanded) :]] += " ..."
    order = compute_preorder(tree)
    return lines[order[order < len(nodes)]].tolist()


def _format_indents(tree: Tree, n_nodes: int) -> TextArray:
    parent, depth = tree.parent[:n_nodes], tree.depth[:n_nodes]
    is_last_sibling = (parent != np.append(parent[1:], -1)).astype(int)
    guides = np.array(["│  ", "   "], object)[is_last_sibling]
    child_prefixes = select_text(depth <= _MAX_INDENT_DEPTH, guides)
    child_prefixes[0] = ""
    for level in tree.depth_slices[1 : depth[-1]]:
        child_prefixes[level] = child_prefixes[parent[level]] + child_prefixes[level]
    indents = child_prefixes[parent] + np.array(["├─ ", "└─ "], object)[is_last_sibling]
    is_deep = depth > _MAX_INDENT_DEPTH
    indents[is_deep] += format_rows("[depth {}] ", depth[is_deep])
    indents[0] = ""
    return indents
