// What a reader does with the pages that page.rs wrote into the current folder.
import assert from "node:assert/strict";
import { launch } from "./chromium.mjs";

const page = await launch();
const functions = () => page.texts("#functions td.code");
try {
  await page.open("series.html");
  assert.match((await page.texts("#types [aria-pressed=true]"))[0], /inuse_space144\.2 MiB/);
  assert.equal((await page.texts("#chart polyline")).length, 2);
  assert.deepEqual(await page.texts("#growth .growing summary .code"), ["leak at series.c:10"]);
  assert.deepEqual((await functions()).slice(0, 3), ["fill_cache", "swing", "leak"]);

  const clipped = (cells) => cells.filter((cell) => cell.scrollWidth > cell.clientWidth).map((cell) => cell.textContent);
  assert.deepEqual(await page.query("td.share, td.amount", "", clipped), []);

  // Zoom, which also chooses the function.
  const whole = await page.width("#flame div", "all");
  assert.ok((await page.width("#flame div", "swing")) < whole / 2);
  await page.click("#flame div", "swing");
  assert.equal(await page.width("#flame div", "swing"), whole);
  assert.equal(await page.width("#flame div", "fill_cache"), 0);
  assert.deepEqual(await page.texts("#callers td.code"), ["main"]);
  assert.deepEqual(await page.texts("#lines td.code"), ["series.c:16"]);
  await page.click("#reset");
  assert.ok((await page.width("#flame div", "fill_cache")) > whole / 2);

  // Callees.
  await page.click("#callers tr", "main");
  assert.deepEqual(await page.texts("#callees td.code"), ["fill_cache", "swing", "leak"]);

  // Switch the type, and sort.
  await page.click("#types button", "alloc_space");
  assert.equal((await functions())[0], "swing");
  await page.click("#sort-name");
  assert.deepEqual(await functions(), (await functions()).sort());

  // Search, where a broken expression must do no harm.
  await page.click("#types button", "inuse_objects");
  await page.click("#search");
  await page.type("^lea");
  assert.deepEqual(await page.texts("#flame .found"), ["leak"]);
  assert.deepEqual(await page.texts("#found"), ["Found in 12 (75.0%)"]);
  await page.click("#by-line");
  await page.click("#inverted");
  assert.deepEqual(await functions(), ["leak series.c:10"]);
  await page.click("#search");
  await page.type("[");
  assert.deepEqual(await functions(), []);

  await page.open("stripped.html");
  assert.match((await functions())[0], /^call_sites\+0x/);
  await page.click("#named-only");
  assert.match((await functions())[0], /^__libc_start/);

  await page.open("change.html");
  assert.deepEqual(await functions(), ["vanished", "</script><img src=x onerror=alert(1)><!--", "main"]);
  const colour = (name) => page.query("#flame div", name, ([e]) => e.style.background.match(/\d+/g).map(Number));
  const [grew, shrank] = [await colour("img"), await colour("vanished")];
  assert.ok(grew[0] > grew[2] + 40 && shrank[2] > shrank[0] + 40);

  await page.open("swap.html");
  assert.deepEqual(await page.query("#functions tbody tr", "young", ([row]) => [...row.cells].map((cell) => cell.textContent)),
    ["0", "0.0%", "+1,000.5", "50.3%", "young"]);

  await page.open("empty.html");
  assert.deepEqual(await page.texts("#flame"), ["Nothing to show under samples."]);

  await page.open("flame.svg");
  await page.click("g", "swing");
  assert.ok((await page.width("g", "swing")) > 1170);
  assert.equal(await page.width("g", "fill_cache"), 0);
  await page.query("svg", "", () => void (window.prompt = () => "SWING"));
  await page.click("#search");
  assert.deepEqual(await page.texts("#search"), ["Found 39.7%"]);

  assert.deepEqual(page.problems, []);
  console.log("all steps passed");
} finally {
  await page.close();
}
