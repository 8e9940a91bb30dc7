// The lines, callers and callees of the chosen function.

import { sites } from "./data.js";
import { byId, element, whenChanged } from "./elements.js";
import { choosableRow, figureCells, nameCell, ROWS_SHOWN, replaceRows } from "./rows.js";
import { noFigure } from "./view.js";

/** @import { Entry, Figure, View } from "./view.js" */

/**
 * Sums the stacks that pass through an entry, by a key that each of its frames gives. A recursive stack counts once for
 * each key. The largest sum comes first.
 * @template Key
 * @param {View} view
 * @param {Entry} entry
 * @param {(path: Uint32Array, index: number) => Key | undefined} keyAt
 * @returns {[Key, Figure][]}
 */
function sumAround(view, entry, keyAt) {
  /** @type {Map<Key, Figure & {lastStack: number}>} */
  const sums = new Map();
  for (const stack of view.stacks) {
    const path = view.paths[stack];
    for (let index = 0; index < path.length; index++) {
      const key = view.entryOfSite[path[index]] === entry ? keyAt(path, index) : undefined;
      if (key === undefined) continue;
      const sum = sums.get(key) ?? { ...noFigure(), lastStack: -1 };
      if (sum.lastStack !== stack) view.addStack(sum, stack);
      sum.lastStack = stack;
      sums.set(key, sum);
    }
  }
  const ranked = [...sums].filter(([, { value }]) => value);
  return ranked.sort(([, left], [, right]) => Math.abs(right.value) - Math.abs(left.value)).slice(0, ROWS_SHOWN);
}

/**
 * @param {string} id
 * @param {string} title
 * @param {HTMLElement[]} rows
 */
function titledTable(id, title, rows) {
  if (rows.length === 0) return [];
  return [element("h3", {}, title), element("table", { id, ariaLabel: title }, element("tbody", {}, ...rows))];
}

/**
 * @param {View} view
 * @param {Entry} entry
 * @param {(site: number) => void} onChoose
 */
function describeEntry(view, entry, onChoose) {
  const name = element("p", { className: "code chosen-name", title: entry.name }, `${entry.name} ${entry.line}`.trim());
  if (!entry.flat.value && !entry.cum.value) {
    return [name, element("p", { className: "faint" }, `It has nothing under ${view.column.name}.`)];
  }

  const lines = sumAround(view, entry, (path, index) =>
    sites[path[index]].line ? sites[path[index]].place : undefined,
  );
  const lineRows = lines.map(([place, figure]) =>
    element("tr", {}, element("td", { className: "code" }, place), ...figureCells(view, figure, view.wholeOfLines)),
  );
  /**
   * @param {string} id
   * @param {number} step -1 leads to the callers, and 1 to the callees.
   */
  const neighbourRows = (id, step) =>
    sumAround(view, entry, (path, index) => view.entryOfSite[path[index + step]]).map(([other, figure]) => {
      const cells = [nameCell(other, other.line), ...figureCells(view, figure, view.whole)];
      return choosableRow(`${id}-${other.id}`, cells, () => onChoose(other.site));
    });
  return [
    name,
    ...titledTable("lines", "Its lines", lineRows),
    ...titledTable("callers", "Called by", neighbourRows("callers", -1)),
    ...titledTable("callees", "Calls", neighbourRows("callees", 1)),
  ];
}

export const drawNeighbours = whenChanged(
  /**
   * @param {View} view
   * @param {Entry | undefined} entry
   * @param {(site: number) => void} onChoose
   */
  (view, entry, onChoose) => {
    replaceRows(byId("neighbours"), entry ? describeEntry(view, entry, onChoose) : []);
    byId("neighbours").scrollTop = 0;
  },
);
