// Places one frame's items in layers, in the manner of Sugiyama, Tagawa and Toda.
//
// `u` runs with the arrows and `v` across them. A wire is one box's value on its way to all its
// users: { source, targets, leaves }. It has no source if it comes in from outside the frame. Where
// it crosses a layer it takes a slot of no breadth there, which all its users share.

const BETWEEN_BOXES = 18;
const BETWEEN_WIRES = 11;

/** Sets `u` and `v` on the items. Returns the size, and the ways of the wires. */
export function arrangeLayers(items, wires, gap) {
  const count = rank(items, wires);
  // The first and the last layer hold only the wires that enter and leave.
  const layers = Array.from({ length: count + 2 }, () => ({ slots: [], length: 0 }));
  const addSlot = (layer, item) => {
    const slot = { layer, item, breadth: item?.breadth ?? 0, before: [], after: [] };
    layers[layer].slots.push(slot);
    layers[layer].length = Math.max(layers[layer].length, item?.length ?? 0);
    return slot;
  };
  for (const item of items) item.slot = addSlot(item.rank, item);
  for (const [key, wire] of wires) thread(key, wire, count + 1, addSlot);

  untangle(layers);
  const breadth = straighten(layers);
  let u = 0;
  layers.forEach((layer, index) => {
    layer.start = u;
    layer.end = u + layer.length;
    const isOuter = index === 0 || index === count;
    const bends = index ? layers[count + 1].slots.length : layer.slots.flatMap((slot) => slot.after).length;
    u = layer.end + (!isOuter ? gap : bends > 1 ? gap / 2 : 0);
    for (const { item, v } of layer.slots) {
      if (!item) continue;
      item.u = layer.start + (layer.length - item.length) * (item.leaf ? 1 : item.items ? 0 : 0.5);
      item.v = v;
    }
  });
  const length = layers[count + 1].start;
  return { length, breadth, way: (key, target) => way(layers, key, wires.get(key), target) };
}

/** Each item goes after its inputs, and then as near to its users as pays. */
function rank(items, wires) {
  const links = new Map(items.map((item) => [item, { inputs: [], users: [] }]));
  for (const { source, targets } of wires.values()) {
    for (const target of source ? targets : []) {
      links.get(target).inputs.push(source);
      links.get(source).users.push(target);
    }
  }
  for (const item of items) item.rank = 0;
  for (const item of items) item.rank = 1 + Math.max(0, ...links.get(item).inputs.map((x) => x.rank));
  // Of two inputs, the one with the longer history is the main chain, and is kept straight.
  const entered = new Set([...wires.values()].flatMap((wire) => (wire.source ? [] : wire.targets)));
  for (const item of items) item.depth = 1 + Math.max(entered.has(item) ? 50 : 0, ...links.get(item).inputs.map((x) => x.depth));
  const count = Math.max(0, ...items.map((item) => item.rank));
  const settled = new Set(); // Those that could not slide along with their inputs.
  for (const item of items) {
    const { inputs, users } = links.get(item);
    const held = inputs.some((x) => settled.has(x) || links.get(x).users.length > 1);
    if ((held && inputs.length > users.length) || item.group?.kind === "lane") settled.add(item);
  }
  for (const item of [...items].reverse()) {
    const { users } = links.get(item);
    if (users.length && !settled.has(item)) item.rank = Math.max(item.rank, Math.min(...users.map((x) => x.rank)) - 1);
  }
  return count;
}

/** Gives a wire its slots, and joins neighbouring ones. */
function thread(key, wire, lastLayer, addSlot) {
  const first = wire.source?.rank ?? 0;
  const last = wire.leaves ? lastLayer : Math.max(...wire.targets.map((target) => target.rank)) - 1;
  const join = (a, b) => {
    const shift = portOf(a, "outlets", key) - portOf(b, "inlets", key);
    const weight = a.item?.leaf ? 0 : a.item && b.item ? 1 : 0.5;
    a.after.push({ slot: b, shift: -shift, weight });
    b.before.push({ slot: a, shift, weight: weight && weight + (a.item?.depth ?? 0) / 1e4 });
  };
  wire.slots = [wire.source?.slot ?? addSlot(0)];
  for (let layer = first + 1; layer <= last; layer++) {
    wire.slots.push(addSlot(layer));
    join(wire.slots.at(-2), wire.slots.at(-1));
  }
  for (const target of wire.targets) join(wire.slots[Math.max(target.rank - 1 - first, 0)], target.slot);
}

/** Where a wire meets a slot, measured from the slot's side. A box has one port, in the middle. */
function portOf(slot, side, key) {
  return slot.item?.[side]?.get(key) ?? slot.breadth / 2;
}

