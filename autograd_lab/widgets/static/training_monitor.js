// TrainingMonitor: a status line over a GradientFlow and a LossScaleTimeline.

import { dataOf, formatNumber, h, mount, replace } from "./shared.js";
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
    const { steps = 0, epoch, epochs, logs = {} } = dataOf(model) ?? {};
    const figure = (name, text) => h("span", { class: "al-figure" }, h("b", {}, text), h("span", { class: "al-caption" }, name));
    replace(status, figure("steps", steps.toLocaleString("en")),
      epoch != null && figure("epochs", epochs ? `${epoch} of ${epochs}` : epoch),
      Object.entries(logs).map(([name, value]) => figure(name, formatNumber(value))));
  }

  draw();
  const stops = [
    onTraits(model, ["_data"], draw),
    drawFlow(part(model, "_flow_"), root),
    drawTimeline(part(model, "_timeline_"), root),
  ];
  return () => stops.forEach((stop) => stop());
}
