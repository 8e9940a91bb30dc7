// The profile as the page needs it: stacks of sites, and for each choice of view a tree and a table of functions.

const sites = data.sites.map(([name, place, line, colour, short, isNamed]) => (
  { name: data.names[name], place: data.names[place], line, colour, isNamed, short: short ?? data.names[name] }
));

/** Each stack's sites, outermost first. */
const paths = [];
for (const text of data.paths.split(";").slice(0, -1)) {
  const [shared, ...rest] = text.split(" ").map((number) => parseInt(number, 36));
  const path = new Uint32Array(shared + rest.length);
  if (shared) path.set(paths.at(-1).subarray(0, shared));
  path.set(rest, shared);
  paths.push(path);
}

const types = data.types.map(({ name, unit, values: text }) => {
  const values = text ? text.split(" ").map(Number) : [];
  return { name, unit, values, total: values.reduce((sum, value) => sum + value, 0) };
});

const describeSite = (site) => (site.place ? `${site.name} ${site.line ? "at" : "in"} ${site.place}` : site.name);

/** With nobody left to take its share, the innermost frame stays. */
function withoutUnnamed(path) {
  const named = path.filter((site) => sites[site].isNamed);
  return named.length ? named : path.subarray(-1);
}

/** One sample type, by function or by line. */
class View {
  constructor(type, byLine, namedOnly) {
    this.type = type;
    this.paths = namedOnly ? paths.map(withoutUnnamed) : paths;
    this.byName = new Map();
    this.functionOfSite = sites.map((site) => {
      const place = byLine && site.line ? ` ${site.place}` : "";
      const name = site.name + place;
      if (!this.byName.has(name)) {
        this.byName.set(name, { name, short: site.short + place, colour: site.colour, flat: 0, cum: 0, seenIn: -1 });
      }
      return this.byName.get(name);
    });
    this.eachStack((path, value, stack) => {
      this.functionOfSite[path.at(-1)].flat += value;
      for (const site of path) {
        const entry = this.functionOfSite[site];
        if (entry.seenIn !== stack) entry.cum += value;
        entry.seenIn = stack;
      }
    });
    this.functions = [...this.byName.values()].filter((entry) => entry.flat || entry.cum);
    this.whole = this.wholeBy((site) => this.functionOfSite[site].name);
  }

  /** The figure that shares are of. Growth and shrinkage cancel only between stacks with the same key in every frame. */
  wholeBy(keyOf) {
    if (this.type.values.every((value) => value >= 0)) return this.type.total;
    const numbers = new Map();
    const numberOfSite = sites.map((_, site) => {
      const key = keyOf(site);
      if (!numbers.has(key)) numbers.set(key, numbers.size);
      return numbers.get(key);
    });
    const byPath = new Map();
    this.eachStack((path, value) => {
      const key = path.map((site) => numberOfSite[site]).join();
      byPath.set(key, (byPath.get(key) ?? 0) + value);
    });
    return [...byPath.values()].reduce((sum, value) => sum + Math.abs(value), 0);
  }

  /** The lines of a function can change by more than the function does, so their shares have a whole of their own. */
  get wholeOfLines() {
    return (this.knownWholeOfLines ??= this.wholeBy((site) => `${sites[site].name} ${sites[site].line ? sites[site].place : ""}`));
  }

  eachStack(visit) {
    this.type.values.forEach((value, stack) => value && visit(this.paths[stack], value, stack));
  }

  show(value) {
    return showValue(value, this.type.unit);
  }

  /** A node's `size` is its width: its value, or against a base its growth and shrinkage together. */
  tree(inverted) {
    const node = (entry, parent) => ({ entry, parent, children: new Map(), own: 0, net: 0, size: 0 });
    const nodes = [node({ name: "all", short: "all", colour: "#e2ded8" }, null)];
    this.eachStack((path, value) => {
      let at = nodes[0];
      for (const site of inverted ? path.slice().reverse() : path) {
        const entry = this.functionOfSite[site];
        if (!at.children.has(entry)) {
          nodes.push(node(entry, at));
          at.children.set(entry, nodes.at(-1));
        }
        at = at.children.get(entry);
      }
      at.own += value;
    });
    // Children were made after their parents, so going backwards finishes each before it is added to its parent.
    for (const at of nodes.reverse()) {
      at.net += at.own;
      at.size += Math.abs(at.own);
      if (!at.parent) return at;
      at.parent.net += at.net;
      at.parent.size += at.size;
    }
  }

  /** The value of the stacks that have a function for which `matches` holds. */
  valueThrough(matches) {
    const matching = this.functionOfSite.map(matches);
    let sum = 0;
    this.eachStack((path, value) => (sum += path.some((site) => matching[site]) ? value : 0));
    return sum;
  }

  /** The callers, lines and callees of a function, each as [key, value] pairs with the largest first. */
  around(entry) {
    const sums = { callers: new Map(), lines: new Map(), callees: new Map() };
    this.eachStack((path, value) => {
      // A recursive stack counts once for each.
      const seen = { callers: new Set(), lines: new Set(), callees: new Set() };
      path.forEach((site, depth) => {
        if (this.functionOfSite[site] !== entry) return;
        if (depth > 0) seen.callers.add(this.functionOfSite[path[depth - 1]]);
        if (sites[site].line) seen.lines.add(sites[site].place);
        if (depth + 1 < path.length) seen.callees.add(this.functionOfSite[path[depth + 1]]);
      });
      for (const kind in seen) for (const key of seen[kind]) sums[kind].set(key, (sums[kind].get(key) ?? 0) + value);
    });
    const ranked = (map) => [...map].filter(([, value]) => value).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
    return { callers: ranked(sums.callers), lines: ranked(sums.lines), callees: ranked(sums.callees) };
  }
}

