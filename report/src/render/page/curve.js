// Extra cost against memory. A budget between two plans gets the smaller one, so the curve is a staircase.

const formatPercentChange = (percent) => `${percent < 0 ? "−" : "+"}${Math.abs(percent).toFixed(2)}%`;

function curveSection({ measure, points, peakBefore, lowerBound }) {
  // The axis is in millionths, since it cannot be zoomed to less than two of its units.
  const heightOf = ({ extra }) => (extra ?? 0) * 1e4;
  const percentTicks = (min, max, gap) =>
    roundNumbers(min, max, gap, 10, [1, 2, 5]).map((height) => [height, `${+(height / 1e4).toFixed(4)}%`]);
  const [low, high] = [Math.min(0, heightOf(points[0])), Math.max(1e3, heightOf(points.at(-1)))];
  const y = new Axis(percentTicks, low - 0.04 * (high - low), high + 0.1 * (high - low));
  const x = new Axis(TICKS.bytes, 0, 1.04 * Math.max(peakBefore, points[0].bytes, 1));
  let hovered = null;

  function paint(pen, plot) {
    const stairs = new Path2D();
    let right = plot.right;
    for (const point of points) {
      stairs.lineTo(right, plot.toY(heightOf(point)));
      stairs.lineTo((right = plot.toX(point.bytes)), plot.toY(heightOf(point)));
    }
    [pen.strokeStyle, pen.lineWidth] = [theme.colour("after"), 1.5];
    pen.stroke(stairs);
    if (lowerBound !== null) {
      plot.rule(pen, { x: lowerBound }, "muted", [2, 3]);
      plot.label(pen, `lower bound ${formatBytes(lowerBound)}`, "muted", [[plot.toX(lowerBound), plot.top + 8]]);
    }
    plot.dot(pen, peakBefore, 0, "before");
    plot.label(pen, `before ${formatBytes(peakBefore)}`, "before-ink", [[plot.toX(peakBefore), plot.toY(0) - 16]]);
    points.forEach((point) => plot.dot(pen, point.bytes, heightOf(point), "after"));
  }

  function hover(point) {
    hovered = point;
    table.mark({ ...table.marks, hovered });
    plot.remark();
  }

  function describe(place, point) {
    hover(point);
    tooltip.show(place, point.flags, [
      [measure, `${formatBytes(point.bytes)}, ${formatShare(point.bytes, peakBefore)} of the peak before`],
      ["extra cost", point.extra !== null && formatPercentChange(point.extra)],
    ]);
  }

  function nearest(at) {
    const distance = (point) => Math.abs(point.bytes - at.x);
    return points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  }

  function select(point) {
    table.mark({ hovered, selected: point });
    table.reveal(point);
  }

  /** The plans are in order from right to left. */
  function onKey({ key }) {
    const at = points.indexOf(hovered);
    const next = { ArrowLeft: at + 1, ArrowRight: at - 1, Home: points.length, End: 0, Enter: at }[key];
    if (next === undefined) return;
    const point = points[clamp(next, 0, points.length - 1)];
    const place = { x: point.bytes, y: heightOf(point) };
    x.reveal(place.x, place.x);
    describe(plot.placeOf(place), point);
    if (key === "Enter") select(point);
    return place;
  }

  const plot = new Plot({
    label: "Extra cost against memory. The arrows move among the plans, + and - zoom.",
    className: "arena",
    x,
    y,
    paint,
    mark: (pen, plot) => hovered && plot.dot(pen, hovered.bytes, heightOf(hovered), "ink"),
    onHover: (at, event) => (at ? describe(event, nearest(at)) : hover(null)),
    onClick: (at) => select(nearest(at)),
    onKey,
  });
  const whole = Math.max(peakBefore, points[0].bytes);
  const bytes = (point) => point.bytes;
  const extra = (extra) => (extra === null ? "unknown" : formatPercentChange(extra));
  const columns = [
    { ...CELLS.bytes, title: measure, value: bytes },
    { className: "figure", isMinor: true, title: "share", value: bytes, draw: (bytes) => formatShare(bytes, peakBefore) },
    { className: "chart", isMinor: true, title: "of the peak before", value: bytes, draw: (bytes) => bar(0, bytes, whole, "after") },
    { className: "figure", title: "extra cost", value: (point) => point.extra, draw: extra },
    { ...CELLS.name, title: "flags for opt", value: (point) => point.flags },
    { className: "action", title: "", value: (point) => point.flags, draw: copyButton },
  ];
  const describeRow = (point) => [point.flags, [[measure, formatBytes(point.bytes)], ["extra cost", extra(point.extra)]]];
  const table = new DataTable({ columns, onHover: hover, describe: describeRow });
  table.setRows(points);
  const zoom = zoomControls([x], "Each dot is a checked plan. Drag to zoom. Keys: ← → + −");
  return [panel(`Extra cost against ${measure}`, zoom, plot.element), panel("Plans", [], table.element)];
}

function copyButton(text) {
  const button = el("button", { ariaLabel: `Copy ${text}`, onblur: () => (button.textContent = "Copy") }, "Copy");
  button.onclick = (event) => {
    event.stopPropagation();
    // Unlike `navigator.clipboard`, this needs no permission, which a notebook's frame lacks.
    const fill = (copy) => {
      copy.clipboardData.setData("text/plain", text);
      copy.preventDefault();
    };
    document.addEventListener("copy", fill);
    button.textContent = document.execCommand("copy") ? "Copied" : "Failed";
    document.removeEventListener("copy", fill);
  };
  return button;
}
