// GradientFlow's first view: a heat map of layer against step, beside the chosen step's bars.

import { clamp, formatNumber, key, s, tint } from "./shared.js";
import { bottomAxis, box, label, line, linear, picture, raised, rowsOf, stepLabel, ticks } from "./charts.js";
import { nearest, pointer } from "./curves.js";

// Samples of viridis, whose lightness rises evenly, so that it reads without colour too.
const RAMP = ["#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725"];
const FAR = 0.25; // A layer whose gradient is off by this share of its twin's is called wrong.

function shade(share) {
  const place = clamp(share, 0, 0.999) * (RAMP.length - 1);
  const [low, high] = [0, 1].map((next) => RAMP[Math.floor(place) + next]);
  const channel = (colour, i) => parseInt(colour.slice(1 + 2 * i, 3 + 2 * i), 16);
  return `rgb(${[0, 1, 2].map((i) => Math.round(channel(low, i) + (channel(high, i) - channel(low, i)) * (place % 1)))})`;
}

const powerOfTen = (exponent) => (exponent ? `10${raised(exponent)}` : "1");

function decades(sizes) {
  const logs = sizes.map((size) => Math.log10(size)).filter(Number.isFinite);
  if (!logs.length) return [-8, 0];
  const [low, high] = [Math.min, Math.max].map((pick) => logs.reduce((a, b) => pick(a, b)));
  return [Math.floor(low - 0.3), Math.ceil(high + 1e-9)];
}

export function sizesView({ run, snapshot, width, choose, tell }) {
  const layers = new Map(snapshot.layers.map((layer) => [layer.name, layer]));
  const overTime = run.steps.length > 1;
  const names = overTime ? run.layers : [...layers.keys()];
  const rows = rowsOf(names, width, 22);
  const [low, high] = decades([...run.sizes.flat(), ...run.snapshots.flatMap((x) => x.layers.map((layer) => layer.twin_size))]);
  const colour = (size) => (size === 0 ? "var(--al-line)" : Number.isFinite(size) ? shade((Math.log10(size) - low) / (high - low)) : "var(--al-overflow)");
  const barsFrom = overTime ? Math.round(rows.left + 0.62 * (width - rows.left)) : rows.left;
  const size = linear(low, high, barsFrom, width - 58);

  const bars = names.map((name, row) => {
    const layer = layers.get(name);
    if (!layer) return null;
    const [got, twin, y] = [Number(layer.size), size(Math.log10(layer.twin_size)), rows.top(row)];
    const end = got === 0 ? barsFrom : Number.isFinite(got) ? size(clamp(Math.log10(got), low, high)) : size(high);
    return [
      box(barsFrom, y + 0.2 * rows.height, end - barsFrom, 0.6 * rows.height, Number.isFinite(got) ? tint("var(--al-blue)", 0.7) : colour(got), { rx: 2 }),
      Number.isFinite(twin) && line(twin, y + 1, twin, y + rows.height - 1, { class: "al-twin", "stroke-width": 2 }),
      rows.isLabelled(row) && label(width, y + rows.height / 2, formatNumber(got, 2), Number(layer.error) > FAR ? "end al-bold" : "end"),
    ];
  });

  const marks = [];
  const svg = picture(width, rows.bottom + 22, "Gradient size by layer", rows.labels, bars,
    label(barsFrom, 7, overTime ? `At step ${snapshot.step.toLocaleString("en")}` : "Root mean square of each layer's gradient, unscaled", "al-strong"),
    line(barsFrom, rows.bottom, size(high), rows.bottom), bottomAxis(size, ticks(low, high, (size(high) - barsFrom) / 44, 1), rows.bottom, powerOfTen));
  if (overTime) {
    const edges = [...run.steps, Math.max(2 * run.steps.at(-1) - run.steps.at(-2), run.steps[0] + 1)];
    const x = linear(edges[0], edges.at(-1), rows.left, barsFrom - 36);
    const at = x(snapshot.step) + Math.min(x(edges[1]) - x(edges[0]), 24) / 2;
    svg.append(s("g", {},
      label(rows.left, 7, "Gradient size by layer and step", "al-strong"),
      heatMap(run, edges.map((edge) => Math.round(x(edge))), rows, colour),
      bottomAxis(x, ticks(edges[0], edges.at(-1), (barsFrom - rows.left) / 70, 1), rows.bottom, stepLabel),
      line(at, rows.top(0) - 3, at, rows.bottom, { class: "al-cursor" }),
      s("path", { d: `M${at - 4},${rows.top(0) - 5}h8l-4,5z`, style: "fill: var(--al-ink)" })));
    svg.classList.add("al-pickable");
    svg.onpointermove = (event) => {
      const [px, py] = pointer(event);
      const [column, row] = [nearest(run.steps, x.back(px) - (edges[1] - edges[0]) / 2), Math.floor((py - rows.top(0)) / rows.height)];
      const inside = px >= rows.left && px < barsFrom - 36 && row in names;
      tell(inside ? `${names[row]}, step ${run.steps[column].toLocaleString("en")}: ${formatNumber(run.sizes[column][row], 2)}` : "");
    };
    svg.onpointerleave = () => tell("");
    svg.onclick = (event) => pointer(event)[0] < barsFrom - 36 && choose(x.back(pointer(event)[0]));
    const all = run.sizes.flat().map(Number);
    marks.push(key(`linear-gradient(to right, ${RAMP}); width: 70px`, `${powerOfTen(low)} to ${powerOfTen(high)}`),
      all.includes(0) && key(colour(0), "exactly 0"), !all.every(Number.isFinite) && key(colour(NaN), "inf or NaN"));
  }
  return { svg, legend: [marks, key("var(--al-ink); width: 2px", "float32 twin of the same step")], verdict: judge(snapshot) };
}

