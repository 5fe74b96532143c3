// Element builders. User data enters the page only as text nodes.
"use strict";

const getById = (id) => document.getElementById(id);
const formatCount = (number) => number.toLocaleString("en-US");
const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const clamp = (value, low, high) => Math.max(Math.min(value, high), low);

/** Set `attributes` on `element`, and append the truthy `children`. */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function replaceContent(element, ...children) {
  element.replaceChildren();
  populateElement(element, {}, children);
}

// Element factories in the hyperscript style.
const html = (tag, attributes, ...children) =>
  populateElement(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => {
  const element = document.createElementNS(getById("scene").namespaceURI, tag);
  return populateElement(element, attributes, children);
};

const createCaption = (text) => text && html("p", { class: "muted small" }, text);

const createPanel = (id, title, ...children) =>
  html("section", { id, class: "panel" }, html("h2", {}, title), children);

/** A stacked bar of [fraction, color] segments. */
function createBar(segments) {
  const createSegment = ([fraction, color]) =>
    html("i", { style: `width:${fraction * 100}%;background:${color}` });
  const visible = segments.filter(([fraction]) => fraction > 0);
  return html("div", { class: "bar" }, visible.map(createSegment));
}

function createLegendItem(name, color) {
  return html("span", {}, html("i", { class: "swatch", style: `background:${color}` }), name);
}

/** A list of the truthy [name, value] `pairs`. */
function createPropertyList(pairs) {
  const createItem = (pair) =>
    pair && html("div", {}, html("dt", {}, pair[0]), html("dd", {}, pair[1]));
  return html("dl", { class: "properties" }, pairs.map(createItem));
}

/** Each of `rows` is a label, then cells that are text or `td` elements. */
function createTable(header, rows) {
  const createHeading = (name) => html("th", { scope: "col" }, capitalize(name));
  const createCell = (cell) => (cell instanceof Element ? cell : html("td", {}, cell));
  const createRow = ([label, ...cells]) =>
    html("tr", {}, html("th", { scope: "row" }, label), cells.map(createCell));
  const headings = header.map((name) => (name instanceof Element ? name : createHeading(name)));
  const head = html("thead", {}, html("tr", {}, headings));
  return html("table", {}, head, html("tbody", {}, rows.map(createRow)));
}
