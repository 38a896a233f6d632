/** One run, as `contents.py` describes it, and sums over any of its steps. */

import { largest, peak, range, share, sum } from "numbers.js";
import { buildTree } from "tree.js";

export const PHASES = ["sync", "exchange", "compute", "wait"];

/** A variable [step, tile] in which equal steps and equal chips share one row of values. */
class Folded {
  constructor({ rows, index, binsOnChip, tilesPerBin }, { chips, tilesOnChip }) {
    Object.assign(this, { rows, index, binsOnChip, tilesPerBin, chips, tilesOnChip });
  }

  rowNumber(step, chip) {
    return this.index[step * this.chips + chip];
  }

  /** A row has a value for each bin, which is one tile unless the report was coarsened. */
  row(number) {
    return this.rows.subarray(number * this.binsOnChip, (number + 1) * this.binsOnChip);
  }

  at(step, tile) {
    const row = this.row(this.rowNumber(step, Math.floor(tile / this.tilesOnChip)));
    return row[Math.floor((tile % this.tilesOnChip) / this.tilesPerBin)];
  }

  /** The totals over some steps, for each tile of a chip. */
  sumOver(steps, chip) {
    const totals = new Float64Array(this.binsOnChip);
    for (const [number, uses] of this.#usesOfRows(steps, chip)) {
      const row = this.row(number);
      for (let bin = 0; bin < row.length; bin++) totals[bin] += uses * row[bin];
    }
    return this.byTile(totals);
  }

  /** The peaks over some steps, for each tile of a chip. */
  peakOver(steps, chip) {
    const peaks = new Float64Array(this.binsOnChip);
    for (const number of this.#usesOfRows(steps, chip).keys()) {
      const row = this.row(number);
      for (let bin = 0; bin < row.length; bin++) if (row[bin] > peaks[bin]) peaks[bin] = row[bin];
    }
    return this.byTile(peaks);
  }

  byTile(bins) {
    if (this.tilesPerBin === 1) return bins;
    const ofTile = (_, tile) => bins[Math.floor(tile / this.tilesPerBin)];
    return Float64Array.from({ length: this.tilesOnChip }, ofTile);
  }

  #usesOfRows(steps, chip) {
    const uses = new Map();
    for (const step of steps) {
      const number = this.rowNumber(step, chip);
      uses.set(number, (uses.get(number) ?? 0) + 1);
    }
    return uses;
  }
}

export class Run {
  constructor(contents) {
    Object.assign(this, contents);
    this.totalCycles ??= NaN;
    this.tiles = this.chips * this.tilesOnChip;
    this.allSteps = range(this.steps.name.length);
    const folded = ([name, variable]) => [name, new Folded(variable, this)];
    this.byTile = Object.fromEntries(Object.entries(this.byTile).map(folded));
    this.byChip.begin = this.#beginnings();
    this.trees = { scope: buildTree(this, "scope"), operation: buildTree(this, "operation") };
  }

  /** The value of an array [step, chip], such as "begin", "length" or "idle". */
  onChip(name, step, chip) {
    return this.byChip[name][step * this.chips + chip];
  }

  sumOnChip(name, steps, chip) {
    return sum(steps, (step) => this.onChip(name, step, chip));
  }

  chipOf(tile) {
    return Math.floor(tile / this.tilesOnChip);
  }

  /** The chips that work in any of these steps, or all chips if none does. */
  chipsAtWork(steps) {
    const atWork = range(this.chips).filter((chip) => this.sumOnChip("length", steps, chip) !== 0);
    return atWork.length ? atWork : range(this.chips);
  }

  busiestChip(steps) {
    return largest(range(this.chips), (chip) => this.sumOnChip("length", steps, chip));
  }

  /** The figures that `.tileflow.layers()` gives, for any steps. */
  totals(steps) {
    const total = (column) => sum(steps, (step) => column[step]);
    const cycles = total(this.steps.cycles);
    const seconds = cycles / this.clock;
    return {
      cycles,
      seconds,
      phases: Object.fromEntries(PHASES.map((name) => [name, total(this.steps.phases[name])])),
      estimatedShare: share(total(this.steps.estimatedCycles), cycles),
      exchangeBytes: total(this.steps.exchangeBytes),
      teraflopsPerSecond: share(total(this.steps.flops), seconds) / 1e12,
      peakTileBytes: peak(steps, (step) => this.steps.peakTileBytes[step]),
    };
  }

  /** The cycle [step, chip] at which each chip comes to each step. */
  #beginnings() {
    const { length, idle } = this.byChip;
    const begin = new Float64Array(length.length);
    for (let k = this.chips; k < begin.length; k++) {
      const before = k - this.chips;
      begin[k] = begin[before] + length[before] + idle[before];
    }
    return begin;
  }
}
