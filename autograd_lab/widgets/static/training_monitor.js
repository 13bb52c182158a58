// TrainingMonitor: a status line over a GradientFlow, and a LossScaleTimeline for each scaled run.

import { dataOf, h, mount, replace } from "./shared.js";
import { onTraits } from "./charts.js";
import { drawFlow } from "./gradient_flow.js";
import { drawTimeline } from "./loss_scale_timeline.js";

/** The model of one part, whose traits are the monitor's with a prefix. */
function part(model, prefix) {
  const renamed = (event) => event.replace(":", `:${prefix}`);
  return {
    offline: model.offline,
    get: (name) => model.get(prefix + name),
    set: (name, value) => model.set(prefix + name, value),
    on: (event, listener) => model.on(renamed(event), listener),
    off: (event, listener) => model.off(renamed(event), listener),
    save_changes: () => model.save_changes(),
  };
}

export function render({ model, el }) {
  const status = h("div", { class: "al-bar al-status" });
  const root = replace(mount(el, "al-monitor", "Training monitor"), status);

  const drawn = new Set();
  const stops = [drawFlow(part(model, "_flow_"), root), onTraits(model, ["_data", "_flow_run"], draw)];

  function draw() {
    const { headlines = [], timelines = [] } = dataOf(model) ?? {};
    const [, figures = [["steps", "0"]]] = headlines.find(([run]) => run === model.get("_flow_run")) ?? headlines.at(-1) ?? [];
    replace(status, figures.map(([name, text]) => h("span", { class: "al-figure" }, h("b", {}, text), h("span", { class: "al-caption" }, name))));
    for (const prefix of timelines.filter((x) => !drawn.has(x))) {
      drawn.add(prefix);
      stops.push(drawTimeline(part(model, prefix), root));
    }
  }

  draw();
  return () => stops.forEach((stop) => stop());
}
