/** What the charts share: the page's colours, and the one place that calls Plotly. */

import { byId } from "dom.js";
import { shortened } from "format.js";
import { range } from "numbers.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false, typesetMath: false };
const ENTITIES = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

/** One of the style sheet's colours, in the current scheme. */
export const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** Plotly reads tags and entities in every label. Any text with a name in it must pass here. */
export const literal = (text) => text.replace(/[&<>]/g, (letter) => ENTITIES[letter]);

export const hoverText = (...lines) => lines.map(literal).join("<br>");

export function axis(title, settings = {}) {
  const lines = { gridcolor: colour("line"), linecolor: colour("line"), zeroline: false };
  return {
    title: { text: title, standoff: 6 },
    automargin: true,
    fixedrange: true,
    ...lines,
    ...settings,
  };
}

/** An axis with a name at 0, 1, 2 and so on downwards. Unlike categories, names may repeat. */
export function namedAxis(names, settings = {}) {
  return axis("", {
    tickvals: range(names.length),
    ticktext: names.map((name) => literal(shortened(name))),
    ticklabelstandoff: 4,
    range: [names.length - 0.5, -0.5],
    showgrid: false,
    ...settings,
  });
}

/** Draw or redraw a chart. `handlers` has a function for each Plotly event, such as `click`. */
export function draw(id, traces, layout, handlers = {}) {
  const chart = byId(id);
  chart.style.height = `${layout.height}px`;
  Plotly.react(chart, traces, { ...commonLayout(), ...layout }, CONFIG);
  for (const [name, handler] of Object.entries(handlers)) {
    chart.removeAllListeners(`plotly_${name}`);
    chart.on(`plotly_${name}`, handler);
  }
}

function commonLayout() {
  const font = { family: "system-ui, sans-serif", size: 12, color: colour("text") };
  return {
    font,
    paper_bgcolor: colour("panel"),
    plot_bgcolor: colour("panel"),
    margin: { l: 8, r: 12, t: 8, b: 8 },
    hovermode: "closest",
    hoverlabel: { font, bgcolor: colour("panel"), bordercolor: colour("muted"), align: "left" },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
  };
}
