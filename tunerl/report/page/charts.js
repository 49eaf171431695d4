// The page's charts. Each takes the data that chart_data.py makes.

const searched = (data) => data.trials.filter((trial) => trial.phase === "search");
const scored = (data) => searched(data).filter((trial) => trial.score !== null);

// Trials by how they are drawn, from the back to the front.
function layers(data, trials) {
  const fade = Math.min(1, Math.max(0.2, Math.sqrt(60 / trials.length)));
  const style = (tone, opacity, width, size) => ({
    line: { color: color(tone, opacity < 1 ? opacity * fade : 1), width },
    marker: { color: color(tone, opacity), size: opacity < 1 ? size * (0.5 + fade / 2) : size },
  });
  const styles = {
    pruned: style("faint", 0.75, 1, 6),
    stopped: style("warn", 0.6, 1, 6),
    failed: style("bad", 0.7, 1, 6),
    completed: style("winner", 0.45, 1.4, 8),
    unfinished: style("good", 1, 1.8, 7),
    baseline: style("baseline", 1, 2.2, 10),
    winner: style("leader", 1, 3, 11),
  };
  const layerOf = (trial) => {
    if (trial.baseline && !trial.exploits.length) return "baseline";
    if (trial.id === data.winner) return "winner";
    if (trial.state === "running" || trial.state === "pending") return "unfinished";
    return trial.state in styles ? trial.state : "failed";
  };
  return Object.entries(styles)
    .map(([key, look]) => ({
      name: key === "winner" ? data.roles.winner : key,
      ...look,
      trials: trials.filter((trial) => layerOf(trial) === key),
    }))
    .filter((layer) => layer.trials.length);
}

function dots(data, trials, xOf, textOf) {
  return layers(data, trials).map((layer, place) => ({
    name: layer.name,
    uid: layer.name,
    legendrank: 10 - place,
    mode: "markers",
    x: layer.trials.map(xOf),
    y: layer.trials.map((trial) => trial.score),
    customdata: layer.trials.map((trial) => trial.id),
    text: layer.trials.map(textOf),
    marker: layer.marker,
    hovertemplate: "Trial %{customdata}: %{y:.4~g}<br>%{text}<extra></extra>",
  }));
}

function drawSeeds(data) {
  const traces = data.test.flatMap((side, row) => [
    {
      mode: "lines",
      x: [side.low, side.high],
      y: [row, row],
      line: { color: color(side.role, 0.16), width: 30 },
      hoverinfo: "skip",
    },
    {
      mode: "markers",
      x: [side.mean],
      y: [row],
      marker: { symbol: "line-ns", size: 21, line: { color: color(side.role), width: 3 } },
      hovertemplate: "mean %{x:.4~g}<extra></extra>",
    },
    {
      mode: "markers",
      x: side.scores,
      // Seeds that tie would otherwise hide each other.
      y: side.scores.map((_, place) => row + 0.5 * (place / (side.scores.length - 1) - 0.5)),
      text: side.seeds.map((seed, place) => `seed ${seed}${side.failed[place] ? " failed, counted as" : ":"}`),
      marker: {
        size: 10,
        symbol: side.failed.map((failed) => (failed ? "x" : "circle")),
        color: side.failed.map((failed) => color(failed ? "bad" : side.role)),
        line: { color: color("card"), width: 1.5 },
      },
      hovertemplate: "%{text} %{x:.4~g}<extra></extra>",
    },
  ]);
  const rows = {
    tickvals: data.test.map((_, row) => row),
    ticktext: data.test.map((side) => capitalized(data.roles[side.role])),
    ticklabelstandoff: 14,
  };
  return plot(byId("seeds"), traces, {
    xaxis: axis(`${data.scoreLabel}, for each seed${data.sign < 0 ? " (lower is better)" : ""}`),
    yaxis: axis("", { ...rows, range: [data.test.length - 0.5, -0.5], showgrid: false, fixedrange: true }),
  });
}

