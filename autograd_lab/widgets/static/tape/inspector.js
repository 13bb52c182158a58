// The panel for the box that was clicked: its source, type, value and gradient.

import { h } from "../shared.js";
import { gradientAt, heldAt } from "./cards.js";
import { heatLegend, sizedHeatMap } from "./heat.js";

const muted = (text) => h("span", { class: "al-muted" }, text);

/** `known` is the last step whose results may show. `tools` has `details(value)`, `canAsk` and `close()`. */
export function inspector(scene, id, known, tools) {
  const node = scene.nodes[id];
  const value = scene.values[node.value];
  const source = scene.sources[node.source];
  const gradient = gradientAt(scene, node, known);
  const shape = value.shape ? `(${value.shape.join(", ")}${value.shape.length === 1 ? "," : ""})` : "()";

  function described(shown, className) {
    if (!shown.brief) return h("code", { class: className }, h("b", {}, shown.exact ?? shown.text));
    const details = tools.details(shown);
    if (!details) return [h("code", { class: className }, shown.brief), h("div", {}, muted(tools.canAsk ? "Its heat map comes when the kernel is free." : "Its heat map was not kept. Run the code again to see it."))];
    const [low, high, mean, zeros, infs, nans] = details.statistics;
    const size = shown.shape.reduce((product, side) => product * side, 1);
    const counts = [[zeros, "zero"], [infs, "inf"], [nans, "NaN"]].filter(([count]) => count);
    const cell = h("div", { class: "al-mono al-cell" });
    return [
      details.heat && sizedHeatMap(shown, details.heat, 150, 96, (text) => (cell.textContent = text)),
      size > infs + nans && [h("div", {}, h("code", { class: className }, `${low} to ${high}`)), h("div", {}, muted("mean "), h("code", {}, mean))],
      counts.length > 0 && h("div", {}, counts.map(([count, what]) => `${count.toLocaleString("en")} ${what}`).join(", "), muted(` of ${size.toLocaleString("en")}`)),
      size > 0 && !details.heat && muted("The values were past the limit of bytes."),
      cell,
    ];
  }

  function missingGradient() {
    if (gradient.parts.length) return `${gradient.parts.length} of its parts so far`;
    if (node.grads.length) return "not yet, at this step";
    if (!/^(b?float|e\d)/.test(value.dtype)) return `none: ${value.dtype} has no gradient`;
    return scene.passes.length ? "none: no backward pass reached it" : "none: there was no backward pass";
  }

  const scale = gradient.pass?.scale;
  const marks = heldAt(node.marks, known).filter((mark) => mark.kind !== "carried" && mark.from < known); // The story has the newest.
  const hasMap = tools.details(value)?.heat;
  return [
    h("header", {}, h("code", { class: "al-title al-grow" }, node.title), h("button", { class: "al-close", "aria-label": "Close", onclick: tools.close }, "×")),
    source && h("div", { class: "al-source" }, muted(`line ${source.lineno}`), h("code", {}, highlighted(source))),
    h("p", {}, h("code", {}, node.op), muted("  shape "), h("code", {}, shape), muted("  dtype "), h("code", {}, value.dtype)),
    marks.map((mark) => h("p", { class: `al-warning al-${mark.kind}` }, mark.pass !== undefined ? "Backward: " : "Forward: ", mark.text)),
    h("div", { class: "al-pair" },
      h("section", { class: "al-inspected-value" }, h("div", { class: "al-muted" }, "value"), node.born <= known ? described(value, "al-value") : muted("not yet, at this step")),
      h("section", { class: "al-inspected-gradient" },
        h("div", { class: "al-muted" }, "gradient", scale && scale !== "1" && ` × ${scale}`),
        gradient.value ? described(gradient.value, "al-gradient") : muted(missingGradient()))),
    hasMap && h("footer", { class: "al-muted" }, heatLegend()),
  ];
}

/** The line, with the node's own part of it marked. */
function highlighted({ line, text, column }) {
  if (column < 0) return h("mark", {}, text);
  const letters = [...line]; // Python counts code points.
  const end = column + [...text].length;
  return [letters.slice(0, column).join(""), h("mark", {}, text), letters.slice(end).join("")];
}
