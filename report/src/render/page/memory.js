// The timeline, the arena, the layers, the regions and the buffers: views of one plan, which point at the same things.

const OP_COLOURS = 7;
const BY_SIZE = { title: "size", sign: -1 };

/** A plan, and those of the regions within it. */
const withRegions = (plan) => [plan, ...plan.buffers.flatMap(({ inner }) => (inner ? withRegions(inner) : []))];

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
  for (const buffer of plans.flatMap(withRegions).flatMap((plan) => plan.buffers)) {
    buffer.colour = colours.get(buffer.op) ?? "op-other";
  }
  return colours;
}

function bufferColumns({ steps, live, arena, buffers }) {
  const name = (name, _, { colour }) => el("span", { className: "named" }, swatch(colour), nameElement(name));
  const lifetime = {
    className: "chart",
    key: ({ first, last }) => last - first,
    draw: ({ first, last, colour }) => bar(first, last + 1, live.length, colour),
    hint: ({ first, last }) => `steps ${formatCount(first)} to ${formatCount(last)}`,
  };
  const hasLayers = buffers.some(({ scope }) => scope);
  const minor = (kind, title, value) => ({ ...kind, isMinor: true, title, value });
  const otherName = { ...CELLS.name, className: "text" };
  return [
    { ...CELLS.name, title: "name", value: (buffer) => buffer.name, draw: name },
    hasLayers && minor({ ...otherName, className: "layer" }, "layer", (buffer) => buffer.scope ?? ""),
    minor({ ...otherName, className: "op" }, "op", (buffer) => buffer.op),
    minor(CELLS.text, "type", (buffer) => buffer.manner ?? buffer.type),
    { ...CELLS.bytes, title: "size", value: (buffer) => buffer.bytes },
    arena !== null && minor(CELLS.bytes, "offset", (buffer) => buffer.offset),
    minor(lifetime, "lifetime", (buffer) => buffer),
    !hasLayers && minor(otherName, "until", (buffer) => lastReader(buffer, steps)),
  ].filter(Boolean);
}

/** All that a search looks at: a buffer's words, and those of the buffers inside it. */
function searchText({ name, scope, location, op, type, manner, tenants, isRecomputed, inner }) {
  const words = [name, scope, location, op, type, manner, tenants, isRecomputed ? "recomputed" : ""];
  return [...words, inner?.buffers.map(searchText)].flat().join(" ").toLowerCase();
}

class MemoryView {
  x = new Axis(TICKS.none);
  y = new Axis(TICKS.bytes);
  hovered = null;
  selected = null;
  hoveredStep = null;
  pinnedStep = null;
  /** The plans around the region that is in view, outermost first. */
  around = [];

  constructor(section) {
    const { plans, space } = section;
    const titled = (title) => (space === null ? title : `${title} in ${space}`);
    this.title = titled("Memory over time");
    this.colours = colourByOp(plans);
    this.plots = [timelinePlot(this, section), arenaPlot(this, section)];
    this.layers = new LayerTree();
    this.regions = new RegionList(this);

    const planButton = (plan) =>
      el("button", { onclick: () => this.show(plan) }, swatch(colourOfPlan(plan)), plan.label);
    this.planButtons = new Map(plans.map((plan) => [plan, planButton(plan)]));
    const switcher = plans.length > 1 && el("div", { className: "switch" }, ...this.planButtons.values());
    const zoom = zoomControls([this.x, this.y], "Click a step to see what is live. Drag to zoom. Keys: ← → Enter + −");
    this.backButton = el("button", { onclick: () => this.leave() }, "Leave the region");
    [this.arenaHeading, this.legend] = [el("div"), el("ul", { className: "legend" })];
    const [timeline, arena] = this.plots.map((plot) => plot.element);
    const controls = [...zoom, this.backButton, switcher];
    this.plotPanel = panel(this.title, controls, timeline, this.arenaHeading, arena, this.legend);

    const placeholder = "Search names, layers, ops and types";
    this.search = el("input", { type: "search", placeholder, ariaLabel: placeholder, oninput: () => this.filter() });
    this.pinButton = el("button", { onclick: () => this.pin(this.pinnedStep === null ? this.plan.peakStep : null) });
    [this.count, this.tableSlot] = [el("span", { className: "aside count", role: "status" }), el("div")];
    const buffers = panel(titled("Buffers"), [this.count, this.pinButton, this.search], this.tableSlot);
    buffers.id = space === null ? "buffers" : `buffers-${space}`;

    const outlines = space === null ? [this.layers.element, this.regions.element] : [];
    this.elements = [this.plotPanel, ...outlines, buffers];
    addEventListener("keydown", ({ key }) => {
      if (key !== "Escape") return;
      tooltip.hide();
      this.select(null);
      this.pin(null);
    });
    this.show(plans.at(-1));
  }