/** Sorts each layer by where its neighbours are, which removes most crossings. */
function untangle(layers) {
  const spread = ({ slots }) => {
    let v = -slots.reduce((sum, slot) => sum + slot.breadth + BETWEEN_BOXES, 0) / 2;
    for (const slot of slots) [slot.v, v] = [v, v + slot.breadth + BETWEEN_BOXES];
  };
  for (const layer of layers) {
    // Leaves start on one side, so that a chain with a weight at each link stays straight.
    layer.slots.sort((a, b) => !!b.item?.leaf - !!a.item?.leaf);
    spread(layer);
  }
  for (let sweep = 0; sweep < 7; sweep++) {
    const side = sweep % 2 ? "before" : "after";
    for (const layer of sweep % 2 ? layers : [...layers].reverse()) {
      if (layer.slots.some((slot) => slot.item?.group?.kind === "lane")) continue;
      const movable = layer.slots.filter((slot) => slot[side].length);
      for (const slot of movable) slot.middle = mean(slot[side].map((x) => x.slot.v + x.shift)) + slot.breadth / 2;
      movable.sort((a, b) => Math.round(a.middle - b.middle));
      layer.slots = layer.slots.map((slot) => (slot[side].length ? movable.shift() : slot));
      spread(layer);
    }
  }
}

function mean(numbers) {
  return numbers.reduce((sum, x) => sum + x, 0) / numbers.length;
}

/** Moves slots across until the wires are as straight as the order allows. Returns the breadth. */
function straighten(layers) {
  const pull = (slot, links) => {
    const most = Math.max(...links.map((link) => link.weight));
    const wishes = links.filter((link) => link.weight === most).map((link) => link.slot.v + link.shift);
    return { wish: mean(wishes), weight: most ** 10 + 1e-5 };
  };
  const stay = (slot, weight) => ({ wish: slot.v, weight });
  const forward = (slot) => (slot.before.some((x) => x.weight) ? pull(slot, slot.before) : stay(slot, slot.item && !slot.item.leaf ? 0.1 : 1e-5));
  const backward = (slot) => (slot.after.length ? pull(slot, slot.after) : stay(slot, 1e-5));
  const reversed = [...layers].reverse();
  for (let sweep = 0; sweep < 4; sweep++) {
    for (const layer of reversed) pack(layer.slots, backward);
    for (const layer of layers) pack(layer.slots, forward);
  }
  const isLoose = (slot) => slot.after.length && !slot.before.some((x) => x.weight) && (!slot.item || slot.item.leaf);
  for (const layer of reversed) pack(layer.slots, (slot) => (isLoose(slot) ? backward(slot) : stay(slot, 1e3)));

  const slots = layers.flatMap((layer) => layer.slots);
  const low = slots.reduce((least, slot) => Math.min(least, slot.v), Infinity);
  for (const slot of slots) slot.v = Math.round(slot.v - low);
  return slots.reduce((most, slot) => Math.max(most, slot.v + slot.breadth), 0);
}

/** As near to their wishes as slots can be without overlapping: neighbours that clash move as one. */
function pack(slots, wishOf) {
  const blocks = [];
  let offset = 0;
  slots.forEach((slot, index) => {
    const previous = slots[index - 1];
    if (previous) offset += previous.breadth + (previous.item && slot.item ? BETWEEN_BOXES : BETWEEN_WIRES);
    slot.offset = offset;
    const { wish, weight } = wishOf(slot);
    let block = { first: index, wish: wish - offset, weight };
    while (blocks.length && blocks.at(-1).wish > block.wish) {
      const other = blocks.pop();
      const both = other.weight + block.weight;
      block = { first: other.first, wish: (other.wish * other.weight + block.wish * block.weight) / both, weight: both };
    }
    blocks.push(block);
  });
  blocks.forEach((block, index) => {
    for (const slot of slots.slice(block.first, blocks[index + 1]?.first)) slot.v = block.wish + slot.offset;
  });
}

/** The [u, v] corners of a wire, up to `target`, or without one, up to where it leaves the frame. */
function way(layers, key, { source, slots }, target) {
  const points = [];
  for (const slot of slots) {
    if (target && slot !== slots[0] && slot.layer >= target.rank) break;
    const v = slot.v + portOf(slot, "outlets", key);
    points.push([slot.item ? source.u + source.length : layers[slot.layer].start, v], [layers[slot.layer].end, v]);
  }
  if (!target) return points;
  const v = target.v + portOf(target.slot, "inlets", key);
  return [...points, [layers[target.rank].start, v], [target.u, v]];
}
