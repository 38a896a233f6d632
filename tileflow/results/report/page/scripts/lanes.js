/**
 * Pictures of phases through time. A lane is a row of pixels for some neighbouring tiles of one
 * chip, `{chip, first, stop}`, and shows their mean. A pixel has the mean colour of what it covers.
 */

import { colour } from "charts.js";

export const PIXELS = 1200; // across a picture

/** A tile's time in a step, in order. It waits for the slowest tile after exchange and compute. */
const SEGMENTS = ["sync", "exchange", "wait", "compute", "wait", "idle"];
const FADED_OPACITY = 0.22; // of the steps outside the selection
const RGB = 3;

/** A data URL of the lanes between two cycles, `[from, to]`. */
export function picture(view, lanes, [from, to]) {
  const canvas = Object.assign(document.createElement("canvas"), {
    width: PIXELS,
    height: lanes.length,
  });
  const image = new ImageData(PIXELS, lanes.length);
  const colours = palette();
  const pixelOf = (cycle) => Math.min(Math.max((cycle - from) / (to - from), 0), 1) * PIXELS;
  lanes.forEach((lane, number) => {
    const row = paintLane(view, lane, colours, pixelOf);
    for (let pixel = 0; pixel < PIXELS; pixel++) {
      const at = 4 * (number * PIXELS + pixel);
      for (let k = 0; k < RGB; k++) image.data[at + k] = row[RGB * pixel + k];
      image.data[at + RGB] = 255;
    }
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas.toDataURL();
}

/** The colour of each segment, inside the selection and outside it. */
function palette() {
  const channels = (name) =>
    colour(name)
      .match(/\w\w/g)
      .map((hex) => parseInt(hex, 16));
  const background = channels("panel");
  const fade = (rgb) => rgb.map((x, k) => FADED_OPACITY * x + (1 - FADED_OPACITY) * background[k]);
  const selected = SEGMENTS.map(channels);
  return { selected, faded: selected.map(fade) };
}

function paintLane({ run, selectedSteps }, lane, colours, pixelOf) {
  const row = new Float32Array(RGB * PIXELS);
  const [sync, exchange, compute] = ["sync", "exchange", "compute"].map((phase) =>
    meanInLane(run.byTile[phase], lane),
  );
  for (const step of run.allSteps) {
    const begin = run.onChip("begin", step, lane.chip);
    const done = begin + run.onChip("length", step, lane.chip);
    const end = done + run.onChip("idle", step, lane.chip);
    if (pixelOf(begin) === pixelOf(end)) continue;

    const synced = begin + sync(step);
    const ready = synced + run.onChip("longestExchange", step, lane.chip);
    const edges = [begin, synced, synced + exchange(step), ready, ready + compute(step), done, end];
    const shades = selectedSteps.has(step) ? colours.selected : colours.faded;
    shades.forEach((rgb, k) => paint(row, pixelOf(edges[k]), pixelOf(edges[k + 1]), rgb));
  }
  return row;
}

/** A function from a step to the lane's mean of a variable. Steps that share a row share the sum. */
function meanInLane(variable, { chip, first, stop }) {
  const means = new Map();
  return (step) => {
    const number = variable.rowNumber(step, chip);
    if (!means.has(number)) {
      const row = variable.row(number);
      let total = 0;
      for (let tile = first; tile < stop; tile++)
        total += row[Math.floor(tile / variable.tilesPerBin)];
      means.set(number, total / (stop - first));
    }
    return means.get(number);
  };
}

/** Add a colour to the pixels between two positions, by the share of each that it covers. */
function paint(row, left, right, rgb) {
  for (let pixel = Math.floor(left); pixel < right; pixel++) {
    const covered = Math.min(right, pixel + 1) - Math.max(left, pixel);
    for (let k = 0; k < RGB; k++) row[RGB * pixel + k] += covered * rgb[k];
  }
}
