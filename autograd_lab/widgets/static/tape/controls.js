// The buttons, the slider with its coloured track, and the list of keys.

import { h, s } from "../shared.js";

const ICONS = {
  first: "M3 3h2v10H3zM13 3v10L6 8z",
  back: "M10.5 2.5 12 4 8 8l4 4-1.5 1.5L5 8z",
  play: "M4 2.5v11L13.5 8z",
  pause: "M4 3h3v10H4zM9 3h3v10H9z",
  next: "M5.5 2.5 4 4l4 4-4 4 1.5 1.5L11 8z",
  last: "M11 3h2v10h-2zM3 3v10l7-5z",
  closer: "M7.2 3h1.6v4.2H13v1.6H8.8V13H7.2V8.8H3V7.2h4.2z",
  further: "M3 7.2h10v1.6H3z",
  fit: "M2 2h4.5v1.5h-3v3H2zM14 2v4.5h-1.5v-3h-3V2zM2 14V9.5h1.5v3h3V14zM14 14H9.5v-1.5h3v-3H14z",
  turn: "M2 3h7.5A2.5 2.5 0 0 1 12 5.5V10h2.5l-3.3 4L8 10h2.4V5.5a.9.9 0 0 0-.9-.9H2z",
};

const KEYS = [
  ["← →", "one step back or on"],
  ["Shift ← →", "step over a folded box"],
  ["Home End", "the first or the last step"],
  ["Space", "play or pause"],
  ["↑ ↓", "look inside the previous or next box"],
  ["Enter", "unfold that box"],
  ["Backspace", "fold what it lies in"],
  ["Esc", "close the panel"],
  ["+ − 0", "zoom in, out, or to fit; also Ctrl with the wheel"],
  ["W A S D", "pan; also dragging"],
];

export function icon(name) {
  return s("svg", { viewBox: "0 0 16 16", width: 14, height: 14, "aria-hidden": "true" }, s("path", { d: ICONS[name] }));
}

export function iconButton(name, label, onclick) {
  return h("button", { class: `al-icon al-${name}`, title: label, "aria-label": label, onclick }, icon(name));
}

export function keyList() {
  return h("dl", { class: "al-keys", hidden: true }, KEYS.map(([keys, does]) => [h("dt", {}, keys.split(" ").map((name) => h("kbd", {}, name))), h("dd", {}, does)]));
}

/** The slider. Its track shows the forward and backward stretches, and a click on a name goes there. */
export function timeline(scene, go) {
  const slider = h("input", { type: "range", min: 0, max: scene.steps.length - 1, "aria-label": "Step", oninput: () => go(Number(slider.value)) });
  const track = scene.stretches.map(([first, count, kind, name, title]) =>
    h("div", { class: `al-stretch al-${kind}`, style: `flex: ${count} 1 0`, title, onclick: () => go(first) }, h("span", {}, name)));
  return { slider, element: h("div", { class: "al-timeline" }, h("div", { class: "al-track", "aria-hidden": "true" }, track), slider) };
}
