const topOf = (row) => GAP + row * ROW_PITCH;
const bottomOf = (row) => topOf(row) + BOX.height;

// From the bottom of the row above, at `from`, to the top of this one.
function descent(from, to, row) {
  const middle = (bottomOf(row - 1) + topOf(row)) / 2;
  return `M${from} ${bottomOf(row - 1)}C${from} ${middle} ${to} ${middle - 4} ${to} ${topOf(row) - 4}V${topOf(row)}`;
}

function trackOf({ x, row, track }) {
  const d = track.map((each, index) => {
    const before = track[index - 1] ?? x;
    return `${index > 0 && each === before ? "" : descent(before, each, row + index + 1)}V${bottomOf(row + index + 1)}`;
  });
  return svg("path", { class: "link", d: d.join("") });
}

function arrow(from, to, goesBack) {
  const attributes = { class: goesBack ? "link back" : "link", "marker-end": "url(#arrow)" };
  if (goesBack) {
    const [start, end] = [from, to].map(({ x, row }) => [x - BOX.width / 2, topOf(row) + BOX.height / 2]);
    const side = Math.min(start[0], end[0]) - 3 * GAP;
    return svg("path", { ...attributes, d: `M${start}C${side} ${start[1]} ${side} ${end[1]} ${end}` });
  }
  const start = from.track[to.row - from.row - 2] ?? from.x;
  const entry = Math.min(Math.max((start - to.x) / 2, -BOX.width / 3), BOX.width / 3);
  return svg("path", { ...attributes, d: descent(start, to.x + entry, to.row) });
}

// Letters differ in width, between scripts most of all.
const ruler = html("canvas").getContext("2d");
ruler.font = `600 11px ${getComputedStyle(document.body).fontFamily}`;
const letterWidths = new Map();
function widthOf(letter) {
  if (!letterWidths.has(letter)) letterWidths.set(letter, ruler.measureText(letter).width);
  return letterWidths.get(letter);
}

function fitted(text) {
  let line = shortened(text, 36);
  for (let keep = 35; keep > 2 && sum([...line], widthOf) > BOX.width - 10; --keep) line = shortened(line, keep);
  return line;
}

function box({ x, row }, attributes, shape, heading, facts) {
  const place = `translate(${x} ${topOf(row)})`;
  return svg("g", { ...attributes, transform: place }, tip(`${heading}\n${facts}`),
    svg("rect", { x: -BOX.width / 2, ...BOX, ...shape }),
    svg("text", { class: "heading", y: 16 }, fitted(heading)),
    svg("text", { y: 30 }, shortened(facts, 30)));
}

const tensorFacts = ({ type, shape }) => `${type} ${shape.join("×") || "scalar"}`;

function stepBox(vertex, step, slowest) {
  const others = step.nodes.length > 1 ? ` · ${step.nodes.length} nodes` : "";
  const facts = step.turns > 0 ? `${duration(step.ms)} · ${step.precision}${others}` : "not run";
  const shape = { rx: 5, "fill-opacity": 0.75 * step.ms / slowest || 0 };
  const attributes = { class: step.turns > 0 ? "box" : "box idle", "data-step": step.index };
  return box(vertex, attributes, shape, step.nodes[0] ?? step.name, facts);
}

// Gives a function that scrolls to a step.
function showGraph({ inputs, steps, outputs, links }) {
  const vertices = layOut(inputs.length + steps.length + outputs.length, links);
  const tensorBoxes = (tensors, first) => tensors.map((tensor, index) =>
    box(vertices[first + index], { class: "box tensor" }, { rx: BOX.height / 2 }, tensor.name, tensorFacts(tensor)));
  const reach = (side) => most(vertices, ({ x, track }) =>
    Math.max(side * x + BOX.width / 2, most(track, (each) => side * each))) + 3 * GAP;
  const left = -reach(-1), width = reach(1) - left, height = bottomOf(most(vertices, ({ row }) => row)) + GAP;
  const slowest = most(steps, (step) => step.ms);
  const drawing = svg("svg", { viewBox: `${left} 0 ${width} ${height}` },
    svg("marker", { id: "arrow", markerWidth: 5, markerHeight: 5, refX: 5, refY: 2.5, orient: "auto" },
      svg("path", { d: "M0 0L5 2.5L0 5Z" })),
    vertices.filter(({ track }) => track.length > 0).map(trackOf),
    links.map(([from, to]) => arrow(vertices[from], vertices[to], from > to)),
    tensorBoxes(inputs, 0),
    steps.map((step) => stepBox(vertices[inputs.length + step.index], step, slowest)),
    tensorBoxes(outputs, inputs.length + steps.length));

  const view = byId("graph"), zoom = byId("graph-zoom");
  let scale = 1;
  const centre = (x, y) => view.scrollTo(x * scale - view.clientWidth / 2, y * scale - view.clientHeight / 2);
  zoom.oninput = () => {
    const x = Math.min(view.scrollLeft / scale + view.clientWidth / scale / 2, width - view.clientWidth / scale / 2);
    const y = (view.scrollTop + view.clientHeight / 2) / scale;
    scale = 2 ** zoom.valueAsNumber;
    filled(drawing, { width: width * scale, height: height * scale }, []);
    centre(x, y);
  };
  zoom.value = Math.max(Math.log2((view.clientWidth - 24) / width), -0.4);
  view.append(drawing);
  zoom.oninput();
  return (step) => {
    const { x, row } = vertices[inputs.length + step.index];
    centre(x - left, topOf(row) + BOX.height / 2);
  };
}

