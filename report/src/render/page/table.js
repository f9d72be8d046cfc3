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
  name: { className: "name", draw: nameElement, hint: (name) => name },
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

const classOf = ({ className, isMinor }) => (isMinor ? `${className} minor` : className);
const collator = new Intl.Collator("en", { numeric: true });

/**
 * A column is a kind from `CELLS` with a `title` and `value(row)`; its `draw` gets the row as a third argument.
 * A narrow window leaves out the columns that are `isMinor`. The row that is selected is spelled out under the table:
 * by `describe(row)`, which gives a title and `terms`, or else column by column.
 * `onHover(row)` and `onClick(row)` are optional. Whoever gives the latter tells `mark` what is selected.
 */
class DataTable {
  rows = [];
  shown = [];
  marks = {};
  filter = () => true;
  elements = new Map();

  constructor({ columns, order = null, onHover, onClick, describe }) {
    Object.assign(this, { columns, order, onHover });
    this.onClick = onClick ?? ((row) => this.mark({ selected: row === this.marks.selected ? null : row }));
    this.describe = describe ?? ((row) => ["", columns.map((column) => [column.title, this.textOf(column, row)])]);
    this.headers = columns.map((column) =>
      el("th", { className: classOf(column) }, column.title && el("button", { onclick: () => this.sort(column) }, column.title)),
    );
    this.body = el("tbody", { onpointerleave: () => onHover?.(null) });
    const table = el("table", {}, el("thead", {}, el("tr", {}, ...this.headers)), this.body);
    const style = { "--row": `${ROW_PIXELS}px`, "max-height": `${(ROWS_IN_VIEW + 1) * ROW_PIXELS}px` };
    const events = { onscroll: () => this.draw(), onkeydown: (event) => this.pressKey(event) };
    this.scroller = el("div", { className: "table", style, tabIndex: 0, ...events }, table);
    this.details = el("div", { className: "details", ariaLive: "polite", hidden: true });
    this.element = el("div", {}, this.scroller, this.details);
  }

  textOf({ draw, value }, row) {
    return el("span", {}, draw(value(row), 0, row)).textContent;
  }

  setRows(rows) {
    this.rows = rows;
    this.extents = this.columns.map(({ extent, value }) => extent && highest(rows.map((row) => extent(value(row)))));
    this.arrange();
  }

  setFilter(filter) {
    this.filter = filter;
    this.shown = this.sorted.filter(filter);
    this.scroller.scrollTop = 0;
    this.draw();
  }

  /** Figures sort largest first and words from A; a second click turns that round, and a third undoes it. */
  sort(column) {
    const first = column.className === "figure" || column.className === "chart" ? -1 : 1;
    const sign = this.order?.title !== column.title ? first : this.order.sign === first && -first;
    this.order = sign ? { title: column.title, sign } : null;
    this.arrange();
  }

  arrange() {
    const { title, sign } = this.order ?? {};
    const column = this.columns.find((column) => column.title === title);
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
    const first = Math.max(Math.floor(this.scroller.scrollTop / ROW_PIXELS) - ROWS_IN_VIEW / 2, 0);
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
    const cells = this.columns.map((column, index) => {
      const value = column.value(row);
      const properties = { className: classOf(column), title: column.hint?.(value) ?? "" };
      return el("td", properties, column.draw(value, this.extents[index], row));
    });
    return el("tr", { onpointerenter: () => this.onHover?.(row), onclick: () => this.onClick?.(row) }, ...cells);
  }

  mark({ hovered, selected }) {
    if (selected !== this.marks.selected) {
      const [title, pairs] = selected ? this.describe(selected) : ["", []];
      this.details.replaceChildren(el("strong", {}, title), terms(pairs));
      this.details.hidden = !selected;
    }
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
    this.scroller.scrollTop = clamp(this.scroller.scrollTop, top - above * ROW_PIXELS, top);
    this.draw();
  }

  pressKey(event) {
    const at = this.shown.indexOf(this.marks.selected);
    const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: ROWS_IN_VIEW, PageUp: -ROWS_IN_VIEW };
    const move = { ...moves, Home: -Infinity, End: Infinity }[event.key];
    if (!move || this.shown.length === 0) return;
    event.preventDefault();
    const row = this.shown[clamp(at + move, 0, this.shown.length - 1)];
    if (row !== this.marks.selected) this.onClick(row);
    this.reveal(row);
  }
}
