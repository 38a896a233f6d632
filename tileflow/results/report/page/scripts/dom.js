/** Builders of elements. Strings always become text nodes, so no name is ever read as markup. */

import { descending } from "numbers.js";

const MOST_ROWS = 100; // in a table, until the reader asks for all

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const fill = (id, ...children) => byId(id).replaceChildren(...children);

export const link = (text, onclick) =>
  element("button", { className: "link", title: text, onclick }, text);

export const toggle = (text, isOn, onclick) =>
  element("button", { ariaPressed: String(isOn), onclick }, text);

/** A square in one of the style sheet's colours. */
export const swatch = (colour) =>
  element("span", { className: "swatch", style: `background: var(--${colour})` });

/** A small bar that is filled to some share. */
export function meter(share, colour) {
  const style = `width: ${100 * Math.min(share || 0, 1)}%; background: var(--${colour})`;
  return element("span", { className: "meter" }, element("span", { style }));
}

/** Show pairs of a label and a value side by side. */
export function showFigures(id, figures) {
  const figure = ([label, value]) =>
    element("div", {}, element("dt", {}, label), element("dd", {}, value));
  fill(id, ...figures.map(figure));
}

/**
 * Show a row for each item. A column is `{title, cell}`, where `cell(item)` gives text or an
 * element, or `{title, value, format}` for numbers, by which a click on the title sorts.
 */
export function showTable(id, columns, items, state = {}) {
  const { sortedBy, isAscending = false, mostRows = MOST_ROWS } = state;
  const redraw = (change) => showTable(id, columns, items, { ...state, ...change });

  function heading(column) {
    if (!column.value) return element("th", {}, column.title);
    const isSorted = column === sortedBy;
    const ariaSort = isSorted ? (isAscending ? "ascending" : "descending") : "none";
    const onclick = () => redraw({ sortedBy: column, isAscending: isSorted && !isAscending });
    return element("th", { ariaSort }, element("button", { onclick }, column.title));
  }

  const sign = isAscending ? -1 : 1;
  const sorted = sortedBy ? descending(items, (item) => sign * sortedBy.value(item)) : items;
  const head = element("thead", {}, element("tr", {}, ...columns.map(heading)));
  const body = element("tbody");
  for (const item of sorted.slice(0, mostRows)) body.append(tableRow(columns, item));
  fill(id, element("table", {}, head, body));
  if (items.length > mostRows) {
    byId(id).append(link(`Show all ${items.length} rows`, () => redraw({ mostRows: Infinity })));
  }
}

function tableRow(columns, item) {
  const content = (column) => (column.cell ? column.cell(item) : column.format(column.value(item)));
  return element("tr", {}, ...columns.map((column) => element("td", {}, content(column))));
}
