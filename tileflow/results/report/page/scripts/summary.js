/** The run in words, and the selection in a few figures. */

import { byId, element, fill, showFigures } from "dom.js";
import * as format from "format.js";

export function showSummary(view) {
  const { run } = view;
  fill("title", run.title);
  fill("diagnosis", run.diagnosis);
  byId("diagnosis").hidden = view.node.parent !== null;

  const fact = ([label, text]) => [element("dt", {}, label), element("dd", {}, text)];
  fill("facts", ...run.facts.flatMap(fact));
  byId("facts-box").hidden = !run.facts.length;

  byId("coarsened").hidden = !run.coarsened.length;
  fill(
    "coarsened",
    `To keep this file small, the figures of single tiles are reduced: ${run.coarsened.join(", ")}. ` +
      "The figures of steps, layers and scopes are exact.",
  );

  showFigures("figures", figures(view));
  fill("figures-note", note(view));
}

function figures({ run, node }) {
  const { totals } = node;
  const overlaps = run.chips > 1;
  const inSteps = overlaps ? " in steps" : "";
  const memory = `${format.kibibytes(totals.peakTileBytes)} of ${format.kibibytes(run.tileMemory)}`;
  const className = totals.peakTileBytes > run.tileMemory ? "alarm" : "";
  return [
    ...(overlaps ? [["Whole run", format.duration(run.totalCycles / run.clock)]] : []),
    [`Time${inSteps}`, format.duration(totals.seconds)],
    [`Cycles${inSteps}`, format.count(totals.cycles)],
    ["Estimated", format.percent(totals.estimatedShare)],
    [`TFLOP/s${inSteps}`, format.decimal(totals.teraflopsPerSecond)],
    ["Exchanged", format.size(totals.exchangeBytes)],
    ["Fullest tile", element("span", { className }, memory)],
    ["Steps", format.count(node.steps.length)],
  ];
}

function note({ run, node }) {
  if (node.kind === "step") {
    const [step] = node.steps;
    const count = run.steps.count[step];
    const runs = count === 1 ? "once" : `${format.count(count)} times, which the figures add up`;
    return `Step ${step} runs ${runs}. Codelets: ${run.steps.codelet[step] || "none named"}.`;
  }
  if (run.chips === 1) return "";
  return (
    "Each step is timed on the chip where it takes longest, without waits for other chips. " +
    "Chips work at once, so the steps need not add up to the whole run, " +
    "and the fullest tile can be on a chip that has no part in the selection."
  );
}
