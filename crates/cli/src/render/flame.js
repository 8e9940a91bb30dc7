// Zoom and search for the SVG flame graph. The zoom reads the picture itself, whose first box is the whole. The search
// reads the stacks that flame.rs puts beside it, since the picture leaves out the narrow boxes.

import { findFrames } from "./matching.js";
import { unpackPaths } from "./packed_paths.js";

/**
 * @type {{
 *   names: [name: string, short: string | null][],
 *   paths: string,
 *   values: string,
 *   isChange: boolean,
 *   characterWidth: number,
 * }}
 */
const data = JSON.parse(part("data").textContent ?? "");
const frames = data.names.map(([name, short]) => ({ name, short: short ?? name, place: "" }));

/** Boxes that overlap by less than this many pixels only touch. Their positions are rounded. */
const SLACK = 0.01;

/** Keys that follow each other within this many milliseconds are handled together. */
const TYPING_PAUSE = 60;

/** @typedef {{group: SVGGElement, rect: Element, text: Element, x: number, width: number, frame: number}} Box */

/** @type {Box[]} */
const boxes = [...document.querySelectorAll("g")].map((group) => {
  const [, rect, text] = group.children;
  const [x, width] = ["x", "width"].map((name) => Number(rect.getAttribute(name)));
  return { group, rect, text, x, width, frame: Number(group.dataset.name ?? -1) };
});
const whole = boxes[0];
let zoomed = whole;

/** @type {{paths: Uint32Array[], values: number[]} | undefined} They are read at the first search. */
let stacks;
/** @type {{start: number, end: number, value: number}[]} Where each found stack lies, as parts of the whole width. */
let foundSpans = [];

const field = /** @type {HTMLInputElement} */ (document.createElementNS("http://www.w3.org/1999/xhtml", "input"));

/** @param {string} id */
function part(id) {
  return /** @type {Element} */ (document.getElementById(id));
}

/**
 * Returns where a stretch of the whole picture lies under the zoom.
 * @param {number} start
 * @param {number} end
 */
function underZoom(start, end) {
  const [left, right] = [Math.max(start, zoomed.x), Math.min(end, zoomed.x + zoomed.width)];
  const scale = whole.width / zoomed.width;
  return { x: whole.x + (left - zoomed.x) * scale, width: (right - left) * scale, overlap: right - left };
}

/** @param {Box} target */
function zoom(target) {
  if (target === zoomed) return;
  zoomed = target;
  for (const box of boxes) {
    const { x, width, overlap } = underZoom(box.x, box.x + box.width);
    box.group.style.display = overlap > SLACK ? "" : "none";
    if (overlap <= SLACK) continue;
    const label = frames[box.frame]?.short ?? "all";
    const room = Math.floor((width - 5) / data.characterWidth);
    const fitted = label.length > room ? `${label.slice(0, room - 1)}…` : label;
    box.rect.setAttribute("x", String(x));
    box.rect.setAttribute("width", String(width));
    box.text.setAttribute("x", String(x + 3));
    box.text.textContent = room < 3 ? "" : fitted;
  }
}

/** Marks the found stacks in a strip above the boxes. It shows those too whose boxes are left out. */
function drawStrips() {
  for (const [id, sign] of Object.entries({ "found-above-zero": 1, "found-below-zero": -1 })) {
    let [outline, drawnUpTo] = ["", 0];
    for (const { start, end, value } of foundSpans) {
      const { x, width, overlap } = underZoom(whole.x + start * whole.width, whole.x + end * whole.width);
      if (Math.sign(value) !== sign || overlap <= 0 || x + width <= drawnUpTo) continue;
      drawnUpTo = x + Math.max(width, 1);
      outline += `M${x} 0H${drawnUpTo}`;
    }
    part(id).setAttribute("d", outline);
  }
}

/** @param {boolean[]} isFound Indexed by frame. */
function spansThrough(isFound) {
  stacks ??= { paths: unpackPaths(data.paths), values: data.values.split(" ").map(Number) };
  const total = stacks.values.reduce((sum, value) => sum + Math.abs(value), 0);
  const spans = [];
  let start = 0;
  for (const [index, value] of stacks.values.entries()) {
    const end = start + Math.abs(value) / total;
    if (stacks.paths[index].some((frame) => isFound[frame])) spans.push({ start, end, value });
    start = end;
  }
  return spans;
}

function describeFound() {
  /** @param {number} sign */
  const share = (sign) => {
    const spans = foundSpans.filter(({ value }) => Math.sign(value) === sign);
    const percent = 100 * spans.reduce((sum, { start, end }) => sum + end - start, 0);
    return percent > 0 && percent < 0.05 ? "under 0.1%" : `${percent.toFixed(1)}%`;
  };
  if (foundSpans.length === 0) return "No match";
  return data.isChange ? `Found ${share(1)} that grew and ${share(-1)} that shrank` : `Found ${share(1)}`;
}

function search() {
  const text = field.value.trim();
  const isFound = text ? findFrames(text, frames) : [];
  foundSpans = text ? spansThrough(isFound) : [];
  for (const { group, frame } of boxes) group.classList.toggle("found", Boolean(isFound[frame]));
  document.documentElement.classList.toggle("searching", foundSpans.length > 0);
  part("found").textContent = text ? describeFound() : "";
}

function showStateInUrl() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  field.value = parameters.get("search") ?? "";
  zoom(boxes[Number(parameters.get("zoom"))] ?? whole);
  search();
  drawStrips();
  part("reset").textContent = field.value || zoomed !== whole ? "Reset" : "";
}

/**
 * Puts the view in the URL, so that it can be linked, and shows it.
 * @param {Box} target
 * @param {string} text
 */
function goTo(target, text) {
  const parameters = new URLSearchParams();
  if (target !== whole) parameters.set("zoom", String(boxes.indexOf(target)));
  if (text) parameters.set("search", text);
  const url = new URL(location.href);
  url.hash = parameters.toString();
  // Back undoes a zoom, but not each key.
  if (target === zoomed) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  showStateInUrl();
}

/** The field is made here, so that a viewer without scripts shows none. */
function addSearchField() {
  Object.assign(field, { id: "search", placeholder: "Search: a name or regex", spellcheck: false });
  field.setAttribute("aria-label", "Search");
  part("search-place").append(field);
  let timer = 0;
  field.oninput = () => {
    clearTimeout(timer);
    document.documentElement.setAttribute("aria-busy", "true");
    timer = setTimeout(() => {
      document.documentElement.removeAttribute("aria-busy");
      goTo(zoomed, field.value);
    }, TYPING_PAUSE);
  };
}

if (whole) {
  addSearchField();
  for (const box of boxes) box.group.addEventListener("click", () => goTo(box, field.value));
  part("reset").addEventListener("click", () => goTo(whole, ""));
  // In the field, Escape ends only the search.
  addEventListener("keydown", ({ key, target }) => key === "Escape" && goTo(target === field ? zoomed : whole, ""));
  addEventListener("popstate", showStateInUrl);
  showStateInUrl();
}
