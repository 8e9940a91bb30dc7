// What the text in the search field finds in a view.

import { findFrames } from "../matching.js";
import { data, sites } from "./data.js";
import { noFigure } from "./view.js";

/** @import { Entry, View } from "./view.js" */

export class Search {
  /**
   * @param {View} view
   * @param {string} text
   */
  constructor(view, text) {
    this.view = view;
    /** Indexed by site. */
    this.isFound = findFrames(text, sites);
    /** @type {Set<Entry>} The entries that have a found site in a stack with a figure. */
    this.entries = new Set();
    /** The stacks that pass through a found site. */
    this.stacks = view.stacks.filter((stack) => {
      let hasMatch = false;
      for (const site of view.paths[stack]) {
        if (!this.isFound[site]) continue;
        this.entries.add(view.entryOfSite[site]);
        hasMatch = true;
      }
      return hasMatch;
    });
  }

  /**
   * Says how much was found. In a change, growth and shrinkage are given apart, since their sum could hide both.
   * @returns {{text: string, className: string}[]}
   */
  describe() {
    const { view, stacks } = this;
    if (stacks.length === 0) {
      return [{ text: this.isFound.includes(true) ? `No match under ${view.column.name}` : "No match", className: "" }];
    }
    if (!data.isChange) {
      const total = noFigure();
      for (const stack of stacks) view.addStack(total, stack);
      return [{ text: `Found in ${view.showWithShare(total, total.value)}`, className: "" }];
    }

    const sums = view.sumByGroup(stacks, view.groups);
    const [growth, shrinkage] = [noFigure(), noFigure()];
    for (const stack of stacks) {
      const sum = sums[view.groups[stack]];
      if (sum) view.addStack(sum > 0 ? growth : shrinkage, stack);
    }
    return [
      { text: "Found ", className: "" },
      { text: growth.value ? `growth of ${view.showFigure(growth)}` : "no growth", className: "grew" },
      { text: " and ", className: "" },
      { text: shrinkage.value ? `shrinkage of ${view.showFigure(shrinkage)}` : "no shrinkage", className: "shrank" },
    ];
  }
}
