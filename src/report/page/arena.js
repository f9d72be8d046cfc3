// Buffers as boxes, as wide as their lives and as tall as their bytes.

const isLiveAt = (buffer, step) => buffer.first <= step && step <= buffer.last;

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

/** A buffer's box in pixels, cut to the plot and never too thin to see; null if it is out of view. */
function boxOf(plot, { first, last, floor, bytes }) {
  const [left, right] = [Math.max(plot.toX(first), plot.left), Math.min(plot.toX(last + 1), plot.right)];
  const [top, bottom] = [Math.max(plot.toY(floor + bytes), plot.top), Math.min(plot.toY(floor), plot.bottom)];
  if (right <= left || bottom <= top) return null;
  const fit = (size) => (size > 3 ? size - 1 : Math.max(size, 0.6));
  return [left, top, fit(right - left), fit(bottom - top)];
}

function stripes(pen) {
  const tile = el("canvas", { width: 6, height: 6 }).getContext("2d");
  [tile.strokeStyle, tile.globalAlpha, tile.lineWidth] = [theme.colour("panel"), 0.6, 1.2];
  tile.stroke(new Path2D("M-1 7L7 -1M-1 1L1 -1M5 7L7 5"));
  return pen.createPattern(tile.canvas, "repeat");
}

function describeBuffer(buffer, { steps }) {
  const { name, op, type, bytes, offset, first, last, tenants = [], isRecomputed } = buffer;
  const others = tenants.length > 3 ? ` and ${formatCount(tenants.length - 3)} more` : "";
  return [
    name,
    [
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
  function paintBoxes(pen, plot, buffers) {
    const pattern = stripes(pen);
    for (const [colour, group] of Map.groupBy(buffers, (buffer) => buffer.colour)) {
      const boxes = group.map((buffer) => [buffer, boxOf(plot, buffer)]).filter(([, box]) => box);
      pen.fillStyle = theme.colour(colour);
      for (const [, box] of boxes) pen.fillRect(...box);
      pen.fillStyle = pattern;
      for (const [buffer, box] of boxes) if (buffer.isRecomputed && box[2] > 3 && box[3] > 2) pen.fillRect(...box);
      pen.fillStyle = theme.colour("on-box");
      for (const [{ name }, [left, top, width, height]] of boxes) {
        const fits = height > 12 && width > 16 && pen.measureText(name).width + 10 < width;
        if (fits) pen.fillText(name, left + 5, top + Math.min(height / 2, 11) + 0.5);
      }
    }
  }

  function paint(pen, plot) {
    const { buffers, arena, peakStep } = view.plan;
    pen.globalAlpha = 0.16;
    paintBoxes(pen, plot, buffers.filter((buffer) => !buffer.isShown));
    pen.globalAlpha = 1;
    paintBoxes(pen, plot, buffers.filter((buffer) => buffer.isShown));
    plot.rule(pen, { x: peakStep + 0.5 }, "ink", [2, 3]);
    if (arena !== null && budget !== null) plot.rule(pen, { y: budget }, "budget", [6, 4]);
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
      const distance = Math.max((first - x) * across, (x - last - 1) * across, (floor - y) * up, (y - floor - bytes) * up);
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

  const plot = new Plot({
    label: "Buffers as boxes",
    className: "arena",
    x: view.x,
    y: view.y,
    zoomsY: true,
    paint,
    mark,
    onHover,
    onClick: (point) => view.select(bufferAt(point)),
  });
  return plot;
}
