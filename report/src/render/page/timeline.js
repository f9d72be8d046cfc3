// Live bytes over the steps. Plans differ in length, so the other plan is stretched over the one in view.

const colourOfPlan = (plan) => (plan.label === "before" ? "before" : "after");
const peakOf = (plan) => plan.live[plan.peakStep];

/** How many times higher than the plan in view another line may be, before it is let run off the top. */
const HEADROOM = 2.5;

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

/** The step that a key moves to from this one, if it is such a key. */
function stepAfterKey({ key, shiftKey }, step, { live, peakStep }) {
  const stride = shiftKey ? Math.ceil(live.length / 20) : 1;
  const steps = { ArrowLeft: step - stride, ArrowRight: step + stride, Home: 0, End: live.length - 1, p: peakStep };
  return key in steps ? clamp(steps[key], 0, live.length - 1) : undefined;
}

function timelinePlot(view, section) {
  const stretchOf = (plan) => view.plan.live.length / plan.live.length;
  // A region has no other plan beside it, and no limits of its own.
  const plans = () => (view.isInRegion ? [view.plan] : section.plans);
  const y = new Axis(TICKS.bytes);

  function fitHeight() {
    const { min, max } = view.x;
    const topOf = (plan) => highest(plan.live.slice(Math.floor(min / stretchOf(plan)), Math.ceil(max / stretchOf(plan))));
    const others = highest([...plans().map(topOf), view.isInRegion ? 0 : section.budget]);
    y.reset(TICKS.bytes, 0, 1.16 * Math.max(Math.min(others, HEADROOM * topOf(view.plan)), 1));
  }
  view.x.listeners.push(fitHeight);

  /** Where a plan's peak is marked: at the top edge, if it is above that. */
  const dotOf = (plan) => ({ x: (plan.peakStep + 0.5) * stretchOf(plan), y: Math.min(peakOf(plan), y.max) });

  function paint(pen, plot) {
    plans().forEach((plan) => paintPlan(pen, plot, plan, stretchOf(plan), plan === view.plan));
    const limits = [
      [section.budget, "budget", "budget", [6, 4]],
      [section.lowerBound > y.max / 50 ? section.lowerBound : null, "lower bound", "muted", [2, 3]],
    ].filter(([bytes]) => !view.isInRegion && bytes !== null && bytes <= y.max);
    limits.forEach(([bytes, , colour, dashes]) => plot.rule(pen, { y: bytes }, colour, dashes));

    const taken = [];
    for (const plan of plans()) {
      const dot = dotOf(plan);
      if (dot.x < plot.x.min || dot.x > plot.x.max) continue;
      const [left, top, colour] = [plot.toX(dot.x), plot.toY(dot.y), colourOfPlan(plan)];
      const isAbove = dot.y < peakOf(plan);
      const text = `${isAbove ? "↑ " : ""}peak ${plans().length > 1 ? `${plan.label} ` : ""}${formatBytes(peakOf(plan))}`;
      const places = (isAbove ? [16, 34] : [-16, 16, 34]).map((drop) => [left, top + drop]);
      plot.dot(pen, dot.x, dot.y, colour);
      plot.label(pen, text, `${colour}-ink`, places, taken);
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

  /** The plan and the step that a point means. A step can be narrower than a pixel, so a peak draws it to itself. */
  function targetAt(point) {
    const across = (plan) => Math.abs(plot.toX(point.x) - plot.toX(dotOf(plan).x));
    const distance = (plan) => Math.hypot(across(plan), plot.toY(point.y) - plot.toY(dotOf(plan).y));
    const dotted = plans().find((plan) => distance(plan) < Math.min(10, distance(view.plan)));
    if (dotted) return [dotted, dotted.peakStep];
    return [view.plan, across(view.plan) < 4 ? view.plan.peakStep : Math.floor(point.x)];
  }

  function describeStep(place, plan, step) {
    view.hover(null, plan === view.plan ? step : null);
    const [node, op, scope] = plan.steps[step] ?? ["no nodes"];
    const count = plan.buffers.filter((buffer) => isLiveAt(buffer, step)).length;
    tooltip.show(place, node, [
      ["plan", plans().length > 1 && plan.label],
      ["layer", scope],
      ["op", op],
      ["step", `${formatCount(step)}${step === plan.peakStep ? ", the peak" : ""}`],
      ["live", `${formatBytes(plan.live[step])} in ${plural(count, "buffer")}`],
    ]);
  }

  function onHover(point, event) {
    if (point) describeStep(event, ...targetAt(point));
    else view.hover(null, null);
  }

  function onClick(point) {
    const [plan, step] = targetAt(point);
    const isPinned = plan === view.plan && step === view.pinnedStep;
    if (plan !== view.plan) view.show(plan);
    view.pin(isPinned ? null : step);
  }

  function onKey(event) {
    const now = view.hoveredStep ?? view.stepInFocus;
    const pins = event.key === "Enter" || event.key === " ";
    const step = pins ? now : stepAfterKey(event, now, view.plan);
    if (step === undefined) return;
    if (pins) view.pin(step === view.pinnedStep ? null : step);
    view.x.reveal(step, step + 1);
    const point = { x: step + 0.5, y: view.plan.live[step] };
    describeStep(plot.placeOf(point), view.plan, step);
    return point;
  }

  const label = "Memory over time. Left and right arrows move, P goes to the peak, Enter picks a step, + and - zoom.";
  const plot = new Plot({ label, className: "timeline", x: view.x, y, paint, mark, onHover, onClick, onKey });
  return plot;
}
