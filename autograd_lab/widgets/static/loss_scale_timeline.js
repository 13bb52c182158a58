// LossScaleTimeline: the scale, the replicas' lanes and the loss by step, and a skipped step's tape.

import { dataOf, formatNumber, h, localModel, mount, onWidth, replace, s, setTrait, tint } from "./shared.js";
import { bottomAxis, box, counted, exponentTicks, label, line, linear, onTraits, picture, powerOfTwo, scaleLabel, stepLabel, tabs, ticks } from "./charts.js";
import { curve, grid, lossAxis, nearest, pointer } from "./curves.js";
import { drawTape } from "./tape_graph.js";

const WINDOWS = { all: "Whole run", first: "First steps", last: "Last steps" };
const MARKS = {
  grown: ["M0,-5.5L5,3.5H-5z", "fill: var(--al-green)"],
  retried: ["M-4,0a4,4 0 1 0 8,0a4,4 0 1 0 -8,0", "fill: var(--al-paper); stroke: var(--al-orange); stroke-width: 2.2"],
  skipped: ["M-4,-4L4,4M4,-4L-4,4", "stroke: var(--al-overflow); stroke-width: 2.6; stroke-linecap: round"],
};

const mark = (outcome, x, y, size = 1) => s("path", { d: MARKS[outcome][0], style: MARKS[outcome][1], transform: `translate(${x},${y}) scale(${size})`, "data-mark": outcome });
const icon = (outcome) => s("svg", { width: 13, height: 13, "aria-hidden": "true" }, mark(outcome, 6.5, 6.5));
const whoOverflowed = (replicas) => `${replicas.length > 1 ? "replicas" : "replica"} ${replicas.join(", ")} overflowed`;

export const render = ({ model, el }) => drawTimeline(model, el);

