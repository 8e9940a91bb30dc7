// Starts headless Chromium, and speaks to one tab of it through the DevTools pipe.
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { resolve } from "node:path";

const FLAGS = [
  "--headless",
  "--disable-gpu",
  "--no-first-run",
  "--remote-debugging-pipe",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--disable-quic",
  "--disable-smooth-scrolling",
  "--host-resolver-rules=MAP * ~NOTFOUND",
  `--user-data-dir=${resolve("chromium")}`,
  ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
];

/** Returns `send`, which makes a request of the tab, the tab's `events`, and `close`. */
export async function launch() {
  const child = spawn("chromium", FLAGS, { stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"] });
  const events = new EventEmitter();
  let lastId = 0;
  let sessionId;
  let unread = "";

  child.stdio[4].setEncoding("utf8").on("data", (text) => {
    const messages = (unread + text).split("\0");
    unread = messages.pop();
    for (const message of messages.map((json) => JSON.parse(json))) {
      if (message.id) events.emit(`reply ${message.id}`, message);
      else events.emit(message.method, message.params);
    }
  });

  async function send(method, params = {}) {
    const id = ++lastId;
    child.stdio[3].write(`${JSON.stringify({ id, method, params, sessionId })}\0`);
    const [{ error, result }] = await once(events, `reply ${id}`);
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  }

  async function close() {
    sessionId = undefined;
    send("Browser.close");
    await once(child, "exit");
  }

  const { targetId } = await send("Target.createTarget", { url: "about:blank" });
  ({ sessionId } = await send("Target.attachToTarget", { targetId, flatten: true }));
  for (const domain of ["Page", "Runtime", "Log", "Network"]) await send(`${domain}.enable`);
  await send("Emulation.setFocusEmulationEnabled", { enabled: true });
  return { send, events, close };
}
