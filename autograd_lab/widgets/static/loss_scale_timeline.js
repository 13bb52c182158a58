// LossScaleTimeline: the scale, the replicas' lanes and the loss by step, and a skipped step's tape.

import { dataOf, h, localModel, mount, onWidth, replace, setTrait } from "./shared.js";
import { nearest, onTraits, pointer, tabs } from "./charts.js";
import { legend, line, paint } from "./paint.js";
import { drawTape } from "./tape_graph.js";

const WINDOWS = { all: "Whole run", first: "First steps", last: "Last steps" };

export const render = ({ model, el }) => drawTimeline(model, el);

export function drawTimeline(model, el) {
  let data, spans, svg, stopTape;
  let width = 0;
  let current = null; // The step that the pointer or the arrow keys are on.

  const open = (step) => setTrait(model, "_opened", step);
  const cursor = line(0, 6, 0, 0, { class: "al-cursor" });
  const windowTabs = tabs("Steps shown", (text) => setTrait(model, "window", Object.keys(WINDOWS).find((name) => WINDOWS[name] === text)));
  const overflowTabs = tabs("Open the tape of a step", (text) => open(Number(text) === model.get("_opened") ? null : Number(text)));
  const [title, keys] = [h("span", { class: "al-title al-wrap" }), h("span", { class: "al-bar al-keys al-grow" })];
  const readout = h("div", { class: "al-readout", role: "status" });
  const chart = h("div", { class: "al-chart", tabindex: 0, role: "application", "aria-label": "Loss scale by step. Arrow keys move between events, and Enter opens a tape.", onkeydown });
  const openers = h("div", { class: "al-bar" });
  const tape = h("div", { class: "al-section al-tape-slot" });
  const root = mount(el, "al-timeline", "Loss scale timeline");
  replace(root, h("div", { class: "al-bar al-top" }, title, keys, windowTabs), h("div", { class: "al-section" }, chart, readout, openers), tape);

  function point(place) {
    const span = spans[place];
    current = span?.from ?? null;
    cursor.remove();
    if (span && svg) svg.appendChild(cursor).setAttribute("transform", `translate(${svg.frames[0].x(span.middle)},0)`);
    svg?.classList.toggle("al-pickable", span?.kept !== undefined);
    replace(readout, span ? [span.text, span.overflowed && h("b", {}, " ", span.kept === undefined ? data.hint : "Click or press Enter for its tape.")] : h("span", { class: "al-muted" }, data.idle));
  }

  /** The span under the pointer. An event within a few pixels wins, or it could not be hit. */
  function placeAt(event) {
    const [[px], where] = [pointer(event), (span) => svg.frames[0].x(span.middle)];
    const events = spans.filter((span) => span.isEvent);
    const found = events[nearest(events, px, where)];
    return found && Math.abs(where(found) - px) < 7 ? spans.indexOf(found) : nearest(spans, px, where);
  }

  function choose(place) {
    point(place);
    if (spans[place]?.kept !== undefined) open(spans[place].kept);
  }

  function onkeydown(event) {
    const here = spans.findIndex((span) => span.from === current);
    const stops = [...spans.keys()].filter((i) => spans[i].isEvent || i === 0 || i === spans.length - 1);
    const moves = { ArrowRight: stops.find((i) => i > here), ArrowLeft: stops.findLast((i) => i < here || here < 0), Home: 0, End: spans.length - 1 };
    if (event.key in moves) point(moves[event.key] ?? here);
    else if (event.key === "Enter") choose(here);
    else if (event.key === "Escape") open(null);
    else return;
    event.preventDefault();
  }

  function draw() {
    data = dataOf(model);
    root.hidden = !data;
    if (!data) return;
    const shown = model.get("window") in data.windows ? model.get("window") : "all";
    const scene = data.windows[shown];
    const edges = scene.panels?.[0].marks[0].x;
    spans = scene.spans.map(([when, phrase, loss], i) => {
      const [[text, isEvent, overflowed], from, to] = [data.phrases[phrase], edges[i], edges[i + 1]];
      const kept = Object.keys(data.overflows).map(Number).find((step) => step > from && step < to);
      return { from, middle: (from + to) / 2, isEvent, overflowed, kept, text: `${when}: ${text}.${loss && ` Loss ${loss}.`}` };
    });
    replace(title, scene.title);
    replace(keys, legend(scene.keys));
    windowTabs.hidden = Object.keys(data.windows).length < 2;
    windowTabs.show(Object.keys(data.windows).map((name) => WINDOWS[name]), WINDOWS[shown]);
    svg = width && scene.panels ? paint(scene.panels, width, "Loss scale by step") : null;
    replace(chart, svg);
    if (svg) {
      cursor.setAttribute("y2", svg.frames.at(-1).bottom);
      svg.onpointermove = (event) => point(placeAt(event));
      svg.onpointerleave = () => point(-1);
      svg.onclick = (event) => choose(placeAt(event));
    }
    point(spans.findIndex((span) => span.from === current));
    drawOpeners();
  }

  function drawOpeners() {
    if (!data) return;
    overflowTabs.show(Object.keys(data.overflows), String(model.get("_opened")));
    if (!overflowTabs.children.length) replace(openers, h("span", { class: "al-caption" }, data.hint));
    else if (!overflowTabs.parentNode) replace(openers, h("span", {}, "Open the tape of step"), overflowTabs);
  }

  function drawOpened() {
    stopTape?.();
    stopTape = null;
    drawOpeners();
    const heading = data?.overflows[model.get("_opened")];
    tape.hidden = !heading;
    if (!heading) return replace(tape);
    const found = JSON.parse(model.get("_tapes"))[model.get("_opened")];
    const waiting = model.offline ? "This file holds the tapes of only the last few overflows." : "Running the step again…";
    const [note, holder] = [found ? found.note : waiting, h("div")];
    replace(tape,
      h("div", { class: "al-bar" }, h("span", { class: "al-title al-grow" }, heading),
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