export function drawTimeline(model, el) {
  let data, spans, view, stopTape;
  let width = 0;
  let current = null; // The step that the pointer or the arrow keys are on.

  const open = (step) => setTrait(model, "_opened", step);
  const kept = (span) => data.overflows.find(({ step }) => step >= span.first_step && step <= span.last_step);
  const windowTabs = tabs("Steps shown", (text) => setTrait(model, "window", Object.keys(WINDOWS).find((name) => WINDOWS[name] === text)));
  const overflowTabs = tabs("Open the tape of a step", (text) => open(Number(text) === model.get("_opened") ? null : Number(text)));
  const [title, legend] = [h("span", { class: "al-title al-wrap" }), h("span", { class: "al-bar al-keys al-grow" })];
  const readout = h("div", { class: "al-readout", role: "status" });
  const chart = h("div", { class: "al-chart", tabindex: 0, role: "application", "aria-label": "Loss scale by step. Arrow keys move between events, and Enter opens a tape.", onkeydown });
  const openers = h("div", { class: "al-bar" });
  const tape = h("div", { class: "al-section al-tape-slot" });
  const root = mount(el, "al-timeline", "Loss scale timeline");
  replace(root, h("div", { class: "al-bar al-top" }, title, legend, windowTabs), h("div", { class: "al-section" }, chart, readout, openers), tape);

  function point(place) {
    const span = spans[place];
    current = span?.first_step ?? null;
    view?.point(span, span && kept(span));
    replace(readout, span ? [describe(span, data.replicas), kept(span) && h("b", {}, " Click or press Enter for its tape.")]
      : h("span", { class: "al-muted" }, spans.length ? `The scale is now ${scaleLabel(data.scale)}. Point at a step, or use the arrow keys.` : "The loss scale has not been updated yet."));
  }

  function onkeydown(event) {
    const here = spans.findIndex((span) => span.first_step === current);
    const stops = [...spans.keys()].filter((i) => isEvent(spans[i]) || i === 0 || i === spans.length - 1);
    const moves = { ArrowRight: stops.find((i) => i > here), ArrowLeft: stops.findLast((i) => i < here || here < 0), Home: 0, End: spans.length - 1 };
    if (event.key in moves) point(moves[event.key] ?? here);
    else if (event.key === "Enter" && here >= 0 && kept(spans[here])) open(kept(spans[here]).step);
    else if (event.key === "Escape") open(null);
    else return;
    event.preventDefault();
  }

  function draw() {
    data = dataOf(model);
    root.hidden = !data;
    if (!data) return;
    const shown = model.get("window") in data.windows ? model.get("window") : "all";
    spans = data.windows[shown].map((values) => Object.fromEntries(data.fields.map((field, i) => [field, values[i]])));
    replace(title, data.name ? `Loss scale of ${data.name}` : "Loss scale");
    replace(legend, Object.keys(MARKS).map((outcome) => h("span", { class: "al-key" }, icon(outcome), `${data.counts[outcome].toLocaleString("en")} ${outcome}`)));
    windowTabs.hidden = Object.keys(data.windows).length < 2;
    windowTabs.show(Object.keys(data.windows).map((name) => WINDOWS[name]), WINDOWS[shown]);
    view = width && spans.length ? timeline(spans, data, width) : null;
    replace(chart, view?.svg);
    if (view) {
      view.svg.onpointermove = (event) => point(view.placeAt(pointer(event)[0]));
      view.svg.onpointerleave = () => point(-1);
      view.svg.onclick = (event) => {
        const found = kept(spans[view.placeAt(pointer(event)[0])]);
        if (found) open(found.step);
      };
    }
    point(spans.findIndex((span) => span.first_step === current));
    drawOpeners();
  }

  function drawOpeners() {
    if (!data) return;
    overflowTabs.show(data.overflows.map(({ step }) => String(step)), String(model.get("_opened")));
    const hint = "To open an overflow's tape from here, call record(loss_fn, *batch) before each step, or train with a TrainingMonitor.";
    if (!data.overflows.length) replace(openers, data.counts.retried + data.counts.skipped > 0 && h("span", { class: "al-caption" }, hint));
    else if (!overflowTabs.parentNode) replace(openers, h("span", {}, "Open the tape of step"), overflowTabs);
  }

  function drawOpened() {
    stopTape?.();
    stopTape = null;
    drawOpeners();
    const update = data?.overflows.find(({ step }) => step === model.get("_opened"));
    tape.hidden = !update;
    if (!update) return replace(tape);
    const found = JSON.parse(model.get("_tapes"))[update.step];
    const waiting = model.offline ? "This file holds the tapes of only the last few overflows." : "Running the step again…";
    const [note, holder] = [found ? found.note : waiting, h("div")];
    const who = data.replicas > 1 && update.replicas.length ? `: ${whoOverflowed(update.replicas)}` : "";
    replace(tape,
      h("div", { class: "al-bar" }, h("span", { class: "al-title al-grow" }, `Step ${update.step.toLocaleString("en")}, ${update.outcome} at scale ${scaleLabel(update.scale)}${who}`),
        h("button", { onclick() { open(null); chart.focus(); } }, "Close the tape")),
      note && h("div", { class: "al-note" }, note), holder);
    if (found?.traits) stopTape = drawTape(localModel(found.traits), holder);
  }

  draw();
  drawOpened();
  const stops = [
    onTraits(model, ["_data", "window"], draw),
    onTraits(model, ["_opened", "_tapes"], drawOpened),
    onWidth(root, (now) => { width = now - 24; draw(); }),
    () => stopTape?.(),
  ];
  return () => stops.forEach((stop) => stop());
}

const isEvent = (span) => span.grown + span.retried + span.skipped > 0;

function describe(span, replicas) {
  const [first, last] = [span.first_step, span.last_step].map((step) => step.toLocaleString("en"));
  const scale = span.lowest === span.highest ? scaleLabel(span.lowest) : `${scaleLabel(span.lowest)} to ${scaleLabel(span.highest)}`;
  const events = first === last
    ? [span.retried && `retried ${span.retried > 1 ? `${span.retried} times` : "once"}`, span.skipped && "skipped", span.grown && "then the scale grew"]
    : [span.retried && counted(span.retried, "retry", "retries"), span.skipped && counted(span.skipped, "skip"), span.grown && counted(span.grown, "growth")];
  const parts = [`scale ${scale}`, Number.isFinite(span.loss) && `loss ${formatNumber(span.loss)}`, replicas > 1 && span.replicas.length && whoOverflowed(span.replicas), ...events];
  return `${first === last ? `Step ${first}` : `Steps ${first} to ${last}`}: ${parts.filter(Boolean).join(", ")}.`;
}

