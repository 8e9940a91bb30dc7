// The flame graph. Only boxes at least a pixel wide are made, so zooming brings out the rest.

const rowHeight = 18;

function changeColour({ net, size }) {
  const strength = (0.6 * Math.abs(net)) / (size || 1);
  const full = net < 0 ? [44, 112, 200] : [214, 64, 48];
  return `rgb(${[243, 241, 238].map((paper, at) => Math.round(paper + (full[at] - paper) * strength)).join(" ")})`;
}

function drawFlame({ view, root, zoomed, matches }, onChoose) {
  const flame = byId("flame");
  const pixels = flame.clientWidth || 1200;
  const boxes = document.createDocumentFragment();
  let deepest = 0;

  function add(node, depth, left, width, isOuter) {
    const title = `${node.entry.name} (${view.show(node.net)}, ${showShare(node.size, root.size)})`;
    const box = element("div", { title }, width * pixels > 24 ? node.entry.short : "");
    box.classList.toggle("outer", isOuter);
    box.classList.toggle("found", node !== root && Boolean(matches?.(node.entry)));
    const background = data.isChange ? changeColour(node) : node.entry.colour;
    Object.assign(box.style, { top: `${depth * rowHeight}px`, left: `${100 * left}%`, width: `${100 * width}%`, background });
    box.onclick = () => onChoose(node);
    box.onmouseenter = () => (byId("pointed").textContent = title);
    boxes.append(box);
    deepest = Math.max(deepest, depth);
  }

  const outer = [];
  for (let node = zoomed.parent; node; node = node.parent) outer.push(node);
  outer.reverse().forEach((node, depth) => add(node, depth, 0, 1, true));
  const pending = root.size ? [[zoomed, outer.length, 0]] : [];
  while (pending.length) {
    let [node, depth, left] = pending.pop();
    add(node, depth, left, node.size / zoomed.size, false);
    for (const child of [...node.children.values()].sort((a, b) => b.size - a.size)) {
      const width = child.size / zoomed.size;
      if (width * pixels < 1) break;
      pending.push([child, depth + 1, left]);
      left += width;
    }
  }
  flame.replaceChildren(root.size ? boxes : `Nothing to show under ${view.type.name}.`);
  flame.style.height = `${(deepest + 1) * rowHeight}px`;
  byId("reset").hidden = zoomed === root;
  byId("flame-hint").textContent = `${data.isChange ? "Red grew and blue shrank. " : ""}Click a box to zoom.`;
  return outer.length * rowHeight;
}

