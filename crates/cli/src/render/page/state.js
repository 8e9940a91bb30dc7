// All that the reader has chosen. It lives in the URL's fragment, so a view can be linked, reloaded and gone back to.

import { data } from "./data.js";

/**
 * Each field is a parameter of the URL, which has it only if it differs from the default.
 * @typedef {object} State
 * @property {string} process The key of a process, or empty for all.
 * @property {string} type
 * @property {boolean} own Whether stacks are charged to own code, and not to their innermost frame.
 * @property {boolean} lines
 * @property {boolean} inverted
 * @property {boolean} named Whether unnamed frames are left out.
 * @property {string} search
 * @property {number} match Which match of the search the graph shows, from 1. With 0 it shows the zoom.
 * @property {string} zoom The address of a node of the tree, or empty for the root.
 * @property {number} site A site of the chosen function, or -1 for the largest function.
 * @property {string} sort `flat`, `cum` or `name`.
 * @property {boolean} reverse
 * @property {string} first In a change, `growth` or `shrinkage` sorts that first. Empty sorts by size alone.
 */

/** @type {State} */
const DEFAULTS = {
  process: "",
  type: data.types[data.shownType].name,
  own: true,
  lines: data.byLine,
  inverted: false,
  named: false,
  search: "",
  match: 0,
  zoom: "",
  site: -1,
  sort: "flat",
  reverse: false,
  first: "",
};

/** Keys that follow each other within this many milliseconds are handled together. */
const TYPING_PAUSE = 60;

export let state = stateInUrl();

/** @type {() => void} */
let onChange = () => {};

/** Whether the latest entry of the browser's history was made by typing. More typing then replaces it. */
let wasTyped = false;
let typingTimer = 0;

/** @returns {State} */
function stateInUrl() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const fields = Object.entries(DEFAULTS).map(([key, fallback]) => {
    const text = parameters.get(key);
    if (text === null) return [key, fallback];
    if (typeof fallback === "boolean") return [key, text === "1"];
    if (typeof fallback === "number") return [key, /^\d+$/.test(text) ? Number(text) : fallback];
    return [key, text];
  });
  return Object.fromEntries(fields);
}

function urlOfState() {
  const parameters = new URLSearchParams();
  for (const [key, value] of Object.entries(state)) {
    if (value === DEFAULTS[/** @type {keyof State} */ (key)]) continue;
    parameters.set(key, String(typeof value === "boolean" ? Number(value) : value));
  }
  const url = new URL(location.href);
  url.hash = parameters.toString();
  return url.href;
}

function stopWaitingForKeys() {
  clearTimeout(typingTimer);
  document.body.removeAttribute("aria-busy");
}

/** @param {boolean} isTyped */
function commit(isTyped) {
  stopWaitingForKeys();
  const url = urlOfState();
  if (url !== location.href) {
    if (isTyped && wasTyped) history.replaceState(null, "", url);
    else history.pushState(null, "", url);
    wasTyped = isTyped;
  }
  onChange();
}

/**
 * Changes the state, as one step that Back undoes.
 * @param {Partial<State>} changes
 */
export function change(changes) {
  state = { ...state, ...changes };
  commit(false);
}

/**
 * Changes the state for a key in the search field. The page follows at the next pause, and Back undoes the whole word.
 * @param {Partial<State>} changes
 * @param {() => void} afterwards
 */
export function changeByTyping(changes, afterwards) {
  state = { ...state, ...changes };
  stopWaitingForKeys();
  document.body.setAttribute("aria-busy", "true");
  typingTimer = setTimeout(() => {
    commit(true);
    afterwards();
  }, TYPING_PAUSE);
}

/**
 * Calls `listener` now, and after each change: by the page, by Back and Forward, or in the address bar.
 * @param {() => void} listener
 */
export function followState(listener) {
  onChange = listener;
  addEventListener("popstate", () => {
    stopWaitingForKeys();
    state = stateInUrl();
    wasTyped = false;
    listener();
  });
  listener();
}
