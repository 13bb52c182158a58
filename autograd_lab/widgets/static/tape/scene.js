// Reads what views/tape/scene.py sent. It has every text and verdict, so the other files only paint.

import { dataOf } from "../shared.js";

export function readScene(model) {
  const scene = dataOf(model);
  for (const [name, table] of Object.entries(scene.tables)) {
    const columns = Object.entries(table);
    scene[name] = columns[0][1].map((_, index) => {
      const record = { index };
      for (const [field, column] of columns) record[field] = column[index];
      return record;
    });
  }
  scene.items = [...scene.groups, ...scene.nodes];
  scene.items.forEach((item, index) => (item.index = index));
  return scene;
}

/** What an item shows at a step. A folded group shows the value and the gradient of its face. */
export function stateAt(scene, item, step) {
  const face = scene.items[item.face];
  const [, text, gradient, backward] = face.gradients.findLast(([start]) => start <= step) ?? [];
  const [, mark, badge, warnings = []] = item.marks.findLast(([start]) => start <= step) ?? [];
  return { face, value: scene.values[face.value], isBorn: face.born <= step, text, gradient: scene.values[gradient], backward, mark, badge, warnings };
}

/** The groups around an item, innermost first, without the root. */
export function enclosing(scene, index) {
  const found = [];
  while ((index = scene.items[index].parent) > 0) found.push(index);
  return found;
}
