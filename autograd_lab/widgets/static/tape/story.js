// The panel that explains the present step, with its rule and its numbers.

import { h } from "../shared.js";
import { sizedHeatMap } from "./heat.js";

const MOST_ROWS = 8;

const code = (text, className = "") => h("code", { class: className }, text);
const remark = (...children) => h("p", { class: "al-muted" }, children);

/** `∂loss/∂h`, with brackets around a name that is an expression. */
function derivative(pass, node) {
  const fitted = (name) => (/^[\p{L}\p{N}_.]+$/u.test(name) ? name : `(${name})`);
  return `∂${fitted(pass.target)}/∂${fitted(node.name)}`;
}

/** What the slider's segment for a pass is called. */
export function passName(pass) {
  const kind = pass.attempt > 1 || pass.retry ? `attempt ${pass.attempt}` : pass.higher ? "backward, higher order" : "backward";
  return pass.replica === null ? kind : `${kind} on replica ${pass.replica}`;
}

/** `tools` has `details(value)`, `reveal()`, `select(node)`, and `inside`: the folded box's label and button. */
export function story(scene, index, hidden, tools) {
  const step = scene.steps[index];
  const node = scene.nodes[step.node];
  const pass = scene.passes[step.pass];
  const text = (id) => scene.values[id].text;

  /** Of a large array: its shape, and how large its elements are. */
  function number(id, className) {
    const { brief } = scene.values[id];
    return h("b", { class: className }, text(id), brief && ` ${brief}`);
  }

  /** `a = b = result`, without a side that says the same as another. */
  function equation(sides, id, className) {
    const result = hidden ? h("button", { class: "al-ask", title: "Show the result", onclick: tools.reveal }, "?") : number(id, className);
    const steps = [...new Set(sides)].filter((side) => side && side !== text(id));
    return h("code", { class: "al-equation" }, steps.map((side) => [h("span", {}, side), " = "]), result);
  }

  function arrays(entries) {
    const heatOf = (id) => tools.details(scene.values[id])?.heat;
    const shown = entries.filter(([, id]) => scene.values[id].brief).slice(0, 6).filter(([, id]) => heatOf(id));
    const figure = ([name, id]) => h("figure", {}, sizedHeatMap(scene.values[id], heatOf(id), 84, 52), h("figcaption", { title: name }, name));
    return shown.length > 0 && h("div", { class: "al-arrays" }, shown.map(figure));
  }

  const named = (id) => [scene.nodes[id].name, scene.nodes[id].value];
  const row = (label, ...content) => [h("dt", {}, label), h("dd", {}, content)];
  const more = (count) => count > MOST_ROWS && row("", remark(`and ${(count - MOST_ROWS).toLocaleString("en")} more`));
  const ask = (...words) => hidden && remark(words, " Press ? or → to check.");
  const scaled = () => pass.scale && pass.scale !== "1" && `${pass.scale} · `;

  function results({ pass: passNumber, results: found, count }) {
    const own = scene.passes[passNumber];
    const chip = ([id, said]) => h("button", { onclick: () => tools.select(id) },
      code([`${derivative(own, scene.nodes[id])} ${said.startsWith("≤") ? "" : "= "}`, h("b", { class: "al-gradient" }, said)]));
    return h("div", { class: "al-results" },
      own.replica !== null && h("span", { class: "al-muted" }, `replica ${own.replica}`),
      found.map(chip),
      count > found.length && h("span", { class: "al-muted" }, `and ${(count - found.length).toLocaleString("en")} more`));
  }

  const tellers = {
    start: () => [
      ["Nothing has run yet"],
      remark(scene.steps.length > 1 ? "The rounded boxes are the inputs. Press → or the play button to run one op at a time." : "There is nothing to step through."),
    ],
    forward: () => [
      [code(node.title)],
      h("dl", {}, row("value", equation([step.numbers], node.value, "al-value"))),
      ask("What is the result?"),
      arrays([...node.inputs.slice(0, 3).map(named), ...(hidden ? [] : [["result", node.value]])]),
    ],
    seed: () => [
      ["Start from ", code(node.title)],
      h("dl", {}, row("seed", equation([`${scaled() || ""}${derivative(pass, node)}`], step.g, "al-gradient"))),
      remark(scaled() ? "The pass starts from the loss scale instead of 1, so every gradient in it is that many times larger."
        : text(step.g) === "1" ? "A value's derivative by itself is 1. From here the ops are undone in reverse order."
        : "The seed weights the elements of the result. From here the ops are undone in reverse order."),
      pass.automatic && remark("The code took no gradient, so the trace differentiates its result."),
    ],
    rule: () => [
      ["Back through ", code(node.title)],
      h("dl", {},
        row("arrives", code([`${step.called} = ${scaled() || ""}${derivative(pass, node)} = `, number(step.g, "al-gradient")])),
        step.sends.slice(0, MOST_ROWS).map((send) => row(["to ", code(scene.nodes[send.to].name)],
          equation([send.rule, send.numbers], send.value, "al-gradient"), send.note && remark(send.note))),
        more(step.sends.length)),
      ask("What does the rule send on?"),
      arrays([[step.called, step.g], ...[...new Set(step.sends.flatMap((send) => send.reads ?? []))].slice(0, 2).map(named),
        ...(hidden ? [] : step.sends.map((send) => [`to ${scene.nodes[send.to].name}`, send.value]))]),
    ],
    sum: () => [
      [code(node.name), step.unseen ? " also has gradients from ops past the limit" : ` was used ${step.count.toLocaleString("en")} times, so its gradients add`],
      h("dl", {},
        step.terms.map(([sender, id]) => row(sender === null ? "the seed" : ["from ", code(scene.nodes[sender].name)], code(text(id)))),
        more(step.count),
        row("sum", equation([`${scaled() || ""}${derivative(pass, node)}`, [...step.terms.map(([, id]) => text(id)), ...(step.unseen || step.count > step.terms.length ? ["…"] : [])].join(" + ")], step.value, "al-gradient"))),
      ask("What is the sum?"),
      arrays([...step.terms.slice(0, 4).map(([, id], place) => [`part ${place + 1}`, id]), ...(hidden ? [] : [["sum", step.value]])]),
    ],
    end: () => [
      [outcome(pass)],
      pass.retry
        ? remark(`The tape drops these gradients and repeats only the backward pass, at a scale of ${pass.retry}.`)
        : [endsOfStep(scene, index).map(results), scaled() && remark(`These are divided by the loss scale, ${pass.scale}. The gradients in the boxes still hold it.`)],
      !pass.retry && h("div", { class: "al-if-room" }, arrays(step.results.map(([id, , value]) => [`∇ ${scene.nodes[id].name}`, value]))),
      !pass.retry && pass.attempt > 1 && remark(history(scene, step.pass)),
      index === scene.steps.length - 1 && remark("Play, or step with ← and →, to see where each number comes from. Click a box to look inside it."),
    ],
  };
  const [title, ...body] = tellers[step.kind]();
  const phase = step.kind === "start" ? "start" : pass ? passName(pass) : step.phase ?? "forward";
  const trouble = step.trouble && !hidden && h("p", { class: `al-warning al-${step.trouble.kind}` }, step.trouble.text);
  const source = node && scene.sources[node.source];
  return [
    h("header", {}, h("span", { class: `al-phase ${pass ? "al-backward" : ""}` }, phase), h("span", { class: "al-title" }, title)),
    trouble, body,
    (source || tools.inside) && h("footer", { class: "al-muted" }, source && h("span", {}, `line ${source.lineno}`), tools.inside),
  ];
}

