// TapeGraph: ties the controls, the graph and the two panels to the model's traits.

import { choice, clamp, h, mount, onWidth, replace, setTrait, toggle } from "./shared.js";
import { MARGIN, fitting, makeCamera } from "./tape/camera.js";
import { legend } from "./tape/cards.js";
import { icon, iconButton, keyList, timeline } from "./tape/controls.js";
import { inspector } from "./tape/inspector.js";
import { arrange as layOut, fold } from "./tape/layout.js";
import { enclosing, readScene } from "./tape/scene.js";
import { makeStage } from "./tape/stage.js";
import { story } from "./tape/story.js";

const TALLEST = 460;
const TALLEST_BESIDE_PANEL = 640;
const PANEL_WIDTH = 350; // Beside a graph that runs down, where there is room. As in the CSS.
const ROOM_FOR_PANEL = 760;

export function render({ model, el }) {
  return drawTape(model, el);
}

/** Draws the widget inside `el`. Returns how to stop it. */
export function drawTape(model, el) {
  const scene = readScene(model);
  const last = scene.steps.length - 1;
  const root = mount(el, "al-tape", "Tape graph");
  const set = (name, value) => setTrait(model, name, value);
  let folding = null;
  let down = null; // Chosen at the first layout, and then kept, so that unfolding never turns it.
  let focus = null; // The group that was folded or unfolded last.
  let revealed = -1;
  let timer = null;
  let canAsk = !model.offline; // For more heat maps.
  const wanted = [];

  // Stepping.

  const step = () => model.get("step");
  const isHidden = () => model.get("predict") && revealed !== step() && scene.steps[step()].kind in scene.questions;

  function go(index) {
    pause();
    set("step", clamp(index, 0, last));
  }

  function reveal() {
    revealed = step();
    update();
  }

  /** The next step, going `way` (1 or -1), that leaves the folded box it is in. */
  function stepOver(way, fewest = 0) {
    const boxAt = (index) => folding.boxOf[scene.steps[index]?.node];
    let next = step() + way;
    if (!(boxAt(next)?.item.ops >= fewest)) return next;
    while (boxAt(next + way) === boxAt(next) && scene.steps[next + way].backward === scene.steps[next].backward) next += way;
    return next;
  }

  function advance(way, over) {
    if (way > 0 && isHidden()) return pause(), reveal();
    go(over ? stepOver(way) : step() + way);
  }

  function pause() {
    clearTimeout(timer);
    timer = null;
    showPlaying();
  }

  function playOn() {
    if (isHidden()) reveal();
    else set("step", Math.min(stepOver(1, 8), last));
    if (step() === last || isHidden()) return pause(); // A question waits for its answer.
    timer = setTimeout(playOn, scene.steps[step()].kind === "forward" && !model.get("predict") ? 650 : 1500);
    showPlaying();
  }

  function playOrPause() {
    if (timer) return pause();
    if (step() === last) set("step", 0);
    playOn();
  }

  function showPlaying() {
    const label = timer ? "Pause" : "Play";
    if (play.title === label) return;
    replace(play, icon(timer ? "pause" : "play"));
    play.title = play.ariaLabel = label;
  }

  function goToTrouble() {
    const found = troubles.find((index) => index > step()) ?? troubles[0];
    const { node } = scene.steps[found];
    revealed = found;
    open(enclosing(scene, node));
    set("_selected", node);
    go(found);
  }

  // Folding.

  function open(groups) {
    const more = [...new Set([...model.get("_unfolded"), ...groups])];
    if (more.length === model.get("_unfolded").length) return;
    if (fold(scene, more).boxes.length <= scene.most_boxes) return set("_unfolded", more);
    refusal.hidden = false;
  }

  function setUnfolded(group, unfolded) {
    focus = group;
    if (unfolded && model.get("_selected") === group) set("_selected", scene.items[group].face);
    if (unfolded) open([group]);
    else set("_unfolded", model.get("_unfolded").filter((other) => other !== group));
    viewport.focus({ preventScroll: true }); // The button that had the focus is gone.
  }

  function foldInnermost() {
    const outer = new Set(folding.frames.map((frame) => frame.parent));
    set("_unfolded", folding.frames.filter((frame) => outer.has(frame)).map((frame) => frame.item.index));
  }

  function selectNext(way) {
    const { boxes, boxOf } = folding;
    const from = boxes.indexOf(boxOf[model.get("_selected")]);
    const box = from < 0 ? boxOf[scene.steps[step()].node] ?? boxes.at(way > 0 ? 0 : -1) : boxes[clamp(from + way, 0, boxes.length - 1)];
    if (box) set("_selected", box.item.index);
  }

  function onkeydown(event) {
    const { key, target } = event;
    const isTheControls = target.matches("select") || (target.matches("button, [type=checkbox]") && (key === " " || key === "Enter"));
    if (isTheControls || event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && key === "Enter") || !folding) return;
    const box = folding.boxOf[model.get("_selected")] ?? folding.boxOf[scene.steps[step()].node];
    const action = {
      ArrowRight: () => advance(1, event.shiftKey),
      ArrowLeft: () => advance(-1, event.shiftKey),
      ArrowDown: () => selectNext(1),
      ArrowUp: () => selectNext(-1),
      Home: () => go(0),
      End: () => go(last),
      " ": playOrPause,
      "?": reveal,
      Enter: () => box?.item.children && setUnfolded(box.item.index, true),
      Backspace: () => box?.parent.parent && setUnfolded(box.parent.item.index, false),
      Escape: () => (set("_selected", -1), showKeys(false)),
      "+": () => camera.zoomBy(1.25),
      "=": () => camera.zoomBy(1.25),
      "-": () => camera.zoomBy(0.8),
      0: () => camera.fit(),
      w: () => camera.panBy(0, 80),
      a: () => camera.panBy(80, 0),
      s: () => camera.panBy(0, -80),
      d: () => camera.panBy(-80, 0),
    }[key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  // The page.

  const { troubles } = scene;
  const { slider, element: track } = timeline(scene, go);
  const play = iconButton("play", "Play", playOrPause);
  const counter = h("span", { class: "al-counter al-muted", style: `min-width: ${2 * String(last).length + 3}ch` });
  const colours = choice("Colour by", Object.fromEntries(Object.entries(scene.colourings).map(([name, [label]]) => [name, label])), model.get("color_by"), (name) => set("color_by", name));
  const predict = toggle("Predict", model.get("predict"), (on) => {
    if (on && step() === last) go(scene.first_question); // At the end there is nothing left to predict.
    set("predict", on);
  });
  predict.title = "Hide each result until you ask for it";
  const colourKey = h("span", { class: "al-legend al-grow" });
  const unfoldMore = h("button", { title: "Unfold one more level", onclick: () => open(folding.boxes.flatMap(({ item }) => (item.children ? item.index : []))) }, "Unfold");
  const foldMore = h("button", { title: "Fold the innermost frames", onclick: foldInnermost }, "Fold");
  const keys = keyList();
  const keysButton = h("button", { "aria-expanded": "false", onclick: () => showKeys(keys.hidden) }, "Keys");
  const refusal = h("p", { class: "al-note", role: "alert", hidden: true }, `That would show more than ${scene.most_boxes} boxes. Unfold one box at a time with its + button, or fold something first.`);
  const world = h("div", { class: "al-world" });
  const viewport = h("div", { class: "al-viewport", tabindex: 0, role: "application", "aria-label": "The graph. The arrow keys step through it.", onclick }, world);
  const storyPanel = h("section", { class: "al-panel al-story", "aria-live": "polite" });
  const inspectorPanel = h("section", { class: "al-panel al-inspector", "aria-live": "polite", hidden: true });
  const camera = makeCamera(viewport, world);
  const stage = makeStage(scene, world, setUnfolded, details);
  const main = h("div", { class: "al-main" }, h("div", { class: "al-stage" }, viewport, camera.overview, keys), h("div", { class: "al-panels" }, storyPanel, inspectorPanel));
  root.addEventListener("keydown", onkeydown);
  replace(root,
    h("div", { class: "al-bar al-player" },
      h("span", { class: "al-buttons" },
        iconButton("first", "First step", () => go(0)),
        iconButton("back", "Previous step", () => advance(-1)),
        play,
        iconButton("next", "Next step", () => advance(1)),
        iconButton("last", "Last step", () => go(last))),
      track, counter, predict),
    main,
    refusal,
    scene.notes.map((note) => h("p", { class: "al-note" }, note)),
    h("div", { class: "al-bar al-tools" },
      colours, colourKey,
      troubles.length > 0 && h("button", { class: "al-to-trouble", onclick: goToTrouble }, "Find trouble"),
      scene.groups.length > 1 && h("span", { class: "al-buttons" }, unfoldMore, foldMore),
      h("span", { class: "al-buttons" },
        iconButton("further", "Zoom out", () => camera.zoomBy(0.8)),
        iconButton("closer", "Zoom in", () => camera.zoomBy(1.25)),
        iconButton("fit", "Fit the whole graph", camera.fit),
        iconButton("turn", "Turn the graph", () => set("direction", down ? "right" : "down"))),
      keysButton));

  function onclick({ target }) {
    set("_selected", Number(target.closest(".al-card")?.dataset.item ?? -1));
  }

  function showKeys(show) {
    keys.hidden = !show;
    keysButton.ariaExpanded = String(show);
  }

  /** An array's statistics and heat map. Asks the kernel for missing ones, and redraws when they come. */
  function details({ index: id, bound }) {
    if (bound && !(id in scene.details)) {
      scene.details[id] = null;
      if (wanted.push(id) === 1) queueMicrotask(() => model.send({ details: wanted.splice(0) }));
    }
    return scene.details[id];
  }

  /** The most room that the graph can have. */
  function room(isDown) {
    const hasPanelBeside = isDown && root.clientWidth >= ROOM_FOR_PANEL;
    return hasPanelBeside ? [root.clientWidth - PANEL_WIDTH, TALLEST_BESIDE_PANEL] : [root.clientWidth, TALLEST];
  }

  function zoomIf(isDown) {
    layOut(scene, folding, isDown);
    return Math.min(fitting(folding.root, ...room(isDown)), 1);
  }

  function arrange() {
    if (!root.clientWidth) return;
    const isFirst = !folding;
    folding = fold(scene, model.get("_unfolded"));
    if (model.get("direction") !== "auto") down = model.get("direction") === "down";
    down ??= zoomIf(false) < Math.min(0.72, zoomIf(true) / 1.1);
    const zoom = zoomIf(down);
    stage.draw(folding, down);
    main.classList.toggle("al-down", down);
    const height = folding.root.height * Math.max(zoom * 1.1, 0.85) + 2 * MARGIN;
    viewport.style.minHeight = `${clamp(height, folding.boxes.length ? 150 : 0, room(down)[1])}px`;
    refusal.hidden = true;
    unfoldMore.disabled = !folding.boxes.some((box) => box.item.children);
    foldMore.disabled = !folding.frames.length;
    const involved = update();
    const touched = [...folding.frames, ...folding.boxes].find((place) => place.item.index === focus);
    camera.show(folding, touched ?? folding.boxOf[model.get("_selected")] ?? involved.at(-1) ?? folding.boxes[0], !isFirst);
    focus = null;
  }

  /** Draws the present step, and returns the boxes that it involves. */
  function update() {
    if (!folding) return [];
    const [index, hidden, selected] = [step(), isHidden(), model.get("_selected")];
    const hadFocus = main.contains(document.activeElement);
    slider.value = index;
    counter.textContent = `${index} / ${last}`;
    colours.control.value = model.get("color_by");
    predict.control.checked = model.get("predict");
    const box = folding.boxOf[scene.steps[index].node];
    const unfoldHere = () => open(enclosing(scene, scene.steps[index].node));
    const inside = box?.item.children && h("span", {}, "inside ", h("code", {}, box.item.title), " ", h("button", { onclick: unfoldHere }, "Show"));
    replace(storyPanel, story(scene, index, hidden, { details, reveal, inside, select: (node) => set("_selected", node) }));
    inspectorPanel.hidden = selected < 0;
    replace(inspectorPanel, selected >= 0 && inspector(scene, selected, index - hidden, { details, canAsk, close: () => set("_selected", -1) }));
    if (hadFocus && !main.contains(document.activeElement)) viewport.focus({ preventScroll: true });
    return stage.update(index, hidden, model.get("color_by"), selected);
  }

  const listeners = {
    "change:step": () => {
      if (revealed !== step()) revealed = -1;
      camera.reveal(update());
    },
    "change:_selected": () => {
      update();
      const box = folding?.boxOf[model.get("_selected")];
      if (box) camera.reveal([box]);
    },
    "change:predict": update,
    "change:color_by": () => {
      replace(colourKey, legend(scene, model.get("color_by")));
      update();
    },
    "change:direction": arrange,
    "change:_unfolded": arrange,
    "msg:custom": (answer) => {
      canAsk = answer.details !== null;
      Object.assign(scene.details, answer.details);
      update();
    },
  };
  for (const [event, listener] of Object.entries(listeners)) model.on(event, listener);
  replace(colourKey, legend(scene, model.get("color_by")));
  const stopWatching = onWidth(root, arrange);
  return () => {
    pause();
    stopWatching();
    for (const [event, listener] of Object.entries(listeners)) model.off(event, listener);
  };
}
