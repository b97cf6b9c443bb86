const SHOWN_RESULTS = 30;

function resultsTable([group, values, ownExpected]) {
  const hasUsual = data.usual[group].some((usual) => usual != null);
  const rows = data.columns
    .map(([family, place, unit, better, , isSpeed], index) => {
      const value = values[index];
      const expected = ownExpected[index] ?? data.expected[group][index];
      const usual = data.usual[group][index];
      const wanted = usual ?? expected;
      const ratio = better === "higher" ? value / wanted : wanted / value;
      const change = isSpeed && wanted && value > 0 ? 100 * (ratio - 1) : null;
      return { words: `${family} ${place}`.toLowerCase(), family, place, unit, value, expected, usual, change };
    })
    .filter((row) => row.value != null)
    .sort((a, b) => (a.change ?? Infinity) - (b.change ?? Infinity) || 0);
  const holder = make("div", { class: "scroll" });
  const draw = (query, count = SHOWN_RESULTS) => {
    const found = rows.filter((row) => row.words.includes(query.toLowerCase()));
    const cells = found.slice(0, count).map((row) => [
      row.family,
      row.place,
      figure(row.value, row.unit),
      figure(row.expected, row.unit),
      ...(hasUsual ? [figure(row.usual, row.unit)] : []),
      row.change == null ? "" : `${percent(row.change)}%`,
    ]);
    const headings = ["Metric", "Part", "Value", "Expected", ...(hasUsual ? ["Healthy nodes"] : []), "Speed"];
    holder.replaceChildren(list(headings, cells, 2));
    const all = make("button", { click: () => draw(query, Infinity) }, `Show all ${counted(found.length, "result")}`);
    if (found.length > count) holder.append(make("div", { class: "controls" }, all));
  };
  draw("");
  const label = "Search results";
  const search = { type: "search", placeholder: label, "aria-label": label, input: (event) => draw(event.target.value) };
  return [make("h3", {}, "Results, slowest first"), make("div", { class: "controls" }, make("input", search)), holder];
}

function evidenceOf(node) {
  const { outliers = [], facts = {}, traces = [] } = node.evidence ?? {};
  const parts = traces.length ? traceCharts(traces) : [];
  if (outliers.length) {
    const rows = outliers.map((each) => [
      each.metric,
      figure(each.value, each.unit),
      figure(each.expected, each.unit),
      `${percent(-100 * each.slower)}%`,
      figure(each.count),
    ]);
    parts.push(make("h3", {}, "Out of bounds"), list(["Worst result", "Value", "Held to", "Speed", "Results"], rows, 1));
  }
  if (Object.keys(facts).length) parts.push(make("h3", {}, "Inventory"), list(null, Object.entries(facts)));
  if (node.results) return [...parts, ...resultsTable(node.results)];
  const checks = data.checks.map((check, at) => [check, badge(stateOf(node, at)), cellText(node, at)]);
  const advice = "To keep this file small, it holds no more on this node. Report on fewer nodes to see every result.";
  return [...parts, make("h3", {}, "Checks"), list(null, checks, 2), make("p", { class: "hint" }, advice)];
}

function findingsOf(node) {
  const items = (node.findings ?? []).map(([, state, message, action]) => findingItem(state, message, data.texts[action]));
  if (node.omitted) items.push(findingItem("info", `${counted(node.omitted, "more finding")}: see the CSV report.`));
  return items;
}

function openNode(node) {
  const dialog = $("#node");
  dialog.replaceChildren(
    make("button", { class: "close", click: () => dialog.close() }, "Close"),
    make("h2", {}, labelOf(node), " ", badge(node.verdict)),
    make("p", { class: "hint" }, data.texts[node.group]),
    ...findingsOf(node),
    ...evidenceOf(node),
  );
  dialog.showModal();
}
