// The leaderboard: sorting, filtering, and only as many rows as the reader has asked for.

const FIRST_ROWS = 15;
const MORE_ROWS = 100;
const [RANK, TRIAL, STATE, CONFIRMED] = [0, 1, 2, 4];
const board = { column: RANK, direction: 1, rows: FIRST_ROWS };
const COMPARISONS = {
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
  "=": (a, b) => a === b,
};

function tagsOf(data, trial) {
  if (trial.source) return [`${trial.phase} of ${trial.baseline ? "baseline" : trial.source}`];
  return [trial.id === data.winner && "winner", trial.baseline && "baseline"].filter(Boolean);
}

// A word is looked for anywhere in the row, unless it compares a column with a value.
function condition(data, word) {
  const [, name, operator, value] = word.match(/^(.+?)(<=|>=|<|>|=)(.+)$/) ?? [];
  const key = (label) => label.toLowerCase().replaceAll(" ", "_").replace(/\.$/, "");
  const column = data.columns.findIndex(({ label }) => key(label) === name);
  if (column < 0) {
    const texts = (trial) => [...trial.cells.map(([text]) => text), ...tagsOf(data, trial), trial.error ?? ""];
    return (trial) => texts(trial).some((text) => text.toLowerCase().includes(word));
  }
  return (trial) => {
    const [text, number] = trial.cells[column];
    if (operator === "=" && text.toLowerCase() === value) return true;
    return typeof number === "number" && COMPARISONS[operator](number, Number(value));
  };
}

function compareTrials(a, b) {
  const [first, second] = [a, b].map((trial) => trial.cells[board.column][1]);
  if (first === null || second === null) return (first === null) - (second === null);
  if (typeof first !== typeof second) return typeof first === "number" ? -1 : 1;
  return board.direction * (typeof first === "number" ? first - second : first.localeCompare(second));
}

const stateLabel = (trial) => element("span", { class: `state ${trial.state}` }, trial.cells[STATE][0]);
const tagLabels = (data, trial) =>
  tagsOf(data, trial).map((tag) => element("span", { class: `tag ${trial.source ? "" : tag}` }, tag));

function row(data, trial) {
  const cells = trial.cells.map(([text, value]) => element("td", value === null ? { class: "faint" } : {}, text));
  cells[TRIAL].replaceChildren(element("button", { class: "link" }, trial.id), ...tagLabels(data, trial));
  cells[STATE].replaceChildren(stateLabel(trial));
  return element("tr", { "data-trial": trial.id }, ...cells);
}

function drawBoard(data) {
  const [phase, state] = [byId("phase").value, byId("state").value];
  const words = byId("filter").value.toLowerCase().replace(/\s*(<=|>=|<|>|=)\s*/g, "$1").split(/\s+/);
  const conditions = words.filter(Boolean).map((word) => condition(data, word));
  const trials = data.trials
    .filter((trial) => (!phase || trial.phase === phase) && (!state || trial.state === state))
    .filter((trial) => conditions.every((holds) => holds(trial)))
    .sort(compareTrials);
  const table = byId("board");
  const focused = document.activeElement.closest("#board [data-trial]")?.dataset.trial;
  table.tBodies[0].replaceChildren(...trials.slice(0, board.rows).map((trial) => row(data, trial)));
  table.querySelector(`[data-trial="${focused}"] button`)?.focus({ preventScroll: true });
  table.querySelectorAll("th").forEach((head, column) => {
    head.ariaSort = column !== board.column ? null : board.direction > 0 ? "ascending" : "descending";
  });
  byId("shown").textContent = trials.length ? `${Math.min(board.rows, trials.length)} of ${trials.length}` : "No trials";
  byId("more").hidden = trials.length <= board.rows;
}

function startBoard(currentData) {
  const redraw = () => drawBoard(currentData());
  const heads = currentData().columns.map(({ label, help }, column) => {
    const head = element("th", { title: help }, element("button", {}, label));
    // The first click puts the best, or the largest, on top.
    const firstDirection = column <= STATE ? 1 : column <= CONFIRMED ? -currentData().sign : -1;
    head.addEventListener("click", () => {
      board.direction = board.column === column ? -board.direction : firstDirection;
      board.column = column;
      redraw();
    });
    return head;
  });
  byId("board").tHead.append(element("tr", {}, ...heads));
  for (const id of ["filter", "phase", "state"]) byId(id).addEventListener("input", redraw);
  byId("more").addEventListener("click", () => {
    board.rows += MORE_ROWS;
    redraw();
  });
}
