// The chart of bytes over time.

import { data } from "./data.js";
import { byId, element, shape } from "./elements.js";
import { showBytes, showTime } from "./format.js";

/** @import { History, Process } from "./data.js" */

/** @typedef {{name: string, colour: string, points: [time: number, bytes: number][]}} Curve */

// These are in pixels.
const CHART_HEIGHT = 220;
const PADDING = { left: 72, right: 20, top: 8, bottom: 22 };
const TICK_SPACING = 90;

const LIVE_COLOUR = "#b85a08";
const RESIDENT_COLOUR = "#55708c";
const PROCESS_COLOURS = ["#b85a08", "#2c70c8", "#2e8555", "#9a4fb0", "#0f8b96", "#8a7400"];
const OTHER_PROCESS_COLOUR = "#b8b2aa";

/**
 * Returns the colour of a process's curve among those of the others.
 * @param {Process} process
 */
export function processColour(process) {
  const charted = data.processes.filter(({ history }) => history !== null);
  return PROCESS_COLOURS[charted.indexOf(process)] ?? OTHER_PROCESS_COLOUR;
}

/**
 * @param {History} history
 * @param {1 | 2} field The index in a point.
 * @returns {Curve["points"]}
 */
function knownPoints({ points }, field) {
  return points.flatMap((point) => (point[field] === null ? [] : [[point[0], point[field]]]));
}

/** @param {number} time Seconds, or the index of a dump if the times cannot be trusted. */
function showMoment(time) {
  return data.growth?.isTimed ? showTime(time * 1e9) : `dump ${time + 1}`;
}

/**
 * Returns a round step between the labels of the time axis.
 * @param {number} least
 */
function timeStep(least) {
  const isTimed = data.growth?.isTimed;
  // Past a minute, round numbers are those of the clock.
  const clockStep = [60, 120, 300, 600, 1800, 3600].find((seconds) => seconds >= least);
  if (isTimed && least > 50 && clockStep) return clockStep;
  const unit = isTimed && least > 3600 ? 3600 : 1;
  const power = 10 ** Math.floor(Math.log10(least / unit));
  const step = unit * power * ([1, 2, 5].find((digit) => digit * power * unit >= least) ?? 10);
  return isTimed ? step : Math.max(1, step);
}

/**
 * @param {Curve[]} curves
 * @param {(Node | string)[]} legend
 */
function drawCurves(curves, legend) {
  // The chart is drawn at its real size, since scaling it would scale its text too.
  const width = byId("chart").clientWidth;
  const [plotWidth, plotHeight] = [width - PADDING.left - PADDING.right, CHART_HEIGHT - PADDING.top - PADDING.bottom];
  const allPoints = curves.flatMap(({ points }) => points);
  const span = allPoints.reduce((latest, [time]) => Math.max(latest, time), 0) || 1;
  const highest = allPoints.reduce((most, [, bytes]) => Math.max(most, bytes), 4);
  const byteStep = 2 ** Math.ceil(Math.log2(highest / 5));
  const ceiling = byteStep * Math.ceil(highest / byteStep);
  /** @param {number} time */
  const x = (time) => PADDING.left + (plotWidth * time) / span;
  /** @param {number} bytes */
  const y = (bytes) => PADDING.top + plotHeight * (1 - bytes / ceiling);

  const chart = shape("svg", { width, height: CHART_HEIGHT, role: "img", "aria-label": "Bytes over time" });
  for (let bytes = 0; bytes <= ceiling; bytes += byteStep) {
    chart.append(shape("line", { x1: x(0), x2: x(span), y1: y(bytes), y2: y(bytes) }));
    chart.append(shape("text", { x: x(0) - 6, y: y(bytes) + 4, "text-anchor": "end" }, showBytes(bytes)));
  }
  const step = timeStep((span * TICK_SPACING) / Math.max(plotWidth, TICK_SPACING));
  for (let time = 0; time <= span; time += step) {
    chart.append(shape("text", { x: x(time), y: CHART_HEIGHT - 5, "text-anchor": "middle" }, showMoment(time)));
  }
  // The first curve is drawn last, so that it lies on top.
  for (const { name, colour, points } of [...curves].reverse()) {
    const line = points.map(([time, bytes]) => `${x(time)},${y(bytes)}`).join(" ");
    chart.append(shape("polyline", { points: line, fill: "none", stroke: colour }, shape("title", {}, name)));
    if (colour === OTHER_PROCESS_COLOUR) continue;
    for (const [time, bytes] of points) {
      const title = shape("title", {}, `${name} at ${showMoment(time)}: ${showBytes(bytes)}`);
      chart.append(shape("circle", { cx: x(time), cy: y(bytes), r: 2.5, fill: colour }, title));
    }
  }
  byId("chart").replaceChildren(element("p", { className: "legend" }, ...legend), chart);
}

/**
 * A dot in a curve's colour.
 * @param {string} colour
 */
export function swatch(colour) {
  const dot = element("span", { className: "swatch" });
  dot.style.background = colour;
  return dot;
}

/**
 * Draws the live bytes and the resident size of one process.
 * @param {History} history
 */
export function chartOneProcess(history) {
  const curves = [
    { name: "Live blocks", colour: LIVE_COLOUR, points: knownPoints(history, 1) },
    { name: "Resident size", colour: RESIDENT_COLOUR, points: knownPoints(history, 2) },
  ].filter(({ points }) => points.length > 0);
  drawCurves(
    curves,
    curves.map(({ name, colour }) => element("span", {}, swatch(colour), name)),
  );
}

/**
 * Draws the live bytes of each process, in the colours of the table of processes.
 * @param {History[]} histories
 */
export function chartAllProcesses(histories) {
  const curves = data.processes.flatMap((process) => {
    const { title, pid, history } = process;
    if (history === null) return [];
    const name = pid === null ? title : `${title} (pid ${pid})`;
    return [{ name, colour: processColour(process), points: knownPoints(histories[history], 1) }];
  });
  drawCurves(curves, ["Live blocks of each process, since its first dump"]);
}