function timeline(spans, { replicas, withLoss }, width) {
  const [left, right, top, floor] = [replicas > 1 ? 66 : 52, width - 8, 6, 150];
  const [first, last] = [spans[0].first_step, spans.at(-1).last_step];
  const x = linear(first - 0.5, last + 0.5, left + 6, right - 2);
  const middle = (span) => x((span.first_step + span.last_step) / 2);
  const low = Math.floor(Math.log2(Math.min(...spans.map((span) => span.lowest))));
  const high = Math.ceil(Math.log2(Math.max(...spans.map((span) => span.highest))));
  const level = linear(low - 1, high + 1, floor, top);
  const y = (scale) => level(Math.log2(scale));
  const events = spans.filter(isEvent);
  const size = events.length > width / 8 ? 0.55 : 1;

  const stairs = spans.map((span, i) => `${i ? "V" : `M${x(first - 0.5)},`}${y(span.lowest).toFixed(1)}H${x(span.last_step + 0.5).toFixed(1)}`).join("");
  const parts = [
    grid(level, exponentTicks(Math.max(low - 1, 0), high + 1, 7), left, right, powerOfTwo),
    spans.filter((span) => span.highest > span.lowest).map((span) => {
      const wide = Math.max(x(span.last_step + 0.5) - x(span.first_step - 0.5), 2);
      return box(middle(span) - wide / 2, y(span.highest), wide, y(span.lowest) - y(span.highest), tint("var(--al-blue)", wide < 4 ? 0.8 : 0.22));
    }),
    s("path", { d: stairs, style: "fill: none; stroke: var(--al-blue); stroke-width: 2; stroke-linejoin: round" }),
    events.map((span) => Object.keys(MARKS).map((outcome) => span[outcome] > 0 && marksOf(span, outcome).map((scale) => mark(outcome, middle(span), y(scale), size)))),
  ];

  let bottom = floor;
  if (replicas > 1) {
    const pitch = replicas > 8 ? Math.max(144 / replicas, 4) : 18;
    const lane = (replica) => floor + 32 + pitch * (replica + 0.5);
    bottom = lane(replicas - 0.5);
    parts.push(label(0, floor + 20, "Which replica overflowed. All of them skip or retry with it.", "al-strong"),
      Array.from({ length: replicas }, (_, replica) => [
        box(left, lane(replica) - 0.4 * pitch, right - left, 0.8 * pitch, "var(--al-panel)", { rx: 3 }),
        replica % Math.ceil(13 / pitch) === 0 && label(left - 6, lane(replica), `replica ${replica}`, "end"),
      ]),
      events.filter((span) => span.skipped + span.retried).map((span) => [
        line(middle(span), lane(-0.4), middle(span), lane(replicas - 0.6), { style: "stroke: var(--al-overflow); opacity: 0.4" }),
        span.replicas.map((replica) => s("g", { "data-replica": replica }, mark(span.skipped ? "skipped" : "retried", middle(span), lane(replica), size))),
      ]));
  }
  const losses = spans.map((span) => Number(span.loss));
  if (withLoss && losses.some(Number.isFinite)) {
    const lossY = lossAxis([losses], bottom + 30, bottom + 110);
    parts.push(label(0, bottom + 20, "Loss", "al-strong"), grid(lossY, lossY.values, left, right),
      curve(spans.map((span, i) => [middle(span), lossY(losses[i])]), bottom + 30, "stroke: var(--al-muted); stroke-width: 1.5"));
    bottom += 110;
  }
  const cursor = line(0, top, 0, bottom, { class: "al-cursor", visibility: "hidden" });
  const svg = picture(width, bottom + 22, "Loss scale by step", parts, cursor, line(left, bottom, right, bottom),
    label(0, bottom + 14, "step"), bottomAxis(x, ticks(first, last, width / 80, 1), bottom, stepLabel));
  return {
    svg,
    /** The span under the pointer. An event within a few pixels wins, or it could not be hit. */
    placeAt(px) {
      const event = events[nearest(events, px, middle)];
      return event && Math.abs(middle(event) - px) < 7 ? spans.indexOf(event) : nearest(spans, px, middle);
    },
    point(span, opens) {
      cursor.setAttribute("visibility", span ? "visible" : "hidden");
      if (span) cursor.setAttribute("transform", `translate(${middle(span)},0)`);
      svg.classList.toggle("al-pickable", Boolean(opens));
    },
  };
}

/** The scales at which to mark an outcome. One step's retries form a ladder down to the scale that worked. */
function marksOf(span, outcome) {
  if (outcome === "grown") return [span.lowest];
  if (span.first_step < span.last_step) return [span.highest];
  if (outcome === "skipped") return [span.lowest];
  return Array.from({ length: span.retried }, (_, i) => span.highest * (span.lowest / span.highest) ** (i / span.retried));
}
