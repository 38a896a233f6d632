/** Unpack the runs, and draw every panel whenever the view or the colour scheme changes. */

import { showBreakdown } from "breakdown.js";
import { showComparison } from "comparison.js";
import { byId, fill } from "dom.js";
import { showErrors } from "errors.js";
import { showMemory } from "memory.js";
import { showNavigation } from "navigation.js";
import { showPipeline } from "pipeline.js";
import { Run } from "run.js";
import { showSummary } from "summary.js";
import { showTiles } from "tiles.js";
import { showTimeline } from "timeline.js";
import { unpacked } from "unpacking.js";
import { View } from "view.js";

const PANELS = [
  showNavigation,
  showSummary,
  showComparison,
  showBreakdown,
  showTimeline,
  showPipeline,
  showTiles,
  showMemory,
  showErrors,
];

function show(runs) {
  const view = new View(runs, location.hash);
  for (const showPanel of PANELS) showPanel(view);
  document.body.dataset.shown = location.hash;
}

try {
  const contents = await unpacked(JSON.parse(byId("runs").textContent));
  const runs = contents.map((each) => new Run(each));
  addEventListener("hashchange", () => show(runs));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => show(runs));
  show(runs);
  byId("status").hidden = true;
} catch (error) {
  fill("status", `This browser could not open the report: ${error.message}`);
  throw error;
} finally {
  document.body.ariaBusy = "false";
}
