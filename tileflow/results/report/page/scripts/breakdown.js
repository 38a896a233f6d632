/** Where the selection's time goes: its parts, by phase. */

import { axis, colour, draw, hoverText, namedAxis } from "charts.js";
import { link, showTable } from "dom.js";
import * as format from "format.js";
import { descending, peak, range, share } from "numbers.js";
import { PHASES } from "run.js";

const MOST_BARS = 12;

export function showBreakdown(view) {
  const parts = descending(view.node.parts, (part) => part.totals.cycles);
  drawPhases(view, parts);

  const column = (title, name, inWords) => ({
    title,
    value: (part) => part.totals[name],
    format: inWords,
  });
  const shareOfSelection = (part) => share(part.totals.cycles, view.node.totals.cycles);
  const columns = [
    { title: "Part", cell: (part) => link(part.name, () => view.select(part)) },
    column("Time", "seconds", format.duration),
    { title: "Share", value: shareOfSelection, format: format.percent },
    column("Estimated", "estimatedShare", format.percent),
    column("TFLOP/s", "teraflopsPerSecond", format.decimal),
    column("Exchanged", "exchangeBytes", format.size),
    column("Memory", "peakTileBytes", format.kibibytes),
  ];
  showTable("breakdown-table", columns, parts, { sortedBy: columns[1] });
}

function drawPhases(view, parts) {
  const shown = parts.slice(0, MOST_BARS);
  const unit = format.timeUnit(peak(shown, (part) => part.totals.seconds || 0));
  const words = ({ name, totals }, phase) => {
    const cycles = totals.phases[phase];
    const ofPart = format.percent(share(cycles, totals.cycles));
    return hoverText(name, `${phase}: ${format.count(cycles)} cycles (${ofPart})`);
  };
  const traces = PHASES.map((phase) => ({
    type: "bar",
    orientation: "h",
    name: phase,
    x: shown.map((part) => (part.totals.phases[phase] / view.run.clock) * unit.perSecond),
    y: range(shown.length),
    marker: { color: colour(phase) },
    hoverinfo: "text",
    hovertext: shown.map((part) => words(part, phase)),
  }));
  const which =
    parts.length > shown.length ? `, the ${shown.length} slowest of ${parts.length}` : "";
  const layout = {
    height: 90 + 21 * Math.max(shown.length, 3),
    barmode: "stack",
    xaxis: axis(`time (${unit.name})${which}`, { rangemode: "nonnegative" }),
    yaxis: namedAxis(shown.map((part) => part.name)),
  };
  draw("breakdown-chart", traces, layout, {
    click: ({ points }) => view.select(shown[points[0].y]),
  });
}
