const fineDuration = (ms) => duration(ms, 6);

function drawHistogram(area, { name, histogram: { low, high, counts, beyond }, median, p99 }) {
  const x = linear(low, high, area.left, area.right, area.width / 80);
  const y = linear(0, most(counts, (count) => count), area.bottom, area.top, 4);
  y.ticks = y.ticks.filter(Number.isInteger);
  const pitch = area.width / counts.length;
  const bars = counts.map((count, bin) => svg("rect", {
    class: "compute", x: area.left + bin * pitch, width: pitch * 0.88, y: y(count), height: area.bottom - y(count),
  }, tip(`${counted(count, "query", "queries")} from ${duration(low + (high - low) * bin / counts.length, 4)}`)));
  const rule = (text, value, anchor) => [
    svg("path", { class: "rule", d: `M${x(value)} ${area.top - 4}V${area.bottom}` }),
    label(x(value), area.top - 8, anchor, text),
  ];
  const rest = beyond > 0 ? `; ${counted(beyond, "is", "are")} further right` : "";
  return [
    xAxis(area, x, fineDuration), yAxis(area, y, (tick) => rounded(tick)), bars,
    rule("median", median, "end"), rule("99%", p99, "start"), caption(area, `Queries by ${name.toLowerCase()}${rest}`),
  ];
}

function drawPeriods(area, { periods, histogram }, queries) {
  const high = Math.max(histogram.high, most(periods, (period) => period.median));
  const x = linear(0, queries, area.left, area.right, area.width / 80);
  x.ticks = x.ticks.filter(Number.isInteger);
  const y = linear(histogram.low, high, area.bottom, area.top, 4);
  const line = (key) => periods.flatMap((period, index) => [index, index + 1].map((end) =>
    `${x(end * queries / periods.length)},${Math.max(y(period[key]), area.top)}`));
  return [
    xAxis(area, x, (tick) => rounded(tick, 6)), yAxis(area, y, fineDuration),
    svg("polygon", { class: "band compute", points: [...line("min"), ...line("max").reverse()].join(" ") }),
    svg("polyline", { class: "curve compute", points: line("median").join(" ") }),
    caption(area, "Median and range, from the first query to the last"),
  ];
}

function showLatency({ series, queries }) {
  let shown = series[0];
  const size = { height: 200, top: 22 };
  const charts = [
    chart(byId("histogram"), size, (area) => drawHistogram(area, shown)),
    chart(byId("periods"), size, (area) => drawPeriods(area, shown, queries)),
  ];
  const columns = { min: "Least", median: "Median", mean: "Mean", p90: "90%", p99: "99%", max: "Most" };
  const rows = series.map((each) => html("tr", { tabindex: 0, class: each === shown ? "chosen" : "" },
    html("td", { class: "words" }, each.name), Object.keys(columns).map((key) => html("td", {}, duration(each[key])))));
  rows.forEach((row, index) => {
    row.onfocus = () => {
      shown = series[index];
      for (const other of rows) other.classList.toggle("chosen", other === row);
      for (const redraw of charts) redraw();
    };
  });
  const heads = ["", ...Object.values(columns)].map((title) => html("th", {}, title));
  byId("series").append(html("table", {}, html("thead", {}, html("tr", {}, heads)), html("tbody", {}, rows)));
}

