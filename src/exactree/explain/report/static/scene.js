// What part of the diagram shows in a viewport, and where. The work is bounded by the viewport's
// size: a subtree outside it is skipped, and one that is thinner than a line becomes one mark.

const MIN_SUBTREE_PIXELS = 3;

/** Maps the diagram to the pixels of a viewport, with a separate scale on each axis. */
class Projection {
  constructor(layout, geometry, { scaleX, scaleY, left, top, width, height, isSticky }) {
    Object.assign(this, { layout, geometry, scaleX, scaleY, left, top, width, height, isSticky });
    this.boxWidth = geometry.width * scaleX;
    this.boxHeight = geometry.height * scaleY;
  }

  getColumnX(depth) {
    return (this.geometry.margin + depth * this.geometry.columnPitch) * this.scaleX - this.left;
  }

  getRowY(row) {
    const { margin, rowPitch, height } = this.geometry;
    return (margin + row * rowPitch + height / 2) * this.scaleY - this.top;
  }

  /** The left edge of a node's box. */
  getX(node) {
    return this.getColumnX(this.layout.depth[node]);
  }

  /** A box's center. A sticky parent stays in the viewport while any of its subtree is there. */
  getY(node) {
    const y = this.getRowY(this.layout.row[node]);
    if (!this.isSticky) return y;
    const inset = this.boxHeight / 2 + 6;
    return clamp(clamp(y, inset, this.height - inset), ...this.getSubtreeRange(node));
  }

  getSubtreeRange(node) {
    const firstRow = this.layout.firstRow[node];
    return [this.getRowY(firstRow), this.getRowY(firstRow + this.layout.rowSpan[node] - 1)];
  }

  /** The SVG path of the edge from the parent of `node`. Far ends are cut off at the viewport. */
  formatEdge(node) {
    const parent = this.layout.parent[node];
    const [start, end] = [this.getX(parent) + this.boxWidth, this.getX(node)];
    if (end < 0 || start > this.width) return "";
    const [from, to] = [parent, node].map((each) => clamp(this.getY(each), -9, this.height + 9));
    return `M${start},${from}H${(start + end) / 2}V${to}H${end}`;
  }

  /** The `marks` in the viewport, as {node, x, y, width, height}, and the path of the `edges`. */
  collectMarks() {
    const { layout, boxWidth, boxHeight } = this;
    const [marks, edges, stack] = [[], [], [0]];
    while (stack.length) {
      const node = stack.pop();
      const [x, [top, bottom]] = [this.getX(node), this.getSubtreeRange(node)];
      const isOutside = bottom < -boxHeight / 2 || top > this.height + boxHeight / 2;
      const isOutermost = (each) =>
        each === layout.firstChild[layout.parent[each]] ||
        each === layout.getLastChild(layout.parent[each]);
      if (node && (!isOutside || isOutermost(node))) edges.push(this.formatEdge(node));
      if (isOutside || x > this.width) continue;
      const isThin = bottom - top < MIN_SUBTREE_PIXELS;
      const right = (isThin ? this.getColumnX(layout.maxDepth[node]) : x) + boxWidth;
      const height = isThin ? bottom - top + boxHeight : boxHeight;
      if (right > 0) marks.push({ node, x, y: this.getY(node), width: right - x, height });
      if (isThin || !layout.isExpanded[node]) continue;
      for (let child = layout.getLastChild(node); child >= layout.firstChild[node]; child--) {
        stack.push(child);
      }
    }
    return { marks, edges: edges.join("") };
  }

  /** One SVG path for each color of `marks`. They stand in for boxes that are too small to read. */
  drawMarks(marks) {
    const formatRectangle = ({ x, y, width, height }) => {
      const [drawnWidth, drawnHeight] = [Math.max(width, 1.5), Math.max(height, 2)];
      return `M${x},${y - drawnHeight / 2}h${drawnWidth}v${drawnHeight}h${-drawnWidth}z`;
    };
    const byColor = Map.groupBy(marks, ({ node }) => this.layout.getColor(node));
    const createPath = ([color, group]) =>
      svg("path", {
        class: "marks",
        d: group.map(formatRectangle).join(""),
        style: `fill:${color}`,
      });
    return [...byColor].map(createPath);
  }

  drawPath(path) {
    const edges = path.slice(1).map((node) => this.formatEdge(node));
    return svg("path", { class: "selected-edges", d: edges.join("") });
  }
}

/** The diagram's size at a zoom of 1. */
function measureDiagram(layout, { width, height, columnPitch, rowPitch, margin }) {
  return {
    width: (layout.nColumns - 1) * columnPitch + width + 2 * margin,
    height: (layout.nRows - 1) * rowPitch + height + 2 * margin,
  };
}
