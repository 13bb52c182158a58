// RangeMap: its two controls, which choose among the charts of views/charts/ranges.py.

import { dataOf, h, mount, onWidth, replace, setTrait } from "./shared.js";
import { depthList, list, onTraits, verdictBox } from "./charts.js";
import { legend, paint } from "./paint.js";

export function render({ model, el }) {
  let data = dataOf(model);
  let width = 0;

  const formats = list("Format", (name) => setTrait(model, "format", name || null));
  const depths = depthList((depth) => setTrait(model, "depth", depth));
  const [chart, keys] = [h("div", { class: "al-chart" }), h("div", { class: "al-bar al-keys" })];
  const [verdict, caption] = [verdictBox(), h("div", { class: "al-caption" })];
  const root = replace(mount(el, "al-range-map", "Range map"),
    h("div", { class: "al-bar al-top" }, h("span", { class: "al-title al-grow" }, "Range map"), formats, depths),
    h("div", { class: "al-section" }, verdict, chart, keys, caption));

  function draw() {
    if (!width) return;
    const format = data.formats.includes(model.get("format")) ? model.get("format") : "";
    formats.show([["", "as it ran"], ...data.formats.map((name) => [name, name])], format);
    const shown = data.charts[format][depths.show(data.depths, model.get("depth") ?? data.depth)];
    replace(chart, shown.panels && paint(shown.panels, width, data.summaries[format]));
    replace(keys, legend(shown.keys));
    verdict.show(...shown.verdict);
    replace(caption, shown.caption);
  }

  const stops = [
    onTraits(model, ["_data"], () => { data = dataOf(model); draw(); }),
    onTraits(model, ["format", "depth"], draw),
    onWidth(root, (now) => { width = now - 24; draw(); }),
  ];
  return () => stops.forEach((stop) => stop());
}
