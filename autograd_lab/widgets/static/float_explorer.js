// FloatExplorer: the bits of one number, its neighbours, and its place in each format's range.
// Any number can be typed, in a format of any size, so this view works out its own facts.

import { clamp, dataOf, formatNumber, h, key, mount, onWidth, replace, s, setTrait, tint } from "./shared.js";
import { onTraits, verdictBox } from "./charts.js";
import { bottomAxis, box, label, line, linear, picture } from "./paint.js";
import { evaluate } from "./expression.js";
import { FloatFormat } from "./float_format.js";

const HUES = { sign: "var(--al-purple)", exponent: "var(--al-orange)", mantissa: "var(--al-blue)" };

const raised = (exponent) => [...String(exponent)].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit] ?? "⁻").join("");
const spelled = (x) => (Object.is(x, -0) ? "-0" : Number.isFinite(x) ? String(x).replace("e+", "e") : formatNumber(x));

/** `{ value }`, or `{ problem }`. */
function parse(text) {
  try {
    return { value: evaluate(text) };
  } catch (error) {
    return { problem: error.message };
  }
}

export function render({ model, el }) {
  const standard = dataOf(model);
  let width = 0;
  let format, pattern;
  let isTyping = false; // Then the draws between one trait and the next leave the text alone.

  function setNumber(value, nanBits = "") {
    model.set("_nan_bits", nanBits);
    setTrait(model, "_number", Object.is(value, -0) ? "-0.0" : String(value));
    draw();
  }
  function setPattern(next) {
    entry.value = ""; // What was typed is given up, even if the number stays the same.
    setNumber(format.decode(next), Number.isNaN(format.decode(next)) ? next.toString(2).padStart(format.bits, "0") : "");
  }
  function setLayout(layout) {
    model.set("_nan_bits", "");
    setTrait(model, "_layout", layout);
  }

  const names = [...Object.keys(standard), "custom"].map((name) => h("option", { value: name, disabled: name === "custom" }, name));
  const chooser = h("select", { "aria-label": "Format", onchange: () => setLayout(standard[chooser.value]) }, names);
  const sizes = [["Exponent bits", 2, 11], ["Mantissa bits", 1, 52]].map(([name, min, max]) =>
    h("input", { type: "number", min, max, "aria-label": name, required: true, onblur: showSizes, oninput() {
      if (sizes.every((input) => input.validity.valid)) setLayout([...sizes.map((input) => input.valueAsNumber), false, false]);
    } }));
  const entry = h("input", { type: "text", "aria-label": "Number", title: "Such as 0.1, 1e-8, 1/3 or 1 + 2**-10", spellcheck: "false", oninput() {
    const { value, problem } = parse(entry.value);
    entry.setAttribute("aria-invalid", Boolean(problem));
    if (problem) verdict.show("red", `${problem} Still shown: ${spelled(Number(model.get("_number")))}.`);
    else {
      isTyping = true;
      setNumber(value);
      isTyping = false;
    }
  } });
  const steppers = [["◀ Previous", -1], ["Next ▶", 1]].map(([text, count]) =>
    h("button", { onclick: () => setPattern(format.step(pattern, count) ?? pattern) }, text));
  const [fields, formula] = [h("div", { class: "al-fields" }), h("div", { class: "al-formula" })];
  const verdict = verdictBox();
  const [neighbours, ranges] = [h("div", { class: "al-chart" }), h("div", { class: "al-chart" })];

  replace(mount(el, "al-float", "Float explorer"),
    h("div", { class: "al-bar al-top" }, h("label", {}, "Format", chooser),
      h("label", {}, "Exponent bits", sizes[0]), h("label", {}, "Mantissa bits", sizes[1])),
    h("div", { class: "al-section" },
      h("div", { class: "al-bar" }, h("label", {}, "Number", entry), h("span", { class: "al-tabs" }, steppers,
        h("button", { onclick: () => setPattern(1n) }, "Smallest"),
        h("button", { onclick: () => setPattern(format.beyond - 1n) }, "Largest")),
        h("span", { class: "al-caption" }, "Click a bit to flip it.")),
      fields, formula, verdict, neighbours),
    h("div", { class: "al-section" },
      h("div", { class: "al-bar al-keys" }, h("span", { class: "al-title", style: "color: var(--al-ink)" }, "What each format can hold"),
        key(tint("var(--al-blue)", 0.8), "full precision"), key(tint("var(--al-blue)", 0.3), "subnormal: fewer bits"),
        key("var(--al-orange)", "your number")),
      ranges));

  function showSizes() {
    sizes.forEach((input, i) => (input.value = model.get("_layout")[i]));
  }

  function draw() {
    const layout = model.get("_layout");
    const known = Object.keys(standard).find((name) => String(standard[name]) === String(layout));
    const name = known ?? `e${layout[0]}m${layout[1]}${layout[3] ? "_no_nan" : layout[2] ? "fn" : ""}`;
    const value = Number(model.get("_number"));
    format = new FloatFormat(layout);
    pattern = model.get("_nan_bits") ? BigInt(`0b${model.get("_nan_bits")}`) : format.encode(value);

    chooser.value = known ?? "custom";
    showSizes();
    if (!isTyping && !Object.is(parse(entry.value).value, value)) {
      entry.value = spelled(value);
      entry.removeAttribute("aria-invalid");
    }
    const focused = [...fields.querySelectorAll("button")].indexOf(document.activeElement);
    fields.style.setProperty("--al-bit", `${clamp(Math.floor((width - 150) / format.bits) - 2, 15, 30)}px`);
    replace(fields, bitFields(format, pattern, (bit) => setPattern(pattern ^ (1n << BigInt(bit)))));
    fields.querySelectorAll("button")[focused]?.focus();
    replace(formula, spelledOut(format, pattern));
    fields.style.visibility = formula.style.visibility = format.noNan && Number.isNaN(value) ? "hidden" : "";
    verdict.show(...judge(format, name, value, pattern));
    if (!width) return;
    replace(neighbours, !Number.isNaN(value) && numberLine(format, value, pattern, width));
    const shown = Object.entries({ ...standard, [name]: layout }).filter(([other, [, , , noNan]]) => (other !== "float64" && !noNan) || other === name);
    replace(ranges, rangeChart(shown, name, value, width));
  }

  draw();
  const stops = [onTraits(model, ["_number", "_layout", "_nan_bits"], draw), onWidth(ranges, (now) => { width = now; draw(); })];
  return () => stops.forEach((stop) => stop());
}

