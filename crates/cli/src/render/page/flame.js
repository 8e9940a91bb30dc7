// The flame graph. Boxes are made when the zoom changes, and only those wide enough to see. A search or a choice just
// marks the boxes that are there.

import { data } from "./data.js";
import { byId, element, whenChanged } from "./elements.js";

/** @import { Search } from "./search.js" */
/** @import { TreeNode } from "./tree.js" */
/** @import { Entry } from "./view.js" */

// All of these are in pixels. style.css has the same height for a row.
const ROW_HEIGHT = 20;
const MIN_BOX_WIDTH = 2;
const MIN_LABELLED_WIDTH = 24;
const READABLE_WIDTH = 160;

const graph = byId("flame");
const graphPane = byId("flame-pane");

/** @type {Map<TreeNode, HTMLButtonElement>} The boxes that are drawn. Parents come before their children. */
let boxes = new Map();
/** @type {WeakMap<EventTarget, TreeNode>} */
const nodeOfBox = new WeakMap();

/**
 * Red for growth and blue for shrinkage, as in palette.rs. The more that cancels out, the paler it is.
 * @param {TreeNode} node
 */
function colourOf({ entry, figure, size }) {
  if (!data.isChange) return entry?.colour ?? "var(--rule)";
  const ink = figure.value < 0 ? [44, 112, 200] : [214, 64, 48];
  const strength = (0.6 * Math.abs(figure.value)) / size;
  const channels = [243, 241, 238].map((paper, index) => Math.round(paper + (ink[index] - paper) * strength));
  return `rgb(${channels.join(" ")})`;
}

/**
 * @param {Entry | null} entry
 * @param {"name" | "short"} form
 */
function labelOf(entry, form) {
  return entry ? `${entry[form]} ${entry.line}`.trim() : "all";
}

/** @param {TreeNode} node */
function figureOf({ tree, figure, size }) {
  return tree.view.showWithShare(figure, size);
}

/**
 * @param {TreeNode} node
 * @param {number} left A part of the graph's width.
 * @param {number} width Likewise.
 * @param {number} pixels The graph's width.
 */
function makeBox(node, left, width, pixels) {
  const title = `${labelOf(node.entry, "name")}: ${figureOf(node)}`;
  const label = width * pixels >= MIN_LABELLED_WIDTH ? labelOf(node.entry, "short") : "";
  const box = element("button", { title, tabIndex: -1, className: node.entry?.isOwn ? "own" : "" }, label);
  box.style.cssText = `left: ${100 * left}%; width: ${100 * width}%; --fill: ${colourOf(node)}`;
  nodeOfBox.set(box, node);
  return box;
}

const drawBoxes = whenChanged(
  /**
   * @param {TreeNode} zoomed
   * @param {number} pixels
   */
  (zoomed, pixels) => {
    const focused = focusedNode();
    const placed = zoomed.size ? [...zoomed.ancestors, zoomed].map((node) => ({ node, left: 0, width: 1 })) : [];
    /** @type {HTMLElement[]} */
    const rows = [];
    boxes = new Map();
    // The list grows as it is read, a row at a time and from left to right.
    for (const { node, left, width } of placed) {
      const box = makeBox(node, left, width, pixels);
      boxes.set(node, box);
      rows[node.depth] ??= element("div", {});
      rows[node.depth].append(box);
      if (node.depth < zoomed.depth) {
        box.classList.add("outer");
        continue;
      }
      let start = left;
      for (const child of node.children.values()) {
        const share = child.size / zoomed.size;
        if (share * pixels < MIN_BOX_WIDTH) break;
        placed.push({ node: child, left: start, width: share });
        start += share;
      }
    }
    const { view, depth } = zoomed.tree;
    graph.replaceChildren(...(rows.length ? rows : [element("p", {}, `Nothing to show under ${view.column.name}.`)]));
    // A height that does not depend on the zoom keeps the page from moving under the pointer.
    graphPane.style.height = `${Math.max(depth + 1, 2) * ROW_HEIGHT + 2}px`;
    boxes.get(zoomed)?.setAttribute("tabindex", "0");
    if (focused) (boxes.get(focused) ?? boxes.get(zoomed))?.focus({ preventScroll: true });
    return boxes;
  },
);

const markBoxes = whenChanged(
  /**
   * @param {Map<TreeNode, HTMLElement>} drawn
   * @param {Search | null} search
   * @param {Entry | undefined} chosen
   */
  (drawn, search, chosen) => {
    graph.classList.toggle("searching", Boolean(search?.stacks.length));
    for (const [node, box] of drawn) {
      const isFound = node.entry && search?.entries.has(node.entry) && node.hasSite(search.isFound);
      box.classList.toggle("found", Boolean(isFound));
      box.classList.toggle("chosen", node.entry === chosen);
    }
  },
);

