// A sortable table that makes elements only for the rows in view, so that its length does not matter.

const ROW_PIXELS = 30;
const ROWS_IN_VIEW = 12;

/** A bar from `start` to `end` on a track from 0 to `whole`. */
function bar(start, end, whole, colour) {
  const share = (amount) => `${(100 * amount) / (whole || 1)}%`;
  const style = { left: share(start), width: share(end - start), background: `var(--${colour})` };
  return el("span", { className: "track" }, el("i", { style }));
}

const trend = (change) => ["good", "muted", "bad"][Math.sign(change) + 1];

/** The kinds of column. `draw` gets a value and the column's highest `extent`; `key` is what sorts. */
const CELLS = {
  name: { className: "name", draw: (name) => name, hint: (name) => name },
  text: { className: "text", draw: (text) => text, hint: (text) => text },
  bytes: { className: "figure", draw: formatBytes, hint: (bytes) => plural(bytes, "byte") },
  bytesChange: {
    className: "figure",
    draw: (bytes) => el("span", { className: trend(bytes) }, formatBytesChange(bytes)),
    hint: (bytes) => plural(bytes, "byte"),
  },
  count: { className: "figure", draw: (count) => formatCount(count) },
  milliseconds: { className: "figure", draw: (time) => `${time.toFixed(time < 10 ? 3 : 1)} ms` },
  percent: { className: "figure", key: (share) => share ?? -1, draw: (share) => (share === null ? "" : `${share.toFixed(1)}%`) },
  bar: { className: "chart", extent: (amount) => amount, draw: (amount, whole) => bar(0, amount, whole, "after") },
  step: {
    className: "chart",
    key: ([before, after]) => after - before,
    extent: highest,
    draw([before, after], whole) {
      const track = bar(0, Math.min(before, after), whole, "after");
      const change = bar(Math.min(before, after), Math.max(before, after), whole, after > before ? "bad" : "saved");
      if (before !== after) track.append(...change.children);
      return track;
    },
  },
};

const collator = new Intl.Collator("en", { numeric: true });

/**
 * A column is a kind from `CELLS` with a `title` and `value(row)`; its `draw` gets the row as a third argument.
 * `onHover(row)` and `onClick(row)` are optional, and `mark` shows the rows that something else points at.
 */
class DataTable {
  rows = [];
  shown = [];
  marks = {};
  filter = () => true;
  elements = new Map();

  constructor({ columns, sortBy = null, onHover, onClick }) {
    Object.assign(this, { columns, onHover, onClick, order: sortBy && { column: sortBy, sign: -1 } });
    this.headers = columns.map((column) =>
      el("th", { className: column.className }, el("button", { onclick: () => this.sort(column) }, column.title)),
    );
    this.body = el("tbody", { onpointerleave: () => onHover?.(null) });
    const table = el("table", {}, el("thead", {}, el("tr", {}, ...this.headers)), this.body);
    const style = { "--row": `${ROW_PIXELS}px`, "max-height": `${(ROWS_IN_VIEW + 1) * ROW_PIXELS}px` };
    this.element = el("div", { className: "table", style, onscroll: () => this.draw() }, table);
    if (onClick) Object.assign(this.element, { tabIndex: 0, onkeydown: (event) => this.pressKey(event) });
  }

  setRows(rows) {
    this.rows = rows;
    this.extents = this.columns.map(({ extent, value }) => extent && highest(rows.map((row) => extent(value(row)))));
    this.arrange();
  }

  setFilter(filter) {
    this.filter = filter;
    this.shown = this.sorted.filter(filter);
    this.element.scrollTop = 0;
    this.draw();
  }

  /** Figures sort largest first and words from A; a second click turns that round, and a third undoes it. */
  sort(column) {
    const first = column.className === "figure" || column.className === "chart" ? -1 : 1;
    const sign = this.order?.column !== column ? first : this.order.sign === first && -first;
    this.order = sign ? { column, sign } : null;
    this.arrange();
  }

  arrange() {
    const { column, sign } = this.order ?? {};
    this.sorted = this.rows;
    if (column) {
      const { key = (value) => value, value } = column;
      const keyed = this.rows.map((row) => [key(value(row)), row]);
      keyed.sort(([a], [b]) => sign * (typeof a === "string" ? collator.compare(a, b) : a - b));
      this.sorted = keyed.map(([, row]) => row);
    }
    this.headers.forEach((header, index) => {
      header.ariaSort = this.columns[index] === column ? (sign > 0 ? "ascending" : "descending") : null;
    });
    this.setFilter(this.filter);
  }

  draw() {
    const first = Math.max(Math.floor(this.element.scrollTop / ROW_PIXELS) - ROWS_IN_VIEW / 2, 0);
    const rows = this.shown.slice(first, first + 2 * ROWS_IN_VIEW);
    this.elements = new Map(rows.map((row) => [row, this.elements.get(row) ?? this.drawRow(row)]));
    const gap = (count) => el("tr", { className: "gap", style: { height: `${count * ROW_PIXELS}px` } });
    const wanted = [gap(first), ...this.elements.values(), gap(this.shown.length - first - rows.length)];
    // Rows that stay are left in place, which spares the browser laying them out again.
    const { body } = this;
    [...body.children].filter((child) => !wanted.includes(child)).forEach((child) => child.remove());
    for (const [index, child] of wanted.entries()) {
      if (body.children[index] !== child) body.insertBefore(child, body.children[index] ?? null);
    }
    this.mark(this.marks);
  }

  drawRow(row) {
    const cells = this.columns.map(({ className, value, draw, hint }, index) =>
      el("td", { className, title: hint?.(value(row)) ?? "" }, draw(value(row), this.extents[index], row)),
    );
    return el("tr", { onpointerenter: () => this.onHover?.(row), onclick: () => this.onClick?.(row) }, ...cells);
  }

  mark({ hovered, selected }) {
    this.marks = { hovered, selected };
    for (const [row, element] of this.elements) {
      element.classList.toggle("hovered", row === hovered);
      element.classList.toggle("selected", row === selected);
    }
  }

  /** Scrolls the table, but not the page, until a row is in view with at most `above` rows over it. */
  reveal(row, above = ROWS_IN_VIEW - 1) {
    const top = this.shown.indexOf(row) * ROW_PIXELS;
    if (top < 0) return;
    this.element.scrollTop = clamp(this.element.scrollTop, top - above * ROW_PIXELS, top);
    this.draw();
  }

  pressKey(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const row = move && this.shown[this.shown.indexOf(this.marks.selected) + move];
    if (!row) return;
    event.preventDefault();
    this.onClick(row);
  }
}
