// The panels of the importances and the pruning curve.

const MAX_MARKERS = 40;

function createImportancePanel({ rows, note }, [color]) {
  const createRow = ([name, importance, percent]) => [
    html("span", {}, name),
    createBar([[importance / rows[0][1], color]]),
    html("span", { class: "muted" }, percent),
  ];
  return createPanel(
    "importances",
    "Importances",
    createCaption("Each feature's fraction of the total impurity decrease"),
    html("div", { class: "ranking" }, rows.map(createRow)),
    createCaption(note),
  );
}

function createPruningPanel(curve, colors) {
  const { nLeaves, currentNLeaves, metricName, oneSeThreshold, series } = curve;
  const getBound = ({ error, standardError }, sign) =>
    error.map((value, i) => Math.max(value + sign * (standardError?.[i] ?? 0), 0));
  const bounds = series.flatMap((item) => [...getBound(item, -1), ...getBound(item, 1)]);
  const style = metricName === "Error rate" ? "percent" : "decimal";
  const yAxis = createLinearAxis(metricName, Math.min(...bounds), Math.max(...bounds), style);
  const maxLeaves = Math.max(nLeaves.at(-1), currentNLeaves);
  const plot = new Plot(createCountAxis("Leaves", maxLeaves), yAxis);
  const drawSeries = (item, index) => {
    const outline = [...getBound(item, 1), ...getBound(item, -1).reverse()];
    const points = plot.formatPoints([...nLeaves, ...nLeaves.toReversed()], outline);
    return [
      item.standardError && svg("polygon", { class: "band", points, fill: colors[index] }),
      plot.drawCurve(nLeaves, item.error, colors[index]),
      nLeaves.length <= MAX_MARKERS && plot.drawMarkers(nLeaves, item.error, colors[index]),
    ];
  };
  const hasBands = oneSeThreshold !== null;
  const bandNote = "Bands are ± 1 standard error; the dashed line is one above the minimum. ";
  const lineNote = `The dotted line is this tree, at ${formatCount(currentNLeaves)}.`;
  return createPanel(
    "pruning",
    "Pruning curve",
    plot.render(
      `${metricName} of each subtree`,
      series.map(drawSeries),
      hasBands && plot.drawGuide([1, maxLeaves], [oneSeThreshold, oneSeThreshold]),
      plot.drawGuide(
        [currentNLeaves, currentNLeaves],
        [yAxis.ticks[0], yAxis.ticks.at(-1)],
        "dotted",
      ),
    ),
    html(
      "div",
      { class: "legend" },
      series.map(({ name }, i) => createLegendItem(name, colors[i])),
    ),
    createCaption((hasBands ? bandNote : "") + lineNote),
  );
}
