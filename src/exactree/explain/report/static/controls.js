// The event listeners of the keyboard, the pointer and the toolbar.

const MAX_CLICK_DISTANCE = 4; // pixels; a longer movement is a drag

function addKeyListeners(view) {
  const toggleNode = (node) => view.toggleNode(node);
  const actions = {
    ArrowUp: (node, layout) => view.selectNode(layout.getNeighbor(node, -1)),
    ArrowDown: (node, layout) => view.selectNode(layout.getNeighbor(node, 1)),
    ArrowLeft: (node, layout) => view.selectNode(Math.max(layout.parent[node], 0)),
    ArrowRight: (node, layout) =>
      layout.isExpanded[node] ? view.selectNode(layout.firstChild[node]) : toggleNode(node),
    Home: () => view.selectNode(0),
    Enter: toggleNode,
    " ": toggleNode,
    "*": (node) => view.editLayout(node, (layout) => layout.expandSubtree(node)),
    "+": () => view.stepZoom(1),
    "=": () => view.stepZoom(1),
    "-": () => view.stepZoom(-1),
    0: () => view.zoomTo(1),
  };
  // The keys also work while a button has the focus, except those that press it.
  getById("explorer").addEventListener("keydown", (event) => {
    const isOnButton = event.target.matches("button") && actions[event.key] !== toggleNode;
    if (event.target !== view.scroller && !isOnButton) return;
    if (event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    view.scroller.focus({ preventScroll: true });
    actions[event.key](view.selected, view.layout);
  });
}

function addPointerListeners(view) {
  const { scroller, viewport } = view;
  const toViewportPoint = ({ clientX, clientY }) => {
    const { left, top } = scroller.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  };
  let dragDistance = 0;
  viewport.addEventListener("click", (event) => {
    const box = event.target.closest(".node");
    if (event.target.matches(".toggle")) view.toggleNode(Number(box.dataset.node));
    else if (box) view.selectNode(Number(box.dataset.node));
    else if (view.isSketch && dragDistance <= MAX_CLICK_DISTANCE) {
      view.selectNode(view.findNearestNode(toViewportPoint(event)));
    }
  });
  viewport.addEventListener("dblclick", () => view.isSketch && view.zoomTo(1));
  viewport.addEventListener("pointerdown", ({ target, pointerId }) => {
    dragDistance = 0;
    if (!target.closest(".node")) viewport.setPointerCapture(pointerId);
  });
  viewport.addEventListener("pointermove", (event) => {
    if (viewport.hasPointerCapture(event.pointerId)) {
      dragDistance += Math.hypot(event.movementX, event.movementY);
      scroller.scrollBy(-event.movementX, -event.movementY);
    }
    const node = view.isSketch && view.findNearestNode(toViewportPoint(event));
    viewport.title = view.isSketch ? formatTooltip(view.layout, node) : "";
  });
  const handleWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // a pinch on a trackpad sets ctrlKey too
    event.preventDefault();
    view.zoomTo(view.zoom * 2 ** (-event.deltaY / 300), toViewportPoint(event));
  };
  scroller.addEventListener("wheel", handleWheel, { passive: false });
  scroller.addEventListener("scroll", () => view.render());
  new ResizeObserver(() => view.handleResize()).observe(scroller, { box: "border-box" });
}

function addOverviewListeners(view) {
  const { element } = view.overview;
  const centerOnPointer = (event) => view.moveAnchor(view.overview.toDiagramPoint(event));
  element.addEventListener("pointerdown", (event) => {
    element.setPointerCapture(event.pointerId);
    centerOnPointer(event);
  });
  element.addEventListener("pointermove", (event) => {
    if (element.hasPointerCapture(event.pointerId)) centerOnPointer(event);
  });
  element.addEventListener("click", () => view.scroller.focus({ preventScroll: true }));
  getById("path").addEventListener("click", ({ target }) => {
    const button = target.closest("button");
    if (button) view.selectNode(Number(button.dataset.node));
    view.scroller.focus({ preventScroll: true });
  });
}

function addToolbarListeners(view) {
  const actions = {
    expand: () => view.expandAll(),
    collapse: () => view.resetLayout(),
    "zoom-in": () => view.stepZoom(1),
    "zoom-out": () => view.stepZoom(-1),
    "actual-size": () => view.zoomTo(1),
    fit: () => view.zoomToFit(),
  };
  for (const [id, action] of Object.entries(actions)) {
    getById(id).addEventListener("click", ({ detail }) => {
      action();
      if (detail) view.scroller.focus({ preventScroll: true }); // `detail` is 0 for a key press
    });
  }
  getById("go-to-form").addEventListener("submit", (event) => {
    event.preventDefault();
    view.revealNode(getById("go-to-index").valueAsNumber);
    view.scroller.focus();
  });
}
