// What is live at one step, as a tree of the model's layers that can be opened down to single buffers.

/** The branches that are drawn at once, under each layer. */
const BRANCHES_AT_ONCE = 12;

/** The buffers that are live at a step. In the place of a region come those at its own peak, and its scratch. */
function innermostAt(plan, step, outerScope) {
  return plan.buffers.flatMap((buffer) => {
    if (!isLiveAt(buffer, step)) return [];
    const scope = buffer.scope ?? outerScope;
    if (!buffer.inner) return [{ ...buffer, scope }];
    const inside = innermostAt(buffer.inner, buffer.inner.peakStep, scope);
    const bytes = buffer.bytes - totalBytes(inside);
    return bytes > 0 ? [...inside, { ...buffer, scope, name: `scratch of ${buffer.name}`, bytes }] : inside;
  });
}

/** A tree of `{ path, bytes, layers, buffers }`. */
function treeOf(buffers) {
  const branch = (path) => ({ path, bytes: 0, layers: new Map(), buffers: [] });
  const root = branch("");
  for (const buffer of buffers) {
    let layer = root;
    layer.bytes += buffer.bytes;
    for (const part of buffer.scope?.split(".") ?? []) {
      if (!layer.layers.has(part)) layer.layers.set(part, branch(layer === root ? part : `${layer.path}.${part}`));
      layer = layer.layers.get(part);
      layer.bytes += buffer.bytes;
    }
    layer.buffers.push(buffer);
  }
  return root;
}

/** The layers and buffers just under a layer, largest first. A layer that holds nothing but another is passed over. */
function branchesOf({ layers, buffers }) {
  const innermost = (layer) => {
    while (layer.layers.size === 1 && layer.buffers.length === 0) [layer] = layer.layers.values();
    return layer;
  };
  return [...[...layers.values()].map(innermost), ...buffers].sort((a, b) => b.bytes - a.bytes);
}

/** The largest layer under this one, the largest under that, and so on. */
function largestPath(layer) {
  const largest = branchesOf(layer).find((branch) => branch.layers);
  return largest ? [largest, ...largestPath(largest)] : [];
}

/** A line with a name, some words on it, and its bytes as a share of `whole`. */
function shareRow(tag, name, words, bytes, whole, colour = "after") {
  return el(
    tag,
    { className: "share", title: name },
    el("span", { className: "name" }, nameElement(name)),
    el("span", { className: "words muted" }, words),
    bar(0, bytes, whole, colour),
    el("span", { className: "bytes" }, formatBytes(bytes)),
    el("span", { className: "percent muted" }, formatShare(bytes, whole)),
  );
}

/** Something to open, whose contents are made only then. */
function folder(summary, fill, isOpen = false) {
  const details = el("details", { open: isOpen }, summary);
  details.ontoggle = () => details.open && details.children.length === 1 && details.append(fill());
  if (isOpen) details.append(fill());
  return details;
}

/** Lets the arrow keys walk through the folders within an element, and open and close them. */
function walkByKeys(element) {
  element.onkeydown = (event) => {
    const { target, key } = event;
    if (!target.matches(".share")) return;
    const rows = [...element.querySelectorAll(".share")].filter((row) => row.checkVisibility());
    const at = rows.indexOf(target);
    const own = target.matches("summary") ? target.parentElement : null;
    if (own && key === (own.open ? "ArrowLeft" : "ArrowRight")) {
      own.open = !own.open;
    } else {
      const above = (own ?? target).parentElement.closest("details")?.firstChild ?? target;
      const next = { ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, Home: 0, End: rows.length - 1 }[key];
      if (key !== "ArrowLeft" && next === undefined) return;
      (key === "ArrowLeft" ? above : rows[next])?.focus();
    }
    event.preventDefault();
  };
  return element;
}

class LayerTree {
  /** The layers that the reader has opened or closed, which stay so from step to step and from plan to plan. */
  chosen = new Map();

  constructor() {
    this.caption = el("p", { className: "caption" });
    this.tree = walkByKeys(el("div", { className: "tree" }));
    this.where = el("span", { className: "aside" });
    this.element = panel("Memory by layer", [this.where], this.caption, this.tree);
    this.element.id = "layers";
  }

  show(plan, step, where) {
    const root = treeOf(innermostAt(plan, step));
    this.whole = root.bytes;
    this.where.textContent = `${formatBytes(root.bytes)} live at ${where}`;
    this.tree.replaceChildren(this.drawBranches(root, true));

    const path = largestPath(root);
    const [outer, inner] = [path[0], path.at(-1)];
    const words = outer ? [el("code", {}, outer.path), ` holds most: ${formatBytes(outer.bytes)}.`] : [];
    if (inner !== outer) words.push(" Within it, ", el("code", {}, inner.path), ` holds ${formatBytes(inner.bytes)}.`);
    this.caption.replaceChildren(...words);
    this.element.hidden = !outer && !plan.steps.some(([, , scope]) => scope) && !plan.buffers.some(({ inner }) => inner);
  }

  /** At first, the way to the largest layer is open. */
  drawBranches(layer, isLargest) {
    const branches = branchesOf(layer);
    const largest = branches.find((branch) => branch.layers);
    const list = el("div", { className: "branches" });
    const drawFrom = (start, count) => {
      const rows = branches.slice(start, start + count).map((branch) => {
        return branch.layers ? this.drawLayer(branch, isLargest && branch === largest) : this.drawBuffer(branch);
      });
      list.append(...rows);
      const rest = branches.slice(start + count);
      if (rest.length === 0) return rows;
      const more = shareRow("button", `${formatCount(rest.length)} more`, "", totalBytes(rest), this.whole, "op-other");
      more.onclick = () => {
        more.remove();
        const [first] = drawFrom(start + count, 10 * BRANCHES_AT_ONCE);
        (first.querySelector("summary") ?? first).focus();
      };
      list.append(more);
      return rows;
    };
    drawFrom(0, BRANCHES_AT_ONCE);
    return list;
  }

  drawLayer(layer, isLargest) {
    const summary = shareRow("summary", layer.path, "", layer.bytes, this.whole);
    const details = folder(summary, () => this.drawBranches(layer, isLargest), this.chosen.get(layer.path) ?? isLargest);
    let wasOpen = details.open;
    details.addEventListener("toggle", () => {
      if (details.open !== wasOpen) this.chosen.set(layer.path, details.open);
      wasOpen = details.open;
    });
    return details;
  }

  drawBuffer({ name, op, type, location, bytes, colour }) {
    const row = shareRow("div", name, [op, type, location].filter(Boolean).join(" "), bytes, this.whole, colour);
    row.tabIndex = -1;
    return row;
  }
}
