// GradientFlow's histograms, one row for each layer: of gradients' exponents, and of updates.
// A histogram maps k to how many values lie from 2**k up to 2**(k + 1).

import { clamp, key, s, tint } from "./shared.js";
import { bottomAxis, box, exponentTicks, label, line, linear, percent, picture, powerOfTwo, rowsOf, scaleLabel } from "./charts.js";

const PARTS = { all: ["weights", "outputs"], weights: ["weights"], outputs: ["outputs"] };
const FILL = tint("var(--al-blue)", 0.7);
const ZONES = { flushed: tint("var(--al-underflow)", 0.4), subnormal: tint("var(--al-underflow)", 0.13), overflow: tint("var(--al-overflow)", 0.28), lost: tint("var(--al-orange)", 0.28) };
const NOTES = 104; // The room on the right for each row's count.

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

function merged(histograms, shift = 0) {
  const bins = new Map();
  for (const [k, count] of histograms.flatMap(Object.entries)) bins.set(+k + shift, (bins.get(+k + shift) ?? 0) + count);
  return [...bins];
}

/** Draws rows of `{ name, filled, outline, note, bad }` over `zones` of `[from, to, fill, title]`. */
function ridges(description, layers, zones, [from, to], width) {
  const rows = rowsOf(layers.map((layer) => layer.name), width, 30);
  const x = linear(from, to, rows.left, width - NOTES);
  const at = (k) => x(clamp(k, from, to));
  const shapes = layers.map(({ filled, outline = [], note, bad }, row) => {
    const peak = Math.max(1, ...[...filled, ...outline].map(([, count]) => count));
    const base = rows.top(row + 1) - 1;
    const steps = (bins) => {
      const counts = new Map(bins);
      const [first, last] = [Math.max(Math.min(...counts.keys()), from), Math.min(Math.max(...counts.keys()), to - 1)];
      let d = "";
      for (let k = first; k <= last; k++) d += `V${(base - ((rows.height - 3) * (counts.get(k) ?? 0)) / peak).toFixed(1)}H${at(k + 1).toFixed(1)}`;
      return d && `M${at(first).toFixed(1)},${base}${d}V${base}`;
    };
    return [
      line(rows.left, base, x(to), base, { class: "al-grid" }),
      s("path", { d: steps(filled), style: `fill: ${FILL}` }), s("path", { d: steps(outline), class: "al-twin" }),
      rows.isLabelled(row) && label(x(to) + 8, rows.top(row + 0.5), note, bad ? "al-bold" : ""),
    ];
  });
  const bands = zones.map(([start, end, fill, title]) => [
    box(at(start), rows.top(0), at(end) - at(start), rows.bottom - rows.top(0), fill),
    at(end) - at(start) > 5.4 * title.length && label((at(start) + at(end)) / 2, 9, title, "middle"),
  ]);
  return picture(width, rows.bottom + 22, description, bands, rows.labels, shapes, line(rows.left, rows.bottom, x(to), rows.bottom),
    bottomAxis(x, exponentTicks(from, to, (x(to) - rows.left) / 40), rows.bottom, powerOfTwo));
}

