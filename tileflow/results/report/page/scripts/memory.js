/** Live memory from step to step against a tile's capacity, and the tensors that make it up. */

import { axis, colour, draw, hoverText } from "charts.js";
import { element, fill, link, meter, showTable } from "dom.js";
import * as format from "format.js";
import { descending, largest, peak, range, share, sum } from "numbers.js";

const KIB = 1024;
const NEAR_CAPACITY = 0.5; // below this share, the line of the capacity would flatten the others

export function showMemory(view) {
  drawMemory(view);
  showTensors(
    view,
    largest(view.steps, (step) => view.run.steps.peakTileBytes[step]),
  );
}

/** The lines to draw. Each has a name, a colour and its bytes in a step. */
function series({ run, chip, tile }) {
  const lines = [["fullest tile", "compute", (step) => run.steps.peakTileBytes[step]]];
  if (run.chips > 1) {
    lines.push([
      `fullest on IPU ${chip}`,
      "sync",
      (step) => run.onChip("peakTileBytes", step, chip),
    ]);
  }
  if (tile !== null) {
    lines.push([`tile ${tile}`, "exchange", (step) => run.byTile.liveBytes.at(step, tile)]);
  }
  return lines.map(([name, hue, nbytes]) => ({ name, hue, nbytes }));
}

function drawMemory(view) {
  const { run, tree } = view;
  const margin = Math.max(3, Math.round(0.05 * (view.steps.at(-1) - view.steps[0])));
  const steps = run.allSteps.slice(
    Math.max(view.steps[0] - margin, 0),
    view.steps.at(-1) + margin + 1,
  );
  const edges = [steps[0] - 0.5, steps.at(-1) + 0.5];

  const lines = series(view).map(({ name, hue, nbytes }) => ({
    name,
    // The points at the edges give the first and the last step their full width.
    x: [edges[0], ...steps, edges[1]],
    y: [steps[0], ...steps, steps.at(-1)].map((step) => nbytes(step) / KIB),
    mode: "lines",
    line: { shape: "hvh", color: colour(hue), width: 1.5 },
    hoverinfo: "skip",
  }));
  const capacity = {
    name: "capacity",
    x: edges,
    y: [run.tileMemory / KIB, run.tileMemory / KIB],
    mode: "lines",
    line: { dash: "dash", color: colour("danger"), width: 1.5 },
    hoverinfo: "skip",
  };
  const fullest = peak(steps, (step) => run.steps.peakTileBytes[step]);
  const limits = fullest >= NEAR_CAPACITY * run.tileMemory ? [capacity] : [];
  const title = `live memory on a tile (KiB of ${format.count(Math.round(run.tileMemory / KIB))})`;
  const layout = {
    height: 340,
    hovermode: "x",
    hoverdistance: -1, // the nearest step, however far
    xaxis: axis("step", {
      range: edges,
      fixedrange: false,
      showgrid: false,
      tickformat: ",d",
      dtick: steps.length <= 10 ? 1 : null,
    }),
    yaxis: axis(title, { rangemode: "tozero" }),
  };
  const click = ({ points }) => view.select(tree.leaves[points[0].x]);
  draw("memory-chart", [shading(view, steps), ...lines, ...limits, targets(view, steps)], layout, {
    click,
  });
}

/** An area under the fullest tile's line, in the steps that are selected. */
function shading({ run, selectedSteps }, steps) {
  const height = (step) => (selectedSteps.has(step) ? run.steps.peakTileBytes[step] / KIB : 0);
  return {
    name: "selection",
    x: steps.flatMap((step) => [step - 0.5, step + 0.5]),
    y: steps.flatMap((step) => [height(step), height(step)]),
    mode: "none",
    fill: "tozeroy",
    fillcolor: colour("span"),
    hoverinfo: "skip",
  };
}

/** An invisible line with a point for each step, to hover over and to click. */
function targets(view, steps) {
  const lines = series(view);
  const words = (step) =>
    hoverText(
      view.tree.leaves[step].fullName,
      ...lines.map(({ name, nbytes }) => `${name}: ${format.kibibytes(nbytes(step))}`),
    );
  return {
    x: steps,
    y: steps.map((step) => lines[0].nbytes(step) / KIB),
    mode: "lines",
    line: { width: 0 },
    showlegend: false,
    hoverinfo: "text",
    hovertext: steps.map(words),
  };
}

function showTensors(view, step) {
  const { name, first, stop, nbytes } = view.run.tensors;
  const isLive = (tensor) => nbytes[tensor] > 0 && first[tensor] <= step && step < stop[tensor];
  const bytesOf = (tensor) => nbytes[tensor];
  const live = descending(range(name.length).filter(isLive), bytesOf);
  const most = peak(live, bytesOf);
  const columns = [
    { title: "Tensor", cell: (tensor) => element("span", { title: name[tensor] }, name[tensor]) },
    { title: "On all tiles", value: bytesOf, format: format.size },
    { title: "", cell: (tensor) => meter(share(nbytes[tensor], most), "compute") },
    { title: "First step", value: (tensor) => first[tensor], format: format.count },
    { title: "Last step", value: (tensor) => stop[tensor] - 1, format: format.count },
  ];
  showTable("tensors", columns, live, { sortedBy: columns[1] });

  const leaf = view.tree.leaves[step];
  fill(
    "tensors-note",
    `The selection is fullest in step ${format.count(step)}, `,
    link(leaf.fullName, () => view.select(leaf)),
    `. Its ${format.count(live.length)} live tensors take ${format.size(sum(live, bytesOf))}.`,
  );
}
