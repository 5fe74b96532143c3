// One tree's nodes: their text, which are expanded, and each one's row and column. Nodes are
// numbered breadth first, so a forward or backward pass replaces recursion.

const OTHER_CLASSES = -1; // a class code, as in outcome_payload.py

class TreeLayout {
  constructor(report, tree) {
    this.report = report;
    this.tree = tree;
    const nNodes = (this.nNodes = tree.nChildren.length);
    this.parent = new Int32Array(nNodes).fill(-1);
    this.firstChild = new Int32Array(nNodes);
    this.depth = new Int32Array(nNodes);
    this.classOffset = new Int32Array(nNodes + 1);
    for (let node = 0, child = 1; node < nNodes; node++) {
      this.firstChild[node] = child;
      this.classOffset[node + 1] = this.classOffset[node] + (tree.nClasses?.[node] ?? 0);
      for (let remaining = tree.nChildren[node]; remaining > 0; remaining--, child++) {
        this.parent[child] = node;
        this.depth[child] = this.depth[node] + 1;
      }
    }
    this.isExpanded = new Uint8Array(nNodes);
    this.classColors = new Map(tree.legend);
  }

  getLastChild(node) {
    return this.firstChild[node] + this.tree.nChildren[node] - 1;
  }

  setExpanded(node, isExpanded) {
    this.isExpanded[node] = isExpanded && this.tree.nChildren[node] > 0;
  }

  /** Expand the root, and then as many nodes as fit in `maxRows` and `maxColumns`. */
  expandToFit(maxRows, maxColumns) {
    const { isExpanded, parent, depth } = this;
    isExpanded.fill(0);
    for (let node = 0, nRows = 1; node < this.nNodes; node++) {
      if (node && (!isExpanded[parent[node]] || depth[node] + 2 > maxColumns)) continue;
      const nAddedRows = Math.max(this.tree.nChildren[node] - 1, 0);
      if (node && nRows + nAddedRows > maxRows) continue;
      this.setExpanded(node, true);
      nRows += nAddedRows;
    }
  }

  expandSubtree(root) {
    const isInSubtree = new Uint8Array(this.nNodes);
    for (let node = root; node < this.nNodes; node++) {
      isInSubtree[node] = node === root || isInSubtree[this.parent[node]];
      if (isInSubtree[node]) this.setExpanded(node, true);
    }
  }

  /** The nodes from the root to `node`. */
  getPath(node) {
    const path = [];
    for (; node >= 0; node = this.parent[node]) path.push(node);
    return path.reverse();
  }

  /** Give each visible leaf or collapsed node a row, and center each parent on its children. */
  assignRows() {
    const { isExpanded, firstChild, parent, nNodes } = this;
    const visible = (this.visible = [0]);
    for (const node of visible) {
      if (!isExpanded[node]) continue;
      const lastChild = this.getLastChild(node);
      for (let child = firstChild[node]; child <= lastChild; child++) visible.push(child);
    }
    // The extent of each node's visible subtree.
    const rowSpan = (this.rowSpan = new Int32Array(nNodes));
    const firstRow = (this.firstRow = new Int32Array(nNodes));
    const maxDepth = (this.maxDepth = this.depth.slice());
    const row = (this.row = new Float64Array(nNodes));
    const bottomUp = visible.toReversed();
    for (const node of bottomUp) {
      rowSpan[node] ||= 1;
      if (!node) break;
      rowSpan[parent[node]] += rowSpan[node];
      maxDepth[parent[node]] = Math.max(maxDepth[parent[node]], maxDepth[node]);
    }
    for (const node of visible.slice(1)) {
      const isFirst = node === firstChild[parent[node]];
      firstRow[node] = isFirst ? firstRow[parent[node]] : firstRow[node - 1] + rowSpan[node - 1];
    }
    for (const node of bottomUp) {
      const center = (row[firstChild[node]] + row[this.getLastChild(node)]) / 2;
      row[node] = isExpanded[node] ? center : firstRow[node];
    }
    this.nRows = rowSpan[0];
    this.nColumns = maxDepth[0] + 1;
  }

  /** The visible node above (`step` -1) or below (1) at the same depth, or else `node` itself. */
  getNeighbor(node, step) {
    const neighbor = this.visible[this.visible.indexOf(node) + step];
    return neighbor !== undefined && this.depth[neighbor] === this.depth[node] ? neighbor : node;
  }

  /** The name of the feature that leads to `node`. For the root, it is the target's. */
  getName(node) {
    return this.report.featureNames[this.tree.feature[node]];
  }

  getLabel(node, predicate = this.tree.predicate[node]) {
    return node ? `${this.getName(node)} ${predicate}` : this.getName(node);
  }

  /** A node's classes as {name, percent, color}, with the predicted class first. */
  getClasses(node) {
    const { classCode, classPercent, legend } = this.tree;
    const classes = [];
    for (let i = this.classOffset[node]; i < this.classOffset[node + 1]; i++) {
      const isNamed = classCode[i] !== OTHER_CLASSES;
      const name = isNamed ? this.report.classNames[classCode[i]] : "the rest";
      const color = (isNamed && this.classColors.get(name)) || legend.at(-1)[1];
      classes.push({ name, percent: classPercent[i], color });
    }
    return classes;
  }

  getPrediction(node) {
    return this.tree.prediction?.[node] ?? this.getClasses(node)[0].name;
  }

  /** The predicted class's percentage, unless the tree is a regressor or the node is empty. */
  getPurity(node) {
    return this.tree.nRows[node] > 0 && this.tree.classPercent?.[this.classOffset[node]];
  }

  /** For example "adds -2.32 to a base of 111.7". */
  getOutcome(node) {
    return `${this.tree.verb} ${this.getPrediction(node)} ${this.tree.suffix}`.trimEnd();
  }

  /** The segments of a node's stacked bar, as [fraction, color], in the order of the legend. */
  getBarSegments(node) {
    const { legend, bars, barScale } = this.tree;
    if (bars) return [[bars[node] / barScale, legend[0][1]]];
    const fractions = new Map(legend.map(([, color]) => [color, 0]));
    for (const { percent, color } of this.getClasses(node)) {
      fractions.set(color, fractions.get(color) + percent.replace(/[<>%]/g, "") / 100);
    }
    return [...fractions].map(([color, fraction]) => [fraction, color]);
  }

  /** One color for the node: its predicted class's, or one of ten shades for its value. */
  getColor(node) {
    const { legend, bars, barScale } = this.tree;
    if (!bars) return this.getClasses(node)[0].color;
    const percent = 20 + 8 * Math.round((10 * bars[node]) / barScale);
    return `color-mix(in srgb, ${legend[0][1]} ${percent}%, var(--background))`;
  }
}
