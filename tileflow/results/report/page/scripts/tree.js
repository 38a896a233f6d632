/**
 * The tree of a run's steps. By scope it goes network, scopes, layer, step, where a layer is one
 * operation in one scope. By operation, the operation comes before the scopes.
 */

const NO_OPERATION = "(no operation)";

class Node {
  /** The children by key, in the order in which they begin. Keys match between two runs. */
  children = new Map();
  steps = [];
  #totals;

  constructor(run, parent, kind, name, key) {
    Object.assign(this, { run, parent, kind, name });
    this.path = parent ? [...parent.path, key] : [];
  }

  get totals() {
    return (this.#totals ??= this.run.totals(this.steps));
  }

  /** The nodes from the root down to this one. */
  get lineage() {
    return this.parent ? [...this.parent.lineage, this] : [this];
  }

  get fullName() {
    return this.parent?.parent ? `${this.parent.fullName} › ${this.name}` : this.name;
  }

  /** What a breakdown lists. A step has no children, so it is its own only part. */
  get parts() {
    return this.children.size ? [...this.children.values()] : [this];
  }

  /** The child of some kind and name, which is made if it is new. */
  child(kind, name, key = `${kind}:${name}`) {
    if (!this.children.has(key)) this.children.set(key, new Node(this.run, this, kind, name, key));
    return this.children.get(key);
  }

  /** The node at the end of a path of keys, or the last one on it that exists. */
  nearest([key, ...rest]) {
    return this.children.get(key)?.nearest(rest) ?? this;
  }
}

/** The root, the leaf of each step, and a way to find the node of a layer. */
export function buildTree(run, grouping) {
  const hasScopes = run.steps.scope.some(Boolean);
  const root = new Node(run, null, "network", hasScopes ? "network" : "program");
  const leaves = run.allSteps.map((step) => {
    let layer = root;
    for (const [kind, name] of levels(run.steps.scope[step], run.steps.operation[step], grouping)) {
      layer = layer.child(kind, name);
    }
    // The steps of a layer may share a name, so their keys count them.
    const leaf = layer.child("step", run.steps.name[step], `step:${layer.children.size}`);
    for (const node of leaf.lineage) node.steps.push(step);
    return leaf;
  });
  const layerOf = (scope, operation) =>
    root.nearest(levels(scope, operation, grouping).map((level) => level.join(":")));
  return { root, leaves, layerOf };
}

/** The kind and name of each node on the way to a layer. */
function levels(scope, operation, grouping) {
  const scopes = scope ? scope.split("/").map((name) => ["scope", name]) : [];
  const layer = ["layer", operation || NO_OPERATION];
  return grouping === "scope" ? [...scopes, layer] : [layer, ...scopes];
}
