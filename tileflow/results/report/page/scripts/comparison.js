/** The parts of the selection in two runs, matched by their scopes and operations. */

import { axis, colour, draw, hoverText, literal, namedAxis } from "charts.js";
import { byId, fill, link, showTable } from "dom.js";
import * as format from "format.js";
import { descending, peak, range } from "numbers.js";

const MOST_PAIRS = 10; // in the chart
const ABSENT = "–";

export function showComparison(view) {
  byId("comparison").hidden = view.runs.length < 2;
  if (view.runs.length < 2) return;
  const pairs = descending(pairedParts(view), (pair) => Math.abs(change(pair)));
  fill("comparison-note", `${verdict(view)} ${differentSettings(view.runs)}`);
  drawPairs(view, pairs.slice(0, MOST_PAIRS));
  showTable("comparison-table", columns(view), pairs);
}

/** A pair is the node at one path in run A and in run B. It has null for a run without one. */
function pairAt(view, path) {
  const nearest = view.runs.map((run) => run.trees[view.grouping].root.nearest(path));
  return nearest.map((node) => (node.path.length === path.length ? node : null));
}

function pairedParts(view) {
  const parts = pairAt(view, view.node.path).flatMap((node) => node?.parts ?? []);
  const paths = new Map(parts.map((part) => [part.path.at(-1), part.path]));
  return [...paths.values()].map((path) => pairAt(view, path));
}

const seconds = (node) => (node ? node.totals.seconds : 0);
const change = ([a, b]) => seconds(b) - seconds(a);
const nameOf = ([a, b]) => (a && b && a.name !== b.name ? `${a.name} / ${b.name}` : (a ?? b).name);

/** Select a pair in the run that is shown, or else in the run that has it. */
function select(view, pair) {
  view.select(pair[view.runs.indexOf(view.run)] ?? pair.find(Boolean));
}

function verdict(view) {
  const pair = pairAt(view, view.node.path);
  if (pair.includes(null)) return `Only run ${pair[0] ? "A" : "B"} has this selection.`;
  const isWhole = view.node.parent === null;
  const [a, b] = isWhole ? view.runs.map((run) => run.totalCycles / run.clock) : pair.map(seconds);
  const differs = Number.isFinite(b / a) && a !== b;
  const ratio = differs ? `, which is ${format.decimal(b / a)} times as long` : "";
  const subject = isWhole ? "The whole run" : "The selection";
  return `${subject} takes ${format.duration(a)} in A and ${format.duration(b)} in B${ratio}.`;
}

function differentSettings(runs) {
  const [a, b] = runs.map((run) => new Map(run.settings));
  const names = [...a.keys()].filter((name) => b.has(name) && a.get(name) !== b.get(name));
  const words = names.map((name) => `${name} ${a.get(name)} → ${b.get(name)}`);
  return names.length ? `From A to B: ${words.join(", ")}.` : "";
}

function columns(view) {
  const ofEachRun = (title, name, inWords) =>
    ["A", "B"].map((letter, number) => ({
      title: `${title} ${letter}`,
      value: (pair) => pair[number]?.totals[name] ?? 0,
      cell: (pair) => (pair[number] ? inWords(pair[number].totals[name]) : ABSENT),
    }));
  const signed = (value) => (value > 0 ? "+" : "") + format.duration(value);
  const ratio = ([a, b]) => (a && b ? seconds(b) / seconds(a) : NaN);
  return [
    { title: "Part", cell: (pair) => link(nameOf(pair), () => select(view, pair)) },
    ...ofEachRun("Time", "seconds", format.duration),
    { title: "B − A", value: change, format: signed },
    {
      title: "B / A",
      value: ratio,
      format: (x) => (Number.isFinite(x) ? format.decimal(x) : ABSENT),
    },
    ...ofEachRun("Memory", "peakTileBytes", format.kibibytes),
  ];
}

function drawPairs(view, pairs) {
  const unit = format.timeUnit(peak(pairs.flat(), (node) => seconds(node) || 0));
  const traces = view.runs.map((run, number) => ({
    type: "bar",
    orientation: "h",
    name: literal(run.label),
    x: pairs.map((pair) => seconds(pair[number]) * unit.perSecond),
    y: range(pairs.length),
    marker: { color: colour(number ? "run-b" : "run-a") },
    hoverinfo: "text",
    hovertext: pairs.map((pair) =>
      hoverText(nameOf(pair), `${run.label}: ${format.duration(seconds(pair[number]))}`),
    ),
  }));
  const layout = {
    height: 90 + 25 * Math.max(pairs.length, 2),
    xaxis: axis(`time (${unit.name}), largest change first`, { rangemode: "nonnegative" }),
    yaxis: namedAxis(pairs.map(nameOf)),
  };
  const click = ({ points }) => select(view, pairs[points[0].pointNumber]);
  draw("comparison-chart", traces, layout, { click });
}
