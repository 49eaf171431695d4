// Under the dashboard, keeps the page up to date.

const POLL_MILLISECONDS = 1000;
const filledSlots = {};

function fillSlots(slots) {
  for (const node of document.querySelectorAll("[data-slot]")) {
    const html = slots[node.dataset.slot];
    if (html === filledSlots[node.dataset.slot]) continue;
    const opened = [...node.querySelectorAll("details[open]")].map((details) => details.id);
    node.innerHTML = filledSlots[node.dataset.slot] = html;
    for (const id of opened) byId(id)?.setAttribute("open", "");
  }
}

// Text says that the page is no longer updated, and null that it is again.
function showOffline(text) {
  byId("offline").hidden = text === null;
  byId("offline").textContent = text;
  if (page.status !== "running") return;
  const pill = document.querySelector("h1 .pill");
  pill.textContent = text === null ? "running" : "last seen running";
  pill.className = `pill ${text === null ? "running" : "interrupted"}`;
}

function showStopped() {
  const advice = "This page may be out of date. To follow the run again, use tunerl dashboard.";
  showOffline(`The dashboard has stopped. ${page.status === "running" ? advice : "This page shows how the run ended."}`);
}

async function receive(response) {
  // Another dashboard has taken this address, and the headings of this page are not its run's.
  if (response.status === 404) return location.reload();
  if (!response.ok) return showOffline(await response.text());
  if (response.status === 204) return showOffline(null);
  const update = await response.json();
  if (update.identity !== page.identity) return location.reload();
  // Replacing a row between the press and the release would swallow the click.
  while (dragging) await pause(100);
  [page.data, page.status, page.live.version] = [update.data, update.status, update.version];
  fillSlots(update.slots);
  showOffline(null);
  await draw();
}

// Answered when the dashboard stops, so the run's end reaches even a hidden tab, which does not poll.
async function awaitLastState() {
  const response = await fetch("last").catch(() => null);
  // Other tabs have taken this one's place in the wait.
  if (response?.status === 204) return;
  if (response) await receive(response);
  showStopped();
}

async function follow() {
  let last = null;
  for (;;) {
    if (page.status === "running" && !document.hidden && byId("offline").hidden) {
      last ??= awaitLastState().then(() => (last = null));
    }
    await pause(POLL_MILLISECONDS);
    if (!document.hidden) await fetch(`update?after=${page.live.version}`).then(receive).catch(showStopped);
  }
}
