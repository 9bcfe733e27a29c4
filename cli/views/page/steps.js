// Views of the steps. What stands for one has its index in data-step, which is how all of them follow a choice.

const stepTip = (step) =>
  `${shortened(step.name, 200)}\n${duration(step.ms)}; the roofline is ${duration(step.leastMs)}`;

function showStrip(steps, chosen) {
  return chart(byId("strip"), { height: 125, bottom: 22 }, (area) => {
    // Where steps outnumber the pixels, a column shows the slowest of its few.
    const share = Math.ceil(steps.length / (area.width / 3));
    const x = linear(-0.5, Math.max(steps.length, 16) - 0.5, area.left, area.right, area.width / 70);
    const y = linear(0, most(steps, (step) => step.ms), area.bottom, area.top, 4);
    const columns = [];
    for (let first = 0; first < steps.length; first += share) {
      const few = steps.slice(first, first + share);
      const step = few.includes(chosen()) ? chosen() : few.reduce((a, b) => (b.ms > a.ms ? b : a));
      const pitch = x(few.length) - x(0);
      const bar = (kind, top) => svg("rect", {
        class: kind, x: x(first - 0.5) + pitch * 0.1, width: pitch * 0.8, y: top, height: area.bottom - top,
      });
      columns.push(svg("g", { "data-step": step.index, class: step === chosen() ? "chosen" : "" }, tip(stepTip(step)),
        bar("excess", y(step.ms)), bar(step.limit, y(Math.min(step.leastMs, step.ms))), bar("target", area.top)));
    }
    const numbers = x.ticks.filter((tick) => Number.isInteger(tick) && tick < steps.length);
    return [yAxis(area, y, duration), columns, numbers.map((tick) => label(x(tick), area.bottom + 14, "middle", tick))];
  });
}

function meter(step, slowest) {
  const width = (part, whole) => `width: ${whole > 0 ? Math.min(100 * part / whole, 100) : 0}%`;
  return html("div", { class: "meter", style: width(step.ms, slowest) },
    html("i", { class: step.limit, style: width(step.leastMs, step.ms) }));
}

// Gives a function that scrolls to a step.
function showStepRows(steps) {
  const total = sum(steps, (step) => step.ms), slowest = most(steps, (step) => step.ms);
  const excess = (step) => Math.max(step.ms - step.leastMs, 0);
  const words = (title, key, width) => ({ title, width, kind: "name", value: (step) => step[key], ascends: true });
  const time = (step) => step.ms;
  const columns = [
    { title: "#", width: "48px", value: (step) => step.index, ascends: true },
    words("Step", "name"),
    words("Tactic", "tactic", "15%"),
    words("Precision", "precision", "80px"),
    { title: "Time", width: "72px", value: time, show: (step) => (step.turns > 0 ? duration(step.ms) : "not run") },
    { title: "Share", width: "62px", value: time, show: (step) => percent(step.ms, total) },
    { width: "11%", show: (step) => meter(step, slowest) },
    { title: "Of peak", width: "74px", value: (step) => step.leastMs / step.ms || 0,
      show: (step) => percent(step.leastMs, step.ms) },
    { title: "Over", width: "72px", value: excess, show: (step) => duration(excess(step)) },
  ];
  const cell = (step, { kind, value, show = value }) =>
    html("td", kind ? { class: kind, title: shortened(value(step), 500) } : {}, show(step));
  const rows = steps.map((step) =>
    html("tr", { "data-step": step.index, tabindex: 0 }, columns.map((column) => cell(step, column))));
  const heads = columns.map(({ title, width, kind = "" }) =>
    html("th", { class: kind, style: width ? `width: ${width}` : "" }, title ? html("button", {}, title) : []));
  const body = html("tbody");

  const sortBy = (index) => {
    const { value, ascends } = columns[index];
    const order = heads[index].getAttribute("aria-sort");
    const sign = (order ? order === "descending" : ascends) ? 1 : -1;
    for (const head of heads) head.removeAttribute("aria-sort");
    heads[index].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const sorted = [...steps].sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
    body.replaceChildren();
    filled(body, {}, sorted.map((step) => rows[step.index]));
  };
  heads.forEach((head, index) => head.firstChild?.addEventListener("click", () => sortBy(index)));
  sortBy(columns.findIndex(({ title }) => title === "Time"));
  byId("filter").oninput = ({ target }) => {
    for (const { index, name, tactic, precision } of steps) {
      rows[index].hidden = !`${name} ${tactic} ${precision}`.toLowerCase().includes(target.value.toLowerCase());
    }
  };

  const view = byId("step-rows");
  view.append(html("table", {}, html("thead", {}, html("tr", {}, heads)), body));
  return (step) => view.scrollTo(view.scrollLeft, rows[step.index].offsetTop - view.clientHeight / 2);
}

