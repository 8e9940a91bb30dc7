// The table of functions, and the callers, lines and callees of the chosen one.

/** More rows would make the page slow. Searching and sorting reach the rest. */
const rowsShown = 300;

function valueCells(view, value, whole = view.whole) {
  const direction = data.isChange && value ? (value > 0 ? "grew" : "shrank") : "";
  return [
    element("td", { className: `amount ${direction}` }, value ? view.show(value) : "0"),
    element("td", { className: "share" }, showShare(value, whole)),
  ];
}

function functionRow(entry, cells, onChoose) {
  const row = element("tr", { tabIndex: 0 }, ...cells, element("td", { className: "code", title: entry.name }, entry.short));
  row.onclick = () => onChoose(entry);
  row.onkeydown = (event) => event.key === "Enter" && onChoose(entry);
  return row;
}

function drawFunctions({ view, matches, order, chosen }, onSort, onChoose) {
  const heading = (key, text, className) => {
    const cell = element("th", { className, id: `sort-${key}` }, element("button", {}, text));
    cell.onclick = () => onSort(key);
    if (order.key === key) cell.setAttribute("aria-sort", order.descending ? "descending" : "ascending");
    return cell;
  };
  const blank = () => element("th", { className: "share" });
  const headings = [heading("flat", "Flat", "amount"), blank(), heading("cum", "Cum", "amount"), blank()];
  byId("functions").tHead.replaceChildren(element("tr", {}, ...headings, heading("name", "Function", "")));

  const bySize = (key) => (a, b) => Math.abs(a[key]) - Math.abs(b[key]) || Math.abs(a.cum) - Math.abs(b.cum);
  const compare = order.key === "name" ? (a, b) => (a.name < b.name ? -1 : 1) : bySize(order.key);
  const found = view.functions.filter(matches ?? (() => true));
  found.sort(order.descending ? (a, b) => compare(b, a) : compare);
  const rows = found.slice(0, rowsShown).map((entry) => {
    const row = functionRow(entry, [...valueCells(view, entry.flat), ...valueCells(view, entry.cum)], onChoose);
    row.classList.toggle("chosen", entry === chosen);
    return row;
  });
  byId("functions").tBodies[0].replaceChildren(...rows);
  const count = rows.length < view.functions.length ? `${rows.length} of ${view.functions.length}. ` : "";
  byId("function-count").textContent = `${count}Flat is a function's own share, and cum includes its callees.`;
}

function drawNeighbours({ view, chosen }, onChoose) {
  if (!chosen) return byId("neighbours").replaceChildren();
  const { callers, lines, callees } = view.around(chosen);
  const link = ([entry, value]) => functionRow(entry, valueCells(view, value), onChoose);
  const line = ([place, value]) =>
    element("tr", {}, ...valueCells(view, value, view.wholeOfLines), element("td", { className: "code" }, place));
  const part = (id, title, pairs, row) =>
    pairs.length ? [element("h3", {}, title), element("table", { id }, ...pairs.slice(0, rowsShown).map(row))] : [];
  byId("neighbours").replaceChildren(
    element("p", { className: "code" }, element("b", {}, chosen.name)),
    ...part("lines", "Its lines", lines, line),
    ...part("callers", "Called by", callers, link),
    ...part("callees", "Calls", callees, link),
  );
}

