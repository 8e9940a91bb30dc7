// For a series of dumps: the chart of live and resident bytes, and the ranking of stacks by growth.

function drawChart({ points }) {
  const [width, height, left, right, top, bottom] = [680, 270, 76, 24, 28, 24];
  const span = points.at(-1)[0] || 1;
  const highest = Math.max(4, ...points.flatMap(([, live, resident]) => [live ?? 0, resident ?? 0]));
  const step = 2 ** Math.ceil(Math.log2(highest / 5));
  const steps = Math.ceil(highest / step);
  const x = (time) => left + ((width - left - right) * time) / span;
  const y = (bytes) => height - bottom - ((height - top - bottom) * bytes) / (step * steps);
  const when = (time) => (data.growth.isTimed ? showTime(Number(time.toPrecision(3)) * 1e9) : `dump ${Math.round(time) + 1}`);
  const chart = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Bytes over time" });
  const label = (text, attributes) => chart.append(shape("text", { fill: "#6f6962", ...attributes }, text));

  for (let bytes = 0; bytes <= step * steps; bytes += step) {
    chart.append(shape("line", { x1: left, x2: width - right, y1: y(bytes), y2: y(bytes), stroke: "#e2ded8" }));
    label(showBytes(bytes), { x: left - 6, y: y(bytes) + 4, "text-anchor": "end" });
  }
  for (const part of [0, 0.25, 0.5, 0.75, 1]) {
    label(when(span * part), { x: x(span * part), y: height - 6, "text-anchor": part === 1 ? "end" : "middle" });
  }
  for (const [column, name, colour] of [[1, "Live blocks", "#b85a08"], [2, "Resident size", "#55708c"]]) {
    const known = points.filter((point) => point[column] !== null).map((point) => [point[0], point[column]]);
    if (!known.length) continue;
    const line = known.map(([time, bytes]) => `${x(time)},${y(bytes)}`).join(" ");
    chart.append(shape("polyline", { points: line, fill: "none", stroke: colour, "stroke-width": 2 }));
    for (const [time, bytes] of known) {
      const title = shape("title", {}, `${name} at ${when(time)}: ${showBytes(bytes)}`);
      chart.append(shape("circle", { cx: x(time), cy: y(bytes), r: 3, fill: colour }, title));
    }
    label(`● ${name}`, { x: left + 120 * (column - 1), y: 14, fill: colour, "font-weight": "bold" });
  }
  byId("chart").replaceChildren(chart);
}

function sparkline(values, stroke) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const point = (value, at) => `${1 + (62 * at) / (values.length - 1)},${15 - (14 * (value - low)) / (high - low || 1)}`;
  const line = shape("polyline", { points: values.map(point).join(" "), fill: "none", stroke, "stroke-width": 1.5 });
  return shape("svg", { width: 64, height: 16 }, line);
}

function growthRow(row, isGrowing) {
  const frames = row.sites.map((site) => describeSite(sites[site]));
  const summary = element(
    "summary",
    { title: row.summary },
    element("b", { className: isGrowing ? "grew" : "faint" }, row.verdict),
    sparkline(row.values, isGrowing ? "#c2301f" : "#6f6962"),
    element("span", { className: "code" }, row.summary),
  );
  const stack = element("ol", { className: "code" }, ...frames.slice(0, rowsShown).map((frame) => element("li", {}, frame)));
  const change = element("p", { className: "faint" }, `${row.rise} to ${row.latest}, allocated by`);
  return element("details", { className: isGrowing ? "growing" : "" }, summary, change, stack);
}

function drawSeries({ histories, growing, growingCount, others, findings }) {
  byId("series").hidden = false;
  byId("findings").append(...findings.map(notice));
  const peak = ({ points }) => Math.max(...points.map(([, live]) => live ?? 0));
  histories.sort((a, b) => peak(b) - peak(a));
  const choice = byId("process");
  choice.append(...histories.map(({ title }) => element("option", {}, title)));
  choice.onchange = () => drawChart(histories[choice.selectedIndex]);
  drawChart(histories[0]);

  const count = growing.length < growingCount ? `: the fastest ${growing.length} of ${growingCount}` : "";
  byId("growth").append(
    element("h3", {}, growing.length ? `Stacks that keep growing${count}` : "No stack keeps growing"),
    ...growing.map((row) => growthRow(row, true)),
    ...(others.length ? [element("h3", {}, "Not counted as leaks")] : []),
    ...others.map((row) => growthRow(row, false)),
  );
}

