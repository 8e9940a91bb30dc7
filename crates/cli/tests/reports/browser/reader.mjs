// What a reader can do in the browser, as real input events, and what they can see there.
import assert from "node:assert/strict";
import { once } from "node:events";
import { pathToFileURL } from "node:url";
import { launch } from "./chromium.mjs";

const KEY_CODES = {
  Tab: 9,
  Enter: 13,
  Escape: 27,
  End: 35,
  Home: 36,
  ArrowLeft: 37,
  ArrowUp: 38,
  ArrowRight: 39,
  ArrowDown: 40,
};
const SHIFT = 8;

const { send, events, close } = await launch();

export { close };

/** Every error of a page, and every request but those for the page itself. */
export const problems = [];
for (const event of ["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"]) {
  events.on(event, (details) => problems.push(JSON.stringify(details)));
}
events.on("Network.requestWillBeSent", ({ type, request }) => {
  if (type !== "Document" && !request.url.startsWith("data:")) problems.push(request.url);
});

/** Calls `action` in the page, with these values. */
export async function evaluate(action, ...values) {
  const expression = `(${action})(...${JSON.stringify(values)})`;
  const { result, exceptionDetails } = await send("Runtime.evaluate", {
    expression,
    returnByValue: true,
    awaitPromise: true,
  });
  if (exceptionDetails) throw new Error(`${exceptionDetails.exception.description} in ${expression}`);
  return result.value;
}

/** Calls `action` in the page with the elements that match `selector` and whose text or title has `text`. */
export function query(selector, text, action) {
  const select = (selector, text) =>
    [...document.querySelectorAll(selector)].filter((found) => `${found.textContent} ${found.title}`.includes(text));
  return evaluate(`(selector, text) => (${action})((${select})(selector, text))`, selector, text);
}

export const texts = (selector) => query(selector, "", (all) => all.map(({ textContent }) => textContent));
export const text = async (selector) => (await texts(selector))[0];
export const width = (selector, text) => query(selector, text, ([found]) => found?.getBoundingClientRect().width ?? 0);
export const url = () => evaluate(() => location.href);

/** Whether the middle of one such element is on the screen, with nothing over it. */
export const isInSight = (selector, text = "") =>
  query(selector, text, (all) =>
    all.some((found) => {
      const { x, y, width, height } = found.getBoundingClientRect();
      return found.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }),
  );

/** Waits until the page has handled what was typed, and has drawn it. */
function settle() {
  return evaluate(async () => {
    do await new Promise(requestAnimationFrame);
    while (document.querySelector("[aria-busy]"));
    await new Promise(requestAnimationFrame);
  });
}

/** Makes a request that leads to another page or fragment, and waits until it is shown. */
async function navigate(method, params) {
  const stop = new AbortController();
  const arrivals = ["Page.loadEventFired", "Page.navigatedWithinDocument", "Page.frameNavigated"];
  const [loaded, moved, replaced] = arrivals.map((event) => once(events, event, { signal: stop.signal }));
  // A page that comes back from the browser's cache does not load again.
  const restored = replaced.then(([{ type }]) => (type === "BackForwardCacheRestore" ? undefined : loaded));
  const arrived = Promise.race([loaded, moved, restored]);
  await send(method, params);
  await arrived;
  stop.abort();
  await settle();
}

export const visit = (url) => navigate("Page.navigate", { url });
export const reload = () => navigate("Page.reload", {});

let openings = 0;

/** Opens a file of the current folder afresh, in a window of this size. */
export async function open(file, { fragment = "", width = 1440, height = 900 } = {}) {
  await send("Emulation.setDeviceMetricsOverride", { width, height, deviceScaleFactor: 1, mobile: false });
  // With a query of its own, the browser cannot take it for the page that is already open.
  await visit(`${pathToFileURL(file)}?${++openings}${fragment}`);
  await send("Page.resetNavigationHistory");
}

async function moveInHistory(step) {
  const { currentIndex, entries } = await send("Page.getNavigationHistory");
  await navigate("Page.navigateToHistoryEntry", { entryId: entries[currentIndex + step].id });
}

export const back = () => moveInHistory(-1);
export const forward = () => moveInHistory(1);

export async function click(selector, text = "") {
  const middle = await query(selector, text, ([found]) => {
    found?.scrollIntoView({ block: "nearest" });
    const box = found?.getBoundingClientRect();
    return box && { x: box.x + box.width / 2, y: box.y + box.height / 2 };
  });
  assert.ok(middle, `there is no ${selector} with "${text}"`);
  for (const type of ["mousePressed", "mouseReleased"]) {
    await send("Input.dispatchMouseEvent", { type, ...middle, button: "left", clickCount: 1 });
  }
  await settle();
}

async function strike(name) {
  const key = name.replace("Shift+", "");
  const text = key === "Enter" ? "\r" : KEY_CODES[key] ? undefined : key;
  const details = { key, windowsVirtualKeyCode: KEY_CODES[key], modifiers: key === name ? 0 : SHIFT };
  await send("Input.dispatchKeyEvent", { type: text ? "keyDown" : "rawKeyDown", text, ...details });
  await send("Input.dispatchKeyEvent", { type: "keyUp", ...details });
}

/** Presses each key in turn, such as `Shift+Tab` or `a`, and lets the page catch up after each. */
export async function press(...keys) {
  for (const key of keys) {
    await strike(key);
    await settle();
  }
}

/** Replaces the text of the search field, a key at a time and without a pause. */
export async function search(text) {
  await click("#search");
  await press("Escape");
  for (const key of text) await strike(key);
  await settle();
}

export async function screenshot() {
  return Buffer.from((await send("Page.captureScreenshot")).data, "base64");
}
