// The chunked regions and other subgraphs of a plan, each of which opens to show what is in it.

class RegionList {
  constructor(view) {
    this.view = view;
    this.list = walkByKeys(el("div", { className: "tree" }));
    const hint = el("span", { className: "aside" }, "Largest first, by what each needs while it runs. Open one to look inside.");
    this.element = panel("Chunked regions and subgraphs", [hint], this.list);
    this.element.id = "regions";
  }

  show(plan) {
    // A lowering adds tiny loops that only count.
    const matters = ({ inner, bytes }) => inner && bytes > peakOf(plan) / 10_000;
    const regions = plan.buffers.filter(matters).sort((a, b) => b.bytes - a.bytes);
    this.folders = new Map(regions.map((region) => [region, this.drawRegion(region, peakOf(plan))]));
    this.list.replaceChildren(...this.folders.values());
    this.element.hidden = regions.length === 0;
  }

  /** Opens a buffer's region, if it is one. */
  open(buffer) {
    if (this.folders.has(buffer)) this.folders.get(buffer).open = true;
  }

  drawRegion(region, whole) {
    const summary = shareRow("summary", region.name, region.manner, region.bytes, whole, region.colour);
    return folder(summary, () => this.drawContents(region.inner));
  }

  drawContents(plan) {
    const columns = bufferColumns(plan).filter(({ title }) => title !== "offset");
    const table = new DataTable({ columns, order: BY_SIZE, describe: (buffer) => describeBuffer(buffer, plan) });
    table.setRows(plan.buffers);
    const enter = el("button", { onclick: () => this.view.enter(plan) }, "Show its memory over time");
    const words = `${plural(plan.steps.length, "node")}, which hold ${formatBytes(peakOf(plan))} at their peak.`;
    const caption = el("div", { className: "heading" }, el("span", { className: "aside" }, words), enter);
    return el("div", { className: "contents" }, caption, table.element);
  }
}