/** This end of a pass. At the very last step, the latest one of each replica. */
function endsOfStep(scene, index) {
  const replicaOf = (step) => scene.passes[step.pass].replica;
  if (index < scene.steps.length - 1 || replicaOf(scene.steps[index]) === null) return [scene.steps[index]];
  const ends = scene.steps.filter((step) => step.kind === "end" && replicaOf(step) !== null);
  return [...new Map(ends.map((step) => [replicaOf(step), step])).values()].slice(0, MOST_ROWS);
}

/** A sentence on the attempts that came before this one. */
function history(scene, number) {
  const { attempt, replica } = scene.passes[number];
  const earlier = scene.passes.slice(0, number);
  const first = earlier.findLast((pass) => pass.attempt === 1 && pass.replica === replica);
  const blamed = new Set(earlier.filter((pass) => pass.retry && !pass.finite && pass.replica !== null).map((pass) => pass.replica));
  const where = blamed.size ? ` on replica ${[...blamed].join(" and ")}` : "";
  return attempt === 2 ? `The first attempt, at ${first.scale}, overflowed${where}.` : `The first ${attempt - 1} attempts, from ${first.scale} down, overflowed${where}.`;
}

function outcome(pass) {
  if (pass.retry) return pass.finite ? "A gradient overflowed elsewhere, so this attempt is dropped too" : `The scale ${pass.scale} is too large`;
  return pass.finite ? "The gradients" : "The gradients met an inf or a NaN";
}
