// The controls of the charts.

import { h } from "./shared.js";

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
          colours && h("span", { class: "al-swatch", style: `background: ${colours[i]}` }), text)));
      }
      names.forEach((text, i) => element.children[i].setAttribute("aria-pressed", text === chosen));
    },
  });
}

/** A drop-down list. `show` takes pairs of a value and its text, and keeps the options if it can. */
export function list(name, onchoose) {
  const select = h("select", { "aria-label": name, onchange: () => onchoose(select.value) });
  let shown;
  return Object.assign(h("label", {}, name, select), {
    show(options, chosen) {
      if (shown !== (shown = JSON.stringify(options))) select.replaceChildren(...options.map(([value, text]) => h("option", { value }, text)));
      select.value = chosen;
    },
  });
}

/** Chooses how far layers are folded. `show` returns the one of the `choices` that holds at `wanted`. */
export function depthList(onchoose) {
  const element = list("Layers", (depth) => onchoose(Number(depth)));
  const showOptions = element.show;
  return Object.assign(element, {
    show(choices, wanted) {
      const options = Object.entries(choices);
      const [depth] = options.findLast(([depth]) => Number(depth) <= wanted);
      element.hidden = options.length < 2;
      showOptions(options, depth);
      return depth;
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
