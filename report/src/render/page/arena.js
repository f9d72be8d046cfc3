// Buffers as boxes, as wide as their lives and as tall as their bytes.

const isLiveAt = (buffer, step) => buffer.first <= step && step <= buffer.last;
const totalBytes = (buffers) => buffers.reduce((sum, buffer) => sum + buffer.bytes, 0);

/**
 * Gives each buffer the `floor` that its box stands on, and returns the height of them all.
 * Without an arena, they are piled up with the longest-lived at the bottom.
 */
function layOut(plan) {
  if (plan.arena !== null) {
    plan.buffers.forEach((buffer) => (buffer.floor = buffer.offset));
    return plan.arena;
  }
  const skyline = new Float64Array(plan.live.length);
  for (const buffer of plan.buffers.toSorted((a, b) => b.last - b.first - (a.last - a.first))) {
    // No earlier box is shorter, so any that this one meets is under one of its ends.
    buffer.floor = Math.max(skyline[buffer.first], skyline[buffer.last]);
    skyline.fill(buffer.floor + buffer.bytes, buffer.first, buffer.last + 1);
  }
  return highest(skyline);
}

/** A buffer's box on whole pixels, cut to the plot and never too thin to see; null if it is out of view. */
function boxOf(plot, { first, last, floor, bytes }) {
  const { x, y } = plot;
  if (first >= x.max || last + 1 <= x.min || floor >= y.max || floor + bytes <= y.min) return null;
  const dot = 1 / plot.density;
  const snap = (pixels) => Math.round(pixels / dot) * dot;
  const fit = (size) => (size > 3.5 ? size - 1 : Math.max(size, dot));
  const [left, bottom] = [snap(plot.toX(Math.max(first, x.min))), snap(plot.toY(Math.max(floor, y.min)))];
  const width = fit(snap(plot.toX(Math.min(last + 1, x.max))) - left);
  const height = fit(bottom - snap(plot.toY(Math.min(floor + bytes, y.max))));
  return [left, bottom - height, width, height];
}

function stripes(pen) {
  const tile = el("canvas", { width: 6, height: 6 }).getContext("2d");
  [tile.strokeStyle, tile.globalAlpha, tile.lineWidth] = [theme.colour("panel"), 0.6, 1.2];
  tile.stroke(new Path2D("M-1 7L7 -1M-1 1L1 -1M5 7L7 5"));
  return pen.createPattern(tile.canvas, "repeat");
}

function describeBuffer(buffer, { steps }) {
  const { name, scope, location, op, type, manner, bytes, offset, first, last, tenants = [], isRecomputed } = buffer;
  const others = tenants.length > 3 ? ` and ${formatCount(tenants.length - 3)} more` : "";
  return [
    name,
    [
      ["layer", scope],
      ["written at", location],
      ["runs", manner],
      ["op", op + (isRecomputed ? ", recomputed" : "")],
      ["type", type],
      ["size", formatBytes(bytes)],
      ["offset", offset !== undefined && formatCount(offset)],
      ["steps", `${formatCount(first)} to ${formatCount(last)}`],
      ["until", lastReader(buffer, steps)],
      ["also holds", tenants.slice(0, 3).join(", ") + others],
    ],
  ];
}

function lastReader({ isKept, last }, steps) {
  return isKept || !steps[last] ? "the end" : steps[last][0];
}

