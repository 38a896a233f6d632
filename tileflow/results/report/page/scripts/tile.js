/** One tile: its phases and traffic in the selection, and its memory by category. */

import { fill, meter, showFigures, showTable } from "dom.js";
import * as format from "format.js";
import { MEASURES } from "measures.js";
import { share, sum } from "numbers.js";
import { PHASES } from "run.js";

/** `measure` is what the map shows, by which the tile was picked if the reader chose none. */
export function showTile(view, tile, measure) {
  const { run, steps, chip } = view;
  const valueOf = (name) => MEASURES[name].onChip(run, steps, chip)[tile % run.tilesOnChip];
  fill("tile-title", run.chips > 1 ? `Tile ${tile}, on IPU ${chip}` : `Tile ${tile}`);
  const hint = `It has the map's largest value of ${measure.title}. Click the map for another tile.`;
  fill("tile-note", view.tile === null ? hint : "");

  const phases = PHASES.map((name) => ({ name, colour: name, amount: valueOf(name) }));
  if (run.chips > 1) {
    const amount = run.sumOnChip("idle", steps, chip);
    phases.push({ name: "wait for other chips", colour: "muted", amount });
  }
  const allCycles = sum(phases, (phase) => phase.amount);
  showShares("tile-phases", ["Phase in the selection", "Cycles", "Share"], phases, allCycles);

  showFigures("tile-figures", [
    ["Peak memory", format.kibibytes(valueOf("memory"))],
    ["Sent", format.size(valueOf("sent"))],
    ["Received", format.size(valueOf("received"))],
    ["Most busy workers", format.count(valueOf("workers"))],
  ]);
  showCategories(run, tile);
}

/** A profile has the categories only for each tile's fullest moment in the whole run. */
function showCategories(run, tile) {
  const rows = run.memoryByCategory.map(({ name, nbytes }) => ({
    name,
    colour: "compute",
    amount: nbytes[tile],
  }));
  const total = sum(rows, (row) => row.amount);
  rows.push({
    name: "total",
    colour: total > run.tileMemory ? "danger" : "compute",
    amount: total,
  });
  const titles = ["Memory at its fullest in the run", "Bytes", "Of capacity"];
  showShares("tile-memory", titles, rows, run.tileMemory);
}

function showShares(id, [nameTitle, amountTitle, shareTitle], rows, whole) {
  const columns = [
    { title: nameTitle, cell: (row) => row.name },
    { title: amountTitle, cell: (row) => format.count(row.amount) },
    { title: shareTitle, cell: (row) => format.percent(share(row.amount, whole)) },
    { title: "", cell: (row) => meter(share(row.amount, whole), row.colour) },
  ];
  showTable(id, columns, rows);
}
