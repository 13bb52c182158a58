// Axes, labels and controls for the charts.

import { formatNumber, h, s } from "./shared.js";

export const SERIES = ["blue", "orange", "purple", "green", "sky", "red"].map((hue) => `var(--al-${hue})`);

/** Maps [low, high] onto [from, to]. `.back` goes the other way. */
export function linear(low, high, from, to) {
  const slope = (to - from) / (high - low || 1);
  return Object.assign((x) => from + (x - low) * slope, { back: (y) => low + (y - from) / slope });
}

/** At most about `count` round numbers from low to high. */
export function ticks(low, high, count, smallest = 0) {
  const rough = Math.max((high - low) / count, smallest) || 1;
  const unit = 10 ** Math.floor(Math.log10(rough));
  return multiples(low, high, unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough));
}

/** The same for exponents of two, which are round in steps of 1, 2, 4, 8 and so on. */
export function exponentTicks(low, high, count) {
  return multiples(low, high, 2 ** Math.max(0, Math.ceil(Math.log2((high - low) / count))));
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, i) => (first + i) * step + 0);
}

export function raised(exponent) {
  return [...String(exponent)].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit] ?? "⁻").join("");
}

export function powerOfTwo(exponent) {
  return exponent ? `2${raised(exponent)}` : "1";
}

export function scaleLabel(scale) {
  const exponent = Math.log2(scale);
  return Number.isInteger(exponent) && scale > 8 ? powerOfTwo(exponent) : formatNumber(scale);
}

/** A share that never reads as none or all unless it is. */
export function percent(part, whole) {
  const share = (100 * part) / (whole || 1);
  return part && share < 1 ? "<1%" : part < whole && share > 99 ? ">99%" : `${Math.round(share)}%`;
}

export function counted(count, word, words = `${word}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? word : words}`;
}

/** SVG text. `style` may name "end" or "middle", and "al-strong" or "al-bold". */
export function label(x, y, text, style = "") {
  const anchor = style.match(/end|middle/)?.[0];
  return s("text", { x, y, dy: "0.35em", "text-anchor": anchor, class: style.match(/al-\w+/)?.[0] }, text);
}

/** For an axis, 2⁻²⁴ with real small digits: at this size the font's own are too faint to read. */
export function typeset(text) {
  const [base, power] = text.split(/([⁻⁰¹²³⁴-⁹]+)/);
  return power ? [base, s("tspan", { dy: -4, "font-size": 9.5 }, power.normalize("NFKC"))] : text;
}

/** A user's name, cut to fit `room` pixels, with all of it as the tooltip. */
export function nameLabel(x, y, name, room, style) {
  const most = Math.max(4, Math.floor(room / 7));
  const text = label(x, y, name.length > most ? `${name.slice(0, most - 1)}…` : name, style);
  text.append(s("title", {}, name));
  return text;
}

export function line(x1, y1, x2, y2, attributes = { class: "al-axis" }) {
  return s("line", { x1, y1, x2, y2, ...attributes });
}

export function box(x, y, width, height, fill, attributes) {
  return s("rect", { x, y, width: Math.max(width, 0), height: Math.max(height, 0), style: `fill: ${fill}`, ...attributes });
}

export function bottomAxis(x, values, y, text = formatNumber) {
  return values.map((value) => [line(x(value), y, x(value), y + 4), label(x(value), y + 14, typeset(text(value)), "middle")]);
}

export function stepLabel(step) {
  return step >= 1e6 ? `${step / 1e6}M` : step >= 1e4 ? `${step / 1e3}k` : String(step);
}

export function picture(width, height, description, ...children) {
  return s("svg", { width, height, role: "img", "aria-label": description }, children);
}

/** A slider that stays in the page while the chart under it is redrawn, so a drag is not cut off. */
export function slider(name, oninput) {
  const input = h("input", { type: "range", "aria-label": name, oninput: () => oninput(Number(input.value)) });
  const output = h("output", { "aria-hidden": "true" });
  const element = h("label", { class: "al-slider" }, name, input, output);
  return Object.assign(element, {
    show(min, max, value, text) {
      Object.assign(input, { min, max, value, disabled: min === max });
      input.setAttribute("aria-valuetext", (output.textContent = text));
    },
  });
}

/** A row of buttons of which one is down. `show` keeps the buttons, and so the focus, if it can. */
export function tabs(name, onchoose) {
  const element = h("span", { class: "al-tabs", role: "group", "aria-label": name });
  let shown;
  return Object.assign(element, {
    show(names, chosen, colours) {
      if (shown !== (shown = JSON.stringify(names))) {
        element.replaceChildren(...names.map((text, i) => h("button", { title: text, onclick: () => onchoose(text) },
          colours && h("span", { class: "al-swatch", style: `background: ${colours[i % colours.length]}` }), text)));
      }
      names.forEach((text, i) => element.children[i].setAttribute("aria-pressed", text === chosen));
    },
  });
}

/** Calls `draw` when one of the traits changes. Returns how to stop. */
export function onTraits(model, names, draw) {
  for (const name of names) model.on(`change:${name}`, draw);
  return () => names.forEach((name) => model.off(`change:${name}`, draw));
}

/** A sentence that says what the chart shows, with a bar in one of the theme's hues. */
export function verdictBox() {
  const element = h("div", { class: "al-verdict", role: "status" });
  return Object.assign(element, {
    show(hue, text) {
      element.style.setProperty("--al-hue", `var(--al-${hue})`);
      element.textContent = text;
    },
  });
}

/** One row for each name, under a line for titles. Many rows get thinner, and not all a label. */
export function rowsOf(names, width, tallest) {
  const height = Math.max(Math.min(tallest, Math.floor(480 / names.length)), 3);
  const left = Math.round(Math.min(Math.max(...names.map((name) => name.length), 6) * 7 + 12, width / 4));
  const top = (row) => 20 + row * height;
  const isLabelled = (row) => row % Math.ceil(13 / height) === 0;
  const labels = names.map((name, row) => isLabelled(row) && nameLabel(left - 8, top(row + 0.5), name, left - 8, "end al-strong"));
  return { height, left, top, bottom: top(names.length), isLabelled, labels };
}
