// A node's box, and its size. A name or a class may be shortened, but never a threshold or a count.

const BOX = { maxWidth: 212, lineHeight: 15, horizontalPadding: 22, verticalPadding: 12 };
const GLYPH_WIDTH = 7.6; // an overestimate, as the viewer's font is unknown
const MAX_PREDICATE_LINES = { categories: 2, thresholds: 5 };

function countWrappedLines(text, maxLength) {
  let [nLines, length] = [1, -1];
  for (const word of text.split(" ")) {
    if (length > 0 && length + 1 + word.length > maxLength) [nLines, length] = [nLines + 1, -1];
    for (length += 1 + word.length; length > maxLength; length -= maxLength) nLines++;
  }
  return nLines;
}

/** The diagram's dimensions at a zoom of 1. Two columns always fit in `viewportWidth`. */
function computeGeometry(tree, viewportWidth) {
  const isNarrow = viewportWidth < 520;
  const [margin, gap] = isNarrow ? [8, 26] : [20, 38];
  const availableWidth = Math.floor((viewportWidth - 2 * margin - gap - 8) / 2);
  const width = clamp(availableWidth, 110, BOX.maxWidth);
  const maxLength = Math.floor((width - BOX.horizontalPadding) / GLYPH_WIDTH);
  let nPredicateLines = 1;
  for (const text of tree.predicate) {
    if (text.length <= maxLength) continue;
    const limit = MAX_PREDICATE_LINES[/^[<>]/.test(text) ? "thresholds" : "categories"];
    if (limit <= nPredicateLines) continue;
    nPredicateLines = clamp(countWrappedLines(text, maxLength), nPredicateLines, limit);
  }
  const hasQualifierLine = isNarrow && Boolean(tree.qualifier);
  const height = (3 + nPredicateLines + hasQualifierLine) * BOX.lineHeight + BOX.verticalPadding;
  const [columnPitch, rowPitch] = [width + gap, height + 7];
  return { width, height, columnPitch, rowPitch, margin, nPredicateLines, hasQualifierLine };
}

function createLabel(layout, node) {
  const predicate = node > 0 && html("span", { class: "predicate" }, layout.tree.predicate[node]);
  return [html("span", { class: "name" }, layout.getName(node)), " ", predicate];
}

const formatRows = (count) => `${formatCount(count)} row${count === 1 ? "" : "s"}`;

function formatTooltip(layout, node) {
  const [{ tree }, purity] = [layout, layout.getPurity(node)];
  const support = purity && `${purity} ${tree.qualifier ? `${tree.qualifier},` : "of"} `;
  const lines = [layout.getLabel(node), layout.getOutcome(node)];
  return [...lines, (support || "") + formatRows(tree.nRows[node])].join("\n");
}

function createBox(layout, node, { hasQualifierLine }) {
  const { tree, depth, parent, firstChild } = layout;
  const attributes = {
    id: `node-${node}`,
    class: "node",
    role: "treeitem",
    title: formatTooltip(layout, node),
    "data-node": node,
    "aria-level": depth[node] + 1,
    "aria-setsize": node ? tree.nChildren[parent[node]] : 1,
    "aria-posinset": node ? node - firstChild[parent[node]] + 1 : 1,
  };
  const purity = layout.getPurity(node);
  const qualifier = purity && tree.qualifier && html("span", {}, tree.qualifier);
  const outcome = [
    tree.verb === "adds" && html("span", {}, tree.verb),
    html("span", { class: "prediction" }, layout.getPrediction(node)),
    purity && html("span", { class: "purity" }, purity),
    !hasQualifierLine && qualifier,
  ];
  const rows = html("span", { class: "rows" }, formatRows(tree.nRows[node]));
  return html(
    "div",
    attributes,
    html("p", { class: "label" }, createLabel(layout, node)),
    html("p", { class: "line" }, outcome),
    hasQualifierLine && qualifier && html("p", { class: "line" }, qualifier),
    html("div", { class: "line" }, rows, createBar(layout.getBarSegments(node))),
    tree.nChildren[node] > 0 && html("span", { class: "toggle", "aria-hidden": true }, "+"),
  );
}