function exploitMarks(trials) {
  const marks = trials.flatMap((trial) => trial.exploits.map((exploit) => ({ ...exploit, id: trial.id })));
  if (!marks.length) return [];
  const column = (key) => marks.map((mark) => mark[key]);
  return [
    {
      name: "copied another",
      mode: "markers",
      x: column("x"),
      y: column("y"),
      customdata: column("id"),
      text: column("donor"),
      marker: { symbol: "triangle-up", size: 9, color: color("text", 0.7) },
      hovertemplate: "Trial %{customdata} copied trial %{text}<extra></extra>",
    },
  ];
}

function drawCurves(data, index) {
  const env = data.envs[index];
  const trials = searched(data).filter((trial) => trial.curves[index]);
  const traces = layers(data, trials).map((layer, place) =>
    joined(layer.trials, ({ curves }) => [curves[index].x, curves[index].y], {
      name: layer.name,
      uid: layer.name,
      legendrank: 10 - place,
      // One evaluation makes no line.
      mode: layer.trials.some((trial) => trial.curves[index].x.length === 1) ? "lines+markers" : "lines",
      marker: { size: 4 },
      line: layer.line,
      hovertemplate: "Trial %{customdata}: %{y:.4~g}<br>%{x:,} steps<extra></extra>",
    }),
  );
  const rung = (x, place) => ({
    type: "line",
    layer: "below",
    x0: x,
    x1: x,
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { color: color("muted"), width: 1, dash: "dot" },
    name: "rung",
    showlegend: place === 0,
    legendgroup: "rungs",
  });
  return plot(envCharts("curves", data.envs)[index], [...traces, ...exploitMarks(trials)], {
    showlegend: true,
    legend,
    shapes: env.rungs.map(rung),
    xaxis: stepAxis(env),
    yaxis: axis(data.metric),
  });
}

function drawBands(data, index) {
  const env = data.envs[index];
  const traces = env.bands.flatMap((band) =>
    bandTraces(band, band.role, { name: band.label, rank: band.role === "winner" ? 1 : 2 }),
  );
  const layout = { showlegend: true, legend, xaxis: stepAxis(env), yaxis: axis(data.metric) };
  return plot(envCharts("bands", data.envs)[index], traces, layout);
}

function drawRace(data) {
  const trials = searched(data).filter((trial) => trial.curves.length);
  const traces = layers(data, trials).map((layer, place) =>
    joined(layer.trials, ({ curves }) => [curves[0].minutes, curves[0].y], {
      name: { pruned: "left behind", completed: "finalist" }[layer.name] ?? layer.name,
      uid: layer.name,
      legendrank: 10 - place,
      mode: "lines+markers",
      marker: { size: 4 },
      line: layer.line,
      text: layer.trials.flatMap((trial) => [...trial.curves[0].minutes.map(() => plain(trial.algo)), null]),
      hovertemplate: "Trial %{customdata} (%{text}): %{y:.4~g}<br>after %{x:.3~g} minutes<extra></extra>",
    }),
  );
  const { agent, minutes } = data.race;
  if (agent) {
    traces.push({
      name: "the exported agent",
      legendrank: 0,
      mode: "markers",
      x: [agent.x],
      y: [agent.mean],
      error_y: { array: [agent.high - agent.mean], arrayminus: [agent.mean - agent.low], color: color("text") },
      customdata: [agent.trial],
      marker: { symbol: "diamond", size: 11, color: color("text") },
      hovertemplate: `%{y:.4~g} on ${agent.episodes} episodes<extra></extra>`,
    });
  }
  return plot(byId("race"), traces, {
    showlegend: true,
    legend,
    xaxis: axis("minutes", { autorangeoptions: { include: [0, minutes] }, showgrid: false }),
    yaxis: axis(data.metric),
  });
}

function drawBestSoFar(data) {
  const trials = scored(data).sort((a, b) => a.endedAt - b.endedAt);
  const end = trials.at(-1)?.endedAt;
  const line = { name: "best so far", x: [], y: [], mode: "lines", hoverinfo: "skip", legendrank: 1 };
  for (const trial of trials.filter((trial) => trial.state === "completed" && !trial.misses)) {
    if (line.y.length && data.sign * trial.score <= data.sign * line.y.at(-1)) continue;
    line.x.push(trial.endedAt);
    line.y.push(trial.score);
  }
  const traces = dots(data, trials, (trial) => trial.endedAt, (trial) => trial.state);
  if (line.y.length) {
    const style = { color: color("text", 0.75), width: 1.6, shape: "hv" };
    traces.unshift({ ...line, x: [...line.x, end], y: [...line.y, line.y.at(-1)], line: style });
  }
  return plot(byId("best-so-far"), traces, {
    showlegend: true,
    legend,
    xaxis: axis("seconds", { rangemode: "tozero", tickformat: ",~r", showgrid: false }),
    yaxis: axis(data.scoreLabel),
  });
}