  get isInRegion() {
    return this.around.length > 0;
  }

  get stepInFocus() {
    return this.pinnedStep ?? this.plan.peakStep;
  }

  enter(region) {
    this.x.reset();
    this.show(region, [...this.around, this.plan]);
    this.plots[0].element.focus();
    this.plotPanel.scrollIntoView();
  }

  leave() {
    this.x.reset();
    this.show(this.around.at(-1), this.around.slice(0, -1));
    this.plots[0].element.focus();
  }

  /** The zoom, the pinned step, the search and the sort carry over from the plan that was in view. */
  show(plan, around = []) {
    const pinnedStep = this.pinnedStep === null ? null : this.counterpart(this.pinnedStep, plan);
    Object.assign(this, { plan, around, hovered: null, selected: null, hoveredStep: null });
    this.planButtons.forEach((button, other) => (button.ariaPressed = other === (around[0] ?? plan)));
    this.backButton.hidden = !this.isInRegion;
    this.plotPanel.querySelector("h2").textContent = this.isInRegion ? `Inside ${plan.label}` : this.title;

    const isPlaced = plan.arena !== null;
    plan.height ??= layOut(plan);
    plan.stack ??= plan.buffers.toSorted((a, b) => a.floor - b.floor);
    this.x.stretch(TICKS.steps(plan.steps.map(([node]) => node)), plan.live.length);
    this.y.stretch(isPlaced ? TICKS.bytes : TICKS.none, Math.max(plan.height, 1) * 1.02);
    const [title, caption] = isPlaced
      ? ["Arena", `${formatBytes(plan.arena)}: each box is a buffer, from its first step to its last, at its offset`]
      : ["Lifetimes", "No arena: heights are to scale, but the boxes are only piled up, longest-lived first"];
    this.arenaHeading.replaceChildren(heading(title, el("span", { className: "aside" }, caption)));
    this.legend.replaceChildren(...this.legendOf(plan));
    this.regions.show(plan);

    this.table = new DataTable({
      columns: bufferColumns(plan),
      order: this.table ? this.table.order : BY_SIZE,
      onHover: (buffer) => this.hover(buffer, null),
      onClick: (buffer) => this.select(buffer),
      describe: (buffer) => describeBuffer(buffer, plan),
    });
    this.tableSlot.replaceChildren(this.table.element);
    this.table.setRows(plan.buffers);
    this.pin(pinnedStep);
  }

  /** The step of another plan that stands for one of this plan: its peak, the same node, or one as far along. */
  counterpart(step, other) {
    const { peakStep, steps, live } = this.plan;
    if (step === peakStep) return other.peakStep;
    const same = other.steps.findIndex(([node]) => node === steps[step][0]);
    return same >= 0 ? same : Math.floor((step / live.length) * other.live.length);
  }

  legendOf({ buffers }) {
    const used = new Set(buffers.map((buffer) => buffer.colour));
    const entries = [...this.colours, ["other ops", "op-other"]].filter(([, colour]) => used.has(colour));
    if (buffers.some((buffer) => buffer.isRecomputed)) entries.push(["recomputed", "stripes"]);
    return entries.map(([op, colour]) => el("li", {}, swatch(colour), shorten(op, 60)));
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
      this.regions.open(buffer);
      this.x.reveal(buffer.first, buffer.last + 1);
      this.y.reveal(buffer.floor, buffer.floor + buffer.bytes);
    }
    this.hover(this.hovered, this.hoveredStep);
  }

  /** Narrows the layers, the table and the arena to the buffers that are live at a step. */
  pin(step) {
    this.pinnedStep = step;
    const where = this.stepInFocus === this.plan.peakStep ? "the peak" : `step ${formatCount(step)}`;
    Object.assign(this.pinButton, { textContent: `Live at ${where}`, ariaPressed: step !== null });
    this.layers.show(this.plan, this.stepInFocus, where);
    this.filter();
  }

  filter() {
    const { buffers } = this.plan;
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const buffer of buffers) {
      const isLive = this.pinnedStep === null || isLiveAt(buffer, this.pinnedStep);
      buffer.isShown = isLive && words.every((word) => (buffer.text ??= searchText(buffer)).includes(word));
    }
    this.table.setFilter((buffer) => buffer.isShown);
    const { shown } = this.table;
    const part = shown.length < buffers.length ? `${formatCount(shown.length)} of ` : "";
    this.count.textContent = `${part}${plural(buffers.length, "buffer")}, ${formatBytes(totalBytes(shown))} in all`;
    this.plots.forEach((plot) => plot.repaint());
  }
}
