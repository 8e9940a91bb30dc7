// The table of functions. Its rows are made as the reader scrolls to them, so that a search or a sort is quick.

import { byId, whenChanged } from "./elements.js";
import { choosableRow, figureCells, markChosenRow, nameCell, replaceRows } from "./rows.js";

/** @import { Search } from "./search.js" */
/** @import { State } from "./state.js" */
/** @import { Entry, View } from "./view.js" */

/** This many rows are made at a time. They must more than fill the pane, or it could not be scrolled for more. */
const ROWS_AT_A_TIME = 50;

/** The chosen function is scrolled to only if it is among this many rows. */
const MAX_ROWS_TO_CHOSEN = 500;

const functionPane = byId("function-pane");
const functionRows = byId("function-rows");

/**
 * Returns the order of the rows: names from A to Z, and figures with the largest first. In a change, largest may mean
 * the most growth or the most shrinkage.
 * @param {string} sort
 * @param {string} first
 * @returns {(left: Entry, right: Entry) => number}
 */
function comparison(sort, first) {
  if (sort === "name") return (left, right) => (left.name + left.line < right.name + right.line ? -1 : 1);
  const column = sort === "cum" ? "cum" : "flat";
  /** @param {number} value */
  const rank = (value) => {
    if (first === "growth") return value;
    return first === "shrinkage" ? -value : Math.abs(value);
  };
  return (left, right) =>
    rank(right[column].value) - rank(left[column].value) || rank(right.cum.value) - rank(left.cum.value);
}

/** @param {Entry | undefined} entry */
function functionRowId(entry) {
  return `function-${entry?.id}`;
}

/**
 * @param {string} sort
 * @param {boolean} reverse
 */
function showOrder(sort, reverse) {
  const direction = (sort === "name") !== reverse ? "ascending" : "descending";
  for (const heading of byId("functions").querySelectorAll("th")) {
    if (heading.firstElementChild?.id === `sort-${sort}`) heading.setAttribute("aria-sort", direction);
    else heading.removeAttribute("aria-sort");
  }
}

const listFunctions = whenChanged(
  /**
   * Fills the table anew. Returns its entries, and a function that makes their rows up to a count.
   * @param {View} view
   * @param {Search | null} search
   * @param {string} sort
   * @param {boolean} reverse
   * @param {string} first
   * @param {(site: number) => void} onChoose
   */
  (view, search, sort, reverse, first, onChoose) => {
    const entries = view.entries.filter((entry) => !search || search.entries.has(entry)).sort(comparison(sort, first));
    if (reverse) entries.reverse();
    /** @param {Entry} entry */
    const rowOf = (entry) => {
      const figures = [entry.flat, entry.cum].flatMap((figure) => figureCells(view, figure, view.whole));
      const cells = [nameCell(entry, view.placeOf(entry)), ...figures];
      return choosableRow(functionRowId(entry), cells, () => onChoose(entry.site));
    };
    /** @param {number} count */
    const extendTo = (count) => functionRows.append(...entries.slice(functionRows.childElementCount, count).map(rowOf));

    functionPane.scrollTop = 0;
    replaceRows(functionRows, entries.slice(0, ROWS_AT_A_TIME).map(rowOf));
    functionPane.onscroll = () => {
      const { scrollTop, scrollHeight, clientHeight } = functionPane;
      if (scrollTop + 2 * clientHeight >= scrollHeight) extendTo(functionRows.childElementCount + ROWS_AT_A_TIME);
    };
    byId("function-count").textContent = `${search ? `${entries.length} of ` : ""}${view.entries.length}`;
    showOrder(sort, reverse);
    return { entries, extendTo };
  },
);

/** @type {Entry | undefined} */
let lastChosen;

/**
 * @param {View} view
 * @param {Search | null} search
 * @param {State} order
 * @param {Entry | undefined} chosen
 * @param {(site: number) => void} onChoose
 */
export function drawFunctions(view, search, { sort, reverse, first }, chosen, onChoose) {
  const { entries, extendTo } = listFunctions(view, search, sort, reverse, first, onChoose);
  // After a sort or a search the reader wants the first rows, wherever the chosen one is.
  const isNewChoice = chosen !== lastChosen && !search;
  const position = chosen ? entries.indexOf(chosen) : -1;
  if (isNewChoice && position < MAX_ROWS_TO_CHOSEN) extendTo(position + 1);
  markChosenRow(functionRows, functionRowId(chosen), isNewChoice);
  lastChosen = chosen;
}
