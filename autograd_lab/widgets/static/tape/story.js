// The panel that explains the present step, with its rule and its numbers.

import { h } from "../shared.js";
import { sizedHeatMap } from "./heat.js";

const code = (...children) => h("code", {}, children);
const remark = (text) => text && h("p", { class: "al-muted" }, text);

/** `tools` has `details(value)`, `reveal()`, `select(node)`, and `inside`: the folded box's label and button. */
export function story(scene, index, hidden, tools) {
  const step = scene.steps[index];
  const isBackward = step.backward !== null;
  const number = (text) => h("b", { class: isBackward ? "al-gradient" : "al-value" }, text);
  const question = () => h("button", { class: "al-ask", title: "Show the result", onclick: tools.reveal }, "?");

  const rows = step.rows.map(([label, name, formula, numbers, result, isAnswer, note]) => [
    h("dt", {}, label, name && code(name)),
    h("dd", {}, h("code", { class: "al-equation" }, h("span", {}, formula), h("span", {}, numbers), hidden && isAnswer ? question() : number(result)), remark(!(hidden && isAnswer) && note))]);
  const results = step.results.map(([node, said, result]) =>
    node === null ? h("span", { class: "al-muted" }, said) : h("button", { onclick: () => tools.select(node) }, code(said, number(result))));
  const figures = step.arrays.flatMap(([name, id, isAnswer]) => {
    const heat = !(hidden && isAnswer) && tools.details(scene.values[id])?.[1];
    return heat ? h("figure", {}, sizedHeatMap(scene.values[id], heat, 84, 52), h("figcaption", { title: name }, name)) : [];
  });
  const hint = hidden ? `${scene.questions[step.kind]} Press ? or → to check.`
    : scene.steps.length === 1 ? null
    : index === 0 ? "Press → or the play button to run one op at a time."
    : step.kind === "end" && index === scene.steps.length - 1 && "Play, or step with ← and →, to see where each number comes from. Click a box to look inside it.";
  const [lineno] = scene.sources[scene.items[step.node]?.source] ?? [];
  return [
    h("header", {},
      h("span", { class: `al-phase ${isBackward ? "al-backward" : ""}` }, step.phase),
      h("span", { class: "al-title" }, step.heading.map((text, place) => (place % 2 ? code(text) : text)))),
    step.alert && !hidden && h("p", { class: `al-warning al-${step.alert[0]}` }, step.alert[2]),
    rows.length > 0 && h("dl", {}, rows),
    results.length > 0 && h("div", { class: "al-results" }, results),
    step.remarks.map(remark),
    figures.length > 0 && h("div", { class: step.kind === "end" && "al-if-room" }, h("div", { class: "al-arrays" }, figures)),
    remark(hint),
    (lineno || tools.inside) && h("footer", { class: "al-muted" }, lineno && h("span", {}, `line ${lineno}`), tools.inside),
  ];
}
