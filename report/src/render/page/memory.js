// The timeline, the arena and the table of buffers: three views of one plan, which point at the same things.

const OP_COLOURS = 7;

/** Colours the ops that hold the most bytes, on average and at the peak, alike in every plan. Returns each one's colour. */
function colourByOp(plans) {
  const weights = new Map();
  for (const { buffers, live, peakStep } of plans) {
    for (const buffer of buffers) {
      const share = (buffer.last - buffer.first + 1) / live.length + isLiveAt(buffer, peakStep);
      weights.set(buffer.op, (weights.get(buffer.op) ?? 0) + buffer.bytes * share);
    }
  }
  const heaviest = [...weights].sort((a, b) => b[1] - a[1]).slice(0, OP_COLOURS);
  const colours = new Map(heaviest.map(([op], index) => [op, `op-${index}`]));
  plans.forEach(({ buffers }) => buffers.forEach((buffer) => (buffer.colour = colours.get(buffer.op) ?? "op-other")));
  return colours;
}

class MemoryView {
  x = new Axis(TICKS.none);
  y = new Axis(TICKS.bytes);
  hovered = null;
  selected = null;
  hoveredStep = null;
  pinnedStep = null;

  constructor(section) {
    const { plans } = section;
    this.colours = colourByOp(plans);
    this.plots = [timelinePlot(this, section), arenaPlot(this, section)];

    const planButton = (plan) =>
      el("button", { onclick: () => this.show(plan) }, swatch(colourOfPlan(plan)), plan.label);
    this.planButtons = new Map(plans.map((plan) => [plan, planButton(plan)]));
    const switcher = plans.length > 1 && el("div", { className: "switch" }, ...this.planButtons.values());
    const unzoom = el("button", { onclick: () => [this.x, this.y].forEach((axis) => axis.reset()) }, "Reset zoom");
    const hint = el("span", { className: "aside" }, "Click a step to see what is live. Drag to zoom.");
    for (const axis of [this.x, this.y]) {
      axis.listeners.push(() => (unzoom.hidden = !(hint.hidden = this.x.isZoomed || this.y.isZoomed)));
    }
    [this.arenaHeading, this.legend] = [el("div"), el("ul", { className: "legend" })];
    const [timeline, arena] = this.plots.map((plot) => plot.element);
    const plots = panel("Memory over time", [hint, unzoom, switcher], timeline, this.arenaHeading, arena, this.legend);

    const placeholder = "Search names, ops and types";
    this.search = el("input", { type: "search", placeholder, ariaLabel: placeholder, oninput: () => this.filter() });
    this.pinButton = el("button", { onclick: () => this.pin(this.pinnedStep === null ? this.plan.peakStep : null) });
    [this.count, this.tableSlot] = [el("span", { className: "aside count", role: "status" }), el("div")];
    const buffers = panel("Buffers", [this.count, this.pinButton, this.search], this.tableSlot);
    buffers.id = "buffers";

    this.elements = [plots, buffers];
    addEventListener("keydown", ({ key }) => key === "Escape" && (this.select(null), this.pin(null)));
    this.show(plans.at(-1));
  }

  show(plan) {
    this.plan = plan;
    this.hovered = this.selected = this.hoveredStep = null;
    this.planButtons.forEach((button, other) => (button.ariaPressed = other === plan));
    const isPlaced = plan.arena !== null;
    plan.height ??= layOut(plan);
    plan.stack ??= plan.buffers.toSorted((a, b) => a.floor - b.floor);
    this.x.reset(TICKS.steps(plan.steps.map(([node]) => node)), 0, plan.live.length);
    this.y.reset(isPlaced ? TICKS.bytes : TICKS.none, 0, Math.max(plan.height, 1) * 1.02);
    const [title, caption] = isPlaced
      ? ["Arena", `${formatBytes(plan.arena)}: each box is a buffer, from its first step to its last, at its offset`]
      : ["Lifetimes", "No arena yet: heights are to scale, but the boxes are only piled up, longest-lived first"];
    this.arenaHeading.replaceChildren(heading(title, el("span", { className: "aside" }, caption)));
    this.legend.replaceChildren(...this.legendOf(plan));

    const columns = this.columnsOf(plan);
    const [onHover, onClick] = [(buffer) => this.hover(buffer, null), (buffer) => this.select(buffer)];
    this.table = new DataTable({ columns, sortBy: columns.find(({ title }) => title === "size"), onHover, onClick });
    this.tableSlot.replaceChildren(this.table.element);
    this.table.setRows(plan.buffers);
    this.pin(null);
  }

