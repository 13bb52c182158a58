// Which boxes and frames can be seen, given which groups are unfolded.

export const MOST_BOXES = 600; // As in tracing/view.py.

/** The groups around a node, innermost first, without the root. */
export function enclosing(scene, node) {
  const found = [];
  for (let id = scene.nodes[node].group; id > 0; id = scene.groups[id].parent) found.push(id);
  return found;
}

/**
 * A box is a node or a folded group, and a frame is an unfolded group. A frame's `items` are its
 * boxes and frames, each after those that it depends on. `face` is the node that a box shows.
 */
export function fold(scene, unfolded) {
  const open = new Set(unfolded);
  const root = { key: "root", items: [], parent: null, marks: [] };
  const frames = [];
  const homes = [root]; // For each group: itself as a frame or a box, or the box that hides it.
  scene.groups.forEach((group, id) => {
    if (!id) return;
    const outer = homes[group.parent];
    const item = { key: `g${id}`, id, group, parent: outer, marks: [] };
    if (outer.items && open.has(id)) frames.push(Object.assign(item, { items: [] }));
    else item.face = group.face;
    homes[id] = outer.items ? item : outer;
  });

  const boxes = [];
  const boxOf = scene.nodes.map((node, id) => {
    const home = homes[node.group];
    const box = home.items ? { key: `n${id}`, face: id, parent: home, marks: [] } : home;
    if (box.last === undefined) boxes.push(box);
    for (let item = box; item.parent; item = item.parent) {
      if (item.last === undefined) item.parent.items.push(item);
      item.last = id;
      for (const mark of node.marks) item.marks.push(mark);
      if (node.born >= 0) item.born = Math.min(item.born ?? Infinity, node.born);
    }
    return box;
  });
  for (const frame of [root, ...frames]) frame.items.sort((a, b) => a.last - b.last);

  const edges = new Map();
  scene.nodes.forEach((node, id) => {
    for (const input of node.inputs) {
      const [from, to] = [boxOf[input], boxOf[id]];
      const key = `${from.key} ${to.key}`;
      if (from !== to && !edges.has(key)) edges.set(key, { from, to, born: node.born, sent: [] });
    }
  });
  const edgeOf = (input, user) => edges.get(`${boxOf[input].key} ${boxOf[user].key}`);
  scene.steps.forEach((step, index) => {
    for (const send of step.sends ?? []) edgeOf(send.to, step.node)?.sent.push(index);
  });
  return { root, frames, boxes, boxOf, edges: [...edges.values()], edgeOf };
}

/** The step after `step`, going `way` (1 or -1), that leaves the folded box it is in. */
export function stepOver(scene, folding, step, way, fewest = 0) {
  const boxAt = (index) => folding.boxOf[scene.steps[index]?.node];
  const next = step + way;
  const box = boxAt(next);
  if (!box?.group || box.group.ops < fewest) return next;
  let end = next;
  while (boxAt(end + way) === box && scene.steps[end + way].pass === scene.steps[next].pass) end += way;
  return end;
}
