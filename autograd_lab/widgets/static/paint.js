// Paints the charts that views/charts/chart.py describes, as stills.py does with matplotlib.

import { clamp, h, s, tint } from "./shared.js";

const SHAPES = {
  grown: ["M0,-5.5L5,3.5H-5z", "fill: currentColor"],
  retried: ["M-4,0a4,4 0 1 0 8,0a4,4 0 1 0 -8,0", "fill: var(--al-paper); stroke: currentColor; stroke-width: 2.2"],
  skipped: ["M-4,-4L4,4M4,-4L-4,4", "stroke: currentColor; stroke-width: 2.6; stroke-linecap: round"],
  tick: ["M0,-6.5V6.5", "stroke: currentColor; stroke-width: 2"],
};
const LETTER = 7;

export const colour = ([hue, strength]) => (hue[0] === "#" ? hue : tint(`var(--al-${hue})`, strength));

/** Maps [low, high] onto [from, to]. `.back` goes the other way, and `.cut` stops at the ends. */
export function linear(low, high, from, to) {
  const slope = (to - from) / (high - low || 1);
  const place = (x) => Math.round(10 * (from + (x - low) * slope)) / 10;
  return Object.assign(place, { back: (y) => low + (y - from) / slope, cut: (x) => place(clamp(x, low, high)) });
}

/** SVG text. `style` may name "end" or "middle", and "al-strong" or "al-bold". */
export function label(x, y, text, style = "") {
  const anchor = style.match(/end|middle/)?.[0];
  return s("text", { x, y, dy: "0.35em", "text-anchor": anchor, class: style.match(/al-\w+/)?.[0] }, text);
}

/** For an axis, 2⁻²⁴ with real small digits: at this size the font's own are too faint to read. */
function typeset(text) {
  const [base, power] = text.split(/([⁻⁰¹²³⁴-⁹]+)/);
  return power ? [base, s("tspan", { dy: -4, "font-size": 9.5 }, power.normalize("NFKC"))] : text;
}

/** A user's name, with its middle cut out to fit `room` pixels, and all of it as the tooltip. */
function nameLabel(x, y, name, room) {
  const half = Math.max(2, Math.floor(room / LETTER / 2));
  const shown = name.length > 2 * half + 1 ? `${name.slice(0, half - 1)}…${name.slice(-half)}` : name;
  return label(x, y, [shown, s("title", {}, name)], "end al-strong");
}

export const line = (x1, y1, x2, y2, attributes = { class: "al-axis" }) => s("line", { x1, y1, x2, y2, ...attributes });

export function box(x, y, width, height, fill, attributes) {
  return s("rect", { x, y, width: Math.max(width, 0), height: Math.max(height, 0), style: `fill: ${fill}`, ...attributes });
}

/** `ticks` are [value, text]. If they would collide, only every second or third is drawn. */
export function bottomAxis(x, ticks, y) {
  const room = Math.max(...ticks.map(([, text]) => text.length)) * LETTER + 10;
  const stride = ticks.length > 1 ? Math.ceil(room / (x(ticks[1][0]) - x(ticks[0][0]))) : 1;
  return ticks.filter((_, i) => i % stride === 0).map(([at, text]) => [line(x(at), y, x(at), y + 4), label(x(at), y + 14, typeset(text), "middle")]);
}

export const picture = (width, height, name, ...children) => s("svg", { width, height, role: "img", "aria-label": name }, children);

function point(shape, paint, x, y, size = 1, attributes = {}) {
  const [d, style] = SHAPES[shape];
  return s("path", { d, style: `color: ${colour(paint)}; ${style}`, transform: `translate(${x},${y}) scale(${size})`, "data-mark": shape, ...attributes });
}

const stroked = (d, { paint, width = 1, dotted }) => s("path", { d, class: "al-stroke", style: `stroke: ${colour(paint)}; stroke-width: ${width}; stroke-dasharray: ${dotted ? "1 4" : "none"}` });
const filled = (d, fill, attributes) => s("path", { d, style: `fill: ${fill}`, ...attributes });

