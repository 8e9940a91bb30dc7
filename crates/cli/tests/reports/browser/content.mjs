// What the page says of a profile, a service and a change.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { BOX, cellsOf, functions, hueOf, ticked, zoomed } from "./parts.mjs";
import * as page from "./reader.mjs";

const growing = () => page.texts("#growth .growing summary .name");

/** Checks the figures of a text such as `~8.8 MiB ± 2.2 MiB`, as far as their rounding allows. */
function expectMebibytes(text, expectedBytes) {
  const shown = [...text.matchAll(/([\d.]+) MiB/g)].map(([, figure]) => Number(figure));
  assert.equal(shown.length, expectedBytes.length, text);
  for (const [index, bytes] of expectedBytes.entries())
    assert.ok(Math.abs(shown[index] - bytes / 2 ** 20) < 0.06, text);
}

export const contentTests = {
  async a_series_has_totals_a_chart_and_its_leak() {
    await page.open("series.html");
    assert.equal(await page.text("#types [aria-pressed=true]"), "inuse_space144.2 MiB");
    assert.equal((await page.texts("#chart polyline")).length, 2);
    assert.deepEqual(await growing(), ["leak at series.c:10"]);
    assert.deepEqual((await functions()).slice(0, 3), ["fill_cache", "swing", "leak"]);
    assert.equal(await page.isInSight("#processes"), false);
  },

  async a_function_has_its_lines_callers_and_callees() {
    await page.open("series.html");
    await page.click(BOX, "swing");
    assert.deepEqual(await page.texts("#callers .name"), ["main"]);
    assert.deepEqual(await page.texts("#lines td.code"), ["series.c:16"]);
    await page.click("#callers tr", "main");
    assert.deepEqual(await page.texts("#callees .name"), ["fill_cache", "swing", "leak"]);
  },

  async the_table_sorts_by_each_column() {
    await page.open("series.html");
    await page.click("#types button", "alloc_space");
    assert.equal((await functions())[0], "swing");
    await page.click("#sort-name");
    const names = await functions();
    assert.deepEqual(names, [...names].sort());
    await page.click("#sort-name");
    assert.deepEqual(await functions(), names.reverse());
    await page.click("#sort-cum");
    assert.equal((await functions()).at(-1), "leak");
  },

  async scrolling_reaches_every_function() {
    await page.open("large.html");
    const count = Number(await page.text("#function-count"));
    assert.ok(count > 300 && (await functions()).length < 100);
    await page.click("#functions tbody tr");
    for (let presses = 0; presses < 10 && (await functions()).length < count; presses++) await page.press("End");
    assert.equal(new Set(await functions()).size, count);
  },

  async the_page_leads_with_own_code_and_still_shows_the_rest() {
    await page.open("service.html");
    assert.equal(await page.text("#functions tbody td"), "shop::remember_order shop_service.cpp:15");
    assert.match((await growing())[0], /^shop::remember_order at shop_service.cpp:15/);
    const weight = (name) => page.query(BOX, name, ([box]) => getComputedStyle(box).fontWeight);
    assert.deepEqual([await weight("remember_order"), await weight("::reserve")], ["700", "400"]);

    await page.click("#growth summary");
    assert.equal(await page.text("#growth li.own"), "shop::remember_order at shop_service.cpp:15");
    assert.ok(await page.isInSight("#growth li:not(.own)", "std::"));

    await page.click("#option-inverted");
    assert.match(await page.text("#flame > :nth-child(2) button"), /remember_order/);
    await page.click("#option-own");
    await page.reload();
    assert.deepEqual(await ticked(), ["option-inverted"]);
    assert.match((await functions())[0], /^std::/);
    assert.match(await page.text("#flame > :nth-child(2) button"), /^std::/);
  },

  async a_growing_row_leads_to_its_function() {
    await page.open("service.html");
    await page.click("#growth summary", "open_session");
    await page.click("#growth [open] button");
    assert.equal(await page.text("#neighbours .chosen-name"), "shop::open_session");
    assert.ok(await page.isInSight(`${BOX}.chosen`, "open_session"));
  },

  async a_row_of_many_stacks_says_where_they_part() {
    const [{ callers }] = JSON.parse(readFileSync("many_paths.json", "utf8")).rows;
    await page.open("many_paths.html");
    await page.click("#growth summary", "leak_here");
    const shown = await page.texts("#growth [open] .callers li");
    assert.deepEqual(
      shown.map((text) => text.split(" through ")[1]),
      callers.map(({ name, line }) => `${name} at servers.c:${line}`),
    );
    expectMebibytes(shown.join(), [callers[0].flat, callers[1].flat]);
    assert.ok(await page.isInSight("#growth .callers li"));
    const frames = await page.texts("#growth [open] .frames li");
    assert.equal(frames[frames.findIndex((frame) => frame.startsWith("leak at ")) - 1], "(the stacks differ here)");
  },

  async what_is_undecided_is_not_listed_as_harmless() {
    await page.open("short_child.html");
    assert.match(await page.text("#conclusion"), /undecided/);
    assert.equal(await page.text("#growth h3"), "Rising, but perhaps by chance");
    assert.match(await page.text("#growth summary .name"), /^leak_here/);
  },

  async totals_have_a_margin_and_other_figures_only_where_it_matters() {
    const { rows } = JSON.parse(readFileSync("service.json", "utf8"));
    await page.open("service.html");
    const variance = rows.reduce((sum, { error }) => sum + error ** 2, 0);
    expectMebibytes(await page.text("#types [aria-pressed=true] .margin"), [3 * Math.sqrt(variance)]);
    const { flat, error } = rows.find(({ name }) => name === "shop::open_session");
    expectMebibytes((await cellsOf("open_session"))[1], [flat, 3 * error]);
    // What all requests together have allocated is known to better than a tenth.
    await page.click("#types button", "alloc_space");
    assert.match((await cellsOf("__libc_start"))[3], /^~[\d.]+ MiB$/);
  },

  async the_margin_of_a_change_counts_the_stacks_that_came_out_even() {
    const { rows, total, error } = JSON.parse(readFileSync("even.json", "utf8"));
    await page.open("even.html");
    expectMebibytes((await cellsOf(rows[0].name))[1], [rows[0].flat, 3 * rows[0].error]);
    expectMebibytes(await page.query(BOX, "all: ", ([box]) => box.title), [total, 3 * error]);
  },

  async the_growth_list_and_the_graph_follow_the_chosen_process() {
    await page.open("service.html");
    assert.ok(await page.isInSight("#processes tr", "orders"));
    assert.deepEqual(await page.texts("#processes tbody .verdict"), ["growing", "growing", "growing", "steady"]);
    assert.equal((await growing()).length, 2);
    assert.equal((await page.texts("#chart polyline")).length, 3);
    const ofAll = await page.text("#types [aria-pressed=true] b");

    await page.click("#processes tr", "sessions");
    await page.reload();
    assert.match((await growing()).join(), /^shop::open_session[^,]*$/);
    assert.equal((await functions())[0], "shop::open_session");
    assert.equal(await page.width(BOX, "remember_order"), 0);
    assert.equal(
      await page.text("#types [aria-pressed=true] b"),
      await page.text("#processes [aria-selected] .amount"),
    );

    await page.click("#processes tr", "steady");
    assert.deepEqual(await growing(), []);
    assert.equal((await functions())[0], "shop::load_catalogue");
    await page.click("#processes tr", "All 3 processes");
    assert.equal(await page.text("#types [aria-pressed=true] b"), ofAll);
  },

  async the_figure_under_the_graph_and_the_zoom_follow_the_type() {
    await page.open("series.html");
    await page.click(BOX, "swing");
    assert.equal(await page.text("#pointed"), "57.2 MiB (39.7%) swing");
    await page.click("#types button", "alloc_objects");
    assert.equal(await zoomed(), "swing");
    assert.equal(await page.text("#pointed"), "12 (44.4%) swing");
  },

  async a_zoom_that_has_nothing_under_a_type_says_so_and_comes_back() {
    await page.open("service.html");
    await page.click("#types button", "alloc_space");
    await page.click(BOX, "render_receipt");
    await page.click("#types button", "inuse_space");
    assert.equal(await zoomed(), "main");
    assert.match(await page.text("#flame-hint"), /shop::render_receipt has nothing under inuse_space/);
    await page.click("#types button", "alloc_space");
    assert.equal(await zoomed(), "shop::render_receipt");
  },

  async unnamed_frames_come_with_the_note_that_stderr_got() {
    const note = readFileSync("stripped.stderr", "utf8").match(/no symbol covers.*/)[0];
    await page.open("stripped.html");
    assert.ok(await page.isInSight(".notice", note));
    assert.match((await functions())[0], /^call_sites\+0x/);
    await page.click("#option-named");
    assert.match((await functions())[0], /^__libc_start/);
  },

  async names_stay_text() {
    await page.open("markup.html");
    assert.deepEqual(await functions(), ["vanished", "</script><img src=x onerror=alert(1)><!--]]>", "main"]);
    assert.deepEqual([await hueOf(BOX, "img"), await hueOf(BOX, "vanished")], ["red", "blue"]);
  },

  async shares_of_a_change_are_of_growth_and_shrinkage_together() {
    await page.open("swap.html");
    assert.deepEqual(await cellsOf("young"), ["young", "0", "0.0%", "+1,000.5", "50.3%"]);
  },

  async an_empty_profile_says_so() {
    await page.open("empty.html");
    assert.equal(await page.text("#flame"), "Nothing to show under samples.");
    await page.search("main");
    assert.match(await page.text("#found"), /^No match/);
  },
};
