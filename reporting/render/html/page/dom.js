// Elements and wording. Text from the traced program reaches the page only as text nodes and attribute values.

/** Makes an element. `spec` is "tag.class.class"; "on…" attributes are listeners; null and false are left out. */
function el(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== undefined && child !== false) node.append(child);
  }
  return node;
}

const button = (label, onclick, title) => el("button.button", {type: "button", onclick, title}, label);
const link = (label, onclick) => el("button.link", {type: "button", onclick}, label);

/** A row of buttons of which one is pressed. */
function choice(name, labels, chosen, onChoose) {
  const press = (index) => buttons.forEach((b, i) => b.setAttribute("aria-pressed", i === index));
  const buttons = labels.map((label, index) => button(label, () => {
    press(index);
    onChoose(index);
  }));
  press(chosen);
  return Object.assign(el("span.group", {role: "group", "aria-label": name}, buttons), {press});
}

function menu(name, labels, chosen, onChoose) {
  const node = el("select", {"aria-label": name, onchange: () => onChoose(node.selectedIndex)},
                  labels.map((label) => el("option", null, label)));
  node.selectedIndex = chosen;
  return node;
}

const tooltip = {
  node: el("div.tooltip", {role: "tooltip", hidden: ""}),
  show(event, ...content) {
    fill(this.node, ...content).hidden = false;
    Object.assign(this.node.style, {left: 0, top: 0});
    const {width, height} = this.node.getBoundingClientRect();
    const left = event.clientX + 30 + width > innerWidth ? event.clientX - 14 - width : event.clientX + 14;
    this.node.style.left = `${Math.max(4, left)}px`;
    this.node.style.top = `${Math.max(4, Math.min(event.clientY + 14, innerHeight - height - 4))}px`;
  },
  hide() { this.node.hidden = true; },
  on(content) { return {onpointermove: (event) => this.show(event, content()), onpointerleave: () => this.hide()}; },
};

const SERIES_COLOURS = 7;
const REST_COLOUR = "--series-rest";
const siteColour = (index) => `--site-${index}`;
const categoryColour = (run, index) => (index >= run.categories.indexOf("other") ? REST_COLOUR : `--series-${index}`);
const swatch = (colour) => el("span.swatch", {style: `background: var(${colour})`});

/** A bar whose parts are bytes by category, out of `whole`. */
function categoryBar(run, bytes, whole) {
  const label = bytes.flatMap((b, i) => (b > 0 ? [`${run.categories[i]} ${formatBytes(b)}`] : [])).join(", ");
  return el("div.split", {role: "img", "aria-label": label, title: label}, bytes.map((b, i) => b > 0 &&
    el("span", {style: `width: ${100 * b / whole}%; background: var(${categoryColour(run, i)})`})));
}

const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const indexOfLargest = (values) => values.indexOf(largest(values));
/** Highest first; `rank(item)` gives numbers in order of importance. */
const sortByRank = (items, rank) => [...items].sort((a, b) => rank(b).map((value, i) => value - rank(a)[i]).find(Boolean) ?? 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const formatCount = (count) => count.toLocaleString("en-US");
const plural = (count, noun, nouns = `${noun}s`) => `${formatCount(count)} ${count === 1 ? noun : nouns}`;

// Ties go to the even digit, as in the text report.
const DECIMALS = [0, 1, 2].map((digits) => new Intl.NumberFormat("en-US",
  {minimumFractionDigits: digits, maximumFractionDigits: digits, useGrouping: false, roundingMode: "halfEven"}));

function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; Math.abs(bytes) >= 1023.5 && unit < units.length - 1; unit++) bytes /= 1024;
  const size = Math.abs(bytes);
  return `${DECIMALS[unit === 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2].format(bytes)} ${units[unit]}`;
}

const formatChange = (bytes) => (bytes === 0 ? "0" : (bytes > 0 ? "+" : "−") + formatBytes(Math.abs(bytes)));

function formatShare(part, whole) {
  const percent = whole > 0 ? 100 * part / whole : 0;
  return percent > 0 && percent < 0.1 ? "<0.1%" : `${percent.toFixed(percent < 9.95 ? 1 : 0)}%`;
}

/** Rounded for reading, with the exact figure on hover. */
const bytesNode = (bytes, spec = "span", text = formatBytes(bytes)) =>
  el(spec, {"data-bytes": bytes, title: `${formatCount(bytes)} bytes`}, text);

/** Nanoseconds since the start, with enough digits to tell instants `resolution` apart. `latest` chooses the form. */
function formatTime(time, resolution = 1e6, latest = time) {
  const digits = clamp(Math.ceil(9 - Math.log10(resolution) - 1e-9), 0, 9);
  const seconds = Number((time / 1e9).toFixed(digits));
  if (latest < 120e9) return `${seconds.toFixed(digits)} s`;
  const minutes = String(Math.floor(seconds / 60) % 60).padStart(2, "0");
  return `${Math.floor(seconds / 3600)}:${minutes}:${(seconds % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0")}`;
}

function formatDuration(time) {
  const [size, unit] = [[3600e9, "h"], [60e9, "min"], [1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([s]) => time >= s) ?? [1, "ns"];
  return `${Number((time / size).toPrecision(3))} ${unit}`;
}

const place = (frame, file = frame.file) => (frame.line > 0 ? `${file}:${frame.line}` : file);
const shortPlace = (frame) => place(frame, frame.file.slice(frame.file.lastIndexOf("/") + 1));
const siteLabel = (site, name = place) =>
  name(site) + (site.native ? `:${site.function.slice(0, 60)}` : "") + (site.via ? ` via ${shortPlace(site.via)}` : "");

const processLabel = (run, process) => process.label + (run.hosts > 1 ? ` on ${process.host}` : "");
