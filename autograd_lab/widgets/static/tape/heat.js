// Heat maps of arrays. Cells are drawn with transparency, so one drawing suits both themes.

import { formatNumber, h, key } from "../shared.js";

const NEGATIVE = [20, 130, 205];
const POSITIVE = [238, 130, 10];

export function heatLegend() {
  return [key(`rgb(${NEGATIVE})`, "negative"), key(`rgb(${POSITIVE})`, "positive"), key("var(--al-ink)", "inf, NaN")];
}

const decoded = new WeakMap();

function cellsOf(heat) {
  if (!decoded.has(heat)) {
    const [, , , bits, cells] = heat;
    const { buffer } = Uint8Array.from(atob(cells), (letter) => letter.charCodeAt(0));
    decoded.set(heat, bits === 64 ? new Float64Array(buffer) : new Float32Array(buffer));
  }
  return decoded.get(heat);
}

function canvas(heat, className, colourOf) {
  const [height, width] = heat;
  const element = h("canvas", { class: className, width, height });
  const image = new ImageData(width, height);
  cellsOf(heat).forEach((number, index) => image.data.set(colourOf(number), 4 * index));
  element.getContext("2d").putImageData(image, 0, 0);
  return element;
}

/** The map alone, in a box that CSS gives its size. */
export function heatMap(heat, attributes) {
  const cells = cellsOf(heat);
  const largest = cells.reduce((most, x) => (Number.isFinite(x) ? Math.max(most, Math.abs(x)) : most), 0);
  // The root keeps small values visible. Only an exact zero is blank.
  const shade = (x) => (x && Number.isFinite(x) ? [...(x < 0 ? NEGATIVE : POSITIVE), 24 + 231 * Math.sqrt(Math.abs(x) / largest)] : []);
  const broken = (x) => (Number.isFinite(x) ? [] : [255, 255, 255, 255]);
  const [rows, columns] = heat;
  return h("span", { class: rows > 13 || columns > 24 ? "al-heat al-heat-fine" : "al-heat", ...attributes },
    canvas(heat, "", shade),
    !cells.every(Number.isFinite) && canvas(heat, "al-heat-broken", broken));
}

/** A map in the array's own proportions, within `width` and `height`, that tells each cell's number. */
export function sizedHeatMap(value, heat, width, height, onhover) {
  const [rows, columns, block] = heat;
  const side = Math.min(width / columns, height / rows, 18);
  const style = `width: ${Math.max(side * columns, 14)}px; height: ${Math.max(side * rows, 14)}px`;
  function onpointermove(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const along = (at, size, count) => Math.max(0, Math.min(Math.floor((at / size) * count), count - 1));
    const row = along(event.clientY - box.top, box.height, rows);
    const column = along(event.clientX - box.left, box.width, columns);
    const index = [column * block[1]];
    let rest = row * block[0];
    for (const size of value.shape.slice(0, -1).reverse()) {
      index.unshift(rest % size);
      rest = Math.floor(rest / size);
    }
    const number = formatNumber(cellsOf(heat)[row * columns + column], 4);
    onhover?.(block[0] * block[1] > 1 ? `largest near [${index.join(", ")}]: ${number}` : `[${index.join(", ")}] = ${number}`);
  }
  const label = `Heat map of an array of shape ${value.shape.join(" by ")}`;
  return heatMap(heat, { style, role: "img", "aria-label": label, onpointermove, onpointerleave: () => onhover?.("") });
}
