/** What each stage of a pipeline does, micro-batch by micro-batch, and the bubbles between. */

import { axis, colour, draw, hoverText, namedAxis } from "charts.js";
import { byId, fill, link, showTable } from "dom.js";
import * as format from "format.js";
import { peak, range, share, sum } from "numbers.js";

const MOST_BARS = 4000; // more would make every click slow
const LEAST_LABELLED_SHARE = 0.012; // of the time, for a bar to have its micro-batch on it
const HUES = {
  forward: "compute",
  recomputed: "run-a",
  backward: "run-b",
  handover: "exchange",
  update: "sync",
  other: "wait",
  waiting: "idle",
};
const PASSES = ["forward", "recomputed", "backward"]; // these work on one micro-batch

const titleOf = (activity) => (activity === "waiting" ? "bubble" : activity);
const stagesOf = ({ stages }) => `stage ${stages.join(", ")}`;

export function showPipeline(view) {
  const { pipeline } = view.run;
  byId("pipeline").hidden = !pipeline;
  if (!pipeline) return;

  const intervals = intervalsOf(pipeline);
  const activities = pipeline.activities.filter((name) =>
    intervals.some((x) => x.activity === name),
  );
  const shown = intervals.slice(0, MOST_BARS);
  drawIntervals(view, activities, shown);
  showShares(view, activities, intervals);
  fill(
    "pipeline-note",
    `One batch of ${format.count(pipeline.microBatches)} micro-batches, which the numbers count`,
    pipeline.replicas > 1 ? `, on the first of ${pipeline.replicas} replicas. ` : ". ",
    shown.length < intervals.length ? `Only the first ${MOST_BARS} intervals are drawn. ` : "",
    "A bubble is a wait for other chips. Click a stage to see its chip in the other panels.",
  );
}

/** The intervals in the order in which they begin. */
function intervalsOf({ intervals, activities }) {
  const interval = (k) => ({
    row: intervals.row[k],
    activity: activities[intervals.activity[k]],
    microBatch: intervals.microBatch[k],
    begin: intervals.begin[k],
    cycles: intervals.cycles[k],
  });
  return range(intervals.row.length)
    .map(interval)
    .sort((a, b) => a.begin - b.begin);
}

function drawIntervals(view, activities, intervals) {
  const { pipeline, clock } = view.run;
  const end = peak(intervals, (x) => x.begin + x.cycles);
  const unit = format.timeUnit(end / clock);
  const inUnits = (cycles) => (cycles / clock) * unit.perSecond;

  function trace(activity) {
    const bars = intervals.filter((x) => x.activity === activity);
    const isPass = PASSES.includes(activity);
    const words = (x) => (isPass ? `${activity}, micro-batch ${x.microBatch}` : titleOf(activity));
    return {
      type: "bar",
      orientation: "h",
      name: titleOf(activity),
      base: bars.map((x) => inUnits(x.begin)),
      x: bars.map((x) => inUnits(x.cycles)),
      y: bars.map((x) => x.row),
      text: bars.map((x) =>
        isPass && x.cycles > LEAST_LABELLED_SHARE * end ? `${x.microBatch}` : "",
      ),
      textposition: "inside",
      insidetextanchor: "middle",
      textangle: 0,
      marker: { color: colour(HUES[activity]), line: { width: 0 } },
      hoverinfo: "text",
      hovertext: bars.map((x) => hoverText(words(x), format.duration(x.cycles / clock))),
    };
  }
  const layout = {
    height: 90 + 30 * pipeline.rows.length,
    barmode: "overlay",
    xaxis: axis(`time (${unit.name})`, {
      range: [0, inUnits(end)],
      fixedrange: false,
      showgrid: false,
    }),
    yaxis: namedAxis(pipeline.rows.map(stagesOf)),
  };
  const click = ({ points }) => view.go({ chip: pipeline.rows[points[0].y].chip, tile: null });
  draw("pipeline-chart", activities.map(trace), layout, { click });
}

function showShares(view, activities, intervals) {
  const { rows, cycles } = view.run.pipeline;
  function shareOf(row, activity) {
    const mine = intervals.filter((x) => x.row === row && x.activity === activity);
    return share(
      sum(mine, (x) => x.cycles),
      cycles,
    );
  }
  const showChip = (row) => view.go({ chip: rows[row].chip, tile: null });
  const columns = [
    { title: "Stage", cell: (row) => link(stagesOf(rows[row]), () => showChip(row)) },
    { title: "IPU", cell: (row) => `${rows[row].chip}` },
    ...activities.map((activity) => ({
      title: titleOf(activity),
      cell: (row) => format.percent(shareOf(row, activity)),
    })),
  ];
  showTable("pipeline-table", columns, range(rows.length));
}
