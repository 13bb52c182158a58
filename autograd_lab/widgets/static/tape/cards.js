// Paints one box at one step, and the key to its colours.

import { h, key, replace, tint } from "../shared.js";
import { heatMap } from "./heat.js";
import { stateAt } from "./scene.js";

const colourOf = ([hue, strength]) => tint(`var(--al-${hue})`, strength);

export function makeCard(box, unfold) {
  const { index, kind, title, born, children } = box.item;
  box.parts = { value: h("div", { class: "al-card-value" }), gradient: h("div", { class: "al-card-gradient" }), badge: h("span", { class: "al-badge" }) };
  const opener = children && h("button", { class: "al-fold", tabindex: -1, title: "Unfold", "aria-label": `Unfold ${title}`, onclick: unfold }, "+");
  const look = children ? "al-folded" : born < 0 ? `al-leaf al-leaf-${kind}` : "";
  return h("div", { class: `al-card ${look}`, "data-item": index, title, ondblclick: children && unfold },
    h("div", { class: "al-card-title" }, opener, h("span", {}, title)), Object.values(box.parts));
}

/** `known` is the last step whose results may show. `asked` tells which line the student predicts. */
export function fillCard(scene, box, { known, asked, colouring, details }) {
  const { item, parts, element } = box;
  const { face, value, isBorn, text, gradient, mark, badge } = stateAt(scene, item, known);
  const [heat, gradientHeat] = [isBorn && details(value)?.[1], gradient && details(gradient)?.[1]];
  // Drawing heat maps is slow, so a box is left alone until something on it changes.
  const state = [isBorn, !heat, !gradientHeat, text, gradient?.index, mark, badge, asked, colouring, item.born <= known].join();
  if (state === box.state) return;
  box.state = state;

  replace(parts.value, asked === "value" ? "?" : isBorn && [h("span", {}, value.text), heat && heatMap(heat)]);
  replace(parts.gradient, asked === "gradient" ? "∇ ?" : [h("span", {}, text), gradientHeat && heatMap(gradientHeat)]);
  parts.gradient.classList.toggle("al-partial", !gradient);
  parts.gradient.classList.toggle("al-none", Boolean(face.no_gradient));
  const labels = { dtype: value["dtype.name"], arithmetic: item.arithmetic, memory: item.memory };
  const facts = { ...labels, gradient: gradient?.shade, trouble: mark };
  parts.badge.className = `al-badge ${mark ? `al-${mark}` : ""}`;
  parts.badge.textContent = badge || (labels[colouring] ?? (item.children ? item.about : ""));
  element.classList.toggle("al-unborn", item.born > known && !asked);
  const fill = scene.colourings[colouring][1][facts[colouring]];
  element.style.background = fill ? colourOf(fill) : "";
}

export function legend(scene, colouring) {
  const [, , entries, total] = scene.colourings[colouring];
  const keys = entries.map(([text, fill]) => key(colourOf(fill), text));
  if (total) keys.push(h("span", { class: "al-muted" }, total));
  return keys.length ? keys : [h("span", { class: "al-value al-mono" }, "value"), scene.passes.length > 0 && h("span", { class: "al-gradient al-mono" }, "∇ gradient")];
}
