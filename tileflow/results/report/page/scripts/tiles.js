/** One measure of the selection on every tile: by chip, as a map of one chip, and as a histogram. */

import { axis, colour, draw } from "charts.js";
import { byId, element, fill } from "dom.js";
import * as format from "format.js";
import { MEASURES } from "measures.js";
import { largest, peak, range, sum } from "numbers.js";
import { showTile } from "tile.js";

const MOST_BINS = 40;

export function showTiles(view) {
  const { run, steps } = view;
  const usual = Number.isNaN(view.node.totals.cycles) ? "memory" : "busy";
  const name = Object.hasOwn(MEASURES, view.measure) ? view.measure : usual;
  const measure = MEASURES[name];
  const byChip = range(run.chips).map((chip) => measure.onChip(run, steps, chip));
  const onChip = byChip[view.chip];
  const foremost = view.chip * run.tilesOnChip + largest(range(onChip.length), (k) => onChip[k]);

  showControls(view, name);
  drawChips(view, measure, byChip);
  drawMap(view, measure, onChip, view.tile ?? foremost);
  const atWork = run.chipsAtWork(steps).flatMap((chip) => [...byChip[chip]]);
  showDistribution(
    measure,
    atWork.filter(Number.isFinite).sort((a, b) => a - b),
  );
  showTile(view, view.tile ?? foremost, measure);
}

function showControls(view, measureName) {
  const option = (value, text) => element("option", { value }, text);
  fill("measure", ...Object.entries(MEASURES).map(([name, { title }]) => option(name, title)));
  fill("chip", ...range(view.run.chips).map((chip) => option(chip, chip)));
  byId("chip-control").hidden = view.run.chips === 1;
  byId("tile-number").max = view.run.tiles - 1;

  function bind(id, value, changesFor) {
    byId(id).value = value;
    byId(id).onchange = ({ target }) =>
      target.reportValidity() && view.go(changesFor(target.value));
  }
  bind("measure", measureName, (measure) => ({ measure }));
  bind("chip", view.chip, (chip) => ({ chip, tile: null }));
  bind("tile-number", view.tile ?? "", (tile) => ({ tile }));
}

function drawChips(view, measure, byChip) {
  byId("chip-chart").hidden = byChip.length === 1;
  if (byChip.length === 1) return;
  const peaks = byChip.map((values) => peak(values));
  const trace = {
    type: "bar",
    y: peaks,
    marker: { color: peaks.map((_, chip) => colour(chip === view.chip ? "accent" : "wait")) },
    hoverinfo: "text",
    hovertext: peaks.map((most, chip) => `IPU ${chip}: up to ${measure.format(most)}`),
  };
  const xaxis = axis("IPU, by its largest tile", { dtick: Math.ceil(peaks.length / 16) });
  const layout = { height: 110, hovermode: "x", xaxis, yaxis: axis(measure.unit) };
  const click = ({ points }) => view.go({ chip: points[0].x, tile: null });
  draw("chip-chart", [trace], layout, { click });
}

/** The chip's tiles in rows, in logical order and not as on the die, with a ring round one. */
function drawMap(view, measure, values, ringed) {
  const firstTile = view.chip * values.length;
  const columns = Math.min(2 ** Math.ceil(Math.log2(values.length) / 2), 64);
  const rows = range(Math.ceil(values.length / columns));
  const grid = (cell) =>
    rows.map((row) => range(columns).map((column) => cell(row * columns + column)));
  const words = (k) =>
    k < values.length ? `tile ${firstTile + k}: ${measure.format(values[k])}` : "";
  const map = {
    type: "heatmap",
    z: grid((k) => values[k] ?? null),
    text: grid(words),
    y0: firstTile,
    dy: columns,
    xgap: 1,
    ygap: 1,
    colorscale: "Viridis",
    colorbar: { thickness: 10, outlinewidth: 0, title: { text: measure.unit, side: "top" } },
    hoverinfo: "text",
    hoverongaps: false,
  };
  const column = (ringed - firstTile) % columns;
  const ring = {
    type: "rect",
    x0: column - 0.5,
    x1: column + 0.5,
    y0: ringed - column - 0.5 * columns,
    y1: ringed - column + 0.5 * columns,
    line: { color: colour("ring"), width: 2.5 },
  };
  const ticks = { tick0: firstTile, dtick: columns * Math.ceil(rows.length / 6), tickformat: ",d" };
  const layout = {
    height: 230,
    shapes: [ring],
    xaxis: axis("", { visible: false }),
    yaxis: axis("first tile of the row", { autorange: "reversed", showgrid: false, ...ticks }),
  };
  const click = ({ points: [{ x, y }] }) => view.go({ tile: y + x });
  draw("tile-map", [map], layout, { click });
}

/** `sorted` has the known values of the tiles of every chip that works in the selection. */
function showDistribution(measure, sorted) {
  byId("tile-histogram").hidden = !sorted.length;
  if (!sorted.length) {
    fill("tiles-note", "These cycles are unknown.");
    return;
  }
  const [least, most] = [sorted[0], sorted.at(-1)];
  const width = Math.ceil((most - least + 1) / MOST_BINS);
  const tiles = new Array(Math.floor((most - least) / width) + 1).fill(0);
  for (const value of sorted) tiles[Math.floor((value - least) / width)]++;

  const lowest = tiles.map((_, bin) => least + bin * width);
  const words = (low, bin) =>
    `${format.count(tiles[bin])} tiles: ${format.count(low)} to ${measure.format(low + width - 1)}`;
  const trace = {
    type: "bar",
    x: lowest.map((low) => low + (width - 1) / 2),
    y: tiles,
    marker: { color: colour("compute") },
    hoverinfo: "text",
    hovertext: lowest.map(words),
  };
  const xaxis = axis(`${measure.title} (${measure.unit})`);
  const layout = { height: 150, bargap: 0.05, hovermode: "x", xaxis, yaxis: axis("tiles") };
  draw("tile-histogram", [trace], layout);
  fill(
    "tiles-note",
    `On the ${format.count(sorted.length)} tiles of the chips at work: least ${format.count(least)}, ` +
      `mean ${format.count(sum(sorted) / sorted.length)}, most ${measure.format(most)}.`,
  );
}
