// What the mouse, fingers and keys do to a plot.

const DRAG_PIXELS = 5;
const KEY_ZOOMS = { "+": 1 / 2, "=": 1 / 2, "-": 2 };

/**
 * `onHover(point, event)` and `onClick(point)` get `{x, y}` in the axes' units; the former gets null on leaving.
 * `onKey(event)` answers with the point that the key has moved to, or with nothing if the key is none of its own.
 */
class Gestures {
  drag = null;
  /** How far across each finger is, by its id. */
  fingers = new Map();
  /** Where the keys last were, which is what they zoom in on. */
  cursor = null;

  constructor(plot, { onHover, onClick, onKey }) {
    Object.assign(this, { plot, onHover, onClick, onKey });
    const { element, x, y } = plot;
    element.onpointerdown = (event) => this.press(event);
    element.onpointermove = (event) => this.move(event);
    element.onpointerup = (event) => this.release(event);
    element.onpointercancel = element.onblur = () => this.leave();
    // A finger leaves as soon as it has tapped.
    element.onpointerleave = (event) => event.pointerType !== "touch" && this.leave();
    element.onkeydown = (event) => this.pressKey(event);
    element.ondblclick = () => [x, y].forEach((axis) => axis.reset());
    element.addEventListener("wheel", (event) => this.turnWheel(event), { passive: false });
  }

  leave() {
    this.drag = null;
    this.fingers.clear();
    tooltip.hide();
    this.onHover(null);
    this.plot.remark();
  }

  press(event) {
    if (event.button !== 0) return;
    this.plot.element.setPointerCapture(event.pointerId);
    if (event.pointerType === "touch") this.fingers.set(event.pointerId, event.offsetX);
    this.drag = this.fingers.size > 1 ? null : { from: this.plot.pointAt(event), start: event };
  }

  move(event) {
    const { drag, plot } = this;
    if (this.fingers.size === 2) return this.pinch(event);
    if (this.fingers.has(event.pointerId)) this.fingers.set(event.pointerId, event.offsetX);
    const distance = drag && Math.hypot(event.clientX - drag.start.clientX, event.clientY - drag.start.clientY);
    if (!drag?.to && !(distance > DRAG_PIXELS)) return this.onHover(plot.pointAt(event), event);
    drag.to = plot.pointAt(event);
    tooltip.hide();
    plot.remark();
  }

  /** What is under the finger that rests stays there, and what is under the other follows it. */
  pinch({ pointerId, offsetX }) {
    if (!this.fingers.has(pointerId)) return;
    const [, resting] = [...this.fingers].find(([id]) => id !== pointerId);
    const [was, is] = [this.fingers.get(pointerId), offsetX].map((at) => Math.max(Math.abs(at - resting), 10));
    this.fingers.set(pointerId, offsetX);
    this.plot.x.zoom(this.plot.pointAt({ offsetX: resting, offsetY: 0 }).x, was / is);
  }

  release(event) {
    const { drag, plot } = this;
    this.fingers.delete(event.pointerId);
    this.drag = null;
    if (!drag) return;
    const { from, to } = drag;
    if (!to) {
      this.onHover(from, event);
      return this.onClick(from);
    }
    // A flat drag zooms only across, and an upright one only up.
    const isWide = Math.abs(plot.toX(from.x) - plot.toX(to.x)) > DRAG_PIXELS;
    const isTall = Math.abs(plot.toY(from.y) - plot.toY(to.y)) > DRAG_PIXELS;
    if (isWide) plot.x.show(Math.min(from.x, to.x), Math.max(from.x, to.x));
    if (isTall && plot.zoomsY) plot.y.show(Math.min(from.y, to.y), Math.max(from.y, to.y));
    this.leave();
  }

  /** Ctrl zooms, as a pinch on a touchpad does, and sideways or Shift pans. The plain wheel scrolls the page. */
  turnWheel(event) {
    const { plot } = this;
    const { x } = plot;
    if (event.ctrlKey || event.metaKey) {
      x.zoom(plot.pointAt(event).x, Math.exp(clamp(event.deltaY, -40, 40) / 150));
    } else if (x.isZoomed && (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY))) {
      const shift = ((event.deltaX || event.deltaY) / plot.width) * x.span;
      x.show(x.min + shift, x.max + shift);
    } else {
      return;
    }
    event.preventDefault();
  }

  pressKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { x, y } = this.plot;
    if (event.key in KEY_ZOOMS) {
      x.zoom(clamp(this.cursor?.x ?? x.min + x.span / 2, x.min, x.max), KEY_ZOOMS[event.key]);
    } else if (event.key === "0") {
      [x, y].forEach((axis) => axis.reset());
    } else {
      const point = this.onKey(event);
      if (!point) return;
      this.cursor = point;
    }
    event.preventDefault();
  }
}
