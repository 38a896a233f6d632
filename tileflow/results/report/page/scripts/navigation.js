/** The breadcrumbs, the tree and the switches beside them. */

import { byId, element, fill, link, toggle } from "dom.js";
import * as format from "format.js";

export function showNavigation(view) {
  showBreadcrumbs(view);
  showSwitches(view);
  const hadFocus = byId("tree").contains(document.activeElement);
  fill("tree", element("ul", {}, branch(view, view.tree.root)));
  const current = byId("tree").querySelector("[aria-current=true]");
  reveal(current, byId("tree").parentElement);
  if (hadFocus) current.focus({ preventScroll: true });
}

/** Scroll a box to one of its entries. Unlike `scrollIntoView`, this never moves the page. */
function reveal(entry, box) {
  const top = entry.getBoundingClientRect().top - box.getBoundingClientRect().top;
  if (top < 0 || top > box.clientHeight) box.scrollTop += top - box.clientHeight / 3;
}

function showBreadcrumbs(view) {
  const crumb = (node) => link(node.name, () => view.select(node, { tile: null, chip: null }));
  const tile = view.tile === null ? [] : [element("span", {}, `tile ${view.tile}`)];
  fill("breadcrumbs", ...view.node.lineage.map(crumb), ...tile);
}

function showSwitches(view) {
  const grouping = (by) =>
    toggle(`By ${by}`, by === view.grouping, () => view.go({ by, path: null }));
  fill("grouping-switch", grouping("scope"), grouping("operation"));

  const choice = (run, number) =>
    toggle(run.label, run === view.run, () => view.go({ run: number }));
  fill("run-switch", ...(view.runs.length > 1 ? view.runs.map(choice) : []));
}

/** A node's entry, with its children if it is on the way to the selection. */
function branch(view, node) {
  const isOpen = view.node.lineage.includes(node);
  const button = element(
    "button",
    {
      className: node.kind,
      title: `${node.kind}: ${node.name}`,
      ariaCurrent: String(node === view.node),
      ariaExpanded: node.children.size ? String(isOpen) : null,
      onclick: () => view.select(node),
    },
    element("span", { className: "name" }, node.name),
    element("span", { className: "note" }, shareOfRun(view, node)),
  );
  const list = element("ul");
  if (isOpen) node.children.forEach((child) => list.append(branch(view, child)));
  return element("li", {}, button, list);
}

function shareOfRun(view, node) {
  const whole = view.tree.root.totals.cycles;
  return whole > 0 ? format.percent(node.totals.cycles / whole) : "";
}
