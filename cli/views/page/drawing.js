// Elements, units and axes. Strings only ever become text nodes, so no name can be taken for markup.

const byId = (id) => document.getElementById(id);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const most = (items, value) => items.reduce((best, item) => Math.max(best, value(item)), -Infinity);
const least = (items, value) => -most(items, (item) => -value(item));

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
const tip = (text) => svg("title", {}, text);

// Making a format takes far longer than using one.
const formats = {};
const rounded = (value, digits = 3) =>
  (formats[digits] ??= new Intl.NumberFormat("en", { maximumSignificantDigits: digits })).format(value);
const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
const percent = (part, whole) => (whole > 0 ? `${(100 * part / whole).toFixed(part < whole / 10 ? 1 : 0)}%` : "–");

function duration(ms, digits = 3) {
  if (ms === 0) return "0";
  const [factor, unit] = ms >= 1000 ? [1e-3, "s"] : ms >= 1 ? [1, "ms"] : ms >= 1e-3 ? [1e3, "µs"] : [1e6, "ns"];
  return `${rounded(ms * factor, digits)} ${unit}`;
}

function quantity(value, unit) {
  const power = Math.min(Math.max(Math.floor(Math.log10(value) / 3), 0), 5);
  return `${rounded(value / 1000 ** power)} ${["", "k", "M", "G", "T", "P"][power]}${unit}`;
}

// The middle goes, since exporters' names start alike.
function shortened(text, length) {
  const letters = Array.from(text);
  if (letters.length <= length) return text;
  const head = Math.floor(length / 2);
  return `${letters.slice(0, head).join("")}…${letters.slice(head + 1 - length).join("")}`;
}

// A scale maps a value to a position, and has about `count` round values as its ticks.
function linear(low, high, from, to, count) {
  if (!(high > low)) high = low + (Math.abs(low) / 100 || 1e-3);
  const rough = 0.8 * (high - low) / Math.max(count, 4);
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
  const scale = (value) => from + (to - from) * (value - low) / (high - low);
  scale.ticks = [];
  for (let tick = Math.ceil(low / step); tick * step <= high; ++tick) scale.ticks.push(tick * step || 0);
  return scale;
}

function logarithmic(low, high, from, to, count) {
  const [first, last] = [Math.log10(low), Math.log10(high)];
  const scale = (value) => from + (to - from) * (Math.log10(value) - first) / (last - first);
  const step = Math.ceil((last - first) / Math.max(count, 1));
  scale.ticks = [];
  for (let power = Math.ceil(first); power <= last; power += step) scale.ticks.push(10 ** power);
  return scale;
}

const xAxis = (area, x, spell) => x.ticks.flatMap((tick) => [
  svg("path", { class: "grid", d: `M${x(tick)} ${area.top}V${area.bottom + 3}` }),
  label(x(tick), area.bottom + 15, "middle", spell(tick)),
]);
const yAxis = (area, y, spell) => y.ticks.flatMap((tick) => [
  svg("path", { class: "grid", d: `M${area.left - 3} ${y(tick)}H${area.right}` }),
  label(area.left - 6, y(tick) + 4, "end", spell(tick)),
]);
const caption = (area, text) => label((area.left + area.right) / 2, area.bottom + 31, "middle", text);

// `draw` takes the area within the axes, and gives elements. The result draws again, as a change of width does.
function chart(container, { height, left = 62, top = 10, bottom = 36 }, draw) {
  let width = 0;
  const redraw = () => {
    width = container.clientWidth;
    const right = Math.max(width - 24, left + 40);
    const area = { left, top, right, bottom: height - bottom, width: right - left };
    container.replaceChildren(svg("svg", { width, height }, draw(area).flat()));
  };
  new ResizeObserver(() => container.clientWidth !== width && redraw()).observe(container);
  redraw();
  return redraw;
}

