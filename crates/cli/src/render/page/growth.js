// For a series of dumps: the verdict, the chart, and the ranking of what grows.

import { chartAllProcesses, chartOneProcess } from "./chart.js";
import { data, sites } from "./data.js";
import { byId, element, notice, shape, whenChanged } from "./elements.js";
import { ROWS_SHOWN } from "./rows.js";

/** @import { GrowthRow, History, Judgement, Process } from "./data.js" */

const SPARKLINE = { width: 56, height: 16 };

/** A row names at most this many processes. */
const PIDS_SHOWN = 8;

/** @param {number[]} values */
function sparkline(values) {
  const { width, height } = SPARKLINE;
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const points = values.map((value, index) => {
    const x = 1 + ((width - 2) * index) / Math.max(1, values.length - 1);
    return `${x},${height - 1 - ((height - 2) * (value - low)) / (high - low || 1)}`;
  });
  return shape("svg", { width, height, "aria-hidden": "true" }, shape("polyline", { points: points.join(" ") }));
}

/**
 * A frame of a stack, as in `load_config at app.c:12`.
 * @param {number} site
 */
function frameItem(site) {
  const { name, short, place, line, isOwn } = sites[site];
  const where = place ? ` ${line ? "at" : "in"} ${place}` : "";
  return element("li", { className: isOwn ? "own" : "faint", title: name }, short + where);
}

/**
 * Names the processes of a row, if the report has several.
 * @param {GrowthRow} row
 */
function describePids({ pids }) {
  if (data.processes.length === 0 || pids.length === 0) return "";
  const more = pids.length > PIDS_SHOWN ? ` and ${pids.length - PIDS_SHOWN} more` : "";
  return `${pids.length > 1 ? "pids" : "pid"} ${pids.slice(0, PIDS_SHOWN).join(", ")}${more}`;
}

/**
 * @param {GrowthRow} row
 * @param {boolean} isGrowing
 * @param {(site: number) => void} onChoose
 */
function growthItem(row, isGrowing, onChoose) {
  const summary = element(
    "summary",
    {},
    element("b", {}, row.verdict),
    sparkline(row.values),
    element(
      "span",
      { className: "code" },
      element("span", { className: "name" }, row.summary),
      " ",
      element("span", { className: "place" }, describePids(row)),
    ),
  );
  const rise = `${row.rise} ${row.margin}`.trim();
  const paths = row.paths > 1 ? ` in ${row.paths} stacks, which share these frames` : "";
  const show = element("button", { onclick: () => onChoose(row.sites[row.lead]) }, "Show in the graph");
  return element(
    "details",
    { className: isGrowing ? "growing" : "" },
    summary,
    element("p", {}, `${rise}, to ${row.latest}${paths}. `, show),
    element("ol", { className: "code" }, ...row.sites.slice(0, ROWS_SHOWN).map(frameItem)),
  );
}

const drawJudgement = whenChanged(
  /**
   * @param {Judgement | undefined} judgement A process with only one dump has none.
   * @param {(site: number) => void} onChoose
   */
  (judgement, onChoose) => {
    byId("conclusion").textContent = judgement?.conclusion ?? "This process has only one dump, so it cannot be judged.";
    byId("conclusion").className = `verdict ${judgement?.verdict ?? "undecided"}`;
    byId("findings").replaceChildren(...(judgement?.findings ?? []).map(notice));
    const { growing = [], others = [], growingCount = 0 } = judgement ?? {};
    const count = growing.length < growingCount ? `: the fastest ${growing.length} of ${growingCount}` : "";
    byId("growth").replaceChildren(
      ...(growing.length ? [element("h3", {}, `Keeps growing${count}`)] : []),
      ...growing.map((row) => growthItem(row, true, onChoose)),
      ...(others.length ? [element("h3", {}, "Not counted as leaks")] : []),
      ...others.map((row) => growthItem(row, false, onChoose)),
    );
    byId("growth").hidden = growing.length + others.length === 0;
  },
);

const drawChart = whenChanged(
  /**
   * @param {History | History[]} shown
   * @param {number} _width A new width makes the chart be drawn again.
   */
  (shown, _width) => (Array.isArray(shown) ? chartAllProcesses(shown) : chartOneProcess(shown)),
);

/**
 * @param {Process | undefined} process Without one, the whole service is shown.
 * @param {(site: number) => void} onChoose
 */
export function drawGrowth(process, onChoose) {
  if (!data.growth) return;
  const { histories } = data.growth;
  const isOnlyProcess = data.processes.length === 0;
  /** @type {History | undefined} */
  const history = histories[isOnlyProcess ? 0 : (process?.history ?? -1)];
  byId("series").hidden = false;
  byId("series-subject").textContent = history?.title ?? process?.title ?? `all ${data.processes.length} processes`;
  drawJudgement(process ? history : data.growth, onChoose);
  drawChart(history ?? histories, byId("chart").clientWidth);
}
