// The trials, the filter and the table. Users' text only ever goes in as text.
const data = JSON.parse(document.getElementById("data").textContent);
const [RANK, ROLE, STATE, SCORE] = [0, 2, 3, 4];
const byId = new Map([...data.trials, ...data.candidates].map(one => [one.id, one]));
// The epochs, then each metric's values, or null for a metric that it lacks.
for (const one of byId.values()) {
  const rows = one.curves.split("\n").map(line => line.split(" ").slice(1).map(word => Number.isFinite(+word) ? +word : null));
  one.curves = rows.map((values, row) => row === 0 || values.some(value => value !== null) ? values : null);
}
const view = {chosen: data.first, filter: "", column: RANK, direction: 1, rows: 0, passing: data.trials};
const ROWS_AT_ONCE = 200;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function shown(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  const short = Number(value.toPrecision(4));
  return Math.abs(short) < 1e-3 ? short.toExponential() : String(short);
}

// A confirmed configuration is shown where the trial that it repeats is.
const chosenTrial = () => byId.get(byId.get(view.chosen)?.trial ?? view.chosen);

const COMPARISONS = {
  "<=": (a, b) => a <= b, ">=": (a, b) => a >= b, "<": (a, b) => a < b, ">": (a, b) => a > b,
  // A number is equal to the rounded form in which the table shows it.
  "=": (a, b) => a === b || (typeof a === "number" && Number(shown(a)) === b),
  "!=": (a, b) => !COMPARISONS["="](a, b),
};

// Each term is a word that some cell holds, or a comparison such as lr<0.01.
function condition(term) {
  const [, name, operator, wanted] = term.match(/^(.+?)(<=|>=|!=|<|>|=)(.*)$/) ?? [];
  if (!operator) return trial => trial.cells.some(cell => shown(cell).toLowerCase().includes(term));
  const names = data.columns.map(one => one.toLowerCase());
  let column = names.lastIndexOf(name);
  if (column < 0) column = names.findIndex(one => one.includes(name));
  if (column < 0) throw new Error(`No column is called ${name}.`);
  if (wanted === "") return () => true;
  return ({cells: {[column]: cell}}) => {
    if (cell === null) return operator === "!=";
    if (typeof cell === "number") return COMPARISONS[operator](cell, Number(wanted));
    return COMPARISONS[operator](cell.toLowerCase(), wanted);
  };
}

function applyFilter() {
  const terms = view.filter.toLowerCase().replace(/\s*(<=|>=|!=|<|>|=)\s*/g, "$1").split(/\s+/).filter(Boolean);
  let complaint = "";
  try {
    const conditions = terms.map(condition);
    view.passing = data.trials.filter(trial => conditions.every(holds => holds(trial)));
  } catch (error) {
    [complaint, view.passing] = [error.message, []];
  }
  const total = data.trials.length.toLocaleString("en");
  document.getElementById("filter").ariaInvalid = Boolean(complaint);
  document.getElementById("count").textContent =
    complaint || (terms.length ? `${view.passing.length.toLocaleString("en")} of ${total} trials` : `${total} trials`);
}

function sorted() {
  return [...view.passing].sort(({cells: {[view.column]: a}}, {cells: {[view.column]: b}}) => {
    // Empty cells go last in both directions.
    if (a === null || b === null) return (a === null) - (b === null);
    const numeric = typeof a === "number" && typeof b === "number";
    return view.direction * (numeric ? a - b : String(a).localeCompare(String(b), "en", {numeric: true}));
  });
}

function row(trial) {
  const made = element("tr", ...trial.cells.map(cell => element("td", shown(cell))));
  made.dataset.id = trial.id;
  made.tabIndex = 0;
  made.classList.toggle("winner", trial.id === data.winner);
  return made;
}

// Rows are added as they are scrolled to. The winner and the chosen trial are there from the start.
function drawTable(rows = ROWS_AT_ONCE) {
  const trials = sorted(), chosen = chosenTrial();
  const pinned = view.column === RANK && view.direction > 0 ? trials.filter(trial => trial.id === data.winner) : [];
  const listed = trials.filter((trial, place) => (place < rows || trial === chosen) && !pinned.includes(trial));
  view.rows = rows;
  document.querySelector("#trials tbody").replaceChildren(...[...pinned, ...listed].map(row));
  document.querySelectorAll("#trials th").forEach((header, column) => {
    header.ariaSort = column !== view.column ? null : view.direction > 0 ? "ascending" : "descending";
  });
  markRows();
}

function markRows() {
  const ids = [view.chosen, chosenTrial()?.id];
  for (const one of document.querySelectorAll("tr[data-id]")) one.ariaCurrent = ids.includes(one.dataset.id) || null;
}

function revealChosen() {
  const box = document.getElementById("rows"), found = () => box.querySelector("tr[aria-current]");
  if (!found()) drawTable(view.rows);
  const top = found()?.offsetTop;
  if (top < box.scrollTop + 30 || top > box.scrollTop + box.clientHeight - 30) box.scrollTop = top - box.clientHeight / 2;
}
