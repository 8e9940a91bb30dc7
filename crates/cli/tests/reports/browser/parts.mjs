// Readings of the report page's parts, which several tests take.
import * as page from "./reader.mjs";

export const BOX = "#flame button";

export const functions = () => page.texts("#functions tbody .name");

/** The texts of a function's row in the table. */
export const cellsOf = (name) =>
  page.query("#functions tbody tr", name, ([row]) => [...row.cells].map(({ textContent }) => textContent));

/** The label of the box that is zoomed into. It is the outermost that is not faded as a caller. */
export const zoomed = () => page.text(`${BOX}:not(.outer)`);

export const shownType = () => page.text("#types [aria-pressed=true] small");
export const searchText = () => page.query("#search", "", ([field]) => field.value);
export const ticked = () => page.query("#options input:checked", "", (all) => all.map(({ id }) => id));

/** Whether an element looks red or blue. */
export async function hueOf(selector, text) {
  const colour = await page.query(selector, text, ([found]) => {
    const style = getComputedStyle(found.querySelector("rect") ?? found);
    return found instanceof SVGElement ? style.fill : style.backgroundColor;
  });
  const [red, , blue] = colour.match(/[\d.]+/g).map(Number);
  return Math.abs(red - blue) > 40 ? (red > blue ? "red" : "blue") : colour;
}
