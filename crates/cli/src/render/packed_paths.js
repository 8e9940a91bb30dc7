// Reads the stacks that packed_paths.rs writes.

/**
 * @param {string} text
 * @returns {Uint32Array[]} The frames of each stack, outermost first.
 */
export function unpackPaths(text) {
  const paths = [];
  let before = new Uint32Array();
  for (const packed of text.split(";").slice(0, -1)) {
    const [shared, ...rest] = packed.split(" ").map((number) => Number.parseInt(number, 36));
    const path = new Uint32Array(shared + rest.length);
    path.set(before.subarray(0, shared));
    path.set(rest, shared);
    paths.push(path);
    before = path;
  }
  return paths;
}
