// Gives the boxes in sight the room that they need, by the plans that Python made for their groups.
// views/tape/layout.py does the same sums, and explains them.

const [PADDING, HEADER, AROUND_BOX, LANE, GAPS] = [12, 28, 9, 8, [54, 28]];

/** A place is a box, or with `children` a frame. */
export function fold(scene, unfolded) {
  const open = new Set([0, ...unfolded]);
  const [frames, boxes, boxOf, edges] = [[], [], [], new Map()];
  function add(index, parent, number) {
    const item = scene.items[index];
    const place = { item, parent, number, depth: parent ? parent.depth + 1 : 0, column: parent?.columns[number], u: 0, v: 0 };
    if (!open.has(index)) return boxes.push((boxOf[index] = place)), place;
    if (parent) frames.push(place);
    [place.columns, place.gaps, place.planned] = scene.plans[item.plan];
    Object.assign(place, { lanes: new Map(), tracks: new Map() });
    place.children = item.children.map((child, number) => add(child, place, number));
    return place;
  }
  const root = add(0, null, 0);
  boxes.sort((a, b) => a.item.face - b.item.face);
  for (const item of scene.items) boxOf[item.index] ??= boxOf[item.parent];
  const keyOf = (source, user) => boxOf[source].item.index * scene.items.length + boxOf[user].item.index;
  for (const node of scene.nodes) {
    for (const source of node.inputs) {
      const [from, to, key] = [boxOf[source], boxOf[node.index], keyOf(source, node.index)];
      if (from !== to && !edges.has(key)) edges.set(key, { from, to, born: node.born, legs: legsOf(source, from, to) });
    }
  }
  return { root, frames, boxes, boxOf, edges: [...edges.values()], edgeOf: (source, user) => edges.get(keyOf(source, user)) };
}

const range = (first, stop) => Array.from({ length: Math.max(stop - first, 0) }, (_, index) => first + index);

function legsOf(source, box, end) {
  const [head, tail] = [[], []];
  let start = box;
  while (start.parent !== end.parent) {
    if (start.depth >= end.depth) {
      head.push([start, start.number, range(start.column + 1, start.parent.gaps.length)]);
      start = start.parent;
    } else {
      tail.push([end, end.parent.item.inlets[source], range(0, end.column).reverse()]);
      end = end.parent;
    }
  }
  head.push([start, start.number, range(start.column + 1, end.column)]);
  tail.push([end, 0, []]);
  for (const [{ parent }, wire, columns] of [...head, ...tail]) {
    if (columns.length) parent.lanes.set(wire, [...new Set(parent.lanes.get(wire)).add(box)]);
    for (const column of columns) parent.tracks.set(`${column},${wire}`, wire);
  }
  return [head, tail];
}

/** Sets `x y width height` on frames and boxes, and `points` on edges. */
export function arrange(scene, { root, frames, boxes, edges }, down) {
  const turned = (a, b) => (down ? [b, a] : [a, b]);

  function measure(frame) {
    if (!frame.children) {
      [frame.length, frame.breadth] = turned(frame.item.width, scene.box_height);
      return (frame.axis = frame.breadth / 2);
    }
    const [lengths, low, high] = [0, Infinity, -Infinity].map((x) => frame.gaps.map(() => x));
    const cells = new Map([...frame.tracks].map(([cell, wire]) => [cell, Array(2).fill((frame.lanes.get(wire).length * LANE) / 2)]));
    for (const child of frame.children) {
      measure(child);
      lengths[child.column] = Math.max(lengths[child.column], child.length);
      cells.set(`${child.column},${child.number}`, [child.axis + AROUND_BOX, child.breadth - child.axis + AROUND_BOX]);
    }
    frame.found = new Map();
    for (const [side, track] of frame.planned) {
      const used = track.filter((cell) => cells.has(`${cell}`)).map((cell) => [cell[0], ...cells.get(`${cell}`)]);
      const v = side * Math.max(0, ...used.map(([c, above, below]) => (side > 0 ? high[c] + above : below - low[c])));
      for (const cell of track) frame.found.set(`${cell}`, v);
      for (const [c, above, below] of used) [low[c], high[c]] = [Math.min(low[c], v - above), Math.max(high[c], v + below)];
    }
    const [padding, header] = frame.parent ? [PADDING, HEADER - PADDING] : [0, 0];
    const sizes = lengths.map((length, column) => length + frame.gaps[column] * GAPS[Number(down)]);
    const [top, bottom] = [Math.min(0, ...low), Math.max(0, ...high)];
    const [width] = turned(sizes.reduce((sum, size) => sum + size) + 2 * padding, bottom - top + padding / 2);
    const spare = Math.max(frame.item.frame_width - width, 0);
    const [before, after] = [turned(spare / 2, header), turned(spare / 2, 0)];
    let u = padding + before[0];
    frame.spans = sizes.map((size, column) => [u, (u += size) - size + lengths[column]]);
    frame.axis = before[1] + padding / 4 - top;
    [frame.length, frame.breadth] = [u + padding + after[0], frame.axis + bottom + padding / 4 + after[1]];
  }

  measure(root);
  for (const frame of [root, ...frames]) {
    for (const child of frame.children) {
      const [start, end] = frame.spans[child.column];
      child.u = frame.u + start + (end - start - child.length) * (child.item.born < 0 ? 1 : 0.5);
      child.v = frame.v + frame.axis + frame.found.get(`${child.column},${child.number}`) - child.axis;
    }
  }
  for (const place of [root, ...frames, ...boxes]) {
    [place.x, place.y, place.width, place.height] = [...turned(place.u, place.v), ...turned(place.length, place.breadth)];
  }
  for (const edge of edges) {
    edge.points = [edge.from, edge.to].flatMap((box, isTail) => {
      const ordered = (list) => (isTail ? [...list].reverse() : list);
      const points = [[box.u + (isTail ? 0 : box.length), box.v + box.axis]];
      for (const [{ parent: frame, column: own }, wire, columns] of edge.legs[isTail]) {
        points.push([frame.u + frame.spans[own][1 - isTail], points.at(-1)[1]]);
        for (const column of columns) {
          const lanes = frame.lanes.get(wire);
          const v = frame.v + frame.axis + frame.found.get(`${column},${wire}`) + (lanes.indexOf(edge.from) - (lanes.length - 1) / 2) * LANE;
          points.push(...ordered(frame.spans[column]).map((u) => [frame.u + u, v]));
        }
      }
      return ordered(points).map(([u, v]) => turned(u, v));
    });
  }
}
