// One of several charts that Python has worked out, and the control that chooses among them.

import { dataOf, h, mount, onWidth, replace, setTrait } from "./shared.js";
import { list, onTraits, slider, verdictBox } from "./charts.js";
import { legend, paint } from "./paint.js";

export function render({ model, el }) {
  const { title, label, options, slides } = dataOf(model);
  let width = 0;

  const control = (slides ? slider : list)(label, (place) => setTrait(model, "_chosen", Number(place)));
  const [chart, keys] = [h("div", { class: "al-chart" }), h("div", { class: "al-bar al-keys" })];
  const [verdict, caption] = [verdictBox(), h("div", { class: "al-caption" })];
  const root = replace(mount(el, "al-chart-picker", title),
    h("div", { class: "al-bar al-top" }, h("span", { class: "al-title al-grow" }, title), control),
    h("div", { class: "al-section" }, verdict, chart, keys, caption));

  function draw() {
    if (!width) return;
    const place = model.get("_chosen");
    const [name, shown] = options[place];
    if (slides) control.show(0, options.length - 1, place, name);
    else control.show(options.map(([text], i) => [i, text]), place);
    replace(chart, shown.panels.length > 0 && paint(shown.panels, width, shown.verdict[1]));
    replace(keys, legend(shown.keys));
    verdict.show(...shown.verdict);
    replace(caption, shown.caption);
  }

  const stops = [onTraits(model, ["_chosen"], draw), onWidth(root, (now) => { width = now - 24; draw(); })];
  return () => stops.forEach((stop) => stop());
}
