"""A tree's diagram as rectangles, lines and text, which `to_svg` and Matplotlib draw.

The root is on the left and each leaf has its own row, so labels never overlap.
Units are pixels, and y increases downwards.
"""

import heapq
import textwrap
from dataclasses import dataclass, field
from html import escape
from itertools import chain
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len

from exactree.explain import palette
from exactree.explain.palette import BACKGROUND_COLOR, LINE_COLOR, MUTED_COLOR, StackedBars
from exactree.explain.tree_formatter import TreeFormatter
from exactree.explain.validation import check_limit
from exactree.model import Model
from exactree.utils.strings import truncate_text

FONT_SIZE = 12
_GLYPH_WIDTH = 7.1  # an overestimate of the mean, as the viewer's font is unknown
_LINE_HEIGHT, _BAR_HEIGHT, _PADDING = 14, 4, 7  # inside a node box
_ROW_SPACING, _COLUMN_SPACING, _MARGIN, _TOP_MARGIN = 6, 20, 14, 58
_MIN_BOX_WIDTH = 110
_MAX_LINE_LENGTH = 24  # characters


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str
    outline: str = "none"
    radius: float = 0


class TextElement(NamedTuple):
    x: float
    y: float  # of the baseline
    text: str
    color: str = palette.TEXT_COLOR
    is_bold: bool = False


@dataclass
class Diagram:
    width: float = 0
    height: float = 0
    lines: list[list[tuple[float, float]]] = field(default_factory=list)
    rectangles: list[Rectangle] = field(default_factory=list)
    texts: list[TextElement] = field(default_factory=list)


@dataclass
class _NodeBox:
    node: int | None  # None for the placeholder of omitted branches
    depth: int
    title: list[str] = field(default_factory=list)  # one or two lines
    detail: str = ""
    children: list["_NodeBox"] = field(default_factory=list)
    center_y: float = 0

    @property
    def height(self) -> float:
        return _LINE_HEIGHT * (len(self.title) + 1) + _BAR_HEIGHT + 2 * _PADDING


def build_diagram(model: Model, tree_index: int, max_depth: int | None, max_leaves: int) -> Diagram:
    check_limit("max_depth", max_depth, 0)
    check_limit("max_leaves", max_leaves, 2)
    formatter = TreeFormatter(model, tree_index, is_compact=True)
    boxes = _create_boxes(formatter, max_depth, max_leaves or len(formatter.tree))
    _set_box_texts(formatter, [box for box in boxes if box.node is not None])
    widths = _compute_column_widths(boxes)
    lefts = [_MARGIN]
    for width in widths:
        lefts.append(lefts[-1] + width + _COLUMN_SPACING)
    bottom = _assign_y_positions(boxes)
    diagram = Diagram(width=lefts[-1] - _COLUMN_SPACING + _MARGIN, height=bottom + _MARGIN)
    bars = palette.compute_node_bars(formatter)
    for box in boxes:
        _draw_box(diagram, box, lefts[box.depth], widths[box.depth], formatter, bars)
    tree_name = "" if model.is_single_tree else f"tree {tree_index} of {len(model.trees):,}"
    _draw_legend(diagram, bars, "; ".join(filter(None, [tree_name, formatter.missing_note])))
    return diagram


def _estimate_width(text: str) -> float:
    return cell_len(text) * _GLYPH_WIDTH


def _wrap_title(title: str) -> list[str]:
    lines = textwrap.wrap(title, _MAX_LINE_LENGTH, break_on_hyphens=False) or [""]
    if len(lines) <= 2:
        return lines
    return [lines[0], truncate_text(" ".join(lines[1:]), _MAX_LINE_LENGTH + 4)]


def _create_boxes(
    formatter: TreeFormatter, max_depth: int | None, max_leaves: int
) -> list[_NodeBox]:
    """Expand nodes by descending weight, up to `max_leaves`. Parents precede their children."""
    weight = formatter.tree.nodes.weight
    boxes, n_free_rows = [_NodeBox(node=0, depth=0)], max_leaves - 1
    queue = [(0.0, 0, boxes[0])]
    while queue and n_free_rows:
        _, node, box = heapq.heappop(queue)
        children = formatter.get_children(node)
        if not children or box.depth == max_depth:
            continue
        n_visible = len(children) if len(children) <= n_free_rows + 1 else n_free_rows
        for child in sorted(heapq.nlargest(n_visible, children, key=weight.__getitem__)):
            box.children.append(_NodeBox(node=child, depth=box.depth + 1))
            heapq.heappush(queue, (-weight[child], child, box.children[-1]))
        if n_hidden := len(children) - n_visible:
            title = [f"{n_hidden:,} more branches"]
            placeholder = _NodeBox(node=None, depth=box.depth + 1, title=title, detail="not shown")
            box.children.append(placeholder)
        boxes += box.children
        n_free_rows -= len(box.children) - 1
    return boxes


def _set_box_texts(formatter: TreeFormatter, boxes: list[_NodeBox]) -> None:
    nodes = np.array([box.node for box in boxes])
    expanded = nodes[[bool(box.children) for box in boxes]]
    children = chain.from_iterable(map(formatter.get_children, expanded))
    titles = dict(zip(children, formatter.format_labels(expanded), strict=True))
    titles[0] = formatter.target_name
    predictions, supports = formatter.format_predictions(nodes), formatter.format_supports(nodes)
    for box, node, prediction, support in zip(boxes, nodes, predictions, supports, strict=True):
        box.title = _wrap_title(titles[node])
        box.detail = f"{truncate_text(prediction, _MAX_LINE_LENGTH)} · {support}"


