// Drives headless Chromium through its DevTools pipe, and records every error and request of the page.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

export async function launch() {
  const flags = [
    "--headless", "--disable-gpu", "--no-first-run", "--remote-debugging-pipe", "--window-size=1400,1400",
    "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND", `--user-data-dir=${resolve("chromium")}`,
    ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
  ];
  const child = spawn("chromium", flags, { stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"] });
  const waiting = new Map();
  const problems = [];
  let [nextId, unread, sessionId, opened, onLoad] = [0, ""];

  function receive({ id, method, params, result, error }) {
    if (id) waiting.get(id)(error, result);
    else if (method === "Page.loadEventFired") onLoad?.();
    else if (method === "Network.requestWillBeSent") {
      if (params.request.url !== opened && !params.request.url.startsWith("data:")) problems.push(params.request.url);
    } else if (["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"].includes(method)) {
      problems.push(JSON.stringify(params));
    }
  }
  child.stdio[4].setEncoding("utf8").on("data", (text) => {
    const messages = (unread + text).split("\0");
    unread = messages.pop();
    messages.forEach((message) => receive(JSON.parse(message)));
  });
  const send = (method, params = {}) =>
    new Promise((done, fail) => {
      waiting.set(++nextId, (error, result) => (error ? fail(new Error(error.message)) : done(result)));
      child.stdio[3].write(`${JSON.stringify({ id: nextId, method, params, sessionId })}\0`);
    });

  const { targetId } = await send("Target.createTarget", { url: "about:blank" });
  ({ sessionId } = await send("Target.attachToTarget", { targetId, flatten: true }));
  for (const domain of ["Page", "Runtime", "Log", "Network"]) await send(`${domain}.enable`);

  /** Calls `action` in the page with the elements that match `selector` and whose text or title has `text`. */
  async function query(selector, text, action) {
    const has = `(e) => (e.textContent + e.getAttribute("title")).includes(${JSON.stringify(text)})`;
    const expression = `(${action})([...document.querySelectorAll(${JSON.stringify(selector)})].filter(${has}))`;
    const { result, exceptionDetails } = await send("Runtime.evaluate", { expression, returnByValue: true });
    if (exceptionDetails) throw new Error(`${selector} ${text}: ${exceptionDetails.exception.description}`);
    return result.value;
  }

  return {
    problems,
    query,
    texts: (selector) => query(selector, "", (all) => all.map((e) => e.textContent)),
    width: (selector, text) => query(selector, text, ([e]) => e?.getBoundingClientRect().width ?? 0),
    type: (text) => send("Input.insertText", { text }),
    async open(file) {
      opened = pathToFileURL(file).href;
      const loaded = new Promise((done) => (onLoad = done));
      await send("Page.navigate", { url: opened });
      await loaded;
    },
    async click(selector, text = "") {
      const [x, y] = await query(selector, text, ([e]) => {
        e.scrollIntoView({ block: "center" });
        const { x, y, width, height } = e.getBoundingClientRect();
        return [x + width / 2, y + height / 2];
      });
      for (const type of ["mousePressed", "mouseReleased"]) {
        await send("Input.dispatchMouseEvent", { type, x, y, button: "left", clickCount: 1 });
      }
    },
    async close() {
      sessionId = undefined;
      send("Browser.close");
      await once(child, "exit");
    },
  };
}
