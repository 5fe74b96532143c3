// The scrollable, zoomable diagram. It is virtualized: only the nodes in the viewport have
// elements, so the DOM does not grow with the tree. Below `ZOOM.readable` it is a sketch, in which
// nodes are colored marks, and each axis shrinks only until it fits.

const ZOOM = { readable: 0.4, max: 2, step: 1.25, sketchStep: 2 };
const MAX_SCROLL_HEIGHT = 15e6; // pixels; browsers truncate taller elements

class TreeView {
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.scroller = getById("tree");
    this.viewport = getById("viewport");
    this.overview = new Overview();
    this.boxes = new Map();
  }

  setLayout(layout) {
    this.layout = layout;
    this.updateGeometry();
    this.resetLayout();
  }

  updateGeometry() {
    this.geometry = computeGeometry(this.layout.tree, this.scroller.clientWidth);
    const { width, height, nPredicateLines } = this.geometry;
    const properties = `--width:${width}px;--height:${height}px;--lines:${nPredicateLines}`;
    getById("layer").style.cssText = properties;
    this.updateBoxes([]);
  }

  resetLayout() {
    const { margin, rowPitch, columnPitch, width } = this.geometry;
    const maxRows = Math.floor((this.scroller.clientHeight - 2 * margin) / rowPitch);
    const maxColumns =
      Math.floor((this.scroller.clientWidth - 2 * margin - width) / columnPitch) + 1;
    this.zoom = 1;
    this.layout.expandToFit(maxRows, maxColumns);
    this.updateLayout();
    this.scroller.scrollTo(0, 0);
    this.selectNode(0);
  }

  handleResize() {
    this.updateGeometry();
    this.updateLayout();
    this.selectNode(this.selected);
  }

  updateLayout() {
    this.layout.assignRows();
    this.size = measureDiagram(this.layout, this.geometry);
    this.overview.drawTree(this.layout, this.geometry);
    this.setZoom(this.zoom);
  }

  /** The zoom at which the diagram's width fits, and that at which its height does. */
  getFittingZooms() {
    const { offsetWidth, offsetHeight } = this.scroller;
    return [(offsetWidth - 2) / this.size.width, (offsetHeight - 2) / this.size.height];
  }

  get isSketch() {
    return this.zoom < ZOOM.readable;
  }

  setZoom(zoom) {
    const floors = this.getFittingZooms().map((fitting) => Math.min(fitting, ZOOM.readable));
    this.zoom = clamp(zoom, Math.min(...floors), ZOOM.max);
    [this.scaleX, this.scaleY] = floors.map((floor) => Math.max(this.zoom, floor));
    const formatSize = (width, height) => `width:${width}px;height:${height}px`;
    const height = Math.min(this.size.height * this.scaleY, MAX_SCROLL_HEIGHT);
    this.viewport.style.cssText = formatSize(0, 0);
    getById("scroll-area").style.cssText = formatSize(this.size.width * this.scaleX, height);
    this.viewport.style.cssText = formatSize(this.scroller.clientWidth, this.scroller.clientHeight);
    this.viewport.classList.toggle("sketch", this.isSketch);
  }

  /** Diagram pixels per scrolled pixel: 1, unless the diagram exceeds MAX_SCROLL_HEIGHT. */
  get scrollRatio() {
    const getRange = (height) => height - this.scroller.clientHeight;
    return Math.max(getRange(this.size.height * this.scaleY) / getRange(MAX_SCROLL_HEIGHT), 1);
  }

  /** A short diagram is centered vertically. */
  createProjection() {
    const { scaleX, scaleY } = this;
    const { clientWidth: width, clientHeight: height, scrollLeft: left, scrollTop } = this.scroller;
    const top = scrollTop * this.scrollRatio - Math.max(height - this.size.height * scaleY, 0) / 2;
    const viewport = { scaleX, scaleY, left, top, width, height, isSticky: true };
    return new Projection(this.layout, this.geometry, viewport);
  }

  /** Scroll so that the diagram's point `anchor` is at the viewport's (x, y). */
  moveAnchor(anchor, x = this.scroller.clientWidth / 2, y = this.scroller.clientHeight / 2) {
    const top = (anchor.y * this.scaleY - y) / this.scrollRatio;
    this.scroller.scrollTo(anchor.x * this.scaleX - x, top);
    this.render();
  }

  /** Call `edit` to expand or collapse nodes. `node` keeps its screen position and is selected. */
  editLayout(node, edit) {
    const y = this.createProjection().getY(node);
    edit(this.layout);
    this.updateLayout();
    const offset = this.createProjection().getRowY(this.layout.row[node]) - y;
    this.scroller.scrollBy(0, offset / this.scrollRatio);
    this.selectNode(node);
  }

  toggleNode(node) {
    this.editLayout(node, (layout) => layout.setExpanded(node, !layout.isExpanded[node]));
  }

  expandAll() {
    this.editLayout(this.selected, (layout) => layout.expandSubtree(0));
    this.zoomToFit();
  }

  revealNode(node) {
    const ancestors = this.layout.getPath(node).slice(0, -1);
    for (const ancestor of ancestors) this.layout.setExpanded(ancestor, true);
    this.updateLayout();
    this.selectNode(node);
    if (this.isSketch) this.zoomTo(1);
  }

  selectNode(node) {
    const isNew = node !== this.selected || this.pathLayout !== this.layout;
    [this.selected, this.path, this.pathLayout] = [node, this.layout.getPath(node), this.layout];
    this.scrollToSelection(this.layout.isExpanded[node]);
    this.scroller.setAttribute("aria-activedescendant", `node-${node}`);
    if (isNew) this.onSelect(this.layout, this.path);
  }

  /** Scroll as little as brings the selected node, and `nColumns` after it, into view. */
  scrollToSelection(nColumns) {
    const projection = this.createProjection();
    const { boxWidth, boxHeight, width, height } = projection;
    const margin = Math.max(this.geometry.margin * this.scaleX, 8);
    const getExcess = (start, size, limit) => start - clamp(start, margin, limit - size - margin);
    const span = boxWidth + nColumns * this.geometry.columnPitch * this.scaleX;
    const top = projection.getY(this.selected) - boxHeight / 2;
    const centeredTop = projection.getRowY(this.layout.row[this.selected]) - boxHeight / 2;
    const isShown = top >= 0 && top + boxHeight <= height;
    this.scroller.scrollBy(
      getExcess(projection.getX(this.selected), span, width),
      isShown ? 0 : getExcess(centeredTop, boxHeight, height) / this.scrollRatio,
    );
    this.render();
  }

  /** Zoom about the selected node. If that is out of view, zoom about `pointer`, or return to it. */
  zoomTo(zoom, pointer) {
    const projection = this.createProjection();
    const { left, top, scaleX, scaleY, width, height, boxWidth } = projection;
    let point = {
      x: projection.getX(this.selected) + boxWidth / 2,
      y: projection.getY(this.selected),
    };
    const isShown = point.x >= 0 && point.x <= width && point.y >= 0 && point.y <= height;
    const followsPointer = pointer && !isShown;
    if (followsPointer) point = pointer;
    const anchor = { x: (left + point.x) / scaleX, y: (top + point.y) / scaleY };
    this.setZoom(zoom);
    this.moveAnchor(anchor, ...(isShown || followsPointer ? [point.x, point.y] : []));
    if (!followsPointer) this.scrollToSelection(0);
  }

  /** `direction` is 1 to zoom in, or -1 to zoom out. */
  stepZoom(direction) {
    const factor = (this.isSketch ? ZOOM.sketchStep : ZOOM.step) ** direction;
    this.zoomTo(this.zoom * factor);
  }

  zoomToFit() {
    this.zoomTo(Math.min(...this.getFittingZooms(), 1));
  }

  /** The node of the mark that is nearest to the viewport's `point`. */
  findNearestNode(point) {
    const getDistance = ({ x, y, width }) =>
      Math.hypot(point.x - clamp(point.x, x, x + width), point.y - y);
    const keepNearer = (best, mark) => (getDistance(mark) < getDistance(best) ? mark : best);
    return this.marks.length ? this.marks.reduce(keepNearer).node : this.selected;
  }

  render() {
    const projection = this.createProjection();
    const { marks, edges } = projection.collectMarks();
    this.marks = marks;
    replaceContent(
      getById("scene"),
      svg("path", { class: "edges", d: edges }),
      this.isSketch && projection.drawMarks(marks),
      projection.drawPath(this.path),
    );
    const nodes = this.isSketch ? [] : marks.map(({ node }) => node);
    this.updateBoxes([...nodes, this.selected], projection);
    this.overview.drawPosition(projection, this.path);
  }

  updateBoxes(nodeList, projection) {
    const [nodes, path, { layout }] = [new Set(nodeList), new Set(this.path), this];
    for (const [node, box] of this.boxes) {
      if (!nodes.has(node) && this.boxes.delete(node)) box.remove();
    }
    for (const node of nodes) {
      if (!this.boxes.has(node)) {
        this.boxes.set(node, getById("layer").appendChild(createBox(layout, node, this.geometry)));
      }
      const box = this.boxes.get(node);
      box.style.left = `${projection.getX(node) + projection.boxWidth / 2}px`;
      box.style.top = `${projection.getY(node)}px`;
      box.style.scale = this.isSketch ? 1 : this.zoom;
      box.setAttribute("aria-selected", node === this.selected);
      box.classList.toggle("on-path", path.has(node));
      if (!layout.tree.nChildren[node]) continue;
      box.setAttribute("aria-expanded", Boolean(layout.isExpanded[node]));
      box.lastChild.firstChild.data = layout.isExpanded[node] ? "−" : "+";
    }
  }
}
