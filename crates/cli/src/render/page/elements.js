// Building elements and showing figures. Strings only ever become text nodes, so a name cannot be markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const notice = (text) => element("p", { className: "notice" }, text);

function showBytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let power = 0;
  while (Math.abs(value) / 1024 ** power >= 1023.95 && power < units.length - 1) power++;
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

function showTime(nanoseconds) {
  const units = [[72e11, 36e11, "h"], [6e11, 6e10, "min"], [1e9, 1e9, "s"], [1e6, 1e6, "ms"], [1e3, 1e3, "µs"]];
  const [, size, unit] = units.find(([from]) => Math.abs(nanoseconds) >= from) ?? [0, 1, nanoseconds ? "ns" : "s"];
  return `${Number((nanoseconds / size).toFixed(2))} ${unit}`;
}

function showValue(value, unit) {
  const count = unit === "millionths"
    ? (value / 1e6).toLocaleString("en-US", { maximumFractionDigits: 6 })
    : value.toLocaleString("en-US") + (unit === "count" ? "" : ` ${unit}`);
  const amount = unit === "bytes" ? showBytes(value) : unit === "nanoseconds" ? showTime(value) : count;
  return (data.estimated ? "~" : "") + (data.isChange && value > 0 ? "+" : "") + amount;
}

const showShare = (value, whole) => `${(whole ? (100 * value) / whole : 0).toFixed(1)}%`;

