// Draws the whole page from the state. Each part works again only if something that it depends on has changed.

import { bringGraphIntoView, buildControls, showChoices, showSearch } from "./controls.js";
import { columnsOf, data } from "./data.js";
import { byId, element, notice, whenChanged } from "./elements.js";
import { drawFlame, listenToFlame, zoomThatShows } from "./flame.js";
import { drawFunctions } from "./functions.js";
import { drawGrowth } from "./growth.js";
import { drawNeighbours } from "./neighbours.js";
import { buildProcessTable, markChosenProcess } from "./processes.js";
import { Search } from "./search.js";
import { change, followState, state } from "./state.js";
import { Tree } from "./tree.js";
import { View } from "./view.js";

/** @import { Column, Process } from "./data.js" */
/** @import { TreeNode } from "./tree.js" */

const currentColumns = whenChanged(columnsOf);

const currentView = whenChanged(
  /** @type {(column: Column, byLine: boolean, namedOnly: boolean, chargesOwn: boolean) => View} */
  (column, byLine, namedOnly, chargesOwn) => new View(column, byLine, namedOnly, chargesOwn),
);

const currentTree = whenChanged(
  /** @type {(view: View, inverted: boolean) => Tree} */
  (view, inverted) => new Tree(view, inverted),
);

const currentSearch = whenChanged(
  /** @type {(view: View, text: string) => Search | null} */
  (view, text) => (text ? new Search(view, text) : null),
);

const currentMatches = whenChanged(
  /** @type {(zoomed: TreeNode, search: Search | null) => TreeNode[]} */
  (zoomed, search) => (search?.stacks.length ? nodesNearestFirst(zoomed, search.isFound) : []),
);

/**
 * Returns the nodes that have one of these sites. Those that the zoom has come first, and then the largest.
 * @param {TreeNode} zoomed
 * @param {boolean[]} isFound Indexed by site.
 */
function nodesNearestFirst(zoomed, isFound) {
  const { tree } = zoomed;
  const inside = tree.find(isFound, zoomed);
  const outside = zoomed === tree.root ? [] : tree.find(isFound, tree.root).filter((node) => !node.isWithin(zoomed));
  const callers = outside.filter((node) => zoomed.isWithin(node));
  return [...new Set([...inside, ...callers, ...outside])];
}

/** Works out what the state stands for. What a link names and this report lacks is taken as not chosen. */
function resolveState() {
  const process = data.processes.find(({ key }) => key === state.process);
  const columns = currentColumns(process);
  const column = columns.find(({ name }) => name === state.type) ?? columns[data.shownType];
  const view = currentView(column, state.lines, state.named, state.own);
  const { node, missing } = currentTree(view, state.inverted).nodeAt(state.zoom);
  const search = currentSearch(view, state.search.trim());
  const matches = currentMatches(node, search);
  /** @type {TreeNode | undefined} */
  const match = matches[Math.min(state.match, matches.length) - 1];
  // A search only borrows the graph: the reader's own zoom stays in the state, and comes back when the search ends.
  const zoomed = match ? zoomThatShows(match, node) : node;
  return { process, columns, view, search, matches, match, zoomed, missing: match ? undefined : missing };
}

/**
 * Chooses a function from a list, and zooms if none of its boxes can be seen.
 * @param {number} site
 */
function chooseFunction(site) {
  const { view, zoomed } = resolveState();
  const isOfFunction = view.entryOfSite.map((entry) => entry === view.entryOfSite[site]);
  const [widest] = nodesNearestFirst(zoomed, isOfFunction);
  change({ site, match: 0, zoom: widest ? zoomThatShows(widest, zoomed).address : state.zoom });
  bringGraphIntoView();
  byId("neighbours").scrollIntoView({ block: "nearest" });
}

/** @param {TreeNode} node */
function zoomInto(node) {
  change({ zoom: node.address, match: 0, site: node.entry?.site ?? state.site });
}

/**
 * Says why the graph lacks what the reader asked for, or else how to use it.
 * @param {ReturnType<typeof resolveState>} shown
 */
function graphHint({ view, search, matches, missing }) {
  if (missing) return `The zoomed ${missing.short} has nothing under ${view.column.name} here.`;
  if (search?.stacks.length && matches.length === 0 && state.inverted && state.own) {
    return "This graph begins at own code, and the matches are in what that calls.";
  }
  return `${data.isChange ? "Red grew and blue shrank. " : ""}Click a box to zoom, or use the arrows and Enter.`;
}

/** @param {Process | undefined} process */
function describeScope(process) {
  if (!process) return "";
  if (!process.part) return "The change below is that of all processes together.";
  return `Only ${process.title}${process.pid === null ? "" : ` (pid ${process.pid})`}`;
}

function drawPage() {
  const shown = resolveState();
  const { process, columns, view, search, matches, match, zoomed, missing } = shown;
  const chosen = match?.entry ?? view.entryFor(state.site);
  markChosenProcess(process);
  drawGrowth(process, chooseFunction);
  byId("scope").textContent = describeScope(process);
  showChoices(columns, view.column);
  showSearch(search, matches.length);
  drawFunctions(view, search, state, chosen, chooseFunction);
  drawNeighbours(view, chosen, chooseFunction);
  // A button that was hidden or disabled would lose the focus.
  byId("reset").setAttribute("aria-disabled", String(zoomed.depth === 0 && !missing));
  byId("flame-hint").textContent = graphHint(shown);
  drawFlame(zoomed, search, match, chosen);
}

byId("title").textContent = data.title;
for (const [heading, value] of data.facts) {
  byId("facts").append(element("div", {}, element("dt", {}, heading), element("dd", {}, value)));
}
byId("warnings").append(...data.warnings.map(notice));
buildProcessTable((process) => change({ process }));
buildControls();
listenToFlame(zoomInto);
followState(drawPage);
// A link to a zoom, a function or a search opens there. After Back or a reload, the browser restores its own position.
const [arrival] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
if (arrival?.type === "navigate" && (state.zoom || state.search || state.site >= 0)) bringGraphIntoView();
addEventListener("resize", drawPage);
// A browser may put back the old values of controls after the script has run.
addEventListener("pageshow", drawPage);