function bitFields(format, pattern, flip) {
  const { negative, exponent, mantissa } = format.fields(pattern);
  const isSpecial = !Number.isFinite(format.decode(pattern));
  const field = (name, highest, count, meaning) => h("div", { class: "al-field", style: `--al-hue: ${HUES[name]}` },
    h("div", { class: "al-bits" }, Array.from({ length: count }, (_, i) => {
      const isSet = Boolean((pattern >> BigInt(highest - i)) & 1n);
      return h("button", { "aria-label": `${name} bit ${i + 1}`, "aria-pressed": String(isSet), onclick: () => flip(highest - i) }, isSet ? "1" : "0");
    })),
    h("div", { class: "al-caption" }, `${name} ${meaning}`));
  return [
    field("sign", format.bits - 1, 1, negative ? "−" : "+"),
    field("exponent", format.bits - 2, format.exponentBits, isSpecial ? "all ones: inf or NaN" : exponent ? `${exponent} − ${format.bias}` : "0: subnormal"),
    field("mantissa", format.mantissaBits - 1, format.mantissaBits, isSpecial ? `${mantissa}: ${spelled(Math.abs(format.decode(pattern)))}` : `${mantissa} / ${2 ** format.mantissaBits}`),
  ];
}

function spelledOut(format, pattern) {
  const { negative, exponent, mantissa } = format.fields(pattern);
  const stored = format.decode(pattern);
  if (!Number.isFinite(stored)) return ["This pattern stands for ", h("b", {}, spelled(stored))];
  const part = (name, text) => h("span", { style: `--al-hue: ${HUES[name]}` }, text);
  return [
    part("sign", negative ? "−" : "+"), " ", part("exponent", `2${raised(Math.max(exponent, 1) - format.bias)}`), " × ",
    part("mantissa", `(${exponent ? 1 : 0} + ${mantissa}/${2 ** format.mantissaBits})`), " = ", h("b", {}, spelled(stored)),
  ];
}

function judge(format, name, value, pattern) {
  const stored = format.decode(pattern);
  const { exponent, mantissa } = format.fields(pattern);
  if (Number.isNaN(value) && format.noNan) return ["purple", `No pattern of ${name} stands for NaN.`];
  if (format.noNan && Math.abs(value) > format.max) return ["overflow", `Saturation: ${name} has no inf or NaN, so ${spelled(value)} becomes ${spelled(stored)}.`];
  if (Number.isNaN(value)) return ["purple", "NaN is not a number, and has no place on the number line."];
  if (!Number.isFinite(value)) return ["purple", `The largest finite ${name} is ${spelled(format.max)}.${format.finite ? " It has no inf." : ""}`];
  if (!Number.isFinite(stored)) return ["overflow", `Overflow: ${name} ends at ${spelled(format.max)}, so ${spelled(value)} becomes ${spelled(stored)}.`];
  if (value && !stored) return ["underflow", `Underflow: the smallest ${name} above zero is ${formatNumber(format.smallest)}, so ${spelled(value)} is flushed to 0.`];
  const off = Math.abs((stored - value) / value);
  const error = stored === value ? "Stored exactly." : `Rounding error ${formatNumber(stored - value)}, or ${formatNumber(100 * off, 2)}% of the number.`;
  const gap = `The last bit is worth ${formatNumber(format.spacing(exponent))} here.`;
  if (exponent || !stored) return ["green", `${error} ${gap}`];
  return ["underflow", `${error} Subnormal: only ${mantissa.toString(2).length} of ${format.mantissaBits + 1} bits are left. ${gap}`];
}

