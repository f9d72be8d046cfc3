// Draws the sections in the page's data, which `panel.rs` describes.

function drawCard({ title, value, was, badge, isGood, comment }) {
  const tone = isGood === null ? "" : isGood ? "good" : "bad";
  return el(
    "div",
    { className: "card panel" },
    el("h2", {}, title, badge && el("span", { className: `badge ${tone}` }, badge)),
    el("p", { className: "value" }, el("strong", {}, value), was && el("span", {}, `from ${was}`)),
    el("p", { className: "muted" }, comment),
  );
}

/** A sentence in which names stand between backticks. */
function drawItem(text) {
  return el("li", {}, ...text.split("`").map((part, index) => (index % 2 ? el("code", {}, part) : part)));
}

/** For each kind of section, a function from its data to its elements. */
const SECTIONS = {
  opening: ({ text }) => [el("p", { id: "verdict" }, text)],
  cards: ({ cards }) => [el("section", { className: "cards" }, ...cards.map(drawCard))],
  memory: (section) => new MemoryView(section).elements,
  curve: curveSection,
  table({ title, columns, rows }) {
    // A narrow window has room for the first three.
    const column = ({ title, cells }, at) => ({ ...CELLS[cells], title, isMinor: at > 2, value: (row) => row[at] });
    const table = new DataTable({ columns: columns.map(column) });
    table.setRows(rows);
    return [panel(title, [], table.element)];
  },
  list({ title, items }) {
    const list = el("ul", { className: "sentences" });
    items.forEach((item) => list.append(drawItem(item)));
    return [el("section", { className: "panel list" }, el("h2", {}, title), list)];
  },
};

const page = JSON.parse(document.getElementById("data").textContent);
theme.start(document.getElementById("theme"));
document.getElementById("tags").append(...page.tags.map((tag) => el("li", {}, tag)));
document.querySelector("main").append(...page.sections.flatMap((section) => SECTIONS[section.kind](section)));
