// The panel for the box that was clicked: its source, type, value and gradient.

import { h } from "../shared.js";
import { heatLegend, sizedHeatMap } from "./heat.js";
import { stateAt } from "./scene.js";

const muted = (text) => h("span", { class: "al-muted" }, text);
const NOT_YET = "not yet, at this step";

/** `known` is the last step whose results may show. `tools` has `details(value)`, `canAsk` and `close()`. */
export function inspector(scene, index, known, tools) {
  const item = scene.items[index];
  const { face, value, isBorn, text, gradient, backward, warnings } = stateAt(scene, item, known);
  const [lineno, before, expression, after] = scene.sources[face.source] ?? [];
  const scale = gradient && scene.passes[backward].scale;

  function described(shown, className) {
    if (!shown.bound) return h("code", { class: className }, h("b", {}, shown.exact || shown.text));
    const [lines, heat] = tools.details(shown) ?? [];
    if (!lines) return [h("code", { class: className }, shown.bound), h("div", {}, muted(tools.canAsk ? "Its heat map comes when the kernel is free." : "Its heat map was not kept. Run the code again to see it."))];
    const cell = h("div", { class: "al-mono al-cell" });
    return [heat && sizedHeatMap(shown, heat, 150, 96, (text) => (cell.textContent = text)), lines.map((line) => h("div", {}, h("code", { class: className }, line))), cell];
  }

  const missing = face.no_gradient ? `none: ${face.no_gradient}` : text ? `${text} so far` : NOT_YET;
  return [
    h("header", {}, h("span", { class: "al-title al-grow" }, h("code", {}, item.title), item.owner && [" in ", h("code", {}, item.owner)]), h("button", { class: "al-close", "aria-label": "Close", onclick: tools.close }, "×")),
    lineno && h("div", { class: "al-source" }, muted(`line ${lineno}`), h("code", {}, before, h("mark", {}, expression), after)),
    h("p", {}, h("code", {}, item.about), muted("  shape "), h("code", {}, `(${value.shape.join(", ")}${value.shape.length === 1 ? "," : ""})`), muted("  dtype "), h("code", {}, value["dtype.name"])),
    h("p", { class: "al-costs" }, muted("arithmetic "), h("code", {}, item.arithmetic || "0"), muted("  bytes kept "), h("code", {}, item.memory || "0")),
    warnings.map(([start, kind, sentence]) => start < known && h("p", { class: `al-warning al-${kind}` }, sentence)), // The story has the newest.
    h("div", { class: "al-pair" },
      h("section", { class: "al-inspected-value" }, h("div", { class: "al-muted" }, "value"), isBorn ? described(value, "al-value") : muted(NOT_YET)),
      h("section", { class: "al-inspected-gradient" },
        h("div", { class: "al-muted" }, "gradient", scale && ` × ${scale}`),
        gradient ? described(gradient, "al-gradient") : muted(missing))),
    tools.details(value)?.[1] && h("footer", { class: "al-muted" }, heatLegend()),
  ];
}
