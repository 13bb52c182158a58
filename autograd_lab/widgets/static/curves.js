// Lines of loss against step, for GradientFlow and LossScaleTimeline.

import { formatNumber, s } from "./shared.js";
import { label, line, linear, ticks, typeset } from "./charts.js";

/** A vertical axis for curves of losses: logarithmic if they are positive and far apart. */
export function lossAxis(curves, top, bottom) {
  const from = (share) => curves.flatMap((losses) => losses.slice(Math.ceil(share * losses.length))).map(Number).filter(Number.isFinite);
  let [low, high] = from(0).length ? [Math.min(...from(0)), Math.max(...from(0))] : [0, 1];
  // A steep first drop would flatten all the rest, so then it runs off the top.
  const later = Math.max(...from(0.05));
  if (curves.some((losses) => losses.length > 12) && low > 0 && later > 1.3 * low && high / later > later / low) high = Math.min(high, 1.25 * later);
  if (low > 0 && high > 5 * low) {
    const y = linear(Math.log10(low), Math.log10(high), bottom - 4, top + 4);
    const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
    const room = (bottom - top) / 18;
    const factors = 3 * Math.log10(high / low) <= room ? [1, 2, 5] : high / low < 100 ? [1, 3] : [1];
    const values = ticks(first, last, factors.length > 1 ? 99 : room, 1).flatMap((power) => factors.map((f) => f * 10 ** power));
    return Object.assign((loss) => y(Math.log10(loss)), { values: values.filter((v) => v >= low && v <= high) });
  }
  if (high - low <= 1e-6 * Math.abs(high)) [low, high] = [low - (Math.abs(low) / 2 || 1), high + (Math.abs(high) / 2 || 1)];
  return Object.assign(linear(low, high, bottom - 4, top + 4), { values: ticks(low, high, (bottom - top) / 20) });
}

export function grid(y, values, left, right, text = (value) => formatNumber(value, 4)) {
  return values.map((value) => [line(left, y(value), right, y(value), { class: "al-grid" }), label(left - 6, y(value), typeset(text(value)), "end")]);
}

/** A line that breaks at inf or NaN, and is cut off above `top`. A lone point shows as a dot. */
export function curve(points, top, style) {
  const drawn = points.map(([x, y], i) => Number.isFinite(y)
    ? `${Number.isFinite(points[i - 1]?.[1]) ? "L" : "M"}${x.toFixed(1)},${y.toFixed(1)}h0` : "");
  const path = s("path", { d: drawn.join(""), transform: `translate(0,${-top})`, style: `fill: none; stroke-linejoin: round; stroke-linecap: round; ${style}` });
  return s("svg", { y: top, style: "overflow: hidden" }, path);
}

/** The place in `items` whose `where(item)` is closest to `target`. */
export function nearest(items, target, where = (item) => item) {
  const distance = (i) => Math.abs(where(items[i]) - target);
  return items.reduce((best, _, i) => (distance(i) < distance(best) ? i : best), 0);
}

/** Where the pointer is, in the pixels of the picture that is listening. */
export function pointer(event) {
  const frame = event.currentTarget.getBoundingClientRect();
  return [event.clientX - frame.left, event.clientY - frame.top];
}
