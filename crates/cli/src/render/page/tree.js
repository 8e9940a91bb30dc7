// The tree that the flame graph draws. A node's children are worked out when they are first asked for, since most nodes
// of a large profile are never wide enough to be seen.

import { noFigure } from "./view.js";

/** @import { Entry, View } from "./view.js" */

/** A search of the tree looks at every node that has at least this part of the one where it begins. */
const WALKED_SHARE = 0.002;

/** A search of the tree ends when it has this many nodes. */
export const MAX_FOUND_NODES = 100;

/** A function under one particular chain of callers. */
export class TreeNode {
  /**
   * @param {Tree} tree
   * @param {TreeNode | null} parent
   * @param {Entry | null} entry The root has none.
   */
  constructor(tree, parent, entry) {
    this.tree = tree;
    this.parent = parent;
    this.entry = entry;
    /** @type {number} The root's is 0, so a node is the frame at `depth - 1` of each of its stacks. */
    this.depth = parent ? parent.depth + 1 : 0;
    /** @type {number[]} The stacks that pass through the node, the largest first. */
    this.stacks = [];
    this.figure = noFigure();
    /** What the width shows: the value, or in a change all growth and all shrinkage together. */
    this.size = 0;
    /** @type {Map<Entry, TreeNode> | undefined} */
    this.knownChildren = undefined;
  }

  /** @param {number} stack */
  add(stack) {
    this.stacks.push(stack);
    this.tree.view.addStack(this.figure, stack);
    this.size += this.tree.view.weights[stack];
  }

  /** The children that have a size, the largest first. */
  get children() {
    if (this.knownChildren) return this.knownChildren;
    /** @type {Map<Entry, TreeNode>} */
    const children = new Map();
    for (const stack of this.stacks) {
      const frames = this.tree.frames[stack];
      if (frames.length === this.depth) continue;
      const entry = this.tree.view.entryOfSite[frames[this.depth]];
      const child = children.get(entry) ?? new TreeNode(this.tree, this, entry);
      children.set(entry, child);
      child.add(stack);
    }
    const sized = [...children].filter(([, child]) => child.size > 0);
    this.knownChildren = new Map(sized.sort(([, left], [, right]) => right.size - left.size));
    return this.knownChildren;
  }

  /** The nodes from the root down to this one's parent. */
  get ancestors() {
    const ancestors = [];
    for (let node = this.parent; node; node = node.parent) ancestors.push(node);
    return ancestors.reverse();
  }

  /**
   * Whether this node is `other`, or lies below it.
   * @param {TreeNode} other
   */
  isWithin(other) {
    return this === other || this.ancestors[other.depth] === other;
  }

  /**
   * Whether any of the node's stacks has one of these sites as its frame here.
   * @param {boolean[]} isFound Indexed by site.
   */
  hasSite(isFound) {
    return this.depth > 0 && this.stacks.some((stack) => isFound[this.tree.frames[stack][this.depth - 1]]);
  }

  /**
   * A short name for the URL: one of the node's stacks, its site here, and how often that site came before. Unlike a
   * position in the tree, it keeps its meaning under another type, process or way of grouping.
   */
  get address() {
    if (this.depth === 0) return "";
    const frames = this.tree.frames[this.stacks[0]];
    const site = frames[this.depth - 1];
    const repeats = frames.subarray(0, this.depth - 1).filter((other) => other === site).length;
    return [this.stacks[0], site, repeats].join(".");
  }
}

export class Tree {
  /**
   * @param {View} view
   * @param {boolean} inverted Whether the tree begins at the frames that are charged, and goes on to their callers.
   */
  constructor(view, inverted) {
    this.view = view;
    /** Each stack's sites, from the root down. */
    this.frames = inverted
      ? view.paths.map((path, stack) => path.slice(0, view.charged[stack] + 1).reverse())
      : view.paths;
    this.root = new TreeNode(this, null, null);
    for (const stack of view.stacks) this.root.add(stack);
    this.depth = view.stacks.reduce((deepest, stack) => Math.max(deepest, this.frames[stack].length), 0);
  }

  /**
   * Follows a stack's first `depth` frames, for as long as the tree has them.
   * @param {number} stack
   * @param {number} depth
   */
  descend(stack, depth) {
    let node = this.root;
    while (node.depth < depth) {
      const child = node.children.get(this.view.entryOfSite[this.frames[stack][node.depth]]);
      if (!child) break;
      node = child;
    }
    return node;
  }

  /**
   * Returns the node at an address. If that has no value here, it returns the nearest ancestor that has, and the entry
   * that is missing. An address that means nothing gives the root.
   * @param {string} address
   * @returns {{node: TreeNode, missing?: Entry}}
   */
  nodeAt(address) {
    const [stack, site, repeats] = address.split(".").map(Number);
    const frames = this.frames[stack] ?? [];
    const depth = [...frames.keys()].filter((index) => frames[index] === site)[repeats] + 1;
    if (!depth) return { node: this.root };
    const node = this.descend(stack, depth);
    return node.depth === depth ? { node } : { node, missing: this.view.entryOfSite[site] };
  }

  /**
   * Returns the outermost nodes from `top` down that have one of these sites, the largest first. Of very many, it
   * returns the wide ones and those of the largest stacks.
   * @param {boolean[]} isFound Indexed by site.
   * @param {TreeNode} top
   */
  find(isFound, top) {
    /** @type {TreeNode[]} */
    const found = [];
    const isCovered = new Uint8Array(this.frames.length);
    /** @param {TreeNode} node */
    const take = (node) => {
      found.push(node);
      for (const stack of node.stacks) isCovered[stack] = 1;
    };

    const wide = [top];
    for (const node of wide) {
      if (node.hasSite(isFound)) take(node);
      else wide.push(...[...node.children.values()].filter(({ size }) => size >= WALKED_SHARE * top.size));
    }
    /** @type {(site: number, index: number) => boolean} */
    const isFoundBelowTop = (site, index) => index >= top.depth && isFound[site];
    for (const stack of top.stacks) {
      if (found.length >= MAX_FOUND_NODES) break;
      const depth = isCovered[stack] ? 0 : this.frames[stack].findIndex(isFoundBelowTop) + 1;
      const node = this.descend(stack, depth);
      if (depth > 0 && node.depth === depth) take(node);
    }
    return found.sort((left, right) => right.size - left.size).slice(0, MAX_FOUND_NODES);
  }
}
