// Keeps the index of runs up to date. Once the folder has become a run itself, loads its report.
async function refresh() {
  const offline = document.getElementById("offline");
  try {
    const text = await (await fetch(".")).text();
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("runs");
    if (!fresh) return location.reload();
    const shown = document.getElementById("runs");
    if (fresh.innerHTML !== shown.innerHTML) shown.replaceWith(fresh);
    offline.hidden = true;
  } catch {
    offline.textContent = "The dashboard has stopped. This is the last that it showed.";
    offline.hidden = false;
  }
  setTimeout(refresh, 1500);
}
setTimeout(refresh, 1000);
