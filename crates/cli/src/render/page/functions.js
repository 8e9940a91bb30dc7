// The table of functions.

import { byId, whenChanged } from "./elements.js";
import { choosableRow, figureCells, markChosenRow, nameCell, ROWS_SHOWN, replaceRows } from "./rows.js";

/** @import { Search } from "./search.js" */
/** @import { State } from "./state.js" */
/** @import { Entry, View } from "./view.js" */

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

const drawFunctionRows = whenChanged(
  /**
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
    const rows = entries.slice(0, ROWS_SHOWN).map((entry) => {
      const figures = [entry.flat, entry.cum].flatMap((figure) => figureCells(view, figure, view.whole));
      return choosableRow(functionRowId(entry), [nameCell(entry, view.placeOf(entry)), ...figures], () =>
        onChoose(entry.site),
      );
    });
    replaceRows(byId("function-rows"), rows);
    byId("function-pane").scrollTop = 0;

    const all = view.entries.length;
    byId("function-count").textContent = rows.length < all ? `${rows.length} of ${all}` : "";
    for (const heading of byId("functions").querySelectorAll("th")) heading.removeAttribute("aria-sort");
    const isAscending = (sort === "name") !== reverse;
    document
      .getElementById(`sort-${sort}`)
      ?.parentElement?.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
    return rows;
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
  drawFunctionRows(view, search, sort, reverse, first, onChoose);
  markChosenRow(byId("function-rows"), functionRowId(chosen), chosen !== lastChosen);
  lastChosen = chosen;
}
