// Searching the page, and finding a function in a large graph.
import assert from "node:assert/strict";
import { BOX, cellsOf, functions, hueOf, zoomed } from "./parts.mjs";
import * as page from "./reader.mjs";

async function found(text) {
  await page.search(text);
  return page.text("#found");
}

/** Returns how many boxes the page makes during `steps`. */
async function countNewBoxes(steps) {
  await page.evaluate(() => {
    window.newBoxes = 0;
    window.observer?.disconnect();
    window.observer = new MutationObserver((records) => {
      for (const node of records.flatMap(({ addedNodes }) => [...addedNodes])) {
        window.newBoxes += node.querySelectorAll("button").length + Number(node.matches("button"));
      }
    });
    window.observer.observe(document.getElementById("flame"), { childList: true, subtree: true });
  });
  await steps();
  return page.evaluate(() => window.newBoxes);
}

export const searchTests = {
  async a_name_is_found_as_it_is_shown() {
    await page.open("service.html");
    const shown = await page.query(BOX, "::reserve", ([box]) => box.textContent);
    assert.equal(shown, "std::vector<…>::reserve");
    const [, , , cum, share] = await cellsOf(shown);
    for (const text of [shown, "STD::vector<...>::reserve ", "std::vector<…>::reser…", "vector<.*>::reserve$"]) {
      assert.equal(await found(text), `Found in ${cum} (${share})`, text);
      assert.deepEqual(await functions(), [shown]);
    }
  },

  async a_place_is_found_as_it_is_shown() {
    await page.open("ruby.html");
    assert.equal(await page.text("#functions tbody td"), "keep leak.rb:4");
    for (const text of ["leak.rb:4", "keep leak.rb:4", "keep at leak.rb:4"]) {
      assert.match(await found(text), /^Found in ~?48\.0 MiB/, text);
      assert.deepEqual(await page.texts(`${BOX}.found`), ["keep"]);
    }
    assert.match(await found("leak.rb:40"), /^Found in ~?16\.0 MiB/);
    await page.search("String#*");
    assert.deepEqual(await functions(), ["String#*"]);
  },

  async a_search_that_finds_nothing_says_so() {
    await page.open("service.html");
    for (const text of ["nowhere", "operator[", "shop_service.cpp:1"]) {
      assert.equal(await found(text), "No match", text);
      assert.deepEqual(await functions(), []);
    }
    assert.equal(await found("render_receipt"), "No match under inuse_space");
  },

  async matches_come_into_view() {
    for (const width of [1440, 375]) {
      await page.open("large.html", { width, height: 700 });
      await page.click("#functions tr", "step_9");
      const ownZoom = await zoomed();
      for (const name of ["needle", "buried", "scattered"]) {
        await page.search(name);
        assert.ok(await page.isInSight(`${BOX}.found`, name), `${name} at ${width} px`);
        assert.ok(await page.isInSight("#functions tr", name), `the row of ${name} at ${width} px`);
        assert.ok(await page.isInSight("#search"));
      }
      assert.equal(await page.text("#found"), "Found in 64,000 (6.4%)");
      await page.press("Escape");
      assert.equal(await zoomed(), ownZoom);
    }
  },

  async enter_steps_through_the_matches() {
    await page.open("large.html");
    await page.search("needle|buried");
    assert.deepEqual([await page.text("#match-position"), await page.text(`${BOX}.current`)], ["1 of 2", "buried"]);
    await page.press("Enter");
    assert.ok(await page.isInSight(`${BOX}.current`, "needle"));
    await page.press("Enter", "Shift+Enter");
    assert.equal(await page.text("#match-position"), "2 of 2");
    await page.click("#previous-match");
    assert.ok(await page.isInSight(`${BOX}.current`, "buried"));
  },

  async a_clicked_row_brings_its_boxes_and_its_callers_into_view() {
    for (const width of [1440, 375]) {
      await page.open("large.html", { width, height: 700 });
      for (const name of ["needle", "buried"]) {
        await page.click("#functions tr", name);
        assert.ok(await page.isInSight(`${BOX}.chosen`, name), `${name} at ${width} px`);
        assert.ok((await page.width(`${BOX}.chosen`, name)) >= 24);
        assert.ok(await page.isInSight("#callers tr"));
      }
    }
  },

  async typing_does_not_redraw_the_graph() {
    await page.open("large.html");
    const all = (await page.texts(BOX)).length;
    assert.ok(all > 2000, `${all} boxes`);
    await page.click("#search");
    assert.equal(await countNewBoxes(() => page.press(..."group_3")), 0);
    assert.deepEqual(await page.texts(`${BOX}.found`), ["group_3"]);
    // Only a match that is too narrow to see needs new boxes, and then only those around it.
    await page.press("Escape");
    const made = await countNewBoxes(() => page.press(..."needle"));
    assert.ok(made > 0 && made < all / 10, `${made} of ${all} boxes`);
  },

  async a_search_in_a_change_keeps_growth_and_shrinkage_apart() {
    await page.open("change.html");
    assert.equal(await found("cache"), "Found growth of +350 and shrinkage of -600");
    assert.deepEqual(
      [await hueOf(`${BOX}.found`, "cache_new"), await hueOf(`${BOX}.found`, "cache_old")],
      ["red", "blue"],
    );
    assert.notEqual(await hueOf(BOX, "other"), "red");
    assert.deepEqual(await functions(), ["cache_old", "cache_new", "cache_stale", "cache_small"]);
    await page.click("#first button", "Growth");
    assert.deepEqual(await functions(), ["cache_new", "cache_small", "cache_stale", "cache_old"]);
    await page.click("#first button", "Shrinkage");
    await page.reload();
    assert.deepEqual(await functions(), ["cache_old", "cache_stale", "cache_small", "cache_new"]);
  },
};
