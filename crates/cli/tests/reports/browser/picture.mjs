// The SVG of `heapprof flame`.
import assert from "node:assert/strict";
import { hueOf, searchText } from "./parts.mjs";
import * as page from "./reader.mjs";

const isZoomedInto = async (name) => (await page.width("g", name)) > 1170;

export const pictureTests = {
  async the_picture_zooms_and_keeps_its_view_in_the_url() {
    await page.open("series.svg");
    await page.click("g", "swing");
    await page.search("SWING");
    await page.reload();
    assert.ok(await isZoomedInto("swing"));
    assert.equal(await page.width("g", "fill_cache"), 0);
    assert.equal(await page.text("#found"), "Found 39.7%");
    await page.back();
    assert.equal(await isZoomedInto("swing"), false);
  },

  async a_search_in_a_large_picture_gives_the_true_share_and_can_be_reset() {
    await page.open("large.svg");
    await page.search("scattered");
    assert.equal(await page.text("#found"), "Found 6.4%");
    const drawn = await page.query(".found rect", "", (all) =>
      all.reduce((sum, rect) => sum + rect.getBBox().width, 0),
    );
    assert.equal(((100 * drawn) / 1180).toFixed(1), "3.2");

    await page.search("needle");
    assert.equal(await page.text("#found"), "Found under 0.1%");
    assert.ok((await page.width("#found-above-zero", "")) >= 1);
    await page.search("nowhere");
    assert.equal(await page.text("#found"), "No match");

    await page.search("group_3");
    await page.click("g", "group_3");
    assert.ok(await isZoomedInto("group_3"));
    await page.click("#reset");
    assert.deepEqual([await searchText(), await page.text("#found"), await page.texts(".found")], ["", "", []]);
    assert.equal(await isZoomedInto("group_3"), false);
  },

  async a_search_in_the_picture_of_a_change_keeps_growth_and_shrinkage_apart() {
    await page.open("change.svg");
    await page.search("cache");
    assert.equal(await page.text("#found"), "Found 35.0% that grew and 60.0% that shrank");
    assert.deepEqual([await hueOf(".found", "cache_new"), await hueOf(".found", "cache_old")], ["red", "blue"]);
  },

  async pictures_of_markup_and_of_nothing_open() {
    await page.open("markup.svg");
    await page.search("]]>");
    assert.equal(await page.text("#found"), "Found 25.0% that grew and 0.0% that shrank");
    await page.open("empty.svg");
    assert.ok(await page.isInSight("text", "There is nothing to show."));
  },
};
