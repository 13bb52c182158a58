// Pans and zooms `world` inside `viewport`.

import { clamp, replace, s } from "../shared.js";

export const MARGIN = 22;
const READABLE = 0.66;

/** The zoom at which all of a picture shows in a viewport. */
export function fitting(picture, width, height) {
  return Math.min((width - 2 * MARGIN) / (picture.width || 1), (height - 2 * MARGIN) / (picture.height || 1));
}

export function makeCamera(viewport, world) {
  let [x, y, zoom] = [0, 0, 1];
  let picture = { width: 0, height: 0 };

  const inSight = s("rect", { class: "al-in-sight" });
  const overview = s("svg", { class: "al-overview", "aria-hidden": "true", preserveAspectRatio: "none", onpointerdown: jump, onpointermove: jump });

  function jump(event) {
    if (!event.buttons) return;
    overview.setPointerCapture(event.pointerId);
    const box = overview.getBoundingClientRect();
    x = viewport.clientWidth / 2 - ((event.clientX - box.left) / box.width) * picture.width * zoom;
    y = viewport.clientHeight / 2 - ((event.clientY - box.top) / box.height) * picture.height * zoom;
    settle(false);
  }

  /** A small map of the whole picture, shown while part of it is out of sight. */
  function drawOverview(boxes) {
    const scale = Math.min(150 / picture.width, 100 / picture.height);
    overview.setAttribute("viewBox", `0 0 ${picture.width} ${picture.height}`);
    overview.style.width = `${Math.max(picture.width * scale, 28)}px`;
    overview.style.height = `${Math.max(picture.height * scale, 22)}px`;
    replace(overview, s("path", { d: boxes.map((box) => `M${box.x} ${box.y}h${box.width}v${box.height}H${box.x}z`).join("") }), inSight);
  }

  function move(smoothly) {
    // Some of the picture always stays in sight.
    x = clamp(x, 60 - picture.width * zoom, viewport.clientWidth - 60);
    y = clamp(y, 40 - picture.height * zoom, viewport.clientHeight - 40);
    world.classList.toggle("al-gliding", smoothly);
    world.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${zoom})`;
    const seen = { x: -x / zoom, y: -y / zoom, width: viewport.clientWidth / zoom, height: viewport.clientHeight / zoom };
    for (const [name, value] of Object.entries(seen)) inSight.setAttribute(name, value);
    const isWhole = x >= 0 && y >= 0 && seen.x + seen.width >= picture.width && seen.y + seen.height >= picture.height;
    overview.toggleAttribute("hidden", isWhole);
  }

  /** Centres what fits, and otherwise leaves no empty strip at either end. */
  function settle(smoothly) {
    const settled = (at, size, room) => (size <= room - 2 * MARGIN + 1 ? (room - size) / 2 : clamp(at, room - size - MARGIN, MARGIN));
    x = settled(x, picture.width * zoom, viewport.clientWidth);
    y = settled(y, picture.height * zoom, viewport.clientHeight);
    move(smoothly);
  }

  const whole = () => fitting(picture, viewport.clientWidth, viewport.clientHeight);

  function zoomBy(factor, atX = viewport.clientWidth / 2, atY = viewport.clientHeight / 2, smoothly = true) {
    const next = clamp(zoom * factor, Math.min(whole(), 0.3), 3);
    x = atX - ((atX - x) * next) / zoom;
    y = atY - ((atY - y) * next) / zoom;
    zoom = next;
    move(smoothly);
  }

  function panBy(dx, dy, smoothly = true) {
    x += dx;
    y += dy;
    move(smoothly);
  }

  let drag = null;
  viewport.addEventListener("pointerdown", (event) => {
    drag = event.button === 0 ? { at: event, moved: false } : null;
  });
  viewport.addEventListener("pointermove", (event) => {
    if (!drag || !event.buttons) return;
    const [dx, dy] = [event.clientX - drag.at.clientX, event.clientY - drag.at.clientY];
    if (!drag.moved && Math.hypot(dx, dy) < 4) return;
    viewport.setPointerCapture(event.pointerId); // Only now, or no click would reach a box.
    drag = { at: event, moved: true };
    panBy(dx, dy, false);
  });
  viewport.addEventListener("click", (event) => drag?.moved && event.detail && event.stopPropagation(), true);
  // A plain wheel scrolls the notebook. A pinch on a trackpad arrives as Ctrl with the wheel.
  viewport.addEventListener("wheel", (event) => {
    const { left, top } = viewport.getBoundingClientRect();
    if (event.ctrlKey || event.metaKey) {
      zoomBy(Math.exp(-clamp(event.deltaY, -30, 30) / 120), event.clientX - left, event.clientY - top, false);
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) panBy(-event.deltaX, 0, false);
    else return;
    event.preventDefault();
  }, { passive: false });

  return {
    overview,
    zoomBy,
    panBy,
    /** Takes a new picture: whole if it can still be read, and otherwise from `focus` on. */
    show({ root, boxes }, focus, smoothly) {
      picture = root;
      drawOverview(boxes);
      zoom = whole() >= READABLE ? Math.min(whole(), 1.1) : 0.85;
      x = focus ? viewport.clientWidth / 2 - (focus.x + focus.width / 2) * zoom : MARGIN;
      y = focus ? viewport.clientHeight / 2 - (focus.y + focus.height / 2) * zoom : MARGIN;
      // Of something too large to see whole, show the corner with its label.
      if (focus) [x, y] = [Math.max(x, MARGIN - focus.x * zoom), Math.max(y, MARGIN - focus.y * zoom)];
      settle(smoothly);
    },
    fit() {
      zoom = Math.min(whole(), 1.1);
      settle(true);
    },
    /** Pans just enough to show these boxes. The last one matters most. */
    reveal(boxes) {
      const [fromX, fromY] = [x, y];
      const within = (at, start, size, room) => clamp(at, MARGIN - start * zoom, room - MARGIN - (start + size) * zoom);
      for (const box of boxes) {
        x = within(x, box.x, box.width, viewport.clientWidth);
        y = within(y, box.y, box.height, viewport.clientHeight);
      }
      if (Math.hypot(x - fromX, y - fromY) > 1) move(true);
    },
  };
}
