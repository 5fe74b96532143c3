// The panel that describes the selected node.

const MAX_BRANCHES = 4; // named for one split, as in tree_payload.py

const formatGain = (gain) => `${+(gain * 100).toPrecision(3)}%`;

function showDetails(layout, path) {
  const [{ tree }, node] = [layout, path.at(-1)];
  const createClassItem = ({ name, percent, color }) =>
    createLegendItem(`${name} ${percent}`, color);
  const classes = tree.nRows[node] ? layout.getClasses(node) : [];
  const kind = tree.nChildren[node] ? "Node" : "Leaf";
  const panel = getById("details");
  replaceContent(
    panel,
    createCaption(`${kind} ${node}, at depth ${formatCount(layout.depth[node])}`),
    html("h2", {}, layout.getOutcome(node)),
    createBar(layout.getBarSegments(node)),
    classes.length > 0 && [
      html("div", { class: "legend" }, classes.map(createClassItem)),
      tree.qualifier && createCaption(`Percentages are ${tree.qualifier}, not of the row count.`),
    ],
    createPropertyList([
      [tree.rowsLabel, formatCount(tree.nRows[node])],
      tree.weight && [tree.weightLabel, tree.weight[node]],
      [tree.weight ? "Support by weight" : "Support", tree.support[node]],
      ["Impurity", tree.impurity[node]],
    ]),
    node > 0 && createRuleSection(layout, path.slice(1)),
    tree.nChildren[node] > 0 && createSplitSections(layout, node),
  );
  panel.scrollTop = 0;
}

function createRuleSection(layout, path) {
  const { report, tree } = layout;
  const deepestByFeature = new Map(path.map((node) => [tree.feature[node], node]));
  const createItem = (node) => {
    const rule = report.missingRuleLabels[tree.missingRule[node]];
    const text = rule === "always" ? " or missing" : ` or missing, ${rule}`;
    return html(
      "li",
      {},
      tree.mergedLabel[node] || layout.getLabel(node),
      tree.missingRule[node] > 0 && html("span", { class: "muted small" }, text),
      tree.categories[node] && createCategoryList(report, tree.categories[node]),
    );
  };
  const createExactItem = (node) =>
    html("li", {}, layout.getLabel(node, tree.exactPredicate[node]));
  const rounded = path.filter((node) => tree.exactPredicate[node]);
  return [
    html("h3", {}, "Rule"),
    html("ul", { id: "rule" }, [...deepestByFeature.values()].map(createItem)),
    rounded.length > 0 &&
      html(
        "details",
        { id: "exact-thresholds", class: "small" },
        html("summary", {}, "~ marks a rounded threshold. Exact values"),
        html("ul", {}, rounded.map(createExactItem)),
      ),
  ];
}

/** `differences` are those between consecutive indices of the report's category names. */
function createCategoryList(report, differences) {
  let index = 0;
  const names = differences.map((difference) => report.categoryNames[(index += difference)]);
  const summary = html("summary", {}, `All ${formatCount(names.length)} categories`);
  return html("details", { class: "small" }, summary, html("p", {}, names.join(", ")));
}

/** The node's primary, competitor and surrogate splits. Each is [text, gain, statistics]. */
function createSplitSections(layout, node) {
  const { tree } = layout;
  const [first, nBranches] = [layout.firstChild[node], tree.nChildren[node]];
  const nVisible = nBranches === 2 ? 1 : Math.min(nBranches, MAX_BRANCHES);
  const lines = Array.from({ length: nVisible }, (_, branch) => layout.getLabel(first + branch));
  if (nBranches > MAX_BRANCHES) lines.push(`and ${formatCount(nBranches - nVisible)} more`);
  const primary = [lines.join("\n"), tree.gain[node], tree.statistics[node]];
  const [competitors, surrogates] = [tree.competitors[node], tree.surrogates[node]];
  const maxGain = Math.max(...[primary, ...(competitors ?? [])].map(([, gain]) => gain)) || 1;
  const createSection = (id, title, splits, color) => {
    const createItem = ([text, gain, statistics]) =>
      html(
        "li",
        {},
        html("p", { class: "pair" }, html("span", {}, text), html("span", {}, formatGain(gain))),
        createBar([[gain / maxGain, color]]),
        createCaption(statistics),
      );
    return splits && [html("h3", {}, title), html("ul", { id }, splits.map(createItem))];
  };
  return [
    createSection("split", "Split", [primary], "var(--accent)"),
    createCaption("Gains are percentages of the root's impurity."),
    createSection("competitors", "Competitor splits", competitors, "var(--line)"),
    createSection("surrogates", "Surrogates for the first branch", surrogates, "var(--line)"),
  ];
}
