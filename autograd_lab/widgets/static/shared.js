// Helpers for all the widgets. Text only ever enters the page as a text node, never as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return replace(element, children);
}

/** Replaces an element's children. Lists are flattened; null, undefined, false and "" are left out. */
export function replace(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return element;
}

/** An HTML element: h("button", { class: "wide", onclick }, "Play"). */
export function h(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** An SVG element, in the same way. */
export function s(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Adds the themed box that holds a widget, and returns it. */
export function mount(el, className, label) {
  // Without this, JupyterLab takes the arrow keys and letters. Its keys to run and save still work.
  const onkeydown = (event) => {
    const isForJupyter = event.ctrlKey || event.metaKey || (event.shiftKey && event.key === "Enter");
    if (!isForJupyter) event.stopPropagation();
  };
  const attributes = { onkeydown, role: "group", "aria-label": label };
  return el.appendChild(h("div", { class: `al-widget ${className}`, ...attributes }));
}

/** What Python sent with `_show`. Number() turns its "Infinity" and "NaN" back into numbers. */
export function dataOf(model) {
  return JSON.parse(model.get("_data"));
}

/** Sets a trait, and tells Python. */
export function setTrait(model, name, value) {
  model.set(name, value);
  model.save_changes();
}

/** A model with no kernel behind it: for the offline page, or for one widget inside another. */
export function localModel(traits) {
  let listeners = [];
  return {
    offline: true,
    get: (name) => traits[name],
    set(name, value) {
      if (traits[name] === value) return;
      traits[name] = value;
      for (const [event, listener] of listeners) if (event === `change:${name}`) listener();
    },
    on: (event, listener) => listeners.push([event, listener]),
    off(event, listener) {
      listeners = listeners.filter((pair) => pair[0] !== event || pair[1] !== listener);
    },
    save_changes() {},
    send() {},
  };
}

/** Calls draw(width) once the element has a width, and when that changes. Returns how to stop. */
export function onWidth(element, draw) {
  let drawn = 0;
  const observer = new ResizeObserver(() => {
    // In the next frame, because drawing changes the size of what is being observed.
    requestAnimationFrame(() => {
      const width = element.clientWidth;
      if (width && width !== drawn) draw((drawn = width));
    });
  });
  observer.observe(element);
  return () => observer.disconnect();
}

/** A number in a few digits, spelled as Python would: 0.125, 3.1e-8, inf, NaN. */
export function formatNumber(value, digits = 3) {
  const x = Number(value);
  if (!Number.isFinite(x)) return Number.isNaN(x) ? "NaN" : x > 0 ? "inf" : "-inf";
  const size = Math.abs(x);
  if (Number.isInteger(x) && size < 1e6) return String(x);
  // toPrecision rounds a tie away from zero. Python, which writes the stills, rounds it to even.
  const tie = x.toExponential(100).match(new RegExp(`^(-?(?:\\d\\.?){${digits - 1}}[02468]\\.?)50*(e.*)`));
  const rounded = Number(tie ? tie[1] + tie[2] : x.toPrecision(digits));
  return size >= 1e-3 && size < 1e6 ? String(rounded) : rounded.toExponential().replace("e+", "e");
}

export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** A colour thinned with the background, so that it suits both themes. `strength` is 0 to 1. */
export function tint(colour, strength) {
  return `color-mix(in srgb, ${colour} ${Math.round(100 * strength)}%, var(--al-paper))`;
}

/** One entry of a legend. */
export function key(colour, text) {
  return h("span", { class: "al-key" }, h("span", { class: "al-swatch", style: `background: ${colour}` }), text);
}

/** A drop-down list with its label. `options` maps each value to its text. */
export function choice(label, options, value, onchange) {
  const items = Object.entries(options).map(([name, text]) =>
    h("option", { value: name, selected: name === String(value) }, text));
  const select = h("select", { "aria-label": label, onchange: () => onchange(select.value) }, items);
  return h("label", {}, label, select);
}

/** A check box with its label. */
export function toggle(label, checked, onchange) {
  const box = h("input", { type: "checkbox", checked, onchange: () => onchange(box.checked) });
  return h("label", {}, box, label);
}