function numberLine(format, value, pattern, width) {
  const stored = format.decode(pattern);
  const { negative } = format.fields(pattern);
  const centre = Number.isFinite(stored) ? pattern : (negative ? format.signBit : 0n) | (format.beyond - 1n);
  const middle = format.decode(centre);
  const gap = format.spacing(format.fields(centre).exponent);
  const reach = format.mantissaBits > 23 || width < 520 ? 1 : 2;
  const x = linear(-reach - 0.6, reach + 0.6, 0, width);
  const place = (number) => x(clamp((number - middle) / gap, -reach - 0.45, reach + 0.45));
  const digits = Math.min(17, Math.ceil(format.mantissaBits * 0.302) + 3);
  const marks = [];
  for (let count = -reach; count <= reach; count++) {
    const next = format.step(centre, count);
    if (next === null) continue;
    const number = format.decode(next);
    const at = Number.isFinite(number) ? place(number) : x(count);
    const chosen = count === 0 ? Number.isFinite(stored) : !Number.isFinite(number) && !Number.isFinite(stored);
    const colour = !Number.isFinite(number) ? "overflow" : chosen ? "blue" : "muted";
    marks.push(s("circle", { cx: at, cy: 40, r: chosen ? 6 : 3.5, style: `fill: var(--al-${colour})` }),
      label(at, 57, formatNumber(number, digits), chosen ? "middle al-bold" : "middle"), chosen && label(at, 71, "stored", "middle"));
  }
  const asked = Number.isFinite(value) && [
    s("path", { d: `M${place(value)},33 l-6,-11 h12 z`, style: "fill: var(--al-orange)" }),
    label(clamp(place(value), 40, width - 40), 12, "your number", "middle al-strong"),
    Number.isFinite(stored) && line(place(value), 40, place(stored), 40, { style: "stroke: var(--al-orange); stroke-width: 4" }),
  ];
  return picture(width, 78, "The stored number and its neighbours", line(0, 40, width, 40), asked, marks);
}

function rangeChart(layouts, chosen, value, width) {
  const formats = layouts.map(([name, layout]) => [name, new FloatFormat(layout)]);
  const ends = (format) => [format.minExponent - format.mantissaBits, Math.log2(format.max)];
  const here = Math.log2(Math.abs(value));
  const [low, high] = ends(formats.find(([name]) => name === chosen)[1]);
  // Zoomed to the chosen format: beside float32's range, the others would be slivers.
  const from = Math.min(low * 1.1, -36, Number.isFinite(here) ? here - 4 : 0);
  const to = Math.max(high * 1.1, 28, Number.isFinite(here) ? here + 4 : 0);
  const x = linear(from, to, 100, width - 16);
  const at = (exponent) => x(clamp(exponent, from, to));
  const bottom = 20 * formats.length + 4;
  const rows = formats.map(([name, format], row) => {
    const [start, end] = ends(format);
    const [y, hue] = [4 + 20 * row, name === chosen ? "var(--al-blue)" : "var(--al-muted)"];
    return [
      label(92, y + 7, name, name === chosen ? "end al-bold" : "end"),
      box(at(start), y, at(format.minExponent) - at(start), 14, tint(hue, name === chosen ? 0.3 : 0.14)),
      box(at(format.minExponent), y, at(end) - at(format.minExponent), 14, tint(hue, name === chosen ? 0.8 : 0.3)),
      start < from ? label(at(start) + 4, y + 7, `← ${formatNumber(format.smallest, 1)}`, "al-strong") : at(start) > 145 && label(at(start) - 4, y + 7, formatNumber(format.smallest, 1), "end"),
      end > to ? label(at(end) - 4, y + 7, `${formatNumber(format.max, 2)} →`, "end al-strong") : at(end) < width - 50 && label(at(end) + 4, y + 7, formatNumber(format.max, 2)),
    ];
  });
  const stride = 2 ** Math.ceil(Math.log2((to - from) / 14));
  const ticks = Array.from({ length: 15 }, (_, i) => (Math.ceil(from / stride) + i) * stride).filter((k) => k <= to);
  return picture(width, bottom + 22, "The range of each format", rows, line(x(from), bottom, x(to), bottom),
    bottomAxis(x, ticks.map((k) => [k, k ? `2${raised(k)}` : "1"]), bottom),
    Number.isFinite(here) && line(x(here), 0, x(here), bottom, { style: "stroke: var(--al-orange); stroke-width: 2.5" }));
}
