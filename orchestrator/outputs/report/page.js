// Ties the table and the charts together.
const linked = [], waiting = new Set();

function addChart(parent, title, height, draw) {
  const box = element("div"), remark = element("small"), figure = element("figure", element("figcaption", title, remark), box);
  box.className = "chart";
  box.style.height = `${height}px`;
  parent.append(figure);
  return {figure, box, remark, draw};
}

// One chart at a time, those in sight first, so that the page answers while the rest are drawn.
function drawNext() {
  const inSight = ({figure}) => figure.getBoundingClientRect().top < innerHeight && figure.getBoundingClientRect().bottom > 0;
  const chart = [...waiting].find(inSight) ?? [...waiting][0];
  waiting.delete(chart);
  if (waiting.size) setTimeout(drawNext);
  document.body.ariaBusy = waiting.size > 0;
  if (chart.figure.hidden) return;
  const {traces, layout, remark} = chart.draw();
  chart.remark.textContent = remark ?? "";
  plot(chart.box, traces, layout);
}

function redraw(charts) {
  if (!waiting.size && charts.length) setTimeout(drawNext);
  for (const chart of charts) waiting.add(chart);
  document.body.ariaBusy = waiting.size > 0;
}

const panel = document.getElementById("chosen");
const own = data.metrics.map(({metric}, index) => addChart(panel.querySelector("div"), metric, 180, () => ownCurve(index)));

function showChosen() {
  const one = byId.get(view.chosen);
  panel.querySelector("h2").textContent = one ? one.title ?? one.id : "No trial is chosen";
  panel.querySelector("dl").replaceChildren(...(one ? facts(one) : []).flatMap(([name, value]) => [element("dt", name), element("dd", shown(value))]));
  own.forEach(({figure}, index) => figure.hidden = !one?.curves[index + 1]);
  markRows();
  revealChosen();
  redraw([...own, ...linked]);
}

// The address keeps the choice, the filter and the order through a reload.
function remember() {
  const {chosen, filter, column, direction} = view;
  const kept = {...(chosen !== data.first && {chosen}), filter, sort: data.columns[column], direction};
  try {
    history.replaceState(null, "", `#${new URLSearchParams(kept)}`);
  } catch {
    // MLflow shows the report in a frame that has no address.
  }
}

function choose(id) {
  if (!byId.has(id)) return;
  view.chosen = id;
  showChosen();
  remember();
}

const asked = new URLSearchParams(location.hash.slice(1)), filter = document.getElementById("filter");
if (byId.has(asked.get("chosen"))) view.chosen = asked.get("chosen");
view.filter = filter.value = asked.get("filter") ?? "";
view.column = Math.max(RANK, data.columns.indexOf(asked.get("sort")));
view.direction = asked.get("direction") === "-1" ? -1 : 1;

const example = data.columns.findIndex((_, column) => column >= data.firstSetting && typeof data.trials[0]?.cells[column] === "number");
filter.placeholder = `such as: complete${example < 0 ? "" : ` ${data.columns[example]}<${data.trials[0].cells[example].toPrecision(1)}`}`;
filter.addEventListener("input", () => {
  view.filter = filter.value;
  applyFilter();
  drawTable();
  redraw(linked);
  remember();
});
document.getElementById("whole").addEventListener("change", () => redraw(linked));
document.querySelector("#trials thead tr").append(...data.columns.map((name, column) => {
  const header = element("th", element("button", name));
  header.addEventListener("click", () => {
    [view.column, view.direction] = [column, column === view.column ? -view.direction : column === RANK ? 1 : -1];
    drawTable();
    document.getElementById("rows").scrollTop = 0;
    remember();
  });
  return header;
}));
document.getElementById("rows").addEventListener("scroll", ({target: box}) => {
  const nearEnd = box.scrollTop + 2 * box.clientHeight > box.scrollHeight;
  if (nearEnd && view.rows < view.passing.length) drawTable(view.rows + ROWS_AT_ONCE);
});
document.addEventListener("click", ({target}) => choose(target.closest("tr[data-id]")?.dataset.id));
document.addEventListener("keydown", ({key, target}) => key === "Enter" && choose(target.dataset.id));

redraw([...document.querySelectorAll("figure:has(script)")].map(figure => {
  const {data: traces, layout} = JSON.parse(figure.querySelector("script").textContent);
  return {figure, box: figure.querySelector(".chart"), remark: {}, draw: () => ({traces, layout})};
}));
for (const one of data.landscapes) linked.push(addChart(document.getElementById("landscapes"), one.title, 360, () => landscape(one)));
data.metrics.forEach(({title, shared}, index) => {
  if (shared) linked.push(addChart(document.getElementById("curves"), title, 380, () => curves(index)));
});
applyFilter();
drawTable();
showChosen();

// While the sweep runs, the page reloads whenever the reader has left it alone for a while.
if ("live" in document.body.dataset && window === top) {
  let timer;
  const wait = () => {
    clearTimeout(timer);
    timer = setTimeout(() => document.hidden ? wait() : location.reload(), 30000);
  };
  for (const kind of ["pointermove", "keydown", "wheel"]) addEventListener(kind, wait, {passive: true});
  wait();
}
