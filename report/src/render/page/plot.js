// A plot on a canvas: axes, zooming, and the pointer in the data's own units. What is drawn is up to its user.

/** The round numbers between `min` and `max` that are at least `gap` apart, where round is `factors` × baseⁿ. */
function roundNumbers(min, max, gap, base, factors) {
  const magnitude = base ** Math.floor(Math.log(gap) / Math.log(base));
  const step = magnitude * (factors.find((factor) => factor * magnitude >= gap) ?? base);
  const first = Math.ceil(min / step);
  return Array.from({ length: Math.floor(max / step) - first + 1 }, (_, index) => (first + index) * step);
}

/** Ways to mark an axis. Each gives pairs of a value and its label. */
const TICKS = {
  none: () => [],
  /** Steps are one wide and marked in their middles: by name where there is room, and otherwise by number. */
  steps: (names) => (min, max, gap) => {
    const label = (step) => (gap <= 1 ? shorten(names[step] ?? "", Math.floor(10 / gap)) : formatCount(step));
    const steps = roundNumbers(min - 0.5, max - 0.5, Math.max(gap, 1), 10, [1, 2, 5]);
    return steps.map((step) => [step + 0.5, step === 0 && gap > 1 ? "step 0" : label(step)]);
  },
  bytes(min, max, gap) {
    const power = powerOf(max);
    const label = (bytes) => (bytes ? `${+(bytes / 1024 ** power).toFixed(4)} ${UNITS[power]}` : "0");
    return roundNumbers(min, max, Math.max(gap, 1), 2, [1]).map((bytes) => [bytes, label(bytes)]);
  },
};

/** A range of values, and the part of it that is in view. Plots that share an axis zoom together. */
class Axis {
  listeners = [];

  constructor(ticks, low = 0, high = 1) {
    this.reset(ticks, low, high);
  }

  reset(ticks = this.ticks, low = this.low, high = this.high) {
    Object.assign(this, { ticks, low, high });
    this.show(low, high);
  }

  get span() {
    return this.max - this.min;
  }

  get isZoomed() {
    return this.span < (this.high - this.low) * (1 - 1e-9);
  }

  show(min, max) {
    const whole = this.high - this.low;
    const span = clamp(max - min, Math.min(2, whole), whole);
    this.min = clamp(min, this.low, this.high - span);
    this.max = this.min + span;
    this.listeners.forEach((listener) => listener());
  }

  /** Moves the view, if need be, so that some of this range is in it. */
  reveal(min, max) {
    if (max <= this.min || min >= this.max) this.show(min - this.span / 4, min + (this.span * 3) / 4);
  }
}

const MARGIN = { left: 68, right: 10, top: 6, bottom: 24 };
const DRAG_PIXELS = 5;

/**
 * Two layers: `paint(pen, plot)` draws the data, and `mark(pen, plot)` draws over it whatever follows the pointer.
 * `onHover(point, event)` and `onClick(point)` get `{x, y}` in the axes' units, or null when the pointer leaves.
 */
class Plot {
  stale = new Set();

  constructor({ label, className, x, y, zoomsY = false, paint, mark, onHover, onClick }) {
    Object.assign(this, { x, y, zoomsY, paint, mark });
    this.layers = [el("canvas"), el("canvas")];
    this.element = el("div", { className: `plot ${className}`, role: "img", ariaLabel: label }, ...this.layers);
    [x, y, theme].forEach((source) => source.listeners.push(() => this.repaint()));
    new ResizeObserver(() => this.repaint()).observe(this.element);
    this.follow(onHover, onClick);
  }

  toX = (value) => this.left + ((value - this.x.min) / this.x.span) * this.width;
  toY = (value) => this.bottom - ((value - this.y.min) / this.y.span) * this.height;

  pointAt({ offsetX, offsetY }) {
    return {
      x: this.x.min + clamp((offsetX - this.left) / this.width, 0, 1 - 1e-9) * this.x.span,
      y: this.y.min + clamp((this.bottom - offsetY) / this.height, 0, 1) * this.y.span,
    };
  }

  repaint() {
    this.schedule(0);
    this.schedule(1);
  }

  remark() {
    this.schedule(1);
  }

  schedule(layer) {
    if (this.stale.size === 0) requestAnimationFrame(() => this.draw());
    this.stale.add(layer);
  }

  draw() {
    const { clientWidth, clientHeight } = this.element;
    this.density = devicePixelRatio;
    [this.left, this.right] = [MARGIN.left, clientWidth - MARGIN.right];
    [this.top, this.bottom] = [MARGIN.top, clientHeight - MARGIN.bottom];
    [this.width, this.height] = [Math.max(this.right - this.left, 1), Math.max(this.bottom - this.top, 1)];
    for (const layer of this.stale) {
      const canvas = this.layers[layer];
      [canvas.width, canvas.height] = [clientWidth, clientHeight].map((size) => Math.round(size * this.density));
      const pen = canvas.getContext("2d");
      pen.scale(this.density, this.density);
      pen.font = `11px ${getComputedStyle(this.element).fontFamily}`;
      pen.textBaseline = "middle";
      if (layer === 0) this.drawAxes(pen);
      pen.beginPath();
      pen.rect(this.left - 1, 0, this.width + 2, this.bottom + 1);
      pen.clip();
      pen.textAlign = "left";
      (layer === 0 ? this.paint : this.mark)(pen, this);
      if (layer === 1 && this.drag?.to) this.drawDrag(pen);
    }
    this.stale.clear();
  }

