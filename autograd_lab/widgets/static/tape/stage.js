// The graph itself: frames, arrows and boxes, and which of them the present step lights up.

import { h, replace, s } from "../shared.js";
import { fillCard, makeCard, opCount, textWidth } from "./cards.js";
import { pathOf } from "./layout.js";

const LONGEST_LABEL = 10;

export function makeStage(scene, world, setUnfolded, details) {
  let folding, down, lit, labels;

  /** Gives the boxes and frames their elements, and with those their sizes. */
  function prepare(next) {
    for (const box of next.boxes) {
      box.element = makeCard(scene, box, (event) => (event.stopPropagation(), setUnfolded(box.id, true)));
    }
    for (const frame of next.frames) {
      const { kind, label } = frame.group;
      const onclick = (event) => (event.stopPropagation(), setUnfolded(frame.id, false));
      frame.narrowest = 44 + textWidth(label.length + (frame.group.blame ? 14 : 0));
      frame.badge = h("span", { class: "al-badge al-made" });
      const button = h("button", { class: "al-fold", tabindex: -1, "aria-label": `Fold ${label}` }, "−");
      const header = h("div", { class: "al-frame-header", title: `Fold ${label} (${opCount(frame.group)})`, onclick }, button, h("span", {}, label), frame.badge);
      frame.element = h("div", { class: `al-frame ${kind === "lane" ? "al-lane" : ""}`, "data-key": frame.key }, header);
    }
  }

  function draw(next, isDown) {
    [folding, down] = [next, isDown];
    for (const { element, x, y, width, height } of [...folding.frames, ...folding.boxes]) {
      Object.assign(element.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
    }
    for (const edge of folding.edges) {
      const [x, y] = edge.points.at(-1);
      const head = down ? `M${x} ${y}l-4 -7h8z` : `M${x} ${y}l-7 -4v8z`;
      edge.path = pathOf(edge.points, down);
      edge.element = s("g", { class: "al-edge" }, s("path", { d: edge.path }), s("path", { class: "al-head", d: head }));
    }
    lit = s("g", {});
    labels = h("div", {});
    const wires = s("svg", { width: 1, height: 1, "aria-hidden": "true" }, folding.edges.map((edge) => edge.element), lit);
    replace(world, folding.frames.map((frame) => frame.element), wires, folding.boxes.map((box) => box.element), labels);
  }

  /** The edges that a step uses, each with the value that travels along it. */
  function flows(step) {
    if (step.kind === "forward") return scene.nodes[step.node].inputs.map((input) => [folding.edgeOf(input, step.node)]);
    if (step.kind === "rule") return step.sends.map((send) => [folding.edgeOf(send.to, step.node), send.value]);
    if (step.kind !== "sum") return [];
    return step.terms.map(([sender, value]) => [sender !== null && folding.edgeOf(step.node, sender), value]);
  }

  /** Shows step number `index`. Returns the boxes that it involves, its own last. */
  function update(index, hidden, colouring, selected) {
    const step = scene.steps[index];
    const known = hidden ? index - 1 : index;
    const current = folding.boxOf[step.node];
    const receivers = new Set(step.kind === "rule" ? step.sends.map((send) => send.to) : [step.node]);
    for (const box of folding.boxes) {
      const asked = hidden && receivers.has(box.face) ? (step.kind === "forward" ? "value" : "gradient") : "";
      fillCard(scene, box, { known, asked, colouring, details });
      box.element.classList.toggle("al-current", box === current);
      box.element.classList.toggle("al-selected", box === folding.boxOf[selected]);
    }
    for (const { group, badge } of folding.frames) replace(badge, group.blame?.from <= known && group.blame.text);
    for (const edge of folding.edges) {
      const sent = edge.sent.findLast((at) => at <= index);
      const carried = sent !== undefined && index < (scene.passes[scene.steps[sent].pass].until ?? Infinity);
      edge.element.setAttribute("class", `al-edge ${carried ? "al-carried-gradient" : edge.born > index ? "al-unborn" : ""}`);
    }
    const used = flows(step).filter(([edge]) => edge);
    world.classList.toggle("al-backward", step.pass !== undefined);
    replace(lit, used.map(([edge]) => s("path", { class: "al-flow", d: edge.path })));
    const sentAlong = (edge) => used.filter(([other]) => other === edge).map(([, value]) => scene.values[value].text);
    const edges = [...new Set(used.map(([edge]) => edge))];
    replace(labels, step.pass !== undefined && !(hidden && step.kind === "rule") && edges.map((edge) => label(edge, sentAlong(edge).join(" + "))));
    return [...edges.flatMap((edge) => [edge.from, edge.to]), current].filter(Boolean);
  }

  /** On the edge's last bend, which it shares with no other edge. */
  function label({ points }, text) {
    if (text.length > LONGEST_LABEL || text.startsWith("⟨")) return null;
    const [[x0, y0], [x1, y1]] = points.slice(-3, -1);
    const aside = down ? (Math.abs(x1 - x0) < 40 ? "8px -50%" : "") : Math.abs(y1 - y0) < 20 ? "-50% -130%" : ""; // Or it would hide a short arrow.
    const style = `left: ${(x0 + x1) / 2}px; top: ${(y0 + y1) / 2}px; translate: ${aside || "-50% -50%"}`;
    return h("span", { class: "al-flow-label", style }, text);
  }

  return { prepare, draw, update };
}
