const PAGE = 40;
const view = { query: "", verdict: "", key: "verdict", descending: false, page: 0, charts: 6 };
const collator = new Intl.Collator("en", { numeric: true });
const stateOf = (node, check) => data.states[node.states[check]];
const rank = (node) => VERDICTS.indexOf(node.verdict);

function cellText(node, check) {
  const [state, change] = [stateOf(node, check), node.changes[check]];
  if (change == null || state === "absent") return SYMBOLS[state];
  if (state === "pass") return percent(change / 10);
  return Math.abs(change) < 30 ? SYMBOLS[state] : `${SYMBOLS[state]} ${percent(change / 10).slice(0, -2)}`;
}

function drawActions() {
  const section = $("#actions");
  section.append(...data.notes.map((n) => findingItem(n.untested ? "incomplete" : n.severity, n.message, n.action)));
  const causes = new Map();
  for (const node of data.nodes) {
    for (const [code, state, message, action] of node.findings ?? []) {
      const key = [state, code, action].join();
      if (state === "info") continue;
      if (!causes.has(key)) causes.set(key, { code, state, message, action, nodes: new Set() });
      causes.get(key).nodes.add(node);
    }
  }
  if (data.nodes.length === 1) section.append(...findingsOf(data.nodes[0]));
  const urgent = (a, b) => VERDICTS.indexOf(a.state) - VERDICTS.indexOf(b.state) || b.nodes.size - a.nodes.size;
  const sorted = data.nodes.length === 1 ? [] : [...causes.values()].sort(urgent);
  for (const cause of sorted.slice(0, 30)) {
    const [nodes, code] = [[...cause.nodes], data.texts[cause.code]];
    const listAll = () => {
      $("#search").value = code;
      update({ query: code });
      $("#map").scrollIntoView();
    };
    const rest = make("button", { class: "plain", click: listAll }, `and ${counted(nodes.length - 6, "other")}`);
    const example = `${nodes.length > 1 ? `${counted(nodes.length, "node")}. For example, on ` : "On "}${nodes[0].name}: `;
    section.append(
      item(
        cause.state,
        make("p", { class: "do" }, data.texts[cause.action] || code),
        make("p", {}, example, cause.message),
        make("div", { class: "names" }, nodes.slice(0, 6).map(nodeButton), nodes.length > 6 && rest),
      ),
    );
  }
  if (sorted.length > 30) section.append(findingItem("info", `${counted(sorted.length - 30, "more cause")} are below.`));
  if (!causes.size && !data.notes.length) section.append(findingItem("pass", "Nothing: no fault was found."));
}

function drawGrid() {
  const { key, descending } = view;
  const worst = (node) => (node.changes[key] ?? 0) - 1e4 * (node.states[key] > 1 ? node.states[key] : 0);
  const measure = key === "name" ? (node) => node.order : key === "verdict" ? rank : worst;
  const query = view.query.toLowerCase().trim();
  const nodes = data.nodes
    .filter((node) => (!view.verdict || node.verdict === view.verdict) && node.words.includes(query))
    .sort((a, b) => (descending ? -1 : 1) * (measure(a) - measure(b)) || a.order - b.order);
  const heading = (label, by, style) => {
    const click = () => update({ key: by, descending: by === key && !descending });
    const sorted = by === key ? (descending ? "descending" : "ascending") : null;
    const button = make("button", { class: "plain", title: label, click }, label);
    return make("th", { class: style, scope: "col", "aria-sort": sorted }, button);
  };
  const cell = (node, check) => {
    const state = stateOf(node, check);
    const heat = Math.min(0.6, Math.max(0, -(node.changes[check] ?? 0) - 15) / 200);
    const style = state === "pass" && heat ? `box-shadow: inset 0 0 0 2em rgb(var(--heat) / ${heat}); color: var(--ink)` : null;
    return make("td", { class: `cell ${state}`, style, title: `${data.checks[check]}: ${state}` }, cellText(node, check));
  };
  const row = (node) => [
    make("th", { scope: "row" }, nodeButton(node)),
    make("td", {}, badge(node.verdict)),
    ...data.checks.map((_, check) => cell(node, check)),
  ];
  const checks = data.checks.map((check, at) => heading(check, at, data.checks.length > 7 ? "check upright" : "check"));
  $("#grid thead").replaceChildren(make("tr", {}, heading("Node", "name"), heading("Verdict", "verdict"), checks));
  const [first, last] = [view.page * PAGE, Math.min(nodes.length, (view.page + 1) * PAGE)];
  $("#grid tbody").replaceChildren(...nodes.slice(first, last).map((node) => make("tr", {}, row(node))));
  $("#shown").textContent = nodes.length ? `${first + 1} to ${last} of ${counted(nodes.length, "node")}` : "No node matches.";
  $("#previous").disabled = first === 0;
  $("#next").disabled = last === nodes.length;
}

function update(changes) {
  Object.assign(view, { page: 0 }, changes);
  drawGrid();
}

function drawCharts() {
  const query = $("#metric").value.toLowerCase();
  const charts = data.charts.filter((chart) => chart.title.toLowerCase().includes(query));
  $("#distributions .cards").replaceChildren(...charts.slice(0, view.charts).map(distribution));
  $("#more").hidden = charts.length <= view.charts;
}

[...data.nodes].sort((a, b) => collator.compare(a.name, b.name)).forEach((node, order) => {
  const findings = (node.findings ?? []).map(([code, , message]) => `${data.texts[code]} ${message}`);
  Object.assign(node, { order, words: [labelOf(node), data.texts[node.group], ...findings].join("\n").toLowerCase() });
});
const groupItem = ([name, count]) => make("li", {}, `${counted(count, "node")}: ${name}`);
$("#groups").append(...Object.entries(data.groups).slice(0, 12).map(groupItem));
$("#legend").append(...VERDICTS.map(badge), make("span", {}, `${SYMBOLS.absent} not run`));
$("#filter").append(make("option", { value: "" }, "All verdicts"), ...VERDICTS.map((v) => make("option", {}, v)));
$("#search").addEventListener("input", (event) => update({ query: event.target.value }));
$("#filter").addEventListener("change", (event) => update({ verdict: event.target.value }));
$("#previous").addEventListener("click", () => update({ page: view.page - 1 }));
$("#next").addEventListener("click", () => update({ page: view.page + 1 }));
$("#metric").addEventListener("input", drawCharts);
$("#more").addEventListener("click", () => {
  view.charts += 12;
  drawCharts();
});
$("#node").addEventListener("click", (event) => {
  const { left, right, top, bottom } = $("#node").getBoundingClientRect();
  const outside = event.x < left || event.x > right || event.y < top || event.y > bottom;
  if (outside && event.target === $("#node")) $("#node").close();
});
drawActions();
drawGrid();
drawCharts();
$("#distributions").hidden = !data.charts.length;
$("#links").hidden = !data.links.length;
$("#links").append(...data.links.flatMap(linkMatrix));
if (data.nodes.length === 1) {
  for (const controls of document.querySelectorAll("#map .controls")) controls.hidden = true;
  $("#only").hidden = false;
  $("#only").append(make("h2", {}, labelOf(data.nodes[0])), ...evidenceOf(data.nodes[0]));
}
document.body.dataset.ready = "true";
