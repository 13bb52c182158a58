// GradientFlow: its controls, its loss curves, and whichever of the three views is chosen.

import { choice, dataOf, formatNumber, h, mount, onWidth, replace, s, setTrait } from "./shared.js";
import { SERIES, bottomAxis, label, line, linear, onTraits, picture, powerOfTwo, slider, stepLabel, tabs, ticks, verdictBox } from "./charts.js";
import { curve, grid, lossAxis, nearest, pointer } from "./curves.js";
import { sizesView } from "./flow_sizes.js";
import { exponentsView, updatesView } from "./flow_ridges.js";

const VIEWS = { sizes: sizesView, exponents: exponentsView, updates: updatesView };
const capital = (word) => word[0].toUpperCase() + word.slice(1);

export const render = ({ model, el }) => drawFlow(model, el);

export function drawFlow(model, el) {
  let data = dataOf(model);
  let width = 0;
  let run;

  // The last step is null, so that it goes on following a run that is still training.
  const chooseSnapshot = (place) => setTrait(model, "step", place === run.snapshots.length - 1 ? null : run.snapshots[place].step);
  const choose = (step) => chooseSnapshot(nearest(run.snapshots, step, (snapshot) => snapshot.step));
  const runTabs = tabs("Run", (name) => { model.set("scale", null); setTrait(model, "run", name); });
  const viewTabs = tabs("View", (name) => setTrait(model, "view", name.toLowerCase()));
  const stepSlider = slider("Step", chooseSnapshot);
  const scaleSlider = slider("Loss scale", (exponent) => setTrait(model, "scale", 2 ** exponent));
  const reset = h("button", { title: "Back to the step's own scale and format", onclick() { model.set("scale", null); setTrait(model, "format", null); } }, "Reset");
  const formats = choice("Format", {}, "", (name) => setTrait(model, "format", name));
  const parts = choice("Gradients of", { all: "both", weights: "weights", outputs: "outputs" }, "all", (name) => setTrait(model, "part", name));
  const whatIf = h("div", { class: "al-bar" }, scaleSlider, formats, parts, reset);
  const [losses, chart] = [h("div", { class: "al-chart" }), h("div", { class: "al-chart" })];
  const [legend, readout, verdict] = [h("span", { class: "al-bar al-keys" }), h("span", { class: "al-caption al-readout" }), verdictBox()];
  const lossSection = h("div", { class: "al-section" }, losses);
  const empty = h("div", { class: "al-section al-muted" });
  const body = h("div", { class: "al-section" }, h("div", { class: "al-bar" }, viewTabs, stepSlider), whatIf, chart,
    h("div", { class: "al-bar al-spread" }, legend, readout), verdict);
  const root = mount(el, "al-gradient-flow", "Gradient flow");
  replace(root, h("div", { class: "al-bar al-top" }, h("span", { class: "al-title" }, "Gradient flow"), runTabs), lossSection, body, empty);

  function draw() {
    const runs = data?.runs ?? [];
    run = runs.find(({ name }) => name === model.get("run")) ?? runs.at(-1);
    const hasGradients = run?.snapshots.length > 0;
    [body.hidden, empty.hidden, runTabs.hidden] = [!hasGradients, hasGradients, runs.length < 2];
    empty.textContent = run ? "This model has a train_step of its own, which shows only its loss." : "No step has been recorded yet.";
    lossSection.hidden = !runs.some(({ steps }) => steps.length > 1);
    if (!run || !width) return;
    runTabs.show(runs.map(({ name }) => name), run.name, SERIES);
    if (!hasGradients) return replace(losses, lossChart(runs, run, null, width, () => {}));
    const place = nearest(run.snapshots, model.get("step") ?? run.snapshots.at(-1).step, ({ step }) => step);
    const [snapshot, view] = [run.snapshots[place], model.get("view")];
    const own = Math.round(Math.log2(snapshot.scale));
    const exponent = Math.round(Math.log2(model.get("scale") ?? snapshot.scale));
    const format = model.get("format") in data.walls ? model.get("format") : snapshot.format;

    viewTabs.show(Object.keys(VIEWS).map(capital), capital(view));
    stepSlider.hidden = run.snapshots.length < 2;
    stepSlider.show(0, run.snapshots.length - 1, place, snapshot.step.toLocaleString("en"));
    whatIf.hidden = view !== "exponents";
    scaleSlider.show(0, Math.max(32, own, exponent), exponent, powerOfTwo(exponent));
    reset.disabled = exponent === own && format === snapshot.format;
    const list = formats.querySelector("select");
    if (list.length !== Object.keys(data.walls).length) replace(list, Object.keys(data.walls).map((name) => h("option", {}, name)));
    list.value = format;
    parts.querySelector("select").value = model.get("part");

    if (!lossSection.hidden) replace(losses, lossChart(runs, run, snapshot, width, choose));
    const tell = (text) => replace(readout, text);
    const shown = snapshot.layers.length
      ? VIEWS[view]({ run, snapshot, width, choose, tell, walls: data.walls, format, exponent, part: model.get("part") })
      : { verdict: ["muted", "This step has no float argument and reads no trainable Variable, so it has no gradients."] };
    replace(chart, shown.svg);
    replace(legend, shown.legend);
    verdict.show(...shown.verdict);
  }

  draw();
  const stops = [
    onTraits(model, ["_data"], () => { data = dataOf(model); draw(); }),
    onTraits(model, ["view", "run", "step", "scale", "format", "part"], draw),
    onWidth(root, (now) => { width = now - 24; draw(); }),
  ];
  return () => stops.forEach((stop) => stop());
}

function lossChart(runs, chosen, snapshot, width, choose) {
  const [left, top, bottom] = [52, 20, 138];
  const last = Math.max(...runs.flatMap((run) => [run.steps.at(-1), ...run.validation.map(([step]) => step)]));
  const first = Math.min(...runs.map((run) => run.steps[0]));
  const x = linear(first, last, left, width - 10);
  const y = lossAxis(runs.flatMap((run) => [run.loss, run.validation.map(([, loss]) => loss)]), top, bottom);
  const lines = runs.map((run, i) => {
    const style = `stroke: ${SERIES[i % SERIES.length]}; stroke-width: ${run === chosen ? 2.2 : 1.4};`;
    return [
      curve(run.steps.map((step, point) => [x(step), y(Number(run.loss[point]))]), top, style),
      curve(run.validation.map(([step, loss]) => [x(step), y(Number(loss))]), top, `${style} stroke-dasharray: 1 5`),
    ];
  });
  const svg = picture(width, bottom + 22, "Loss by step",
    label(0, 7, runs.some((run) => run.validation.length) ? "Loss by step (dotted: validation)" : "Loss by step", "al-strong"),
    snapshot && label(width, 7, `${formatNumber(snapshot.loss)} at step ${snapshot.step.toLocaleString("en")}`, "end"),
    grid(y, y.values, left, x(last)), line(left, bottom, x(last), bottom), bottomAxis(x, ticks(first, last, width / 80, 1), bottom, stepLabel),
    s("g", {}, lines), snapshot && line(x(snapshot.step), top, x(snapshot.step), bottom, { class: "al-cursor" }));
  svg.classList.add("al-pickable");
  svg.onclick = (event) => choose(x.back(pointer(event)[0]));
  return svg;
}
