// The panel with one trial's settings, curves, task metrics and error.

function factsTable(title, rows) {
  if (!rows.length) return "";
  const lines = rows.map(([name, text]) => element("tr", {}, element("th", {}, name), element("td", {}, text)));
  return element("div", {}, element("h3", {}, title), element("table", { class: "facts" }, ...lines));
}

// An update that changes nothing here leaves the reader's selection alone.
function fill(node, ...children) {
  const fresh = element("div", {}, ...children);
  if (fresh.innerHTML !== node.innerHTML) node.replaceChildren(...fresh.childNodes);
}

async function drawTrial(data) {
  const panel = byId("trial");
  const trial = panel.open && data.trials.find(({ id }) => id === panel.dataset.shown);
  if (!trial) return;
  byId("trial-title").textContent = `Trial ${trial.id}`;
  fill(
    byId("trial-summary"),
    element("p", {}, stateLabel(trial), ...tagLabels(data, trial)),
    trial.error ? element("pre", { class: "notice bad" }, trial.error) : "",
  );
  const copies = trial.exploits.map(({ x, donor, settings }) => [`Step ${x}`, `From ${donor}: ${settings}`]);
  fill(
    byId("trial-tables"),
    element("div", {}, factsTable("Settings", trial.settings), factsTable("Result", trial.facts)),
    element("div", {}, factsTable("Fitness", trial.fitness), factsTable("Models copied", copies)),
  );

  const line = (y, opacity, width) => ({
    x: trial.x,
    y,
    mode: trial.x.length > 30 || opacity < 1 ? "lines" : "lines+markers",
    line: { color: color("winner", opacity), width },
    hovertemplate: "%{y:.4~g}<br>%{x:,} steps<extra></extra>",
  });
  const curves = [...trial.seedCurves.map((y) => line(y, 0.3, 1)), line(trial.y, 1, 2.4), ...exploitMarks([trial])];
  const layout = (title) => ({ uirevision: trial.id, xaxis: stepAxis(data), yaxis: axis(title) });
  const nodes = multiples(byId("trial-metrics"), trial.metrics.map(([name]) => name));
  await Promise.all([
    plot(byId("trial-curve"), trial.x.length ? curves : [], layout(data.metric)),
    ...trial.metrics.map(([, y], place) => plot(nodes[place], [line(y, 1, 1.8)], layout(""))),
  ]);
}

function startTrialPanel() {
  const panel = byId("trial");
  byId("close").addEventListener("click", () => panel.close());
  panel.addEventListener("click", (event) => event.target === panel && panel.close());
  document.addEventListener("click", (event) => {
    const id = event.target.closest("[data-trial]")?.dataset.trial;
    if (id) openTrial(id);
  });
}
