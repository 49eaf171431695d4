// Draws the page and, under the dashboard, keeps it up to date.

const POLL_MILLISECONDS = 1000;
const page = JSON.parse(byId("data").textContent);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const filledSlots = {};
let dragging = false;

async function openTrial(id) {
  const panel = byId("trial");
  panel.dataset.shown = id;
  if (!panel.open) panel.showModal();
  await drawTrial(page.data);
  // The window may have changed its size while the panel was closed.
  if (panel.open) panel.querySelectorAll(".chart.drawn").forEach((node) => Plotly.Plots.resize(node));
}

async function draw() {
  document.body.ariaBusy = "true";
  drawBoard(page.data);
  await drawTrial(page.data);
  for (const job of chartJobs(page.data)) {
    // A redraw would break off a zoom that the reader is in the middle of.
    while (dragging) await pause(100);
    await job();
    await pause(0);
  }
  document.body.ariaBusy = "false";
}

function fillSlots(slots) {
  for (const node of document.querySelectorAll("[data-slot]")) {
    const html = slots[node.dataset.slot];
    if (html === filledSlots[node.dataset.slot]) continue;
    const opened = [...node.querySelectorAll("details[open]")].map((details) => details.id);
    node.innerHTML = filledSlots[node.dataset.slot] = html;
    for (const id of opened) byId(id)?.setAttribute("open", "");
  }
}

// Resolves to what has changed, to null if nothing has, or to a sentence on why there is no answer.
async function fetchUpdate() {
  try {
    const response = await fetch(`update?after=${page.live.version}`);
    if (!response.ok) return await response.text();
    return response.status === 204 ? null : await response.json();
  } catch {
    return "The dashboard has stopped. This is the last that it showed; the run's folder has the final report.";
  }
}

async function follow() {
  for (;;) {
    await pause(POLL_MILLISECONDS);
    if (document.hidden) continue;
    const update = await fetchUpdate();
    const offline = byId("offline");
    offline.hidden = typeof update !== "string";
    if (!offline.hidden) offline.textContent = update;
    else if (update) {
      // Replacing a row between the press and the release would swallow the click.
      while (dragging) await pause(100);
      [page.data, page.live.version] = [update.data, update.version];
      fillSlots(update.slots);
      await draw();
    }
  }
}

for (const kind of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) {
  addEventListener(kind, (event) => (dragging = event.buttons > 0 && event.target.tagName !== "SELECT"), true);
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
startBoard(() => page.data);
startTrialPanel();
draw().then(() => page.live && follow());
