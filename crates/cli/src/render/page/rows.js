// Tables whose rows can be chosen by mouse or keyboard. Each is one stop for Tab, and the arrows move within it.

import { data } from "./data.js";
import { element } from "./elements.js";
import { showNotableMargin, showShare } from "./format.js";

/** @import { Figure, View } from "./view.js" */

/** A list of callers, lines or frames ends after this many. More would make the page slow. */
export const ROWS_SHOWN = 200;

const TAB_STOP = "tr[tabindex='0']";

/**
 * @param {string} id It must be the same for the same row after a redraw.
 * @param {HTMLElement[]} cells
 * @param {() => void} onChoose
 */
export function choosableRow(id, cells, onChoose) {
  const row = element("tr", { id, tabIndex: -1, onclick: onChoose }, ...cells);
  row.onfocus = () => makeTabStop(row);
  row.onkeydown = (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const target = rowForKey(row, event.key);
    if (target instanceof HTMLElement) target.focus();
    else if (event.key === "Enter" || event.key === " ") onChoose();
    else return;
    event.preventDefault();
  };
  return row;
}

/**
 * @param {HTMLElement} row
 * @param {string} key
 */
function rowForKey(row, key) {
  return {
    ArrowUp: row.previousElementSibling,
    ArrowDown: row.nextElementSibling,
    Home: row.parentElement?.firstElementChild,
    End: row.parentElement?.lastElementChild,
  }[key];
}

/** @param {HTMLElement} row */
function makeTabStop(row) {
  row.parentElement?.querySelector(TAB_STOP)?.setAttribute("tabindex", "-1");
  row.tabIndex = 0;
}

/**
 * Marks the row with this id as the chosen one of its table, and makes it the one that Tab reaches.
 * @param {HTMLElement} body
 * @param {string} id
 * @param {boolean} scrolls Whether to bring the row into sight.
 */
export function markChosenRow(body, id, scrolls) {
  body.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
  const row = document.getElementById(id);
  if (!row) return;
  row.setAttribute("aria-selected", "true");
  makeTabStop(row);

  // `scrollIntoView` would move the page too.
  const pane = body.closest(".pane");
  if (!scrolls || !pane) return;
  const [inner, outer] = [row.getBoundingClientRect(), pane.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - outer.height / 2;
}

/**
 * Replaces the content of an element that has rows. If one had the focus, it goes to the same row, or else to the first
 * of the same table, or else to any.
 * @param {HTMLElement} container
 * @param {HTMLElement[]} content
 */
export function replaceRows(container, content) {
  const focused = container.contains(document.activeElement) ? document.activeElement : null;
  const tableId = focused?.closest("table")?.id;
  container.replaceChildren(...content);
  for (const first of container.querySelectorAll("tr[tabindex]:first-child")) first.setAttribute("tabindex", "0");
  if (!focused) return;
  const successor =
    document.getElementById(focused.id) ??
    container.querySelector(`#${tableId} ${TAB_STOP}`) ??
    container.querySelector(TAB_STOP) ??
    container.closest(".pane");
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * The cell of a function's name, with the place in it that matters most.
 * @param {{name: string, short: string, isOwn: boolean}} frame
 * @param {string} place
 */
export function nameCell({ name, short, isOwn }, place) {
  const label = element("span", { className: isOwn ? "name own" : "name" }, short);
  const where = place ? [" ", element("span", { className: "place" }, place)] : [];
  return element("td", { className: "code", title: name }, element("div", {}, label, ...where));
}

/**
 * The two cells of a figure: its amount, with the margin if that matters, and its share.
 * @param {View} view
 * @param {Figure} figure
 * @param {number} whole
 */
export function figureCells(view, { value, variance }, whole) {
  const amount = element("span", { className: view.directionOf(value) }, value ? view.show(value) : "0");
  const margin = value ? showNotableMargin(value, variance, view.column.unit) : "";
  // An empty margin keeps the amounts of a column in line.
  const marginPart = data.estimated ? [element("small", { className: "margin" }, margin && ` ${margin}`)] : [];
  return [
    element("td", { className: "amount" }, amount, ...marginPart),
    element("td", { className: "share" }, showShare(value, whole)),
  ];
}
