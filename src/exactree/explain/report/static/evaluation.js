// The panels of the metrics, the curves and the confusion matrix.

function createTextTable({ header, rows, note }) {
  return [createTable(header, rows), createCaption(note)];
}

const createFigure = (id, title, chart, caption) =>
  html(
    "figure",
    { id },
    html("h3", {}, title),
    chart,
    html("figcaption", {}, createCaption(caption)),
  );

function createRocFigure({ falsePositiveRate, recall, rocAuc }, color) {
  const plot = new Plot(createPercentAxis("False positive rate"), createPercentAxis("Recall"));
  const curve = plot.drawCurve([0, ...falsePositiveRate], [0, ...recall], color);
  const chart = plot.render("ROC curve", plot.drawGuide([0, 1], [0, 1]), curve);
  return createFigure("roc", "ROC", chart, `AUC ${rocAuc}. The dashed line is a constant model.`);
}

function createPrecisionRecallFigure(curves, color) {
  const { recall, precision, prevalence, prevalenceText, averagePrecision } = curves;
  const yAxis = createPercentAxis("Precision", Math.max(...precision));
  const plot = new Plot(createPercentAxis("Recall"), yAxis);
  // Steps, whose area is the average precision.
  const xs = recall.flatMap((value, i) => [recall[i - 1] ?? 0, value]);
  const curve = plot.drawCurve(
    xs,
    precision.flatMap((value) => [value, value]),
    color,
  );
  const guide = plot.drawGuide([0, 1], [prevalence, prevalence]);
  const caption = `Average precision ${averagePrecision}. A constant model has ${prevalenceText}.`;
  const chart = plot.render("Precision-recall curve", guide, curve);
  return createFigure("precision-recall", "Precision and recall", chart, caption);
}

function createCalibrationFigure({ meanProbability, positiveFraction }, color) {
  const high = Math.min(Math.max(...meanProbability, ...positiveFraction), 1);
  const xAxis = createPercentAxis("Predicted probability", high);
  const plot = new Plot(xAxis, createPercentAxis("Observed rate", high));
  const diagonal = [0, xAxis.ticks.at(-1)];
  const chart = plot.render(
    "Calibration curve",
    plot.drawGuide(diagonal, diagonal),
    plot.drawCurve(meanProbability, positiveFraction, color),
    plot.drawMarkers(meanProbability, positiveFraction, color),
  );
  const caption = "Up to ten bins of about equal size. The dashed line is perfect calibration.";
  return createFigure("calibration", "Calibration", chart, caption);
}

function createGainsFigure({ recall, falsePositiveRate, prevalence }, color, countName) {
  const selected = recall.map(
    (value, i) => prevalence * value + (1 - prevalence) * falsePositiveRate[i],
  );
  const xAxis = createPercentAxis(`${capitalize(countName)} selected, most probable first`);
  const plot = new Plot(xAxis, createPercentAxis("Positives captured"));
  const chart = plot.render(
    "Cumulative gains curve",
    plot.drawGuide([0, 1], [0, 1]),
    plot.drawGuide([0, prevalence, 1], [0, 1, 1], "dotted"),
    plot.drawCurve([0, ...selected], [0, ...recall], color),
  );
  const caption = "The dashed line is a random order, and the dotted line a perfect one.";
  return createFigure("gains", "Cumulative gains", chart, caption);
}

function createCurvesPanel({ curves, countName }, [color]) {
  const figures = html("div", { class: "figures" });
  const factories = [
    createRocFigure,
    createPrecisionRecallFigure,
    createCalibrationFigure,
    createGainsFigure,
  ];
  const showClass = (index) =>
    replaceContent(
      figures,
      factories.map((create) => create(curves[index], color, countName)),
    );
  showClass(0);
  if (curves.length === 1) return createPanel("curves", `Curves for ${curves[0].name}`, figures);
  const options = curves.map(({ name }) => html("option", {}, name));
  const select = html("select", { id: "class-select", autocomplete: "off" }, options);
  select.addEventListener("change", () => showClass(select.selectedIndex));
  return createPanel(
    "curves",
    "Curves",
    html("label", {}, "One class against the rest: ", select),
    figures,
  );
}

