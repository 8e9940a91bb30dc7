// Which frames a search finds. The page and the SVG flame graph share it.

/**
 * @typedef {object} Frame
 * @property {string} name The function's whole name.
 * @property {string} short The name as it is shown, without template arguments.
 * @property {string} place As in `app.c:12`, or empty.
 */

/** Text with a file's extension, a line number or an offset in it. */
const PLACE_LIKE = /\.\w|:\d|\+0x/;

/**
 * Returns the patterns that `text` may stand for, the likelier first. Many names, such as `operator()` and `String#*`,
 * would mean something else as a regular expression, so the text is first taken as it stands.
 * @param {string} text
 * @returns {RegExp[]}
 */
function patternsFor(text) {
  // A label that was cut ends in an ellipsis, and a keyboard has only dots for the one in `vector<…>`.
  const shown = text.replace(/(.)…$/, "$1").replaceAll("<...>", "<…>");
  const escaped = shown.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  // Stacks show a frame as `load at app.c:12`, and tables as `load app.c:12`.
  const literal = escaped.replace(/ (at|in) (?=\S+$)/, " (?:$1 )?");
  // Line 4 is not line 42.
  const ending = /:\d+$/.test(text) ? "(?!\\d)" : "";
  const patterns = [new RegExp(literal + ending, "i")];
  try {
    patterns.push(new RegExp(text + ending, "i"));
  } catch {
    // Text such as `operator[` is no regular expression.
  }
  return patterns;
}

/**
 * Returns, for each frame, whether `text` finds it. Places count only if the text looks like one or no name has it.
 * Otherwise a search for `parse` would find all of parser.c.
 * @param {string} text
 * @param {Frame[]} frames
 * @returns {boolean[]}
 */
export function findFrames(text, frames) {
  for (const pattern of patternsFor(text)) {
    const byName = frames.map(({ name, short }) => pattern.test(short) || (name !== short && pattern.test(name)));
    if (byName.includes(true) && !PLACE_LIKE.test(text)) return byName;

    /** @param {Frame} frame */
    const hasPlace = ({ name, short, place }) =>
      place !== "" && [place, `${short} ${place}`, `${name} ${place}`].some((form) => pattern.test(form));
    const found = frames.map((frame, index) => byName[index] || hasPlace(frame));
    if (found.includes(true)) return found;
  }
  return frames.map(() => false);
}
