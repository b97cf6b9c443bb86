const WIDTH = 320;
const INKS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6bb1", "#808080"];
const DASHES = ["", "6 2", "2 2", "8 2 2 2", "12 3", "1 3", "5 5", "8 2 2 2 2 2"];
const scale = (low, high, from, to) => (value) =>
  from + (to - from) * Math.min(1, Math.max(0, (value - low) / (high - low || 1)));
const text = (x, y, anchor, words) => make("text", { x, y, "text-anchor": anchor }, words);
const stroke = (index) => ({ stroke: INKS[index % 8], "stroke-dasharray": DASHES[(index + (index >> 3)) % 8] });

function card(title, subtitle, height, shapes) {
  const caption = make("figcaption", {}, make("b", { title }, title), make("small", { title: subtitle }, subtitle));
  const drawing = { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": `${title}. ${subtitle}` };
  return make("figure", {}, caption, make("svg", drawing, shapes));
}

function distribution(chart) {
  const [low, high] = chart.range;
  const x = scale(low, high, 4, WIDTH - 4);
  const tallest = Math.log1p(Math.max(...chart.counts));
  const step = (WIDTH - 8) / chart.counts.length;
  const shapes = chart.counts.map((count, bin) => {
    const height = (62 * Math.log1p(count)) / tallest;
    const bar = { x: 4 + bin * step, y: 96 - height, width: step - 1, height };
    return make("rect", bar, make("title", {}, counted(count, "result")));
  });
  shapes.push(make("line", { x1: 4, x2: WIDTH - 4, y1: 96, y2: 96 }));
  shapes.push(text(4, 109, "start", figure(low)), text(WIDTH - 4, 109, "end", figure(high)));
  for (const [name, y] of [["expected", 9], ["limit", 21]]) {
    if (chart[name] == null) continue;
    const at = x(chart[name]);
    const left = at > WIDTH / 2;
    shapes.push(make("line", { class: name, x1: at, x2: at, y1: name === "limit" ? 13 : 1, y2: 96 }));
    shapes.push(text(at + (left ? -4 : 4), y, left ? "end" : "start", `${name} ${figure(chart[name])}`));
  }
  for (const [row, column, value] of chart.marked) {
    const node = data.nodes[row];
    const tip = make("title", {}, `${labelOf(node)} ${data.columns[column][1]}: ${figure(value, chart.unit)}`);
    shapes.push(make("path", { class: "outlier", d: `M${x(value)} 34l-5 -9h10z`, click: () => openNode(node) }, tip));
  }
  const groups = Object.keys(data.groups);
  const about = [
    chart.outliers && counted(chart.outliers, "outlier"),
    chart.unit,
    `${chart.better} is better`,
    groups.length > 1 && groups[chart.group],
  ];
  return card(chart.title, about.filter(Boolean).join(" · "), 112, shapes);
}

// A trace is the GPU, the check, then seconds, watts, MHz and degrees.
function traceChart(traces, position, title, unit) {
  const values = traces.flatMap((trace) => trace[position]).filter((value) => value != null);
  if (!values.length) return null;
  const times = traces.flatMap((trace) => trace[2]);
  const [start, end] = [Math.min(...times), Math.max(...times)];
  const [low, high] = [Math.floor(Math.min(...values) * 0.95), Math.ceil(Math.max(...values) * 1.02)];
  const [x, y] = [scale(start, end, 40, WIDTH - 6), scale(low, high, 122, 8)];
  const shapes = [low, Math.round((low + high) / 2), high].flatMap((level) => [
    make("line", { class: "rule", x1: 40, x2: WIDTH - 6, y1: y(level), y2: y(level) }),
    text(35, y(level) + 3, "end", figure(level)),
  ]);
  shapes.push(text(40, 136, "start", "0 s"), text(WIDTH - 6, 136, "end", figure(end - start, "s")));
  traces.forEach((trace, index) => {
    const series = trace[position];
    const pen = (at) => (series[at - 1] == null ? "M" : "L");
    const d = series.map((value, at) => (value == null ? "" : `${pen(at)}${x(trace[2][at])} ${y(value)}`)).join("");
    shapes.push(make("path", { d, ...stroke(index) }, make("title", {}, `GPU ${trace[0]}`)));
  });
  return card(title, unit, 140, shapes);
}

function traceCharts(traces) {
  const key = (index) => make("svg", { class: "key" }, make("path", { d: "M0 4h30", ...stroke(index) }));
  const kinds = [["Power", "W"], ["SM clock", "MHz"], ["Temperature", "°C"]];
  return [
    make("h3", {}, traces[0][1] ? "Over the burn" : "Over the run"),
    make("div", { class: "cards" }, kinds.map(([title, unit], at) => traceChart(traces, 3 + at, title, unit))),
    make("div", { class: "controls" }, traces.map((trace, index) => make("span", {}, key(index), `GPU ${trace[0]}`))),
  ];
}

function linkMatrix(matrix) {
  const count = matrix.nodes.length;
  const side = Math.min(640, count * 36);
  const cell = side / count;
  const values = matrix.links.map((link) => link[2]).filter((value) => value != null).sort((a, b) => a - b);
  const usual = values[values.length >> 1];
  const byPair = new Map(matrix.links.map(([a, b, value]) => [b * count + a, value]));
  for (const [a, b, value] of matrix.links) byPair.set(a * count + b, value);
  const describe = (a, b) => {
    const value = byPair.get(a * count + b);
    const result = value === undefined ? "not tested" : value === null ? "failed" : figure(value, matrix.unit);
    return `${matrix.nodes[a]} to ${matrix.nodes[b]}: ${result}`;
  };
  const margin = cell >= 12 ? 110 : 0;
  const readout = make("p", { class: "hint" }, "Point at a cell for its figure.");
  const canvas = make("canvas", { width: side + margin, height: side + margin, role: "img", "aria-label": matrix.title });
  canvas.addEventListener("mousemove", (event) => {
    const zoom = canvas.width / canvas.clientWidth;
    const [a, b] = [event.offsetY, event.offsetX].map((offset) => Math.floor((offset * zoom - margin) / cell));
    if (Math.min(a, b) >= 0 && Math.max(a, b) < count) readout.textContent = describe(a, b);
  });
  const pen = canvas.getContext("2d");
  const styles = getComputedStyle(document.body);
  pen.translate(margin, margin);
  const size = Math.max(1, cell - (cell > 6));
  for (const [pair, value] of byPair) {
    const speed = value == null ? 0 : matrix.higher_is_better ? value / usual : usual / value;
    pen.fillStyle = `hsl(212 55% ${86 - 56 * Math.min(1, Math.max(0, 1 - speed) * 2)}%)`;
    pen.fillRect((pair % count) * cell, Math.floor(pair / count) * cell, size, size);
  }
  const bad = [...matrix.bad, ...matrix.links.filter((link) => link[2] == null)];
  pen.textBaseline = "middle";
  pen.textAlign = "center";
  for (const [a, b] of bad.flatMap(([a, b]) => [[a, b], [b, a]])) {
    pen.fillStyle = "#b3261e";
    pen.fillRect(b * cell, a * cell, Math.max(3, size), Math.max(3, size));
    pen.fillStyle = "#fff";
    if (cell >= 9) pen.fillText("✕", (b + 0.5) * cell, (a + 0.5) * cell);
  }
  pen.fillStyle = styles.color;
  pen.font = "11px system-ui, sans-serif";
  for (const turned of margin ? [false, true] : []) {
    if (turned) pen.rotate(-Math.PI / 2);
    pen.textAlign = turned ? "left" : "right";
    matrix.nodes.forEach((name, at) => pen.fillText(name.slice(-16), turned ? 6 : -6, (at + 0.5) * cell));
  }
  const named = [...new Set(bad.map(([a, b]) => describe(a, b)))];
  return [
    make("h3", {}, matrix.title),
    make("p", { class: "hint" }, `The median is ${figure(usual, matrix.unit)}. Darker is slower, and ✕ is a bad link.`),
    canvas,
    readout,
    ...named.slice(0, 20).map((words) => findingItem("fail", words)),
    ...(named.length > 20 ? [make("p", {}, `And ${counted(named.length - 20, "more bad link")}.`)] : []),
  ];
}