function createDensityPanel({ density, countName }, [cellColor, meanColor]) {
  const { low, high, nBins, cells, meanPredicted, meanActual } = density;
  const plot = new Plot(
    createLinearAxis("Predicted", low, high),
    createLinearAxis("Actual", low, high),
  );
  const getEdge = (bin) => low + ((high - low) / nBins) * bin;
  const maxFraction = Math.max(...cells.map(([, , fraction]) => fraction));
  const createCell = ([column, row, fraction]) => {
    const [x, y] = [plot.toX(getEdge(column)), plot.toY(getEdge(row + 1))];
    const [width, height] = [plot.toX(getEdge(column + 1)) - x, plot.toY(getEdge(row)) - y];
    const opacity = 0.12 + 0.88 * Math.sqrt(fraction / maxFraction);
    return svg("rect", { class: "cell", x, y, width, height, opacity, fill: cellColor });
  };
  const means = [meanPredicted, meanActual].map((values) =>
    values.map((value) => clamp(value, low, high)),
  );
  const chart = plot.render(
    "Predicted against actual values",
    cells.map(createCell),
    plot.drawGuide([low, high], [low, high]),
    plot.drawMarkers(...means, meanColor),
  );
  const caption =
    `A stronger cell has more ${countName}, and the edges include the outliers. ` +
    "Dots are the mean actual value at each prediction. The dashed line is a perfect model.";
  return createPanel("predicted-actual", "Predicted against actual", chart, createCaption(caption));
}

/** Where the matrix is too wide, a list by actual class replaces it, so nothing scrolls sideways. */
function createConfusionPanel({ confusion, countName }, [correctColor, errorColor]) {
  const { actual, predicted, weights, texts } = confusion;
  const createCell = (row, column, tag, ...content) => {
    const color = predicted[column] === actual[row] ? correctColor : errorColor;
    const total = weights[row].reduce((sum, weight) => sum + weight) || 1;
    const percent = weights[row][column] ? 8 + (42 * weights[row][column]) / total : 0;
    const style = `background:color-mix(in srgb, ${color} ${percent}%, transparent)`;
    return html(tag, { style }, content);
  };
  const createMatrixRow = (name, row) => [
    name,
    ...texts[row].map((text, column) => createCell(row, column, "td", text)),
  ];
  const createListRow = (name, row) => {
    const createItem = (text, column) =>
      weights[row][column] > 0 &&
      createCell(row, column, "span", `${predicted[column]}: `, html("b", {}, text));
    return [name, html("td", { class: "items" }, texts[row].map(createItem))];
  };
  const headings = predicted.map((name) => html("th", { scope: "col" }, name));
  const matrix = createTable(["actual", ...headings], actual.map(createMatrixRow));
  const list = createTable(["actual", "predicted"], actual.map(createListRow));
  [matrix.className, list.className] = ["matrix", "list"];
  const container = html("div", {}, matrix, list);
  new ResizeObserver(() => {
    matrix.hidden = false;
    list.hidden = matrix.offsetWidth <= container.clientWidth;
    matrix.hidden = !list.hidden;
  }).observe(document.querySelector("header"));
  const caption = `The ${countName} of each actual class, by predicted class`;
  return createPanel("confusion", "Confusion matrix", createCaption(caption), container);
}

function createMisclassificationPanel({ misclassifications, countName }) {
  const table = createTable(["actual", "predicted", countName], misclassifications);
  return createPanel("misclassifications", "The most frequent misclassifications", table);
}

function createEvaluationPanels(evaluation, colors) {
  const { caption, metrics, classMetrics, curves, density, confusion, misclassifications } =
    evaluation;
  return [
    createPanel("evaluation", "Evaluation", createCaption(caption), createTextTable(metrics)),
    classMetrics && createPanel("classes", "By class", createTextTable(classMetrics)),
    density && createDensityPanel(evaluation, colors),
    curves?.length > 0 && createCurvesPanel(evaluation, colors),
    confusion && createConfusionPanel(evaluation, colors),
    misclassifications?.length > 0 && createMisclassificationPanel(evaluation),
  ];
}
