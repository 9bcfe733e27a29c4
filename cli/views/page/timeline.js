const PHASES = ["enqueue", "copy in", "compute", "copy out"];
const LANE_PITCH = 15, STREAM_PITCH = PHASES.length * LANE_PITCH + 12;

function showTimeline({ timeline, queries }) {
  const streams = [...new Set(timeline.map((query) => query.stream))].sort((a, b) => a - b);
  const moments = timeline.flatMap((query) => query.phases.flat());
  const first = least(moments, (moment) => moment), whole = most(moments, (moment) => moment) - first;
  const zoom = byId("timeline-zoom"), position = byId("timeline-position");
  zoom.max = Math.log2(timeline.length) + 2;
  zoom.value = Math.log2(timeline.length / streams.length / 8);
  byId("timeline-note").textContent = (timeline.length < queries
    ? `${timeline.length} of the ${counted(queries, "query", "queries")}, from the middle of the run. ` : "") +
    "Enqueueing is timed on the host, and the rest on the device.";

  const size = { height: streams.length * STREAM_PITCH + 30, left: 130, bottom: 22 };
  zoom.oninput = position.oninput = chart(byId("timeline"), size, (area) => {
    const span = whole / 2 ** zoom.valueAsNumber;
    const from = first + (whole - span) * position.valueAsNumber, to = from + span;
    const x = linear(from, to, area.left, area.right, area.width / 110);
    const topOfLane = (stream, phase) => area.top + streams.indexOf(stream) * STREAM_PITCH + phase * LANE_PITCH;
    const names = streams.flatMap((stream) => [
      label(0, topOfLane(stream, 0) + 10, "start", `Stream ${stream}`),
      ...PHASES.map((name, phase) => label(area.left - 8, topOfLane(stream, phase) + 10, "end", name)),
    ]);
    const turns = new Map();
    const slices = timeline.flatMap(({ number, stream, phases }) => {
      turns.set(stream, (turns.get(stream) ?? 0) + 1);
      return phases.flatMap(([start, end], phase) => {
        if (end <= start || end < from || start > to) return [];
        const left = x(Math.max(start, from));
        return svg("rect", {
          class: `${PHASES[phase].replace(" ", "-")} ${turns.get(stream) % 2 ? "odd" : ""}`, x: left,
          width: Math.max(x(Math.min(end, to)) - left, 1), y: topOfLane(stream, phase), height: LANE_PITCH - 3,
        }, tip(`Query ${number}, ${PHASES[phase]}: ${duration(end - start)}`));
      });
    });
    return [xAxis(area, x, (tick) => `${rounded(tick, 10)} ms`), names, slices];
  });
}

