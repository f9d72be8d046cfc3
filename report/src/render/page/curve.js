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
    table.mark({ hovered });
    plot.remark();
  }

  function onHover(at, event) {
    const distance = (point) => Math.abs(point.bytes - at.x);
    hover(at && points.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
    if (!hovered) return;
    const extra = hovered.extra !== null && formatPercentChange(hovered.extra);
    tooltip.show(event, hovered.flags, [[measure, formatBytes(hovered.bytes)], ["extra cost", extra]]);
  }

  const mark = (pen, plot) => hovered && plot.dot(pen, hovered.bytes, heightOf(hovered), "ink");
  const plot = new Plot({ label: "Extra cost against memory", className: "arena", x, y, paint, mark, onHover, onClick() {} });
  const whole = Math.max(peakBefore, points[0].bytes);
  const columns = [
    { ...CELLS.bytes, title: measure, value: (point) => point.bytes },
    {
      className: "figure",
      title: "extra cost",
      value: (point) => point.extra,
      draw: (extra) => (extra === null ? "unknown" : formatPercentChange(extra)),
    },
    { className: "chart", title: "share of the peak before", value: (point) => point.bytes, draw: (bytes) => bar(0, bytes, whole, "after") },
    { ...CELLS.name, title: "flags for opt", value: (point) => point.flags },
  ];
  const table = new DataTable({ columns, onHover: hover });
  table.setRows(points);
  const hint = el("span", { className: "aside" }, "Each dot is a checked plan. Drag to zoom.");
  return [panel(`Extra cost against ${measure}`, [hint], plot.element), panel("Plans", [], table.element)];
}
