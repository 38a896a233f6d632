/**
 * What the reader has chosen, which drives every panel. It is kept in the address after `#`, so
 * that the browser's Back button and bookmarks work.
 */

export class View {
  #choices;

  constructor(runs, hash) {
    const choices = (this.#choices = new URLSearchParams(hash.slice(1)));
    this.runs = runs;
    this.run = runs[numberBelow(runs.length, choices.get("run")) ?? 0];
    this.grouping = choices.get("by") === "operation" ? "operation" : "scope";
    this.tree = this.run.trees[this.grouping];
    this.node = this.tree.root.nearest(choices.getAll("path"));
    this.steps = this.node.steps;
    this.selectedSteps = new Set(this.steps);
    this.measure = choices.get("measure");

    /** The chosen tile, or null. */
    this.tile = numberBelow(this.run.tiles, choices.get("tile"));
    /** The chip whose tiles are drawn. */
    this.chip =
      this.tile === null
        ? (numberBelow(this.run.chips, choices.get("chip")) ?? this.run.busiestChip(this.steps))
        : this.run.chipOf(this.tile);
  }

  /** Change some choices, and keep the others. A value of null drops a choice. */
  go(changes) {
    const choices = new URLSearchParams(this.#choices);
    for (const [name, value] of Object.entries(changes)) {
      choices.delete(name);
      for (const each of [value ?? []].flat()) choices.append(name, each);
    }
    location.hash = choices.toString();
  }

  /** Select a node of either run. A chosen tile stays, if its chip has work there. */
  select(node, changes = {}) {
    const staysOnChip =
      node.run === this.run && node.run.chipsAtWork(node.steps).includes(this.chip);
    const place = staysOnChip ? {} : { chip: null, tile: null };
    this.go({ run: this.runs.indexOf(node.run), path: node.path, ...place, ...changes });
  }
}

function numberBelow(limit, text) {
  return /^\d+$/.test(text ?? "") && Number(text) < limit ? Number(text) : null;
}