const MARKS = {
  band({ x: ends, paint, text }, { x, top, bottom }) {
    const [from, to] = ends.map(x.cut);
    return [box(from, top, to - from, bottom - top, colour(paint)), to - from > 5.6 * text.length && label((from + to) / 2, top - 10, text, "middle")];
  },
  boxes: ({ boxes, paint }, { x, y }) => boxes.map(([a, b, c, d]) => box(x.cut(a), y(c), x.cut(b) - x.cut(a), y(d) - y(c), colour(paint), { rx: 2 })),
  line(mark, { x, y, top }) {
    const d = mark.y.map((up, i) => (up === null ? "" : `${mark.y[i - 1] == null ? "M" : "L"}${x(mark.x[i])},${y(up) - top}h0`));
    return s("svg", { y: top, style: "overflow: hidden" }, stroked(d.join(""), mark)); // It may run off the top.
  },
  stairs(mark, { x, y }) {
    const shaded = mark.y.map((low, i) => (mark.top[i] > low ? `M${x(mark.x[i])},${y(low)}V${y(mark.top[i])}h${Math.max(x(mark.x[i + 1]) - x(mark.x[i]), 2)}V${y(low)}z` : ""));
    const d = mark.y.map((level, i) => `${i ? "V" : `M${x(mark.x[0])},`}${y(level)}H${x(mark.x[i + 1])}`);
    return [filled(shaded.join(""), colour([mark.paint[0], 0.3])), stroked(d.join(""), { ...mark, width: 2 })];
  },
  rules: (mark, { x, top, bottom }) => stroked(mark.x.map((at) => `M${x.cut(at)},${top}V${bottom}`).join(""), mark),
  points: ({ shape, paint, small, tag, ...at }, { x, y }) => at.x.map((across, i) =>
    across !== null && point(shape, paint, x(across), y(at.y[i]), small ? 0.55 : 1, tag && { [`data-${tag}`]: at.y[i] })),
  ridges: ({ bins, paint, shift = 0, within = [-Infinity, Infinity], outline }, { x, y }) => bins.map(([first, ...heights], row) => {
    const at = (i) => x.cut(clamp(first + shift + i, ...within));
    const steps = heights.map((height, i) => (at(i + 1) > at(i) ? `V${y(row + 0.47 - 0.0088 * height)}H${at(i + 1)}` : ""));
    const d = `M${at(0)},${y(row + 0.47)}${steps.join("")}V${y(row + 0.47)}`;
    return outline ? s("path", { d, class: "al-twin" }) : filled(d, colour(paint));
  }),
  /** One path for each colour: a deep network's map has far too many cells for one element each. */
  heat({ x: edges, shades, paint }, { x, y }) {
    const [paths, at] = [paint.map(() => ""), edges.map((edge) => Math.round(x(edge)))];
    shades.forEach((cells, row) => cells.forEach((shade, i) => (paths[shade] += `M${at[i]},${y(row - 0.5)}H${at[i + 1]}V${y(row + 0.5) - 1}H${at[i]}z`)));
    return paths.map((d, shade) => d && filled(d, colour(paint[shade]), { "shape-rendering": "crispEdges" }) || null);
  },
};

/** `more` on top of `frame`, panel by panel. */
export function overlaid(frame, more) {
  const panels = frame.panels.map((under, i) => ({ ...under, ...more.panels[i], marks: [...under.marks, ...more.panels[i].marks] }));
  return { ...frame, ...more, panels };
}

/** One SVG of the panels. Its `frames` say where each one is: `{ x, y, left, right, top, bottom }`. */
export function paint(panels, width, name = panels[0].title) {
  const longest = (texts) => Math.max(0, ...texts.map((text) => text.length)) * LETTER;
  const names = panels.flatMap((panel) => panel.rows ?? panel.y.ticks.map(([, text]) => text));
  const margin = Math.round(clamp(longest(names) + 12, 54, width / 3));
  const split = Math.round(margin + 0.62 * (width - margin));
  const frames = [];
  let down = 0;
  const groups = panels.map(({ title, aside, beside, rows, notes, height, marks, ...axes }, i) => {
    const hasNeighbour = panels[i + 1]?.beside;
    // The room for notes does not follow their text, or the chart would jump as a slider moves.
    const [left, right] = [beside ? split : margin, hasNeighbour ? split - 36 : width - (notes ? (beside ? 62 : 108) : 14)];
    const top = down + (title && notes && down ? 30 : title || rows ? 20 : 6);
    const bottom = top + height * (rows?.length ?? 1);
    const x = linear(axes.x.low, axes.x.high, left, right);
    const y = rows ? linear(-0.5, rows.length - 0.5, top, bottom) : linear(axes.y.low, axes.y.high, bottom, top);
    frames.push({ x, y, left, right, top, bottom });
    if (!hasNeighbour) down = bottom + (axes.x.ticks.length ? 22 : 12);
    return s("g", {},
      title && label(beside ? left : 0, top - 13, title, "al-strong"), aside && label(width, top - 13, aside, "end"),
      axes.y?.ticks.map(([at, text]) => [line(left, y(at), right, y(at), { class: "al-grid" }), label(left - 6, y(at), typeset(text), "end")]),
      !beside && rows?.map((text, row) => nameLabel(left - 8, y(row), text, left - 8)),
      marks.map((mark) => MARKS[mark.kind](mark, frames[i])),
      notes?.map(([text, bold], row) => label(right + 8, y(row), text, bold ? "al-bold" : "")),
      line(left, bottom, right, bottom), bottomAxis(x, axes.x.ticks, bottom));
  });
  return Object.assign(picture(width, down, name, groups), { frames });
}

export function legend(keys = []) {
  return keys.map(([text, paint, shape]) => {
    const style = shape === "ramp" ? `width: 70px; background: linear-gradient(to right, ${paint.map(colour)})`
      : `${shape === "outline" ? "border: 1px solid" : "background:"} ${colour(paint)}`;
    const icon = shape in SHAPES ? s("svg", { width: 13, height: 13, "aria-hidden": "true" }, point(shape, paint, 6.5, 6.5)) : h("span", { class: "al-swatch", style });
    return h("span", { class: "al-key" }, icon, text);
  });
}
