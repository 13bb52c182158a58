// Lays out nested frames from the inside out: to its parent, a frame is one large box with ports.

import { arrangeLayers } from "./layers.js";

const PADDING = 12;
const HEADER = 28;

/** Sets `x y width height` on frames and boxes, and `points` on edges. Boxes come with their size. */
export function layOut({ root, frames, edges }, down) {
  const turn = (a, b) => (down ? [b, a] : [a, b]);
  for (const frame of [root, ...frames]) frame.wires = new Map();
  const legs = edges.map(addLegs);

  function measure(frame) {
    for (const item of frame.items) {
      if (item.items) measure(item);
      else [item.length, item.breadth] = turn(item.width, item.height);
    }
    const inner = (frame.inner = arrangeLayers(frame.items, frame.wires, down ? 28 : 54));
    const [width, height] = turn(inner.length, inner.breadth);
    const [side, top] = frame.parent ? [PADDING, HEADER] : [0, 0];
    frame.width = Math.max(width + 2 * side, frame.narrowest ?? 0);
    frame.height = height + top + side;
    frame.inset = [(frame.width - width) / 2, top];
    [frame.length, frame.breadth] = turn(frame.width, frame.height);
    const across = turn(...frame.inset)[1];
    frame.inlets = new Map();
    frame.outlets = new Map();
    for (const [key, wire] of frame.wires) {
      if (!wire.source) frame.inlets.set(key, across + wire.slots[0].v);
      if (wire.leaves) frame.outlets.set(key, across + wire.slots.at(-1).v);
    }
  }

  function onPage(frame, [u, v]) {
    const [x, y] = turn(u, v);
    return [frame.x + frame.inset[0] + x, frame.y + frame.inset[1] + y];
  }

  function place(frame) {
    for (const item of frame.items) {
      [item.x, item.y] = onPage(frame, [item.u, item.v]);
      if (item.items) place(item);
    }
  }

  measure(root);
  root.x = root.y = 0;
  place(root);
  edges.forEach((edge, index) => {
    const corners = ([frame, target]) => frame.inner.way(edge.from, target).map((point) => onPage(frame, point));
    edge.points = legs[index].flatMap(corners);
  });
}

/** An edge climbs out of frames, crosses the one that holds both ends, and descends into others. */
function addLegs({ from, to }) {
  const lineage = (item) => (item.parent ? [...lineage(item.parent), item] : [item]);
  const [up, down] = [lineage(from), lineage(to)];
  const split = up.findIndex((item, depth) => item !== down[depth]);
  const leg = (frame, source, target) => {
    if (!frame.wires.has(from)) frame.wires.set(from, { source, targets: [], leaves: false });
    const wire = frame.wires.get(from);
    if (!target) wire.leaves = true;
    else if (!wire.targets.includes(target)) wire.targets.push(target);
    return [frame, target];
  };
  return [
    ...up.slice(split + 1).reverse().map((item) => leg(item.parent, item, null)),
    leg(up[split].parent, up[split], down[split]),
    ...down.slice(split + 1).map((item) => leg(item.parent, null, item)),
  ];
}

/** An SVG path through an edge's corners, with an S-bend wherever it moves across. */
export function pathOf(points, down) {
  const pieces = points.slice(1).map(([x, y], index) => {
    const [x0, y0] = points[index];
    if (down ? x === x0 : y === y0) return `L${x} ${y}`;
    const [mx, my] = [(x0 + x) / 2, (y0 + y) / 2];
    return down ? `C${x0} ${my} ${x} ${my} ${x} ${y}` : `C${mx} ${y0} ${mx} ${y} ${x} ${y}`;
  });
  return `M${points[0].join(" ")}${pieces.join("")}`;
}
