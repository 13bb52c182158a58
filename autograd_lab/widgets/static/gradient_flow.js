// GradientFlow: its controls, which choose among the charts of views/charts/flow.py.

import { choice, clamp, dataOf, formatNumber, h, mount, onWidth, replace, setTrait } from "./shared.js";
import { depthList, nearest, onTraits, pointer, slider, tabs, verdictBox } from "./charts.js";
import { legend, overlaid, paint } from "./paint.js";

const capital = (word) => word[0].toUpperCase() + word.slice(1);

export const render = ({ model, el }) => drawFlow(model, el);

export function drawFlow(model, el) {
  let data = dataOf(model);
  let width = 0;
  let run;

  // The last step is null, so that it goes on following a run that is still training.
  const chooseSnapshot = (place) => setTrait(model, "step", place === run.steps.length - 1 ? null : run.steps[place]);
  const choose = (step) => chooseSnapshot(nearest(run.steps, step));
  const runTabs = tabs("Run", (name) => { model.set("scale", null); setTrait(model, "run", name); });
  const viewTabs = tabs("View", (name) => setTrait(model, "view", name.toLowerCase()));
  const stepSlider = slider("Step", chooseSnapshot);
  const scaleSlider = slider("Loss scale", (exponent) => setTrait(model, "scale", 2 ** exponent));
  const reset = h("button", { title: "Back to the step's own scale and format", onclick() { model.set("scale", null); setTrait(model, "format", null); } }, "Reset");
  const formats = choice("Format", {}, "", (name) => setTrait(model, "format", name));
  const parts = choice("Gradients of", { all: "both", weights: "weights", outputs: "outputs" }, "all", (name) => setTrait(model, "part", name));
  const depths = depthList((depth) => setTrait(model, "depth", depth));
  const whatIf = h("div", { class: "al-bar" }, scaleSlider, formats, parts, reset);
  const [losses, chart] = [h("div", { class: "al-chart" }), h("div", { class: "al-chart" })];
  const [keys, readout, verdict] = [h("span", { class: "al-bar al-keys" }), h("span", { class: "al-caption al-readout" }), verdictBox()];
  const caption = h("div", { class: "al-green-scales" });
  const lossSection = h("div", { class: "al-section" }, losses);
  const empty = h("div", { class: "al-section al-muted" });
  const body = h("div", { class: "al-section" }, h("div", { class: "al-bar" }, viewTabs, stepSlider, depths), whatIf, chart,
    h("div", { class: "al-bar al-spread" }, keys, readout), verdict, caption);
  const root = mount(el, "al-gradient-flow", "Gradient flow");
  replace(root, h("div", { class: "al-bar al-top" }, h("span", { class: "al-title" }, "Gradient flow"), runTabs), lossSection, body, empty);

  function draw() {
    const runs = data?.runs ?? [];
    run = runs.find(({ name }) => name === model.get("run")) ?? runs.at(-1);
    const hasGradients = run?.steps.length > 0;
    [body.hidden, empty.hidden, runTabs.hidden, lossSection.hidden] = [!hasGradients, hasGradients, runs.length < 2, !data?.losses];
    empty.textContent = data?.empty ?? "";
    if (!run || !width) return;
    runTabs.show(runs.map(({ name }) => name), run.name, runs.map(({ hue }) => `var(--al-${hue})`));
    if (!hasGradients) return replace(losses, data.losses && paint(data.losses.panels, width));
    run = { ...run, ...run.folds[depths.show(run.depths, model.get("depth") ?? run.depth)] };
    const place = nearest(run.steps, model.get("step") ?? run.steps.at(-1));
    const [step, view] = [JSON.parse(run.scenes[place]), model.get("view")];
    const exponent = model.get("scale") ? Math.min(Math.round(Math.log2(model.get("scale"))), step.top) : step.own;
    const format = model.get("format") in data.walls ? model.get("format") : step.format;
    const measured = exponent === step.own && format === step.format;

    viewTabs.show(["Sizes", "Exponents", "Updates"], capital(view));
    stepSlider.hidden = run.steps.length < 2;
    stepSlider.show(0, run.steps.length - 1, place, run.steps[place].toLocaleString("en"));
    whatIf.hidden = view !== "exponents";
    scaleSlider.show(0, step.top, exponent, step.scales[exponent]);
    reset.disabled = measured;
    const list = formats.querySelector("select");
    if (String([...list.options].map((x) => x.value)) !== String(Object.keys(data.walls))) replace(list, Object.keys(data.walls).map((name) => h("option", {}, name)));
    list.value = format;
    parts.querySelector("select").value = model.get("part");

    if (data.losses) replace(losses, pickable(paint(overlaid(data.losses, step.loss).panels, width)));
    const views = {
      sizes: () => overlaid(run.sizes, step.sizes),
      updates: () => step.updates,
      exponents: () => overlaid(overlaid(run.exponents[format], step.rows),
        exponentsAt(step.exponents[model.get("part")], data, format, measured ? null : exponent - step.own, step.scales[exponent])),
    };
    const shown = step.instead ?? views[view]();
    const svg = shown.panels && paint(shown.panels, width, shown.panels[0].title ?? `Histograms of the ${view}`);
    if (shown.panels?.length > 1) explorable(pickable(svg), shown.panels[0]);
    replace(chart, svg);
    replace(keys, legend(shown.keys));
    verdict.show(...shown.verdict);
    const chosen = `${model.get("part")} ${format}`;
    replace(caption, view === "exponents" && !step.instead && `${step.green[chosen]} ${run.held[chosen]}`);
  }

  /** A click on the first panel chooses a step. */
  function pickable(svg) {
    const [{ x, right }] = svg.frames;
    svg.classList.add("al-pickable");
    svg.onclick = (event) => pointer(event)[0] <= right && choose(x.back(pointer(event)[0]));
    return svg;
  }

  /** Reads out the heat map's cell under the pointer. */
  function explorable(svg, { rows, marks: [{ x: edges }] }) {
    const [{ x, y }] = svg.frames;
    svg.onpointermove = (event) => {
      const [px, py] = pointer(event);
      const [row, column] = [Math.round(y.back(py)), edges.findLastIndex((edge) => edge <= x.back(px))];
      const size = run.cells[row]?.[column];
      replace(readout, size !== undefined && `${rows[row]}, step ${edges[column].toLocaleString("en")}: ${formatNumber(size, 2)}`);
    };
    svg.onpointerleave = () => replace(readout);
  }

  draw();
  const stops = [
    onTraits(model, ["_data"], () => { data = dataOf(model); draw(); }),
    onTraits(model, ["view", "run", "step", "scale", "format", "part", "depth"], draw),
    onWidth(root, (now) => { width = now - 24; draw(); }),
  ];
  return () => stops.forEach((stop) => stop());
}

/** Picks from a step's table of walls, as `exponents_at` in views/charts/histograms.py does. */
function exponentsAt(found, { walls, notes }, format, shift, scale) {
  const at = (side, wall) => side[clamp(wall - shift - found.first, 0, side.length - 1)];
  const pair = shift === null ? found.measured : [at(found.lower, walls[format][0]), at(found.upper, walls[format][1])];
  const [lower, upper] = pair.map(([, text, verdict, notes]) => ({ text, verdict, notes }));
  const [hue, advice] = found.verdicts[Math.max(lower.verdict, upper.verdict)];
  const kept = shift === null ? { bins: found.actual } : { bins: found.twin, shift, within: walls[format] };
  const marks = [{ kind: "ridges", paint: ["blue", 0.7], ...kept }, { kind: "ridges", bins: found.twin, shift: shift ?? 0, outline: true }];
  const numbers = found.sentence.replace("{}", lower.text).replace("{}", upper.text);
  return {
    panels: [{ marks, notes: lower.notes.map((note, row) => notes[Math.max(note, upper.notes[row])]) }],
    verdict: [hue, `${shift === null ? "Measured" : "Predicted"} in ${format} at scale ${scale}. ${numbers}${advice}`],
  };
}
