// Elements, figures, colours and the tooltip.

/** An element. Children that are strings become text, so a name from a graph can never be markup. */
function el(tag, properties = {}, ...children) {
  const { style = {}, ...rest } = properties;
  const element = Object.assign(document.createElement(tag), rest);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

/** A titled box on the page, with controls beside its title. */
function panel(title, controls, ...children) {
  return el("section", { className: "panel" }, heading(title, ...controls), ...children);
}

function heading(title, ...controls) {
  return el("div", { className: "heading" }, el("h2", {}, title), ...controls);
}

function swatch(colour) {
  return el("i", { className: "swatch", style: { background: `var(--${colour})` } });
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const highest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const formatCount = new Intl.NumberFormat("en-US").format;
const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatShare = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

/** Names are told apart by their ends, so it is their starts that are cut. */
const shorten = (text, length) => (text.length > length ? `…${text.slice(text.length - length + 1)}` : text);
const nameElement = (name) => el("span", { className: "cut" }, el("bdi", {}, name));

/** Pairs of a term and its value. Those without a value are left out. */
function terms(pairs) {
  return el("dl", {}, ...pairs.flatMap(([term, value]) => (value ? [el("dt", {}, term), el("dd", {}, value)] : [])));
}

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const powerOf = (bytes) => Math.floor(Math.log2(Math.max(bytes, 1)) / 10);

function formatBytes(bytes) {
  const amount = bytes / 1024 ** powerOf(bytes);
  return `${amount.toFixed(amount >= 100 || Number.isInteger(amount) ? 0 : 2)} ${UNITS[powerOf(bytes)]}`;
}

function formatBytesChange(bytes) {
  return ["−", "", "+"][Math.sign(bytes) + 1] + formatBytes(Math.abs(bytes));
}

/** The style sheet's colours, in a form that a canvas takes. */
const theme = {
  colours: new Map(),
  listeners: [],

  colour(name) {
    if (!this.colours.has(name)) {
      const probe = document.body.appendChild(el("i", { style: { color: `var(--${name})` } }));
      this.colours.set(name, getComputedStyle(probe).color);
      probe.remove();
    }
    return this.colours.get(name);
  },

  refresh() {
    this.colours.clear();
    this.listeners.forEach((listener) => listener());
  },

  start(button) {
    const prefersDark = matchMedia("(prefers-color-scheme: dark)");
    prefersDark.addEventListener("change", () => this.refresh());
    button.onclick = () => {
      const { style } = document.documentElement;
      const isDark = style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches;
      style.colorScheme = isDark ? "light" : "dark";
      this.refresh();
    };
  },
};

const tooltip = {
  element: document.getElementById("tooltip"),

  /** Shows a title and some `terms` beside the pointer. */
  show({ clientX, clientY }, title, pairs) {
    const { element } = this;
    element.replaceChildren(el("strong", {}, shorten(title, 200)), terms(pairs));
    element.hidden = false;
    const beside = (at, size, room) => Math.max(at + size + 24 > room ? at - size - 14 : at + 14, 4);
    const left = beside(clientX, element.offsetWidth, innerWidth);
    element.style.translate = `${left}px ${beside(clientY, element.offsetHeight, innerHeight)}px`;
  },

  hide() {
    this.element.hidden = true;
  },
};

// What a tap has shown stays until the next tap, or until the page moves under it.
addEventListener("pointerdown", () => tooltip.hide(), { capture: true });
addEventListener("touchmove", () => tooltip.hide(), { passive: true });
