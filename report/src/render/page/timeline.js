// Live bytes over the steps. Plans differ in length, so the other plan is stretched over the one in view.

const colourOfPlan = (plan) => (plan.label === "before" ? "before" : "after");

/** The outline of a plan's live bytes. Where several steps fall on a pixel, it takes the highest. */
function staircase(plot, live, stretch) {
  const stride = Math.max(Math.floor(plot.x.span / stretch / plot.width), 1);
  const first = Math.floor(plot.x.min / stretch / stride) * stride;
  const end = Math.min(Math.ceil(plot.x.max / stretch), live.length);
  const path = new Path2D();
  for (let step = first; step < end; step += stride) {
    const y = plot.toY(highest(live.slice(step, step + stride)));
    path.lineTo(plot.toX(step * stretch), y);
    path.lineTo(plot.toX((step + stride) * stretch), y);
  }
  return path;
}

function paintPlan(pen, plot, plan, stretch, isInView) {
  const outline = staircase(plot, plan.live, stretch);
  const area = new Path2D(outline);
  area.lineTo(plot.right + 2, plot.bottom);
  area.lineTo(plot.left - 2, plot.bottom);
  pen.fillStyle = pen.strokeStyle = theme.colour(colourOfPlan(plan));
  pen.globalAlpha = isInView ? 0.3 : 0.16;
  pen.fill(area);
  [pen.globalAlpha, pen.lineWidth, pen.lineJoin] = [isInView ? 1 : 0.7, isInView ? 1.25 : 1, "round"];
  pen.stroke(outline);
  pen.globalAlpha = 1;
}

/** The steps that are hovered and pinned, on either plot. */
function markSteps(pen, plot, view) {
  if (view.pinnedStep !== null) plot.rule(pen, { x: view.pinnedStep + 0.5 }, "ink");
  if (view.hoveredStep !== null) plot.rule(pen, { x: view.hoveredStep + 0.5 }, "muted", [2, 3]);
}

function timelinePlot(view, { plans, budget, lowerBound }) {
  const stretchOf = (plan) => view.plan.live.length / plan.live.length;
  const peakOf = (plan) => plan.live[plan.peakStep];
  const top = Math.max(...plans.map(peakOf), 1);
  // A budget far above everything would flatten the curves.
  const y = new Axis(TICKS.bytes, 0, 1.16 * (budget < 2 * top ? Math.max(top, budget) : top));

  function paint(pen, plot) {
    plans.forEach((plan) => paintPlan(pen, plot, plan, stretchOf(plan), plan === view.plan));
    const limits = [
      [budget, "budget", "budget", [6, 4]],
      [lowerBound, "lower bound", "muted", [2, 3]],
    ].filter(([bytes, name]) => bytes !== null && bytes <= y.max && (name === "budget" || bytes > y.max / 50));
    limits.forEach(([bytes, , colour, dashes]) => plot.rule(pen, { y: bytes }, colour, dashes));

    const taken = [];
    for (const plan of plans) {
      const step = (plan.peakStep + 0.5) * stretchOf(plan);
      if (step < plot.x.min || step > plot.x.max) continue;
      const [left, top, colour] = [plot.toX(step), plot.toY(peakOf(plan)), colourOfPlan(plan)];
      const text = `peak ${plans.length > 1 ? `${plan.label} ` : ""}${formatBytes(peakOf(plan))}`;
      plot.dot(pen, step, peakOf(plan), colour);
      plot.label(
        pen,
        text,
        `${colour}-ink`,
        [-16, 16, 34].map((drop) => [left, top + drop]),
        taken,
      );
    }
    for (const [bytes, name, colour] of limits) {
      const places = [-11, 11].flatMap((drop) => [plot.left, plot.right].map((x) => [x, plot.toY(bytes) + drop]));
      plot.label(pen, `${name} ${formatBytes(bytes)}`, colour, places, taken);
    }
  }

  function mark(pen, plot) {
    for (const buffer of new Set([view.selected, view.hovered].filter(Boolean))) {
      const left = plot.toX(buffer.first);
      const width = Math.max(plot.toX(buffer.last + 1) - left, 2);
      const height = Math.max(plot.bottom - plot.toY(buffer.bytes), 3);
      pen.fillStyle = theme.colour("wash");
      pen.fillRect(left, plot.top, width, plot.height);
      pen.fillStyle = theme.colour(buffer.colour);
      pen.fillRect(left, plot.bottom - height, width, height);
    }
    markSteps(pen, plot, view);
    const step = view.hoveredStep;
    if (step !== null) plot.dot(pen, step + 0.5, view.plan.live[step], colourOfPlan(view.plan));
  }

  /** A step can be narrower than a pixel, so near the peak the pointer means the peak. */
  function stepAt({ x }) {
    const { peakStep } = view.plan;
    return Math.abs(plot.toX(x) - plot.toX(peakStep + 0.5)) < 4 ? peakStep : Math.floor(x);
  }

  function onHover(point, event) {
    const step = point && stepAt(point);
    view.hover(null, step);
    if (!point) return;
    const [node, op] = view.plan.steps[step] ?? ["no nodes"];
    const count = view.plan.buffers.filter((buffer) => isLiveAt(buffer, step)).length;
    tooltip.show(event, node, [
      ["op", op],
      ["step", `${formatCount(step)}${step === view.plan.peakStep ? ", the peak" : ""}`],
      ["live", `${formatBytes(view.plan.live[step])} in ${plural(count, "buffer")}`],
    ]);
  }

  const onClick = (point) => view.pin(stepAt(point) === view.pinnedStep ? null : stepAt(point));
  const plot = new Plot({
    label: "Memory over time",
    className: "timeline",
    x: view.x,
    y,
    paint,
    mark,
    onHover,
    onClick,
  });
  return plot;
}
