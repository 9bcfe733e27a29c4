function showHeader(figures) {
  const { title, steps, inputs, series: [latency, compute] } = figures;
  document.title = `${title} – Trivet report`;
  byId("title").textContent = title;
  byId("setting").textContent = [
    figures.device,
    ...inputs.slice(0, 4).map((input) => `${shortened(input.name, 40)}: ${tensorFacts(input)}`),
    ...(inputs.length > 4 ? [counted(inputs.length - 4, "more input")] : []),
    ...(figures.hasPlaceholderScales ? ["not calibrated, so its results mean nothing"] : []),
    `Trivet ${figures.version}`,
  ].join(" · ");

  const leastMs = sum(steps, (step) => step.leastMs);
  const nodes = new Set(steps.flatMap((step) => step.nodes)).size;
  const headlines = [
    ["Throughput", `${rounded(figures.queriesPerSecond, 4)} qps`, counted(figures.queries, "query", "queries")],
    ["Median latency", duration(latency.median), `99% within ${duration(latency.p99)}`],
    ["Median compute", duration(compute.median), `${quantity(sum(steps, (step) => step.operations), "OP")} a query`],
    ["Roofline", duration(leastMs), `${percent(leastMs, compute.median)} of the compute time`],
    ["Steps", steps.length.toLocaleString("en"), `from ${counted(nodes, "node")}`],
    ["Weights", quantity(figures.weightBytes, "B"), `and ${quantity(figures.activationBytes, "B")} of activations`],
  ];
  for (const [name, value, note] of headlines) {
    byId("headlines").append(html("div", {}, name, html("b", {}, value), note));
  }
  byId("steps-note").textContent = `Medians of ${counted(figures.profiledRuns, "run")} in which each step was timed ` +
    `alone. They add up to ${duration(sum(steps, (step) => step.ms))}. Click a step for its details.`;
}

function showSteps(figures) {
  const { steps } = figures;
  let chosen = null;
  const charts = [showStrip(steps, () => chosen), showRoofline(figures, () => chosen)];
  const scrollers = [[byId("step-rows"), showStepRows(steps)], [byId("graph"), showGraph(figures)]];
  const choose = (step, origin) => {
    chosen = step;
    for (const redraw of charts) redraw();
    for (const [view, scrollTo] of scrollers) {
      view.querySelector(".chosen")?.classList.remove("chosen");
      view.querySelector(`[data-step="${step.index}"]`).classList.add("chosen");
      if (!view.contains(origin)) scrollTo(step);
    }
    showDetails(step);
  };
  for (const kind of ["click", "focusin"]) {
    byId("engine").addEventListener(kind, ({ target }) => {
      const mark = target.closest("[data-step]");
      if (mark) choose(steps[mark.dataset.step], mark);
    });
  }
  if (steps.length > 0) choose(steps.reduce((a, b) => (b.ms > a.ms ? b : a)), null);
}

const figures = JSON.parse(byId("figures").textContent);
figures.steps.forEach((step, index) => Object.assign(step, {
  index,
  leastMs: Math.max(step.computeMs, step.memoryMs),
  limit: step.computeMs > step.memoryMs ? "compute" : "memory",
}));
showHeader(figures);
showLatency(figures);
showTimeline(figures);
showSteps(figures);
