/** Each operation's error against float64, for a run that measured them. */

import { axis, colour, draw, hoverText } from "charts.js";
import { byId, element, link, showTable } from "dom.js";
import * as format from "format.js";

export function showErrors(view) {
  const { errors } = view.run;
  byId("errors").hidden = !errors?.scope.length;
  if (byId("errors").hidden) return;

  const selection = view.node.kind === "step" ? view.node.parent : view.node;
  const layers = errors.scope.map((scope, number) => {
    const node = view.tree.layerOf(scope, errors.operation[number]);
    const name = `${scope || errors.tensor[number]}: ${errors.operation[number]}`;
    return { number, node, name, isSelected: node.lineage.includes(selection) };
  });
  drawErrors(view, layers);

  const column = (title, values) => ({
    title,
    value: ({ number }) => values[number],
    format: format.scientific,
  });
  const columns = [
    { title: "Layer", cell: ({ name, node }) => link(name, () => view.select(node)) },
    column("Relative", errors.relative),
    column("Absolute", errors.absolute),
    column("Largest value", errors.magnitude),
    { title: "", cell: (layer) => element("span", { className: "alarm" }, trouble(errors, layer)) },
  ];
  showTable(
    "errors-table",
    columns,
    layers.filter((layer) => layer.isSelected),
  );
}

function trouble(errors, { number }) {
  if (errors.becameNan[number]) return "NaN";
  return errors.overflowed[number] ? "overflow" : "";
}

function drawErrors(view, layers) {
  const { errors } = view.run;
  const hue = (layer) => (trouble(errors, layer) ? "danger" : "compute");
  const words = (layer) =>
    hoverText(
      layer.name,
      `${format.scientific(errors.relative[layer.number])} ${trouble(errors, layer)}`,
    );
  const trace = {
    y: Array.from(errors.relative, (error) => (error > 0 && error < Infinity ? error : null)),
    mode: "lines+markers",
    line: { color: colour("wait"), width: 1 },
    marker: {
      size: 7,
      color: layers.map((layer) => colour(layer.isSelected ? hue(layer) : "wait")),
    },
    hoverinfo: "text",
    hovertext: layers.map(words),
  };
  const layout = {
    height: 280,
    xaxis: axis("operation, in the program's order", { dtick: layers.length <= 10 ? 1 : null }),
    yaxis: axis("relative error", { type: "log", exponentformat: "e" }),
  };
  const click = ({ points }) => view.select(layers[points[0].pointNumber].node);
  draw("errors-chart", [trace], layout, { click });
}
