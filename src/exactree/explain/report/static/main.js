// The entry point.

function showNote(id, text) {
  getById(id).textContent = capitalize(text);
  getById(id).hidden = !text;
}

function showTree(view, report, tree) {
  replaceContent(
    getById("legend"),
    tree.legend.map((item) => createLegendItem(...item)),
  );
  showNote("tree-note", tree.note);
  showNote("missing-note", tree.missingNote);
  getById("go-to-index").max = tree.nChildren.length - 1;
  view.setLayout(new TreeLayout(report, tree));
}

/** The history entry holds the selection, so Back restores the picker and the diagram together. */
function setUpTreePicker(view, report) {
  const select = getById("tree-select");
  populateElement(
    select,
    {},
    report.trees.map(({ name }) => html("option", {}, name)),
  );
  select.hidden = report.nTrees === 1;
  select.selectedIndex = history.state?.tree in report.trees ? history.state.tree : 0;
  const showSelectedTree = () => showTree(view, report, report.trees[select.selectedIndex]);
  select.addEventListener("change", () => {
    showSelectedTree();
    history.replaceState({ tree: select.selectedIndex }, "");
  });
  showSelectedTree();
}

function main() {
  const report = JSON.parse(getById("data").textContent);
  const { summary, importances, pruning, evaluation, colors } = report;
  getById("summary").textContent = summary.join(" · ");
  showNote("omitted-note", report.omittedTreesNote);
  populateElement(getById("charts"), {}, [
    evaluation && createEvaluationPanels(evaluation, colors),
    importances && createImportancePanel(importances, colors),
    pruning && createPruningPanel(pruning, colors),
  ]);
  getById("parameters").append(createPropertyList(report.parameters));
  const view = new TreeView((layout, path) => {
    showPath(layout, path);
    showDetails(layout, path);
  });
  setUpTreePicker(view, report);
  addKeyListeners(view);
  addPointerListeners(view);
  addOverviewListeners(view);
  addToolbarListeners(view);
}

main();