/** One path for each colour: a deep network's map has far too many cells for one element each. */
function heatMap(run, edges, rows, colour) {
  const paths = new Map();
  run.sizes.forEach((column, i) => column.forEach((value, row) => {
    const size = Number(value);
    const fill = colour(size > 0 && Number.isFinite(size) ? 10 ** (Math.round(16 * Math.log10(size)) / 16) : size);
    const [wide, tall] = [edges[i + 1] - edges[i], rows.height - (rows.height > 9)];
    paths.set(fill, `${paths.get(fill) ?? ""}M${edges[i]},${rows.top(row)}h${wide}v${tall}h${-wide}z`);
  }));
  return [...paths].map(([fill, d]) => s("path", { d, style: `fill: ${fill}`, "shape-rendering": "crispEdges" }));
}

function judge({ layers, format }) {
  const those = (test) => layers.filter(test).map((layer) => layer.name);
  const some = (names) => (names.length > 3 ? `${names.length} of the ${layers.length} layers` : names.join(", "));
  const [broken, lost] = [those((x) => !Number.isFinite(Number(x.size))), those((x) => x.size === 0 && x.twin_size > 0)];
  const [wrong, idle] = [those((x) => x.error > FAR), those((x) => x.size === 0)];
  if (broken.length) return ["overflow", `The gradient holds inf or NaN in ${some(broken)}.`];
  if (lost.length) return ["underflow", `In ${format}, no gradient at all reaches ${some(lost)}. In float32 it does.`];
  if (wrong.length) return ["underflow", `In ${format}, the gradient is far from float32's in ${some(wrong)}.`];
  if (idle.length) return ["orange", `No gradient reaches ${some(idle)}, whatever the dtype.`];
  if (layers.length < 2) return ["green", "The gradient is finite."];
  const sorted = layers.toSorted((a, b) => a.size - b.size);
  const ratio = sorted.at(-1).size / sorted[0].size;
  if (ratio < 1000) return ["green", `Every layer gets a gradient. The largest is ${formatNumber(ratio, 2)} times the smallest.`];
  return ["orange", `The gradient of ${sorted[0].name} is ${formatNumber(ratio, 2)} times smaller than that of ${sorted.at(-1).name}.`];
}
