// TrainingMonitor: a status line over a GradientFlow and a LossScaleTimeline.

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

  function draw() {
    const figure = ([name, text]) => h("span", { class: "al-figure" }, h("b", {}, text), h("span", { class: "al-caption" }, name));
    replace(status, dataOf(model)?.map(figure));
  }

  draw();
  const stops = [
    onTraits(model, ["_data"], draw),
    drawFlow(part(model, "_flow_"), root),
    drawTimeline(part(model, "_timeline_"), root),
  ];
  return () => stops.forEach((stop) => stop());
}
