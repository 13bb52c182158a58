// The graph itself: frames, arrows and boxes, and which of them the present step lights up.

import { h, replace, s } from "../shared.js";
import { fillCard, makeCard } from "./cards.js";
import { stateAt } from "./scene.js";

const LONGEST_LABEL = 10;

export function makeStage(scene, world, setUnfolded, details) {
  let folding, down, lit, labels;

  function draw(next, isDown) {
    [folding, down] = [next, isDown];
    const folder = ({ item }, unfolded) => (event) => (event.stopPropagation(), setUnfolded(item.index, unfolded));
    for (const box of folding.boxes) box.element = makeCard(box, folder(box, true));
    for (const frame of folding.frames) {
      const { kind, title, about } = frame.item;
      frame.badge = h("span", { class: "al-badge al-blamed" });
      const button = h("button", { class: "al-fold", tabindex: -1, "aria-label": `Fold ${title}` }, "−");
      const header = h("div", { class: "al-frame-header", title: `Fold ${title} (${about})`, onclick: folder(frame, false) }, button, h("span", {}, title), frame.badge);
      frame.element = h("div", { class: `al-frame ${kind === "lane" ? "al-lane" : ""}` }, header);
    }
    for (const { element, x, y, width, height } of [...folding.frames, ...folding.boxes]) {
      Object.assign(element.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
    }
    for (const edge of folding.edges) {
      const [x, y] = edge.points.at(-1);
      const head = down ? `M${x} ${y}l-4 -7h8z` : `M${x} ${y}l-7 -4v8z`;
      Object.assign(edge, { path: pathOf(edge.points, down), sent: [] });
      edge.element = s("g", { class: "al-edge" }, s("path", { d: edge.path }), s("path", { class: "al-head", d: head }));
    }
    scene.steps.forEach(({ flows }, index) => {
      for (const [to, user] of flows) folding.edgeOf(to, user)?.sent.push(index);
    });
    lit = s("g", {});
    labels = h("div", {});
    const wires = s("svg", { width: 1, height: 1, "aria-hidden": "true" }, folding.edges.map((edge) => edge.element), lit);
    replace(world, folding.frames.map((frame) => frame.element), wires, folding.boxes.map((box) => box.element), labels);
  }

  /** Shows step number `index`. Returns the boxes that it involves, its own last. */
  function update(index, hidden, colouring, selected) {
    const step = scene.steps[index];
    const known = index - hidden;
    const current = folding.boxOf[step.node];
    const isForward = step.kind === "forward";
    const receivers = isForward ? [step.node] : step.flows.map(([to]) => to);
    for (const box of folding.boxes) {
      const asked = hidden && receivers.includes(box.item.face) ? (isForward ? "value" : "gradient") : "";
      fillCard(scene, box, { known, asked, colouring, details });
      box.element.classList.toggle("al-current", box === current);
      box.element.classList.toggle("al-selected", box === folding.boxOf[selected]);
    }
    for (const frame of folding.frames) {
      const { mark, badge } = stateAt(scene, frame.item, known);
      replace(frame.badge, mark === "blamed" && badge);
    }
    for (const edge of folding.edges) {
      const carried = edge.sent.some((at) => at <= index && index < (scene.passes[scene.steps[at].backward].until ?? Infinity));
      edge.element.setAttribute("class", `al-edge ${carried ? "al-carried-gradient" : edge.born > index ? "al-unborn" : ""}`);
    }
    const flows = isForward ? scene.items[step.node].inputs.map((input) => [input, step.node, ""]) : step.flows;
    const sent = new Map();
    for (const [to, user, text] of flows) {
      const edge = folding.edgeOf(to, user);
      if (edge) sent.set(edge, sent.get(edge) && text ? `${sent.get(edge)} + ${text}` : text);
    }
    const edges = [...sent.keys()];
    world.classList.toggle("al-backward", step.backward !== null);
    replace(lit, edges.map((edge) => s("path", { class: "al-flow", d: edge.path })));
    replace(labels, !(hidden && step.kind === "rule") && edges.map((edge) => label(edge, sent.get(edge), edges)));
    return [...edges.flatMap((edge) => [edge.from, edge.to]), current].filter(Boolean);
  }

  /** On the edge's last bend, which it shares with no other edge. */
  function label({ from, points }, text, others) {
    if (!text || text.length > LONGEST_LABEL) return null;
    const [[x0, y0], [x1, y1]] = points.slice(-3, -1);
    const free = others.some((other) => other.from.y < from.y) ? "-50% 30%" : "-50% -130%"; // Off the other arrows.
    const aside = down ? (Math.abs(x1 - x0) < 40 ? "8px -50%" : "") : Math.abs(y1 - y0) < 20 ? free : ""; // Or it would hide a short arrow.
    const style = `left: ${(x0 + x1) / 2}px; top: ${(y0 + y1) / 2}px; translate: ${aside || "-50% -50%"}`;
    return h("span", { class: "al-flow-label", style }, text);
  }

  return { draw, update };
}

/** An SVG path through an edge's corners, with an S-bend wherever it moves across. */
function pathOf(points, down) {
  const pieces = points.slice(1).map(([x, y], index) => {
    const [x0, y0] = points[index];
    const [mx, my] = [(x0 + x) / 2, (y0 + y) / 2];
    return down ? `C${x0} ${my} ${x} ${my} ${x} ${y}` : `C${mx} ${y0} ${mx} ${y} ${x} ${y}`;
  });
  return `M${points[0].join(" ")}${pieces.join("")}`;
}