  drawAxes(pen) {
    const { x, y } = this;
    const write = (text, align, left, top) => {
      [pen.fillStyle, pen.textAlign] = [theme.colour("muted"), align];
      pen.fillText(text, left, top);
    };
    for (const [value, text] of y.ticks(y.min, y.max, (y.span * 30) / this.height)) {
      this.rule(pen, { y: value }, "grid");
      write(text, "right", this.left - 8, this.toY(value));
    }
    for (const [value, text] of x.ticks(x.min, x.max, (x.span * 70) / this.width)) {
      write(text, "center", this.toX(value), this.bottom + 14);
    }
    this.rule(pen, { y: y.min }, "line");
  }

  drawDrag(pen) {
    const { from, to } = this.drag;
    const [top, bottom] = this.zoomsY ? [this.toY(from.y), this.toY(to.y)] : [this.top, this.bottom];
    const box = [this.toX(from.x), top, this.toX(to.x) - this.toX(from.x), bottom - top];
    [pen.fillStyle, pen.strokeStyle] = [theme.colour("wash"), theme.colour("ink")];
    pen.fillRect(...box);
    pen.strokeRect(...box);
  }

  /** A line across the plot, at `x` or at `y`. */
  rule(pen, { x, y }, colour, dashes = []) {
    const crisp = (pixel) => Math.floor(pixel) + 0.5;
    pen.beginPath();
    pen.moveTo(...(y === undefined ? [crisp(this.toX(x)), this.top] : [this.left, crisp(this.toY(y))]));
    pen.lineTo(...(y === undefined ? [crisp(this.toX(x)), this.bottom] : [this.right, crisp(this.toY(y))]));
    [pen.strokeStyle, pen.lineWidth] = [theme.colour(colour), 1];
    pen.setLineDash(dashes);
    pen.stroke();
    pen.setLineDash([]);
  }

  /** Words that can be read over anything, centred at the first of these pixels where they cover none of `taken`. */
  label(pen, text, colour, places, taken = []) {
    const [width, height] = [pen.measureText(text).width + 12, 17];
    const boxes = places.map(([x, y]) => [
      clamp(x - width / 2, this.left + 4, this.right - width - 4),
      clamp(y - height / 2, 0, this.bottom - height - 2),
      width,
      height,
    ]);
    const covers = ([x, y]) => taken.some(([u, v, w, h]) => x < u + w && u < x + width && y < v + h && v < y + height);
    const box = boxes.find((box) => !covers(box)) ?? boxes[0];
    taken.push(box);
    pen.beginPath();
    pen.roundRect(...box, 4);
    pen.fillStyle = theme.colour("veil");
    pen.fill();
    pen.fillStyle = theme.colour(colour);
    pen.fillText(text, box[0] + 6, box[1] + height / 2 + 0.5);
  }

  dot(pen, x, y, colour) {
    pen.beginPath();
    pen.arc(this.toX(x), this.toY(y), 4, 0, 2 * Math.PI);
    [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [theme.colour(colour), theme.colour("panel"), 1.5];
    pen.fill();
    pen.stroke();
  }

  follow(onHover, onClick) {
    const { element, x, y } = this;
    const leave = () => {
      this.drag = null;
      tooltip.hide();
      onHover(null);
      this.remark();
    };
    element.onpointerdown = (event) => {
      if (event.button !== 0) return;
      element.setPointerCapture(event.pointerId);
      this.drag = { from: this.pointAt(event), start: event };
    };
    element.onpointermove = (event) => {
      const { drag } = this;
      const distance = drag && Math.hypot(event.clientX - drag.start.clientX, event.clientY - drag.start.clientY);
      if (!drag?.to && !(distance > DRAG_PIXELS)) return onHover(this.pointAt(event), event);
      drag.to = this.pointAt(event);
      tooltip.hide();
      this.remark();
    };
    element.onpointerup = () => {
      if (!this.drag) return;
      const { from, to } = this.drag;
      this.drag = null;
      if (!to) return onClick(from);
      // A flat drag zooms only across, and an upright one only up.
      const [isWide, isTall] = [this.toX(from.x) - this.toX(to.x), this.toY(from.y) - this.toY(to.y)].map(
        (pixels) => Math.abs(pixels) > DRAG_PIXELS,
      );
      if (isWide) x.show(Math.min(from.x, to.x), Math.max(from.x, to.x));
      if (isTall && this.zoomsY) y.show(Math.min(from.y, to.y), Math.max(from.y, to.y));
      leave();
    };
    element.onpointerleave = element.onpointercancel = leave;
    element.ondblclick = () => [x, y].forEach((axis) => axis.reset());
    element.addEventListener("wheel", (event) => this.turnWheel(event), { passive: false });
  }

  /** Pinching or Ctrl zooms, and sideways or Shift pans. The plain wheel is left to scroll the page. */
  turnWheel(event) {
    const { x } = this;
    if (event.ctrlKey || event.metaKey) {
      const [at, scale] = [this.pointAt(event).x, Math.exp(clamp(event.deltaY, -40, 40) / 150)];
      x.show(at - (at - x.min) * scale, at + (x.max - at) * scale);
    } else if (x.isZoomed && (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY))) {
      const shift = ((event.deltaX || event.deltaY) / this.width) * x.span;
      x.show(x.min + shift, x.max + shift);
    } else {
      return;
    }
    event.preventDefault();
  }
}