def _compute_column_widths(boxes: list[_NodeBox]) -> list[int]:
    widths = [_MIN_BOX_WIDTH] * (max(box.depth for box in boxes) + 1)
    for box in boxes:
        title_width = max(map(_estimate_width, box.title)) * 1.1  # titles are bold
        text_width = max(title_width, _estimate_width(box.detail) * 0.9)
        widths[box.depth] = max(widths[box.depth], round(text_width) + 2 * _PADDING)
    return widths


def _assign_y_positions(boxes: list[_NodeBox]) -> float:
    """Give each leaf a row, and center each parent. Return the y of the last row's bottom."""
    stack, y, row_height = [boxes[0]], float(_TOP_MARGIN), max(box.height for box in boxes)
    while stack:
        box = stack.pop()
        stack += box.children[::-1]
        if not box.children:
            box.center_y, y = y + row_height / 2, y + row_height + _ROW_SPACING
    for box in reversed(boxes):
        if box.children:
            box.center_y = (box.children[0].center_y + box.children[-1].center_y) / 2
    return y - _ROW_SPACING


def _draw_box(
    diagram: Diagram,
    box: _NodeBox,
    x: float,
    width: float,
    formatter: TreeFormatter,
    bars: StackedBars,
) -> None:
    node, y, fill = box.node, box.center_y - box.height / 2, BACKGROUND_COLOR
    if node is not None and not box.children:
        fill = palette.compute_fill_colors(bars, [node])[0]
    diagram.rectangles.append(
        Rectangle(x=x, y=y, width=width, height=box.height, fill=fill, outline=LINE_COLOR, radius=5)
    )
    for line in box.title:
        y += _LINE_HEIGHT
        diagram.texts.append(TextElement(x=x + _PADDING, y=y + 2, text=line, is_bold=True))
    y += _LINE_HEIGHT
    diagram.texts.append(TextElement(x=x + _PADDING, y=y + 2, text=box.detail, color=MUTED_COLOR))
    _draw_edges(diagram, box, x + width)
    if node is None:
        return
    if not box.children and formatter.get_children(node):  # collapsed
        marker_x, marker_y = x + width + 2, box.center_y + 4
        marker = TextElement(x=marker_x, y=marker_y, text="+", color=MUTED_COLOR, is_bold=True)
        diagram.texts.append(marker)
    _draw_bar(diagram, bars, node, x + _PADDING, y + _PADDING, width - 2 * _PADDING)


def _draw_edges(diagram: Diagram, box: _NodeBox, x: float) -> None:
    elbow_x, end_x, y = x + _COLUMN_SPACING / 2, x + _COLUMN_SPACING, box.center_y
    for child in box.children:
        end_y = child.center_y
        diagram.lines.append([(x, y), (elbow_x, y), (elbow_x, end_y), (end_x, end_y)])


def _draw_bar(
    diagram: Diagram, bars: StackedBars, node: int, x: float, y: float, width: float
) -> None:
    background = Rectangle(x=x, y=y, width=width, height=_BAR_HEIGHT, fill=palette.GRID_COLOR)
    diagram.rectangles.append(background)
    for color, fraction in zip(bars.colors, bars.fractions[node].tolist(), strict=True):
        if fraction > 0:
            diagram.rectangles.append(background._replace(x=x, width=width * fraction, fill=color))
        x += width * fraction


def _draw_legend(diagram: Diagram, bars: StackedBars, note: str) -> None:
    x = float(_MARGIN)
    for name, color in zip(bars.names, bars.colors, strict=True):
        text = truncate_text(name, 2 * _MAX_LINE_LENGTH)
        swatch = Rectangle(x=x, y=_MARGIN, width=11, height=11, fill=color, radius=2)
        diagram.rectangles.append(swatch)
        diagram.texts.append(TextElement(x=x + 16, y=_MARGIN + 10, text=text))
        x += 32 + _estimate_width(text)
    caption = note[:1].upper() + note[1:]
    diagram.texts.append(TextElement(x=_MARGIN, y=_MARGIN + 30, text=caption, color=MUTED_COLOR))
    diagram.width = max(diagram.width, x, _estimate_width(note) + _MARGIN)


def to_svg(diagram: Diagram) -> str:
    width, height = round(diagram.width), round(diagram.height)
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'height="{height}" font-family="Helvetica, Arial, sans-serif" font-size="{FONT_SIZE}" '
        'role="img" aria-label="A decision tree" style="max-width:100%;height:auto">',
        f'<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND_COLOR}"/>',
    ]
    for line in diagram.lines:
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in line)
        elements.append(f'<polyline points="{points}" fill="none" stroke="{LINE_COLOR}"/>')
    elements += [
        f'<rect x="{rect.x:.1f}" y="{rect.y:.1f}" width="{rect.width:.1f}" height="{rect.height}" '
        f'rx="{rect.radius}" fill="{rect.fill}" stroke="{rect.outline}"/>'
        for rect in diagram.rectangles
    ]
    for x, y, text, color, is_bold in diagram.texts:
        attributes = f'x="{x:.1f}" y="{y:.1f}" fill="{color}"' + ' font-weight="bold"' * is_bold
        elements.append(f"<text {attributes}>{escape(text)}</text>")
    return "\n".join([*elements, "</svg>\n"])
