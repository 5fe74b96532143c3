// Axes and lines, from which every chart is built. An axis is {title, ticks, labels, toFraction}.

const PLOT = { width: 340, height: 250, top: 10, right: 18, bottom: 40, glyphWidth: 7.2 };
const MAX_LINEAR_AXIS_COUNT = 40;

/** Ticks that cover [low, high], at a step of 1, 2 or 5 times a power of 10. */
function computeTicks(low, high, minStep = 0) {
  const targetStep = Math.max((high - low) / 5 || Math.abs(high) / 5 || 0.2, minStep);
  const power = 10 ** Math.floor(Math.log10(targetStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= targetStep * 0.999);
  const first = Math.floor(low / step);
  const length = Math.max(Math.ceil(high / step) - first + 1, 2);
  return Array.from({ length }, (_, i) => +((first + i) * step).toPrecision(15) + 0);
}

/** Short labels, such as 2.5B, that keep every digit of `ticks`. */
function formatTicks(ticks, style = "decimal") {
  const magnitude = Math.max(...ticks.map(Math.abs));
  const isOrdinary = magnitude < 1e15 && magnitude >= 1e-4;
  const notation = isOrdinary ? (magnitude < 1e4 ? "standard" : "compact") : "scientific";
  const format = new Intl.NumberFormat("en-US", { style, notation, maximumSignificantDigits: 15 });
  return ticks.map((tick) => (tick === 0 && !isOrdinary ? "0" : format.format(tick)));
}

function createLinearAxis(title, low, high, style) {
  const ticks = computeTicks(low, high);
  const toFraction = (value) => (value - ticks[0]) / (ticks.at(-1) - ticks[0]);
  return { title, ticks, labels: formatTicks(ticks, style), toFraction };
}

const createPercentAxis = (title, high = 1) => createLinearAxis(title, 0, high, "percent");

/** An axis from 1 to `maxCount`, which is logarithmic if that is large. */
function createCountAxis(title, maxCount) {
  const isLog = maxCount > MAX_LINEAR_AXIS_COUNT;
  const transform = (count) => (isLog ? Math.log(count) : count - 1);
  const powers = [0, 1, 2, 3, 4, 5, 6, 7, 8].map((exponent) => 10 ** exponent);
  const factors = maxCount < 500 ? [1, 2, 5] : [1];
  const logTicks = powers.flatMap((power) => factors.map((factor) => factor * power));
  const candidates = isLog ? logTicks : [...new Set([1, ...computeTicks(1, maxCount, 1)])];
  const ticks = candidates.filter((tick) => tick >= 1 && tick <= maxCount);
  const toFraction = (count) => transform(count) / (transform(maxCount) || 1);
  return { title, ticks, labels: formatTicks(ticks), toFraction };
}

class Plot {
  constructor(xAxis, yAxis) {
    const measureLabels = ({ labels }) =>
      Math.max(...labels.map((text) => text.length)) * PLOT.glyphWidth;
    this.xLabelWidth = measureLabels(xAxis);
    this.left = Math.max(measureLabels(yAxis) + 28, this.xLabelWidth / 2);
    this.right = PLOT.width - Math.max(PLOT.right, this.xLabelWidth / 2);
    this.bottom = PLOT.height - PLOT.bottom;
    Object.assign(this, { xAxis, yAxis });
  }

  toX(value) {
    return this.left + (this.right - this.left) * this.xAxis.toFraction(value);
  }

  toY(value) {
    return this.bottom - (this.bottom - PLOT.top) * this.yAxis.toFraction(value);
  }

  formatPoints(xs, ys) {
    return xs.map((x, i) => `${this.toX(x)},${this.toY(ys[i])}`).join(" ");
  }

  drawCurve(xs, ys, stroke) {
    return svg("polyline", { class: "curve", points: this.formatPoints(xs, ys), stroke });
  }

  drawMarkers(xs, ys, fill) {
    return xs.map((x, i) => svg("circle", { cx: this.toX(x), cy: this.toY(ys[i]), r: 2.5, fill }));
  }

  /** A reference line, which is dashed unless `className` is "dotted". */
  drawGuide(xs, ys, className = "dashed") {
    return svg("polyline", { class: className, points: this.formatPoints(xs, ys) });
  }

  /** The SVG element with the axes and `layers`. Labels that would overlap are omitted. */
  render(description, ...layers) {
    const { xAxis, yAxis, left, right, bottom } = this;
    const createText = (x, y, anchor, text, attributes) =>
      svg("text", { x, y, "text-anchor": anchor, ...attributes }, text);
    const createYTick = (tick, i) => [
      svg("path", { class: "grid", d: `M${left},${this.toY(tick)}H${right}` }),
      createText(left - 6, this.toY(tick) + 4, "end", yAxis.labels[i], { class: "y-tick" }),
    ];
    let nextX = -Infinity;
    const createXTick = (tick, i) => {
      if (this.toX(tick) < nextX) return null;
      nextX = this.toX(tick) + this.xLabelWidth + 3;
      return createText(this.toX(tick), bottom + 16, "middle", xAxis.labels[i], {
        class: "x-tick",
      });
    };
    const viewBox = `0 0 ${PLOT.width} ${PLOT.height}`;
    return svg(
      "svg",
      { class: "plot", viewBox, role: "img", "aria-label": description },
      yAxis.ticks.map(createYTick),
      xAxis.ticks.map(createXTick),
      createText((left + right) / 2, PLOT.height - 5, "middle", xAxis.title),
      createText(-(PLOT.top + bottom) / 2, 12, "middle", yAxis.title, { transform: "rotate(-90)" }),
      layers,
    );
  }
}
