// A plot on a canvas: axes, zooming, and points in the data's own units. What is drawn is up to its user.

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

  /** Multiplies the span in view, and leaves the value `at` where it is. */
  zoom(at, scale) {
    this.show(at - (at - this.min) * scale, at + (this.max - at) * scale);
  }

  /** Takes another range, and keeps the same share of it in view. */
  stretch(ticks, high) {
    const [min, max] = [this.min, this.max].map((value) => (value / this.high) * high);
    Object.assign(this, { ticks, high });
    this.show(min, max);
  }

  /** Moves the view, if need be, so that some of this range is in it. */
  reveal(min, max) {
    if (max <= this.min || min >= this.max) this.show(min - this.span / 4, min + (this.span * 3) / 4);
  }
}

const MARGIN = { left: 68, right: 10, top: 6, bottom: 24 };

/**
 * Two layers: `paint(pen, plot)` draws the data, and `mark(pen, plot)` draws over it whatever follows the pointer.
 * `Gestures` says what its other functions get.
 */
class Plot {
  stale = new Set();

  constructor({ label, className, x, y, zoomsY = false, paint, mark, ...handlers }) {
    Object.assign(this, { x, y, zoomsY, paint, mark });
    this.layers = [el("canvas"), el("canvas")];
    const properties = { className: `plot ${className}`, role: "application", ariaLabel: label, tabIndex: 0 };
    this.element = el("div", properties, ...this.layers);
    [x, y, theme].forEach((source) => source.listeners.push(() => this.repaint()));
    new ResizeObserver(() => this.repaint()).observe(this.element);
    this.gestures = new Gestures(this, handlers);
  }

  toX = (value) => this.left + ((value - this.x.min) / this.x.span) * this.width;
  toY = (value) => this.bottom - ((value - this.y.min) / this.y.span) * this.height;

  pointAt({ offsetX, offsetY }) {
    return {
      x: this.x.min + clamp((offsetX - this.left) / this.width, 0, 1 - 1e-9) * this.x.span,
      y: this.y.min + clamp((this.bottom - offsetY) / this.height, 0, 1) * this.y.span,
    };
  }

  /** Where a point is in the window, as a pointer's event would say. */
  placeOf({ x, y }) {
    const { left, top } = this.element.getBoundingClientRect();
    return { clientX: left + this.toX(x), clientY: top + clamp(this.toY(y), this.top, this.bottom) };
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
      if (layer === 1 && this.gestures.drag?.to) this.drawDrag(pen);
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
    const { from, to } = this.gestures.drag;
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
}

/** A hint on how to use some plots, and a button that takes its place while one of their axes is zoomed. */
function zoomControls(axes, advice) {
  const reset = el("button", { hidden: true, onclick: () => axes.forEach((axis) => axis.reset()) }, "Reset zoom");
  const hint = el("span", { className: "aside" }, advice);
  const update = () => {
    hint.hidden = axes.some((axis) => axis.isZoomed);
    reset.hidden = !hint.hidden;
  };
  axes.forEach((axis) => axis.listeners.push(update));
  return [hint, reset];
}