function arenaPlot(view, { budget }) {
  function paintLabel(pen, { name, bytes, colour }, [left, top, width, height]) {
    const letters = Math.floor((width - 10) / 6.5);
    const lines = [letters < 8 ? name : shorten(name, letters), formatBytes(bytes)].slice(0, Math.floor(height / 15) || 1);
    for (const [index, line] of lines.entries()) {
      const [room, middle] = [pen.measureText(line).width + 10, top + Math.min(height / 2, 10) + 14 * index];
      if (room > width) return;
      pen.fillStyle = theme.colour(colour);
      pen.fillRect(left, Math.max(middle - 7, top), room, Math.min(14, height));
      pen.fillStyle = theme.colour("on-box");
      pen.fillText(line, left + 5, middle + 0.5);
    }
  }

  /** The buffers come from the bottom up, so a box that adds no pixel to the one before it can be skipped. */
  function paintBoxes(pen, plot, buffers, colour = null) {
    const pattern = stripes(pen);
    let painted = [];
    for (const buffer of buffers) {
      const box = boxOf(plot, buffer);
      if (!box) continue;
      const [left, top, width, height] = box;
      if (top === painted[1] && left >= painted[0] && left + width <= painted[0] + painted[2]) continue;
      painted = box;
      pen.fillStyle = theme.colour(colour ?? buffer.colour);
      pen.fillRect(...box);
      if (colour) continue;
      if (buffer.isRecomputed && width > 3 && height > 2) {
        pen.fillStyle = pattern;
        pen.fillRect(...box);
      }
      if (width > 16 && height > 11) paintLabel(pen, buffer, box);
    }
  }

  function paint(pen, plot) {
    const { stack } = view.plan;
    const shown = stack.filter((buffer) => buffer.isShown);
    paintBoxes(
      pen,
      plot,
      stack.filter((buffer) => !buffer.isShown),
      "line",
    );
    // A whole pixel would give far too much weight to a buffer that is tiny beside the others.
    const speck = Math.min(plot.y.span / plot.height / 4, totalBytes(shown) / shown.length / 16);
    pen.globalAlpha = 0.25;
    paintBoxes(
      pen,
      plot,
      shown.filter((buffer) => buffer.bytes < speck),
    );
    pen.globalAlpha = 1;
    paintBoxes(
      pen,
      plot,
      shown.filter((buffer) => buffer.bytes >= speck),
    );
    plot.rule(pen, { x: view.plan.peakStep + 0.5 }, "ink", [2, 3]);
    if (view.plan.arena !== null && budget !== null && !view.isInRegion) plot.rule(pen, { y: budget }, "budget", [6, 4]);
  }

  function mark(pen, plot) {
    markSteps(pen, plot, view);
    for (const buffer of [view.selected, view.hovered]) {
      const [left, top, width, height] = (buffer && boxOf(plot, buffer)) || [];
      if (left === undefined) continue;
      // A speck gets a frame that can be found.
      const margin = Math.max(width, height) < 6 ? 5 : 1;
      [pen.strokeStyle, pen.lineWidth] = [theme.colour("ink"), buffer === view.selected ? 2 : 1.25];
      pen.strokeRect(left - margin, top - margin, width + 2 * margin, height + 2 * margin);
    }
  }

  /** The box under the pointer, or else the nearest within three pixels. */
  function bufferAt({ x, y }) {
    const [across, up] = [plot.width / plot.x.span, plot.height / plot.y.span];
    let [nearest, least] = [null, 3];
    for (const buffer of view.plan.buffers) {
      const { first, last, floor, bytes } = buffer;
      const distance = Math.max(
        (first - x) * across,
        (x - last - 1) * across,
        (floor - y) * up,
        (y - floor - bytes) * up,
      );
      if (distance < least) [nearest, least] = [buffer, distance];
    }
    return nearest;
  }

  function onHover(point, event) {
    const buffer = point && bufferAt(point);
    view.hover(buffer, point && Math.floor(point.x));
    if (buffer) tooltip.show(event, ...describeBuffer(buffer, view.plan));
    else tooltip.hide();
  }

  function onClick(point) {
    view.select(bufferAt(point));
    // The foot of the table may be off the screen.
    view.table.reveal(view.selected, 1);
  }

  /** Sideways the keys move through the steps, and up and down through the buffers that are live there. */
  function onKey(event) {
    const now = view.hoveredStep ?? view.stepInFocus;
    const rise = { ArrowUp: 1, ArrowDown: -1, Enter: 0, " ": 0 }[event.key];
    const step = rise === undefined ? stepAfterKey(event, now, view.plan) : now;
    if (step === undefined) return;
    const live = view.plan.stack.filter((buffer) => isLiveAt(buffer, step));
    const buffer = live[clamp(live.indexOf(view.hovered) + (rise ?? 0), 0, live.length - 1)] ?? null;
    if (rise === 0) view.select(buffer);
    view.x.reveal(step, step + 1);
    view.hover(buffer, step);
    const point = { x: step + 0.5, y: buffer ? buffer.floor + buffer.bytes / 2 : 0 };
    if (buffer) tooltip.show(plot.placeOf(point), ...describeBuffer(buffer, view.plan));
    else tooltip.hide();
    return point;
  }

  const label = "Buffers as boxes. The arrows move among them, Enter selects one, + and - zoom.";
  const { x, y } = view;
  const plot = new Plot({ label, className: "arena", x, y, zoomsY: true, paint, mark, onHover, onClick, onKey });
  return plot;
}
