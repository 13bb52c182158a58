// What one box says at one step, and its colour.

import { h, key, replace, tint } from "../shared.js";
import { heatMap } from "./heat.js";

const CHARACTER = 7.25; // Of a 12-pixel monospaced font.
const MOST_CHARACTERS = 32;
const DTYPES = { float64: "yellow", float32: "sky", float16: "orange", bfloat16: "green" };
const TROUBLE = { // Worst first.
  made: [tint("var(--al-overflow)", 0.3), "inf or NaN begins"],
  flushed: [tint("var(--al-underflow)", 0.3), "underflows to 0"],
  carried: [tint("var(--al-overflow)", 0.1), "carried on"],
};

export function heldAt(entries, step) {
  return entries.filter((entry) => entry.from <= step && step < (entry.until ?? Infinity));
}

function worstMark(marks, step) {
  const held = heldAt(marks, step);
  return Object.keys(TROUBLE).map((kind) => held.find((mark) => mark.kind === kind)).find(Boolean);
}

/** A node's gradient at a step: `{ value, pass }` once it is complete, and the `parts` until then. */
export function gradientAt(scene, node, step) {
  const held = heldAt(node.grads, step);
  const whole = held.findLast((entry) => !entry.partial);
  if (whole) return { value: scene.values[whole.value], pass: scene.passes[whole.pass] };
  return { parts: held.map((entry) => scene.values[entry.value]) };
}

export function opCount(group) {
  return group.ops === 1 ? "1 op" : group.ops ? `${group.ops.toLocaleString("en")} ops` : "";
}

export function textWidth(characters) {
  return Math.ceil(Math.min(characters, MOST_CHARACTERS) * CHARACTER);
}

/** Makes a box's element, wide enough for all that it will ever say. */
export function makeCard(scene, box, unfold) {
  const node = scene.nodes[box.face];
  const title = box.group?.label ?? node.title;
  const needs = (value, text) => text.length + (value.brief ? 4 : 0);
  const value = scene.values[node.value];
  const gradients = node.grads.slice(-50).map(({ value: id, partial }) => {
    const gradient = scene.values[id];
    return 2 + needs(gradient, gradient.brief ?? gradient.text) + (partial && !gradient.shape ? 4 : 0);
  });
  box.leaf = box.born === undefined;
  box.width = 22 + textWidth(Math.max(title.length + (box.group ? 3 : 0), needs(value, value.text), 6, ...gradients));
  box.height = node.grads.length || scene.passes.length ? 60 : 44;
  box.parts = { value: h("div", { class: "al-card-value" }), gradient: h("div", { class: "al-card-gradient" }), badge: h("span", { class: "al-badge" }) };
  const opener = box.group && h("button", { class: "al-fold", tabindex: -1, title: "Unfold", "aria-label": `Unfold ${title}`, onclick: unfold }, "+");
  const kind = box.group ? "al-folded" : box.leaf ? `al-leaf al-leaf-${node.op}` : "";
  return h("div", { class: `al-card ${kind}`, "data-key": box.key, title, ondblclick: box.group && unfold },
    h("div", { class: "al-card-title" }, opener, h("span", {}, title)), Object.values(box.parts));
}

/** `known` is the last step whose results may show. `asked` tells which line the student predicts. */
export function fillCard(scene, box, { known, asked, colouring, details }) {
  const node = scene.nodes[box.face];
  const value = scene.values[node.value];
  const isBorn = node.born <= known;
  const gradient = gradientAt(scene, node, known);
  const mark = worstMark(box.marks, known);
  const [heat, gradientHeat] = [isBorn && details(value)?.heat, gradient.value && details(gradient.value)?.heat];
  // Drawing heat maps is slow, so a box is left alone until something on it changes.
  const state = [isBorn, !heat, !gradientHeat, gradient.value?.id, gradient.parts?.length, mark?.from, asked, colouring, box.group?.blame?.from <= known, (box.born ?? 0) <= known].join();
  if (state === box.state) return;
  box.state = state;

  replace(box.parts.value, asked === "value" ? "?" : isBorn && [h("span", {}, value.text), heat && heatMap(heat)]);
  let said = gradient.value && (gradient.value.brief ?? gradient.value.text);
  if (gradient.parts?.length) {
    const [count, terms] = [gradient.parts.length, gradient.parts.map((part) => part.text).join(" + ")];
    const short = value.shape ? "" : count === 1 ? `${terms} + …` : terms;
    said = short && textWidth(short.length + 2) <= box.width - 22 ? short : count === 1 ? "1 part" : `${count} parts`;
  }
  if (asked === "gradient") said = "?";
  replace(box.parts.gradient, said && [h("span", {}, `∇ ${said}`), gradientHeat && heatMap(gradientHeat)]);
  box.parts.gradient.classList.toggle("al-partial", !gradient.value);
  const blame = box.group?.blame?.from <= known ? box.group.blame.text : null;
  const badge = blame ?? mark?.badge ?? (colouring === "dtype" ? value.dtype : box.group ? opCount(box.group) : "");
  box.parts.badge.className = `al-badge ${blame ? "al-made" : mark ? `al-${mark.kind}` : ""}`;
  replace(box.parts.badge, mark?.pass !== undefined && "∇ ", badge || null);
  box.element.classList.toggle("al-unborn", (box.born ?? 0) > known && !asked);
  box.element.style.background = colourOf(scene, colouring, value, gradient.value, mark) ?? "";
}

function dtypeColour(name) {
  return tint(`var(--al-${DTYPES[name] ?? (/^(u?int|bool)/.test(name) ? "line" : "purple")})`, 0.24);
}

function sizeColour(share) {
  return tint("var(--al-orange)", 0.03 + 0.37 * share);
}

function colourOf(scene, colouring, value, gradient, mark) {
  if (colouring === "dtype") return dtypeColour(value.dtype);
  if (colouring === "trouble") return mark && TROUBLE[mark.kind][0];
  if (colouring !== "gradient" || !gradient) return null;
  if (!gradient.size) return TROUBLE[gradient.size === 0 ? "flushed" : "made"][0];
  const [low, high] = scene.gradient_decades;
  return sizeColour((Math.log10(gradient.size) - low) / (high - low));
}

export function legend(scene, colouring) {
  if (colouring === "trouble") return Object.values(TROUBLE).map(([colour, text]) => key(colour, text));
  if (colouring === "dtype") {
    const names = new Set(scene.nodes.map((node) => scene.values[node.value].dtype));
    return [...names].sort().map((name) => key(dtypeColour(name), name));
  }
  if (colouring === "gradient") {
    const [low, high] = scene.gradient_decades;
    const ramp = h("span", { class: "al-swatch al-ramp", style: `background: linear-gradient(to right, ${sizeColour(0)}, ${sizeColour(1)})` });
    return [key(TROUBLE.flushed[0], "0"), h("span", { class: "al-key" }, `1e${low}`, ramp, `1e${high}`), key(TROUBLE.made[0], "inf, NaN")];
  }
  return [h("span", { class: "al-value al-mono" }, "value"), scene.passes.length > 0 && h("span", { class: "al-gradient al-mono" }, "∇ gradient")];
}
