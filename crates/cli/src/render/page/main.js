// What the reader has chosen, and what each control changes.

const state = { view: null, root: null, zoomed: null, chosen: null, matches: null, order: { key: "flat", descending: true } };

function showFlame() {
  return drawFlame(state, zoom);
}

function showTables() {
  drawFunctions(state, sortBy, choose);
  drawNeighbours(state, choose);
}

function zoom(node) {
  state.zoomed = node;
  byId("flame-window").scrollTop = showFlame() - 3 * rowHeight;
  if (node !== state.root) choose(node.entry);
}

function choose(entry) {
  state.chosen = entry;
  showTables();
}

function sortBy(key) {
  state.order = { key, descending: state.order.key === key ? !state.order.descending : key !== "name" };
  showTables();
}

/** Text that is no regular expression, as `operator[` is not, is searched for as it stands. */
function matcher(text) {
  const isIn = (entry) => entry.name.toLowerCase().includes(text.toLowerCase());
  try {
    const pattern = new RegExp(text, "i");
    return (entry) => pattern.test(entry.name) || isIn(entry);
  } catch {
    return isIn;
  }
}

function search() {
  const { view } = state;
  state.matches = byId("search").value ? matcher(byId("search").value) : null;
  const value = state.matches && view.valueThrough(state.matches);
  byId("found").textContent = state.matches ? `Found in ${view.show(value)} (${showShare(value, view.whole)})` : "";
  showFlame();
  showTables();
}

function showType(type) {
  const view = new View(type, byId("by-line").checked, byId("named-only").checked);
  const largest = view.functions.reduce((best, entry) => (Math.abs(entry.flat) > Math.abs(best.flat) ? entry : best), view.functions[0]);
  const root = view.tree(byId("inverted").checked);
  Object.assign(state, { view, root, zoomed: root, chosen: view.byName.get(state.chosen?.name) ?? largest });
  types.forEach((other, at) => byId("types").children[at].setAttribute("aria-pressed", other === type));
  search();
}

byId("title").textContent = data.title;
byId("facts").append(...data.facts.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));
byId("warnings").append(...data.warnings.map(notice));
for (const type of types) {
  const parts = [element("small", {}, type.name), element("b", {}, showValue(type.total, type.unit))];
  byId("types").append(element("button", { value: type.name, onclick: () => showType(type) }, ...parts));
}
byId("by-line").checked = data.byLine;
byId("named-only").parentElement.hidden = sites.every((site) => site.isNamed);
for (const id of ["by-line", "inverted", "named-only"]) byId(id).onchange = () => showType(state.view.type);
byId("search").oninput = search;
byId("reset").onclick = () => zoom(state.root);
addEventListener("keydown", (event) => event.key === "Escape" && zoom(state.root));
addEventListener("resize", showFlame);
if (data.growth) drawSeries(data.growth);
showType(types[data.shownType]);
