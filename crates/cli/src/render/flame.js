// Zoom and search for the SVG flame graph. It reads everything from the picture, whose first box is the whole.
const boxes = [...document.querySelectorAll("g")].map((group) => {
  const [title, rect, text] = group.children;
  const [x, y, width] = ["x", "y", "width"].map((name) => Number(rect.getAttribute(name)));
  return { group, rect, text, x, y, width, name: title.textContent.replace(/ \([^(]*\)$/, "") };
});
const whole = boxes[0];
const slack = 0.01;

function zoom(target) {
  const scale = whole.width / target.width;
  for (const box of boxes) {
    const start = Math.max(box.x, target.x);
    const overlap = Math.min(box.x + box.width, target.x + target.width) - start;
    box.group.style.display = overlap > slack ? "" : "none";
    if (overlap <= slack) continue;
    const x = whole.x + (start - target.x) * scale;
    const room = Math.floor((overlap * scale - 5) / characterWidth);
    box.rect.setAttribute("x", x);
    box.rect.setAttribute("width", overlap * scale);
    box.text.setAttribute("x", x + 3);
    box.text.textContent = room < 3 ? "" : box.name.length > room ? box.name.slice(0, room - 1) + "…" : box.name;
  }
}

const button = document.getElementById("search");

function search(text) {
  let covered = 0;
  let end = 0;
  for (const box of [...boxes].sort((left, right) => left.x - right.x)) {
    const found = text !== "" && box.name.toLowerCase().includes(text.toLowerCase());
    box.group.classList.toggle("found", found);
    if (!found) continue;
    covered += Math.max(0, box.x + box.width - Math.max(box.x, end));
    end = Math.max(end, box.x + box.width);
  }
  button.textContent = text === "" ? "Search" : `Found ${((100 * covered) / whole.width).toFixed(1)}%`;
}

for (const box of boxes) box.group.addEventListener("click", () => zoom(box));
button.addEventListener("click", () => search(prompt("Find functions whose name has:") ?? ""));
if (whole) search("");
