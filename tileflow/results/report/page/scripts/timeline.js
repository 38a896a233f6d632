/** Bands that share one axis of time: nested scopes, the chips, one chip's tiles, and one tile. */

import { axis, colour, draw, hoverText, literal } from "charts.js";
import { byId, element, fill, link, swatch } from "dom.js";
import * as format from "format.js";
import { picture, PIXELS } from "lanes.js";
import { peak, range } from "numbers.js";
import { PHASES } from "run.js";

const MOST_LEVELS = 3; // of the tree, below the selection
const MOST_LANES = 184; // for a chip's tiles, each a pixel high; 1,472 tiles are then 8 to a lane
const PIXELS_PER_LETTER = 8;
const BRIDGED_PIXELS = 10; // a shorter interruption by another scope does not cut a bar in two
const GAP = 10; // between bands, in pixels

export function showTimeline(view) {
  const { run } = view;
  const isDrawn = run.totalCycles > 0;
  byId("timeline-chart").hidden = byId("timeline-controls").hidden = !isDrawn;
  if (!isDrawn) {
    fill("timeline-note", run.unknownCycles || "The program takes no time.");
    return;
  }
  const key = (name, words = name) => element("span", {}, swatch(name), words);
  fill(
    "timeline-controls",
    ...PHASES.map((phase) => key(phase)),
    run.chips > 1 ? key("idle", "wait for other chips") : "",
    link("Zoom to the selection", () => drawTimeline(view, windowOfSelection(view))),
    link("Zoom to the whole run", () => drawTimeline(view, [0, run.totalCycles])),
  );
  drawTimeline(view, windowOfSelection(view));
}

/** The first and the last cycle of the selection on the chip that is shown, with a margin. */
function windowOfSelection({ run, steps, chip }) {
  const worked = steps.filter((step) => run.onChip("length", step, chip) > 0);
  if (!worked.length || steps.length === run.allSteps.length) return [0, run.totalCycles];
  const [from, to] = [run.onChip("begin", worked[0], chip), endOf(run, worked.at(-1), chip)];
  const margin = 0.03 * (to - from);
  return [Math.max(from - margin, 0), Math.min(to + margin, run.totalCycles)];
}

const endOf = (run, step, chip) =>
  run.onChip("begin", step, chip) + run.onChip("length", step, chip);

/** Draw the cycles `[from, to]`. Each zoom draws afresh, so that detail grows with it. */
function drawTimeline(view, cycles) {
  const { run } = view;
  const unit = format.timeUnit(cycles[1] / run.clock);
  const shown = { cycles, unitsPerCycle: unit.perSecond / run.clock };
  const bands = [
    scopeBand(view, shown),
    ...(run.chips > 1 ? [chipBand(view, shown)] : []),
    tileBand(view, shown),
    ...(view.tile === null ? [] : [chosenTileBand(view, shown)]),
  ];
  const { axes, height } = stacked(bands);
  const xaxis = axis(`time (${unit.name})`, {
    range: cycles.map((cycle) => cycle * shown.unitsPerCycle),
    anchor: `y${bands.length}`,
    fixedrange: false,
    showgrid: false,
  });
  const traces = bands.flatMap((band, k) =>
    band.traces.map((trace) => ({ ...trace, yaxis: k ? `y${k + 1}` : "y" })),
  );

  const bandOfTrace = bands.flatMap((band) => band.traces.map(() => band));
  const bandAt = ({ points }) => bandOfTrace[points[0].curveNumber];
  const hint = () => fill("timeline-note", advice(run));
  draw(
    "timeline-chart",
    traces,
    { height: height + 50, xaxis, ...axes, showlegend: false },
    {
      click: (event) => bandAt(event).choose(event.points[0]),
      hover: (event) => fill("timeline-note", bandAt(event).describe(event.points[0])),
      unhover: hint,
      relayout: (change) => zoom(view, change, shown.unitsPerCycle),
    },
  );
  hint();
}

function zoom(view, change, unitsPerCycle) {
  if (!("xaxis.range[0]" in change && "xaxis.range[1]" in change)) return;
  const from = Math.max(change["xaxis.range[0]"] / unitsPerCycle, 0);
  const to = Math.min(change["xaxis.range[1]"] / unitsPerCycle, view.run.totalCycles);
  if (from < to) drawTimeline(view, [from, to]);
}

function advice(run) {
  const tilesInLane = Math.ceil(run.tilesOnChip / MOST_LANES);
  const lanes = tilesInLane > 1 ? ` A row of tiles is the mean of ${tilesInLane}.` : "";
  return `Drag to zoom, and click to select. A repeated step appears once, as long as all its turns.${lanes}`;
}

/** The vertical axes of bands that lie one below the other, and their height in pixels. */
function stacked(bands) {
  const height = bands.reduce((total, band) => total + band.height + GAP, -GAP);
  const axes = {};
  let top = height;
  bands.forEach((band, k) => {
    const domain = [(top - band.height) / height, top / height];
    const settings = { domain, showgrid: false, scaleanchor: false, ...band.axis };
    axes[k ? `yaxis${k + 1}` : "yaxis"] = axis(band.title, settings);
    top -= band.height + GAP;
  });
  return { axes, height };
}

