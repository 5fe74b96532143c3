// Where the user is: a miniature of the whole diagram, and the path from the root.

const MIN_WINDOW_PIXELS = 6;

class Overview {
  constructor() {
    this.element = getById("overview");
  }

  drawTree(layout, geometry) {
    const { width, height } = this.element.getBoundingClientRect();
    const diagram = measureDiagram(layout, geometry);
    const scaleX = width / diagram.width;
    const scaleY = Math.min(height / diagram.height, scaleX);
    const top = (diagram.height * scaleY - height) / 2;
    this.projection = new Projection(layout, geometry, {
      scaleX,
      scaleY,
      left: 0,
      top,
      width,
      height,
    });
    const { marks, edges } = this.projection.collectMarks();
    const edgePath = svg("path", { class: "edges", d: edges });
    replaceContent(getById("overview-tree"), edgePath, this.projection.drawMarks(marks));
  }

  /** Mark the part that the projection `view` shows, and the `path` to the selected node. */
  drawPosition(view, path) {
    const { projection } = this;
    const toWindow = (start, size, ratio, offset, limit) => {
      const [low, high] = [start, start + size].map((at) =>
        clamp(at * ratio - offset, 1, limit - 1),
      );
      const length = Math.max(high - low, MIN_WINDOW_PIXELS);
      return [clamp((low + high - length) / 2, 1, limit - length - 1), length];
    };
    const [ratioX, ratioY] = [projection.scaleX / view.scaleX, projection.scaleY / view.scaleY];
    const [x, width] = toWindow(view.left, view.width, ratioX, 0, projection.width);
    const [y, height] = toWindow(view.top, view.height, ratioY, projection.top, projection.height);
    const cx = projection.getX(path.at(-1)) + projection.boxWidth / 2;
    replaceContent(
      getById("overview-position"),
      svg("rect", { id: "overview-window", x, y, width, height }),
      projection.drawPath(path),
      svg("circle", { cx, cy: projection.getY(path.at(-1)), r: 3.5 }),
    );
  }

  /** The diagram's coordinates under a pointer event. */
  toDiagramPoint({ clientX, clientY }) {
    const [{ left, top }, { scaleX, scaleY }] = [
      this.element.getBoundingClientRect(),
      this.projection,
    ];
    return { x: (clientX - left) / scaleX, y: (clientY - top + this.projection.top) / scaleY };
  }
}

function showPath(layout, path) {
  const createItem = (node) => {
    const attributes = { "data-node": node, title: layout.getLabel(node) };
    if (node === path.at(-1)) attributes["aria-current"] = "location";
    return html("li", {}, html("button", attributes, createLabel(layout, node)));
  };
  const list = getById("path");
  replaceContent(list, path.map(createItem));
  list.scrollLeft = list.scrollWidth;
}
