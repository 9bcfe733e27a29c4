// Places a graph in rows, so that data flows down. All that a vertex sends past a row shares one track.

const BOX = { width: 184, height: 38 };
const ROW_PITCH = 62, TRACK_WIDTH = 2, GAP = 12;

// Vertices are in the order of the run, so a link that goes back is a loop's.
function assignRows(vertices) {
  for (const vertex of vertices) vertex.row = Math.max(0, most(vertex.sources, (source) => source.row + 1));
  // What has more readers than sources moves down to its first reader, which shortens the links.
  for (const vertex of [...vertices].reverse()) {
    if (vertex.readers.length > 0 && vertex.readers.length >= vertex.sources.length) {
      vertex.row = least(vertex.readers, (reader) => reader.row) - 1;
    }
  }
}

// Puts each item as near its `wish` as its neighbours let it be: those that collide move as one block.
function spread(items) {
  items.sort((a, b) => a.wish - b.wish);
  const blocks = [];
  let edge = 0;
  for (const item of items) {
    item.x = edge + item.width / 2;
    edge += item.width + GAP;
    let block = { count: 1, weight: item.weight, shift: item.wish - item.x };
    while (blocks.length > 0 && blocks.at(-1).shift > block.shift) {
      const before = blocks.pop();
      const weight = before.weight + block.weight;
      const shift = (before.shift * before.weight + block.shift * block.weight) / weight;
      block = { count: before.count + block.count, weight, shift };
    }
    blocks.push(block);
  }
  let next = 0;
  for (const { count, shift } of blocks) {
    for (const item of items.slice(next, next += count)) item.x = Math.round(item.x + shift);
  }
}

// Gives each vertex its `row`, its centre `x`, and its `track`: an x in each row from the next to its last reader's.
function layOut(count, links) {
  const vertices = Array.from({ length: count }, () => ({ sources: [], readers: [], track: [] }));
  for (const [from, to] of links.filter(([from, to]) => from < to)) {
    vertices[from].readers.push(vertices[to]);
    vertices[to].sources.push(vertices[from]);
  }
  assignRows(vertices);
  const rows = Array.from({ length: most(vertices, (vertex) => vertex.row) + 1 }, () => []);
  for (const vertex of vertices) {
    vertex.lastRow = most(vertex.readers, (reader) => reader.row);
    rows[vertex.row].push(vertex);
  }

  let above = [];
  const latestX = (vertex) => vertex.track.at(-1) ?? vertex.x;
  rows.forEach((row, number) => {
    const boxes = row.map((vertex) => {
      const near = vertex.sources.filter((source) => source.row === number - 1);
      const guides = near.length > 0 ? near : vertex.sources;
      // The pull to the middle keeps a long graph from drifting sideways.
      const wish = guides.length > 0 ? 0.7 * sum(guides, latestX) / guides.length : 0;
      return { vertex, wish, width: BOX.width, weight: guides.length > 0 ? 1000 : 30 };
    });
    // Of two tracks that meet, the longer takes the outside, so that they do not cross.
    const passing = above.filter((vertex) => vertex.lastRow > number).sort((a, b) => a.lastRow - b.lastRow);
    const tracks = passing.map((vertex) => ({ vertex, wish: latestX(vertex), width: TRACK_WIDTH, weight: 1 }));
    spread([...boxes, ...tracks]);
    for (const { vertex, x } of boxes) vertex.x = x;
    for (const { vertex, x } of tracks) vertex.track.push(x);
    above = [...row, ...passing];
  });
  return vertices;
}