function showRoofline({ steps, bytesPerSecond, operationsPerSecond }, chosen) {
  const points = steps.filter((step) => step.operations > 0 && step.bytes > 0 && step.ms > 0);
  points.sort((a, b) => b.ms - a.ms);  // Small points go on top.
  const intensity = (step) => step.operations / step.bytes, rate = (step) => 1000 * step.operations / step.ms;
  // Types with one peak share a line.
  const types = [...new Set(points.map((step) => step.roof))];
  const roofs = [...new Set(types.map((type) => operationsPerSecond[type]))].map((peak) =>
    [types.filter((type) => operationsPerSecond[type] === peak).join(", "), peak]);
  const highest = most(roofs, ([, peak]) => peak);
  return chart(byId("roofline"), { height: 300, left: 76 }, (area) => {
    if (points.length === 0) return [label(area.left, area.top + 20, "start", "No step does arithmetic.")];
    const low = Math.min(least(points, intensity), least(roofs, ([, peak]) => peak) / bytesPerSecond / 4) / 2;
    const high = Math.max(most(points, intensity), 4 * highest / bytesPerSecond) * 2;
    const x = logarithmic(low, high, area.left, area.right, area.width / 50);
    const y = logarithmic(Math.min(least(points, rate) / 2, low * bytesPerSecond),
      Math.max(most(points, rate), highest) * 2.5, area.bottom, area.top, 8);
    const slope = `M${x(low)} ${y(low * bytesPerSecond)}L${x(highest / bytesPerSecond)} ${y(highest)}`;
    const flats = roofs.flatMap(([name, peak]) => [
      svg("path", { class: "curve compute", d: `M${x(peak / bytesPerSecond)} ${y(peak)}H${area.right}` }),
      label(area.right, y(peak) - 4, "end", `${name} ${quantity(peak, "OP/s")}`),
    ]);
    const dot = (step) => svg("circle", {
      "data-step": step.index, class: `${step.limit} ${step === chosen() ? "chosen" : ""}`,
      cx: x(intensity(step)), cy: y(rate(step)), r: 3 + 6 * Math.sqrt(step.ms / points[0].ms),
    }, tip(stepTip(step)));
    return [
      xAxis(area, x, (tick) => rounded(tick)), yAxis(area, y, (tick) => quantity(tick, "OP/s")),
      caption(area, "Operations per byte. Slower steps have larger points."),
      svg("path", { class: "curve memory", d: slope }), flats,
      label(area.left + 4, area.top + 10, "start", `Memory: ${quantity(bytesPerSecond, "B/s")}`),
      points.filter((step) => step !== chosen()).map(dot), points.filter((step) => step === chosen()).map(dot),
    ];
  });
}

function showDetails(step) {
  const amount = (value, unit) =>
    quantity(value, unit) + (step.ms > 0 ? `, at ${quantity(1000 * value / step.ms, `${unit}/s`)}` : "");
  const limit = step.limit === "compute" ? `${step.roof} arithmetic` : "memory";
  const work = {
    Time: duration(step.ms) + (step.turns > 1 ? ` in ${counted(step.turns, "turn")}` : ""),
    Roofline: `${duration(step.leastMs)}, set by ${limit}`,
    "Of peak": percent(step.leastMs, step.ms),
    Arithmetic: amount(step.operations, "OP"),
    Memory: amount(step.bytes, "B"),
  };
  const facts = {
    ...(step.turns > 0 ? work : { Time: "not run" }),
    Tactic: step.tactic,
    Precision: step.precision,
    Nodes: step.nodes.length > 0 ? step.nodes.map((node) => html("div", {}, node)) : "none of the model's",
  };
  byId("details").replaceChildren(html("h2", {}, `Step ${step.index}: ${step.name}`),
    html("dl", {}, Object.entries(facts).flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])));
}