// Plotly's own parallel coordinates need WebGL, which remote desktops often lack.
function drawParallel(data) {
  const trials = scored(data);
  const scores = trials.map((trial) => trial.score);
  const [low, high] = [Math.min(...scores), Math.max(...scores)];
  const height = (score) => (high > low ? (score - low) / (high - low) : 0.5);
  const scoreTicks = [low, (low + high) / 2, high].map((score) => [height(score), String(+score.toPrecision(4))]);
  // A line that skipped an axis would cross it at a value that the trial never had.
  const OTHER = -0.1;
  const hasOther = data.axes.map((_, column) => trials.some((trial) => trial.places[column] === null));
  const withOther = (each, column) => (hasOther[column] ? { ...each, ticks: [...each.ticks, [OTHER, "other"]] } : each);
  // The score comes first, so that it is in sight however many axes follow.
  const axes = [{ label: "score", ticks: scoreTicks }, ...data.axes.map(withOther)];
  const columns = axes.map((_, column) => column);
  const pointsOf = (trial) => [columns, [height(trial.score), ...trial.places.map((place) => place ?? OTHER)]];
  const traces = layers(data, trials).map((layer) =>
    joined(layer.trials, pointsOf, {
      marker: layer.marker,
      mode: data.axes.length ? "lines" : "markers",
      line: layer.line,
      hovertemplate: "Trial %{customdata}<extra></extra>",
    }),
  );
  const label = { showarrow: false, bgcolor: color("card", 0.8), font: { size: 10, color: color("text") } };
  const node = byId("parallel");
  node.style.minWidth = `${axes.length * 70}px`;
  return plot(node, traces, {
    annotations: axes.flatMap(({ ticks }, x) => ticks.map(([y, text]) => ({ ...label, x, y, text: clipped(text, 13) }))),
    xaxis: axis("", {
      tickvals: columns,
      ticktext: axes.map(({ label }) => clipped(label, 20)),
      tickfont: { size: 11 },
      range: [-0.4, axes.length - 0.6],
      gridcolor: color("faint"),
      fixedrange: true,
    }),
    yaxis: { visible: false, range: [(hasOther.includes(true) ? OTHER : 0) - 0.04, 1.04], fixedrange: true },
  });
}

// One job for each parameter, so that the page answers the reader between them.
function scatterJobs(data) {
  const trials = scored(data);
  byId("scatter-card").hidden = !trials.length || !data.axes.length;
  const nodes = multiples(byId("scatters"), data.axes.map(({ label }) => label));
  return data.axes.map(({ ticks, column: key }, column) => () => {
    const inRange = trials.filter((trial) => trial.places[column] !== null);
    const textOf = (trial) => plain(trial.cells[key][0]);
    return plot(nodes[column], dots(data, inRange, (trial) => trial.places[column], textOf), {
      xaxis: axis("", {
        tickvals: ticks.map(([place]) => place),
        ticktext: ticks.map(([, text]) => clipped(text, Math.max(8, Math.floor(42 / ticks.length)))),
        range: [-0.05, 1.05],
        showgrid: false,
      }),
      yaxis: axis("", { nticks: 5 }),
    });
  });
}

function chartJobs(data) {
  const once = (draw) => () => draw(data);
  const learning = [drawCurves, drawBands].flatMap((draw) => data.envs.map((_, index) => () => draw(data, index)));
  if (data.race) return [once(drawSeeds), once(drawRace), ...learning, once(drawTradeoff)];
  return [once(drawSeeds), once(drawBestSoFar), ...learning, once(drawTradeoff), once(drawParallel), ...scatterJobs(data)];
}
