// Back, reload, links and the keyboard.
import assert from "node:assert/strict";
import { BOX, functions, searchText, shownType, ticked, zoomed } from "./parts.mjs";
import * as page from "./reader.mjs";

const hasFocus = (selector, text = "") => page.query(selector, text, (all) => all.includes(document.activeElement));

async function tabTo(selector, key = "Tab") {
  for (let presses = 0; !(await hasFocus(selector)); presses++) {
    assert.ok(presses < 25, `Tab does not reach ${selector}`);
    await page.press(key);
  }
}

export const navigationTests = {
  async back_undoes_a_zoom_and_reload_keeps_it() {
    await page.open("series.html");
    await page.click(BOX, "main:");
    await page.click(BOX, "swing");
    assert.equal(await page.width(BOX, "swing"), await page.width(BOX, "all"));
    assert.equal(await page.width(BOX, "fill_cache"), 0);
    await page.reload();
    assert.equal(await zoomed(), "swing");
    await page.back();
    assert.match(await zoomed(), /main$/);
    await page.back();
    assert.equal(await zoomed(), "all");
    await page.forward();
    await page.click("#reset");
    assert.equal(await zoomed(), "all");
  },

  async a_link_opens_the_same_view() {
    const seen = async () => [await shownType(), await ticked(), await searchText(), await page.text("#profile")];
    await page.open("service.html");
    await page.click("#processes tr", "orders");
    await page.click("#types button", "alloc_objects");
    await page.click("#option-lines");
    await page.click("#sort-cum");
    await page.click(BOX, "remember_order");
    await page.search("a&b|shop::");
    const [before, link] = [await seen(), await page.url()];
    await page.visit("about:blank");
    await page.visit(link);
    assert.deepEqual(await seen(), before);
    assert.ok(await page.isInSight(`${BOX}.current`));
  },

  async a_link_that_does_not_fit_the_report_opens_its_first_view() {
    await page.open("series.html", { fragment: "#process=7&type=x&zoom=999.x.-1&site=9999&match=5&sort=%ff&first=1" });
    assert.deepEqual([await shownType(), await zoomed(), (await functions())[0]], ["inuse_space", "all", "fill_cache"]);
  },

  async the_controls_agree_with_the_graph_after_leaving_and_coming_back() {
    await page.open("series.html");
    await page.click("#option-lines");
    await page.search("swing");
    await page.visit("about:blank");
    await page.back();
    assert.ok((await ticked()).includes("option-lines"));
    assert.equal(await searchText(), "swing");
    assert.deepEqual(await page.texts(`${BOX}.found`), ["swing series.c:16"]);

    // The whole word is one step.
    await page.back();
    assert.deepEqual([await searchText(), await page.texts(`${BOX}.found`)], ["", []]);
    await page.back();
    assert.ok(!(await ticked()).includes("option-lines"));
    assert.equal(await page.width(BOX, "series.c"), 0);
  },

  async the_zoom_outlasts_a_change_of_grouping() {
    await page.open("series.html");
    await page.click(BOX, "swing");
    await page.click("#option-lines");
    assert.equal(await zoomed(), "swing series.c:16");
    assert.equal(await page.text("#neighbours .chosen-name"), "swing series.c:16");
  },

  async the_keyboard_zooms_and_keeps_its_focus() {
    await page.open("series.html");
    await tabTo(BOX);
    for (let depth = 0; depth < 10 && !(await hasFocus(BOX, "fill_cache")); depth++) await page.press("ArrowDown");
    await page.press("ArrowRight", "Enter");
    assert.equal(await zoomed(), "swing");
    assert.ok(await hasFocus(BOX, "swing"));

    await page.press("/", ..."main");
    assert.equal(await searchText(), "main");
    await page.press("Escape");
    assert.deepEqual([await searchText(), await zoomed(), await hasFocus("#search")], ["", "swing", true]);

    await tabTo(BOX);
    await page.press("ArrowUp", " ");
    assert.equal(await zoomed(), "main");
    await page.press("Escape");
    assert.equal(await zoomed(), "all");
    assert.ok(await hasFocus(BOX, "main"));
    await page.press("Enter");
    await tabTo("#reset", "Shift+Tab");
    await page.press("Enter");
    assert.deepEqual([await zoomed(), await hasFocus("#reset")], ["all", true]);
  },

  async the_keyboard_chooses_rows_and_keeps_its_focus() {
    await page.open("service.html");
    await tabTo("#processes tr");
    await page.press("ArrowDown", "Enter");
    assert.ok(await hasFocus("#processes [aria-selected]", "orders"));
    await page.press("Home", "Enter");
    await tabTo("#sort-flat");
    await page.press("Enter", "Enter");
    assert.ok(await hasFocus("#sort-flat"));

    await tabTo("#functions tbody tr");
    await page.press("ArrowDown", "Enter");
    assert.ok(await hasFocus("#functions [aria-selected]", "open_session"));
    await tabTo("#callers tr");
    for (let depth = 0; depth < 10 && (await page.texts("#callers")).length > 0; depth++) {
      const caller = await page.query("#callers tr:focus td", "", ([cell]) => cell.title);
      await page.press("Enter");
      assert.equal(await page.text("#neighbours .chosen-name"), caller);
    }
    assert.ok(await hasFocus("#callees tr"));
  },
};