const scrollToNode = whenChanged(
  /**
   * @param {TreeNode} zoomed
   * @param {TreeNode} target
   */
  (zoomed, target) => {
    const top = target.depth * ROW_HEIGHT;
    const visibleRows = Math.floor(graphPane.clientHeight / ROW_HEIGHT);
    const isInSight = top >= graphPane.scrollTop && top + ROW_HEIGHT <= graphPane.scrollTop + graphPane.clientHeight;
    // Below a zoomed box lies all that is of interest. Of any other, the callers matter too.
    if (target === zoomed) graphPane.scrollTop = top - 2 * ROW_HEIGHT;
    else if (!isInSight) graphPane.scrollTop = top - Math.floor(visibleRows / 2) * ROW_HEIGHT;
  },
);

/**
 * Writes a node's name and figure under the graph.
 * @param {TreeNode | undefined} node
 */
function describeBelow(node) {
  const parts = node?.size ? [element("b", {}, figureOf(node)), " ", labelOf(node.entry, "name")] : [];
  byId("pointed").replaceChildren(...parts);
}

function focusedNode() {
  return nodeOfBox.get(document.activeElement ?? document);
}

/**
 * Returns the zoom that brings a node into view: the present one if the node has a label there, and otherwise the
 * widest in which it can be read.
 * @param {TreeNode} node
 * @param {TreeNode} zoomed
 */
export function zoomThatShows(node, zoomed) {
  /** @param {TreeNode} outer */
  const widthUnder = (outer) => (graph.clientWidth * node.size) / outer.size;
  if (zoomed.isWithin(node) || (node.isWithin(zoomed) && widthUnder(zoomed) >= MIN_LABELLED_WIDTH)) return zoomed;
  return node.ancestors.find((outer) => widthUnder(outer) >= READABLE_WIDTH) ?? node;
}

/**
 * Returns the widest box of an entry within the zoom, or else its box among the callers.
 * @param {Entry | undefined} entry
 * @param {TreeNode} zoomed
 */
function widestDrawn(entry, zoomed) {
  const nodes = [...boxes.keys()].filter((node) => node.entry === entry);
  const within = nodes.filter((node) => node.depth >= zoomed.depth);
  return within.sort((left, right) => right.size - left.size).at(0) ?? nodes.at(-1);
}

/**
 * @param {TreeNode} zoomed
 * @param {Search | null} search
 * @param {TreeNode | undefined} match The match to show. Without one, the chosen function is scrolled to.
 * @param {Entry | undefined} chosen
 */
export function drawFlame(zoomed, search, match, chosen) {
  markBoxes(drawBoxes(zoomed, graph.clientWidth), search, chosen);
  graph.querySelector(".current")?.classList.remove("current");
  if (match) boxes.get(match)?.classList.add("current");
  const target = match ?? widestDrawn(chosen, zoomed) ?? zoomed;
  scrollToNode(zoomed, target);
  describeBelow(focusedNode() ?? target);
}

/**
 * Returns the box that an arrow key leads to: the one above, the widest below, or a neighbour in the row.
 * @param {TreeNode} node
 * @param {string} key
 */
function boxForKey(node, key) {
  const box = boxes.get(node);
  return {
    ArrowUp: node.parent && boxes.get(node.parent),
    ArrowDown: [...node.children.values()].map((child) => boxes.get(child)).find(Boolean),
    ArrowLeft: box?.previousElementSibling,
    ArrowRight: box?.nextElementSibling,
    Home: boxes.get(node.tree.root),
  }[key];
}

/**
 * Makes the graph follow the mouse and the keyboard. It is one stop for Tab.
 * @param {(node: TreeNode) => void} onZoom
 */
export function listenToFlame(onZoom) {
  /**
   * @template {keyof HTMLElementEventMap} Type
   * @param {Type} type
   * @param {(node: TreeNode, event: HTMLElementEventMap[Type]) => void} handle
   */
  const onBox = (type, handle) =>
    graph.addEventListener(type, (event) => {
      const node = nodeOfBox.get(event.target ?? graph);
      if (node) handle(node, event);
    });

  graph.classList.toggle("change", data.isChange);
  onBox("click", onZoom);
  onBox("mousemove", describeBelow);
  onBox("focusin", (node) => {
    graph.querySelector("[tabindex='0']")?.setAttribute("tabindex", "-1");
    boxes.get(node)?.setAttribute("tabindex", "0");
    describeBelow(node);
  });
  onBox("keydown", (node, event) => {
    // With Alt, the arrows are the browser's Back and Forward.
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const box = boxForKey(node, event.key);
    if (box instanceof HTMLElement) box.focus();
    if (box || event.key.startsWith("Arrow")) event.preventDefault();
  });
}
