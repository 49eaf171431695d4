// What every chart shares, and the making of elements. Users' text reaches the page only as text.

const byId = (id) => document.getElementById(id);

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Plotly reads some HTML in its labels.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const clipped = (text, most) => plain(text.length > most ? `${text.slice(0, most - 1)}…` : text);
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);

function color(name, opacity = 1) {
  const hex = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const channels = [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));
  return `rgba(${channels},${opacity})`;
}

function axis(title, options = {}) {
  return {
    title: { text: plain(title), standoff: 8, font: { size: 12 } },
    gridcolor: color("line", 0.7),
    zeroline: false,
    automargin: true,
    ticklabelstandoff: 4,
    ...options,
  };
}

// It spans a full trial from the start, so that a live chart does not jump.
const stepAxis = (data) =>
  axis("env steps", { autorangeoptions: { include: [0, 1.03 * data.steps] }, showgrid: false, tickformat: "~s" });
const legend = { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemwidth: 30, traceorder: "normal" };

const drawnContent = new WeakMap();

// A chart with no traces is hidden. `uirevision` keeps the reader's zoom through updates.
async function plot(node, traces, layout) {
  node.classList.toggle("drawn", traces.length > 0);
  // Most updates leave most charts as they were, and a large one is slow to draw.
  const content = JSON.stringify([traces, layout]);
  if (!traces.length || content === drawnContent.get(node)) return;
  drawnContent.set(node, content);
  const isNew = !node.data;
  await Plotly.react(
    node,
    traces,
    {
      uirevision: "kept",
      showlegend: false,
      hovermode: "closest",
      // On a touch screen, a drag must scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      margin: { l: 8, r: 8, t: 8, b: 8 },
      paper_bgcolor: color("card", 0),
      plot_bgcolor: color("card", 0),
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: color("muted") },
      hoverlabel: { bgcolor: color("card"), bordercolor: color("faint"), font: { color: color("text") } },
      ...layout,
    },
    { responsive: true, displayModeBar: false },
  );
  if (isNew) node.on("plotly_click", ({ points }) => points[0].customdata && openTrial(points[0].customdata));
}

// Many trials as one trace, with a gap after each: a trace for each would make a large run crawl.
function joined(trials, pointsOf, style) {
  const trace = { x: [], y: [], customdata: [], connectgaps: false, ...style };
  for (const trial of trials) {
    const [xs, ys] = pointsOf(trial);
    trace.x.push(...xs, null);
    trace.y.push(...ys, null);
    trace.customdata.push(...xs.map(() => trial.id), null);
  }
  return trace;
}

// Keeps one small chart for each title in `container`, and returns their nodes.
function multiples(container, titles) {
  const key = JSON.stringify(titles);
  if (container.dataset.titles !== key) {
    container.dataset.titles = key;
    container.querySelectorAll(".chart").forEach((node) => Plotly.purge(node));
    const panel = (title) => element("div", {}, element("h4", {}, title), element("div", { class: "chart" }));
    container.replaceChildren(...titles.map(panel));
  }
  return [...container.querySelectorAll(".chart")];
}