/** The selection and the levels of the tree below it, as bars on the chip that is shown. */
function scopeBand(view, { cycles: [from, to], unitsPerCycle }) {
  const pixels = (span) => ((span.end - span.begin) / (to - from)) * PIXELS;
  const spans = range(MOST_LEVELS)
    .flatMap((level) => spansAt(view, level, (BRIDGED_PIXELS * (to - from)) / PIXELS))
    .map((span) => ({ ...span, begin: Math.max(span.begin, from), end: Math.min(span.end, to) }))
    .filter((span) => pixels(span) >= 2);
  const label = (span) =>
    pixels(span) > PIXELS_PER_LETTER * span.node.name.length ? literal(span.node.name) : "";
  const levels = peak(spans, (span) => span.level) + 1;
  return {
    title: "",
    height: 20 * levels,
    axis: { range: [levels - 0.5, -0.5], showticklabels: false },
    traces: [
      {
        type: "bar",
        orientation: "h",
        base: spans.map((span) => span.begin * unitsPerCycle),
        x: spans.map((span) => (span.end - span.begin) * unitsPerCycle),
        y: spans.map((span) => span.level),
        width: 0.95,
        text: spans.map(label),
        textposition: "inside",
        insidetextanchor: "middle",
        textangle: 0,
        textfont: { color: colour("text"), size: 11 },
        marker: { color: colour("span"), line: { color: colour("panel"), width: 1 } },
        hoverinfo: "text",
        hovertext: spans.map((span) => hoverText(span.node.fullName)),
      },
    ],
    describe: ({ pointNumber }) => spans[pointNumber].node.fullName,
    choose: ({ pointNumber }) => view.select(spans[pointNumber].node),
  };
}

/** The stretches of time of the nodes that are so many levels below the selection. */
function spansAt({ run, tree, node: selection, steps, chip }, level, bridgedCycles) {
  const isLeaf = selection.children.size === 0; // which has nothing below it, so it draws itself
  const depth = selection.path.length + level + (isLeaf ? 0 : 1);
  const spans = [];
  for (const step of steps) {
    const [begin, end] = [run.onChip("begin", step, chip), endOf(run, step, chip)];
    const node = end > begin && tree.leaves[step].lineage[depth];
    if (node) addSpan(spans, { node, level, begin, end }, bridgedCycles);
  }
  return spans;
}

/** If the node has a span that ended lately, that one grows, and covers those that came between. */
function addSpan(spans, added, bridgedCycles) {
  const isRecent = (span) => added.begin - span.end <= bridgedCycles;
  for (let k = spans.length - 1; k >= 0 && isRecent(spans[k]); k--) {
    if (spans[k].node === added.node) {
      spans[k].end = added.end;
      spans.length = k + 1;
      return;
    }
  }
  spans.push(added);
}

function chipBand(view, shown) {
  const { chips, tilesOnChip } = view.run;
  const lanes = range(chips).map((chip) => ({ chip, first: 0, stop: tilesOnChip }));
  const height = Math.min(Math.max(16 * chips, 48), 192);
  return laneBand(view, shown, lanes, { title: "IPU", height, first: 0, perLane: 1 });
}

function tileBand(view, shown) {
  const { chip, run } = view;
  const perLane = Math.ceil(run.tilesOnChip / MOST_LANES);
  const lanes = range(Math.ceil(run.tilesOnChip / perLane)).map((k) => ({
    chip,
    first: k * perLane,
    stop: Math.min((k + 1) * perLane, run.tilesOnChip),
  }));
  const title = run.chips > 1 ? `tiles of IPU ${chip}` : "tile";
  const first = chip * run.tilesOnChip;
  return laneBand(view, shown, lanes, { title, height: MOST_LANES, first, perLane });
}

function chosenTileBand(view, shown) {
  const { chip, tile, run } = view;
  const lane = { chip, first: tile % run.tilesOnChip, stop: (tile % run.tilesOnChip) + 1 };
  const band = laneBand(view, shown, [lane], { title: "", height: 20, first: tile, perLane: 1 });
  return { ...band, axis: { ...band.axis, tickvals: [tile], ticktext: [`tile ${tile}`] } };
}

/** A band with a picture of lanes. Its axis counts from `first`, with `perLane` to each lane. */
function laneBand(view, { cycles, unitsPerCycle }, lanes, { title, height, first, perLane }) {
  const { run, tree } = view;
  const count = lanes.length * perLane;
  const dx = ((cycles[1] - cycles[0]) * unitsPerCycle) / PIXELS;
  const grid = {
    x0: cycles[0] * unitsPerCycle + dx / 2,
    dx,
    y0: first + (perLane - 1) / 2,
    dy: perLane,
  };
  const image = { type: "image", source: picture(view, lanes, cycles), hoverinfo: "skip", ...grid };
  // Plotly logs a warning for each hover over an image, so an invisible heat map takes the mouse.
  const z = new Array(lanes.length).fill(new Uint8Array(PIXELS));
  const invisible = { opacity: 0, showscale: false, zsmooth: "fast" };
  const targets = { type: "heatmap", z, hoverinfo: "none", ...invisible, ...grid };

  function under({ x, y }) {
    const lane = lanes[Math.floor((y - first + 0.5) / perLane)];
    const cycle = x / unitsPerCycle;
    const step = run.allSteps.findLast((each) => run.onChip("begin", each, lane.chip) <= cycle);
    const tile = lane.stop - lane.first === 1 ? lane.chip * run.tilesOnChip + lane.first : null;
    const isIdle = cycle > endOf(run, step, lane.chip);
    return { leaf: tree.leaves[step], chip: lane.chip, tile, isIdle };
  }

  return {
    title,
    height,
    axis: {
      range: [first + count - 0.5, first - 0.5],
      tickformat: ",d",
      dtick: count <= 8 ? 1 : null,
    },
    traces: [image, targets],
    describe(point) {
      const { leaf, chip, tile, isIdle } = under(point);
      const place = tile === null ? `IPU ${chip}` : `Tile ${tile}`;
      return `${place}: ${isIdle ? "waits for other chips" : leaf.fullName}`;
    },
    choose(point) {
      const { leaf, chip, tile, isIdle } = under(point);
      view.select(isIdle ? view.node : leaf, { chip, tile });
    },
  };
}