  legendOf({ buffers }) {
    const used = new Set(buffers.map((buffer) => buffer.colour));
    const entries = [...this.colours, ["other ops", "op-other"]].filter(([, colour]) => used.has(colour));
    if (buffers.some((buffer) => buffer.isRecomputed)) entries.push(["recomputed", "stripes"]);
    return entries.map(([op, colour]) => el("li", {}, swatch(colour), shorten(op, 60)));
  }

  columnsOf({ steps, live, arena }) {
    const name = (name, _, { colour }) => el("span", {}, swatch(colour), name);
    const lifetime = {
      className: "chart",
      key: ({ first, last }) => last - first,
      draw: ({ first, last, colour }) => bar(first, last + 1, live.length, colour),
      hint: ({ first, last }) => `steps ${formatCount(first)} to ${formatCount(last)}`,
    };
    return [
      { ...CELLS.name, title: "name", value: (buffer) => buffer.name, draw: name },
      { ...CELLS.text, className: "op", title: "op", value: (buffer) => buffer.op },
      { ...CELLS.text, title: "type", value: (buffer) => buffer.type },
      { ...CELLS.bytes, title: "size", value: (buffer) => buffer.bytes },
      arena !== null && { ...CELLS.bytes, title: "offset", value: (buffer) => buffer.offset },
      { ...lifetime, title: "lifetime", value: (buffer) => buffer },
      { ...CELLS.text, title: "until", value: (buffer) => lastReader(buffer, steps) },
    ].filter(Boolean);
  }

  hover(buffer, step) {
    [this.hovered, this.hoveredStep] = [buffer, step];
    this.table.mark(this);
    this.plots.forEach((plot) => plot.remark());
  }

  /** Selects a buffer and brings it into every view, or lets go of it if it is selected already. */
  select(buffer) {
    this.selected = buffer === this.selected ? null : buffer;
    if (this.selected) {
      if (!buffer.isShown) {
        this.search.value = "";
        this.pin(null);
      }
      this.table.reveal(buffer);
      this.x.reveal(buffer.first, buffer.last + 1);
      this.y.reveal(buffer.floor, buffer.floor + buffer.bytes);
    }
    this.hover(this.hovered, this.hoveredStep);
  }

  /** Narrows the table and the arena to the buffers that are live at a step. */
  pin(step) {
    this.pinnedStep = step;
    const where = step === null || step === this.plan.peakStep ? "the peak" : `step ${formatCount(step)}`;
    Object.assign(this.pinButton, { textContent: `Live at ${where}`, ariaPressed: step !== null });
    this.filter();
  }

  filter() {
    const { buffers } = this.plan;
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const textOf = ({ name, op, type, tenants = [], isRecomputed }) =>
      [name, op, type, tenants, isRecomputed ? "recomputed" : ""].flat().join(" ").toLowerCase();
    for (const buffer of buffers) {
      const isLive = this.pinnedStep === null || isLiveAt(buffer, this.pinnedStep);
      buffer.isShown = isLive && words.every((word) => (buffer.text ??= textOf(buffer)).includes(word));
    }
    this.table.setFilter((buffer) => buffer.isShown);
    const { shown } = this.table;
    const part = shown.length < buffers.length ? `${formatCount(shown.length)} of ` : "";
    this.count.textContent = `${part}${plural(buffers.length, "buffer")}, ${formatBytes(totalBytes(shown))} in all`;
    this.plots.forEach((plot) => plot.repaint());
  }
}