export function exponentsView({ snapshot, width, walls, format, exponent, part }) {
  const [low, high, normal] = walls[format];
  const shift = exponent - Math.round(Math.log2(snapshot.scale));
  const measured = !shift && format === snapshot.format;
  const layers = snapshot.layers.map((layer) => {
    const parts = PARTS[part].map((name) => layer[name]);
    const outline = merged(parts.map((x) => x.twin), shift);
    const between = (from, to) => outline.filter(([k]) => k >= from && k < to);
    const count = sum(parts, (x) => x.count);
    const flushed = measured ? sum(parts, (x) => x.flushed) : sum(between(-Infinity, low), ([, n]) => n);
    const overflowed = measured ? sum(parts, (x) => x.overflowed) : sum(between(high, Infinity), ([, n]) => n);
    const note = overflowed ? `${percent(Math.min(overflowed, count), count)} overflow` : flushed ? `${percent(flushed, count)} flushed` : count ? "all fit" : "all are 0";
    const filled = measured ? merged(parts.map((x) => x.actual)) : between(low, high);
    const subnormal = sum(between(low, normal), ([, n]) => n);
    return { name: layer.name, filled, outline, note, bad: overflowed || flushed > 0.1 * count, count, flushed, overflowed, subnormal };
  });
  // The frame stays still while the slider moves, so it is the histograms that slide.
  const seen = layers.flatMap((layer) => layer.outline.map(([k]) => k - shift));
  const [least, most] = [Math.min(...seen, 0), Math.max(...seen, -8)];
  const range = high - low < 64 ? [Math.min(Math.max(least - 1, low - 24), low - 10), high + 8] : [Math.max(least - 2, most - 72), most + 32];
  const zones = [[-Infinity, low, ZONES.flushed, "flushed to 0"], [low, normal, ZONES.subnormal, "fewer bits"], [normal, high, "none", `${format}: full precision`], [high, Infinity, ZONES.overflow, "overflow"]];
  return {
    svg: ridges("Histograms of the gradients' sizes between the format's limits", layers, zones, range, width),
    legend: [key(FILL, `what ${format} keeps`), key("none; border: 1px solid var(--al-ink)", "float32 twin of the same step"),
      key(ZONES.flushed, "flushed to 0"), key(ZONES.overflow, "overflow")],
    verdict: judge(layers, `${measured ? "Measured" : "Predicted"} in ${format} at scale ${scaleLabel(snapshot.scale * 2 ** shift)}`),
  };
}

function judge(layers, lead) {
  const [count, flushed, overflowed] = ["count", "flushed", "overflowed"].map((name) => sum(layers, (layer) => layer[name]));
  const some = (part) => (part ? `${part.toLocaleString("en")} (${percent(Math.min(part, count), count)})` : "none");
  const numbers = `${lead}. Of ${count.toLocaleString("en")} gradient values, flushed to 0: ${some(flushed)}; overflowed: ${some(overflowed)}.`;
  if (overflowed) return ["overflow", `${numbers} One inf is enough to spoil the step.`];
  const worst = layers.reduce((a, b) => (b.flushed / (b.count || 1) > a.flushed / (a.count || 1) ? b : a));
  return worst.flushed > 0.1 * worst.count ? ["underflow", `${numbers} ${worst.name} loses ${percent(worst.flushed, worst.count)}.`] : ["green", numbers];
}

export function updatesView({ snapshot, width }) {
  const found = snapshot.layers.filter((layer) => layer.updates);
  if (!found.length) return { verdict: ["muted", "There are no updates to show. Pass optimizer=, or choose a step whose gradients are finite."] };
  const layers = found.map(({ name, updates: { ratio, lost, count } }) =>
    ({ name, filled: merged([ratio]), note: count ? `${percent(lost, count)} lost` : "no update", bad: lost > 0.25 * count }));
  const seen = layers.flatMap((layer) => layer.filled.map(([k]) => k));
  const most = Math.max(...seen, 6);
  const range = [Math.min(Math.max(Math.min(...seen), most - 48), -10), Math.min(most + 3, 48)];
  const zones = [[-Infinity, -1, ZONES.lost, "rounds back"], [-1, Infinity, "none", "moves the weight"]];
  const [count, lost] = ["count", "lost"].map((name) => sum(found, (layer) => layer.updates[name]));
  const dtypes = [...new Set(found.map((layer) => layer.updates.dtype))].join(" or ");
  const luck = snapshot.stochastic && found.some((layer) => !/^float(32|64)$/.test(layer.updates.dtype));
  const numbers = `${percent(lost, count)} of the updates are under half the last bit of their ${dtypes} weight`;
  return {
    svg: ridges("Histograms of each update against its weight's last bit", layers, zones, range, width),
    legend: [key(FILL, "update ÷ the worth of the weight's last bit"), key(ZONES.lost, "under half a bit")],
    verdict: luck ? ["green", `${numbers}. Stochastic rounding keeps those right on average.`]
      : [lost > 0.25 * count ? "orange" : "green", `${numbers}${lost ? ", and change nothing" : ""}.`],
  };
}
