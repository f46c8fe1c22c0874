// The charts of trials. Each has `draw`, which gives its traces and layout for the present filter and choice.
const [WINNER, CHOSEN, LEADER] = ["#d55e00", "#b5179e", "#1c1c1c"];
const [MOST_POINTS, MOST_CURVES] = [1500, 150];
const colours = new Map(data.colours);
// Plotly reads some HTML in its labels.
const escaped = text => element("p", text).innerHTML;
const quantile = (values, share) => [...values].sort((a, b) => a - b)[Math.round(share * (values.length - 1))];

function plot(box, traces, layout) {
  const usual = {
    margin: {l: 60, r: 10, t: 30, b: 45}, hovermode: "closest", hoverdistance: 30, showlegend: true, uirevision: 1,
    font: {family: "system-ui, sans-serif"}, legend: {orientation: "h", y: 1, yanchor: "bottom"},
  };
  const first = !box.data;
  Plotly.react(box, traces, {...usual, ...layout}, {displayModeBar: false, responsive: true});
  if (first) box.on("plotly_click", ({points}) => choose(points[0].customdata));
}

function axis(title, log, more) {
  const scale = log ? {type: "log", exponentformat: "power", minorloglabels: "none"} : {type: "linear"};
  return {title: {text: escaped(title)}, zeroline: false, automargin: true, ...scale, ...more};
}

function facts(one) {
  if (one.facts) return one.facts;
  const pairs = data.columns.map((name, column) => [name, one.cells[column]]);
  return [...pairs.slice(data.firstSetting), ...pairs.slice(0, data.firstSetting), ["error", one.error ?? null]]
    .filter(([name, value]) => value !== null && value !== one.id);
}

function hover(trial) {
  const settings = data.columns.map((name, column) => [name, trial.cells[column]]).slice(data.firstSetting);
  const lines = settings.filter(([, value]) => value !== null).slice(0, 8).map(([name, value]) => `${name}=${shown(value)}`);
  return [`${trial.id}, ${trial.cells[STATE]} ${shown(trial.cells[SCORE])}`, ...lines].map(escaped).join("<br>");
}

// The best fifth of `most`, and the rest at even steps down the ranking.
function sample(trials, most) {
  const best = most / 5, step = Math.ceil((trials.length - best) / (most - best));
  return trials.length <= most ? trials : trials.filter((_, place) => place < best || place % step === 0);
}

const note = (drawn, all) => drawn.length < all.length ? `Shown: the best and a sample, ${drawn.length} of ${all.length} trials.` : "";

// The worst of the scores and of the estimates share a colour, so that a region of collapse does not flatten the rest.
const scores = data.trials.filter(trial => trial.cells[RANK]).map(trial => trial.cells[SCORE]);
const estimates = data.landscapes.flatMap(({estimate}) => estimate?.z?.flat() ?? []).filter(value => value !== null);
const ends = [[scores, 0.1], [estimates, 0.3]].filter(([values]) => values.length)
  .flatMap(([values, worst]) => (data.sign > 0 ? [worst, 1] : [0, 1 - worst]).map(share => quantile(values, share)));
const shades = {
  colorscale: "Viridis", reversescale: data.sign < 0, colorbar: {thickness: 12, outlinewidth: 0},
  ...(ends.length && {cmin: Math.min(...ends), cmax: Math.max(...ends)}),
};

function landscape({axes, group, estimate, sliced}) {
  const flat = axes.length === 1, columns = axes.map(([name]) => data.columns.lastIndexOf(name));
  const [x, y] = flat ? [columns[0], SCORE] : columns;
  const fits = trial => trial?.cells && (group === null || trial.group === group) && [x, y].every(at => typeof trial.cells[at] === "number")
    && axes.every(([, log], place) => !log || trial.cells[columns[place]] > 0);
  const all = view.passing.filter(fits), drawn = sample(all, MOST_POINTS);
  const within = (...states) => drawn.filter(trial => states.includes(trial.cells[STATE]));
  const points = (name, trials, marker, showlegend = true) => ({
    name, marker, showlegend, mode: "markers", x: trials.map(trial => trial.cells[x]), y: trials.map(trial => trial.cells[y]),
    customdata: trials.map(trial => trial.id), text: trials.map(hover), hoverinfo: "text",
  });
  // The best are drawn last, on top.
  const complete = within("complete").reverse(), ring = {symbol: "circle-open", line: {width: 3}};
  const shade = flat ? {color: "#0072b2"} : {coloraxis: "coloraxis", color: complete.map(trial => trial.cells[SCORE])};
  const traces = [
    points(flat ? "last score before pruning" : "pruned", within("pruned"), {color: "#bbb", size: 5, line: {color: "#555", width: 0.5}}),
    points("diverged or failed", within("diverged", "failed"), {symbol: "x", color: WINNER}),
    points("complete", complete, {size: 9, line: {color: "#fff", width: 1}, ...shade}),
    points(byId.get(data.winner)?.cells?.[ROLE], [byId.get(data.winner)].filter(fits), {...ring, symbol: "star-open", color: WINNER, size: 18}),
    points("chosen", [chosenTrial()].filter(fits), {...ring, color: CHOSEN, size: 24}, false),
  ].filter(trace => trace.x.length);
  const behind = flat ? {name: "estimate", mode: "lines", line: {color: LEADER, width: 1.5}}
    : {type: "contour", coloraxis: "coloraxis", contours: {coloring: "heatmap"}, line: {width: 0.5, color: "rgba(255, 255, 255, 0.5)"}};
  if (estimate) traces.unshift({...estimate, ...behind, hoverinfo: "skip"});
  const layout = {xaxis: axis(...axes[0]), yaxis: flat ? axis(data.columns[SCORE]) : axis(...axes[1])};
  if (!flat) layout.coloraxis = {...shades};
  const held = sliced ? ", with the other settings as in the best trial" : "";
  const remark = estimate ? `The ${flat ? "line" : "background"} is a model's estimate of the mean over seeds${held}. ` : "";
  return {traces, layout, remark: remark + note(drawn, all)};
}

// One trace, broken between trials, draws far faster than one for each.
function lines(name, ones, index, line, opacity = 1) {
  const trace = {name: escaped(name), x: [], y: [], customdata: [], text: [], line, opacity, marker: {color: line.color}};
  for (const {id, title, curves: {0: epochs, [index + 1]: values}} of ones) {
    for (const [place, value] of [...values.entries()].filter(([, one]) => one !== null).concat([[-1, null]])) {
      trace.x.push(epochs[place] ?? null);
      trace.y.push(value);
      trace.customdata.push(id);
      trace.text.push(escaped(title ?? id));
    }
  }
  const mode = ones.some(one => one.curves[0].length > 1) ? "lines" : "markers";
  return {...trace, mode, hovertemplate: "%{text}: %{y:.4g} at epoch %{x}<extra></extra>"};
}

function curveLayout(index, traces) {
  const {metric, reference} = data.metrics[index], values = traces.flatMap(trace => trace.y).filter(value => value !== null);
  const [least, most] = [quantile(values, 0), quantile(values, 1)];
  const log = metric !== data.columns[SCORE] && least >= 0 && most > 30 * least;
  const level = {type: "line", xref: "paper", x0: 0, x1: 1, y0: reference, y1: reference, line: {dash: "dot", width: 1}};
  return {xaxis: axis("epoch"), yaxis: axis(metric, log), shapes: reference === null ? [] : [level]};
}

// The range of these trials' curves after their first fifth, which is where they differ.
function closeUp(ones, index) {
  const values = ones.flatMap(({curves: {[index + 1]: all}}) => all.slice(Math.floor(all.length / 5))).filter(value => value !== null);
  const [least, most] = [quantile(values, 0), quantile(values, 1)], room = (most - least) / 8;
  return room > 0 ? {range: [least - room, most + room]} : {};
}

function curves(index) {
  const has = one => one?.curves[index + 1], all = view.passing.filter(has), drawn = sample(all, MOST_CURVES);
  const leaders = all.slice(0, data.leaders), [winner, chosen] = [data.winner, view.chosen].map(id => [byId.get(id)].filter(has));
  const faint = [...colours].map(([group, color]) => lines(group, drawn.filter(trial => trial.group === group), index, {color, width: 1}, drawn.length < 12 ? 1 : 0.4));
  const traces = [
    ...faint,
    lines(`best ${leaders.length}`, leaders, index, {color: LEADER, width: 1.5}),
    lines(data.first === data.winner ? winner[0]?.cells?.[ROLE] ?? "winner" : "winner's trial", winner, index, {color: WINNER, width: 3}),
    lines("chosen", chosen, index, {color: CHOSEN, width: 3}),
  ].filter(trace => trace.x.length);
  const layout = curveLayout(index, traces), whole = document.getElementById("whole").checked;
  if (data.metrics[index].metric === data.columns[SCORE] && !whole) Object.assign(layout.yaxis, closeUp([...leaders, ...winner, ...chosen], index));
  const remark = (chosen[0]?.title ? `Chosen: ${chosen[0].title.toLowerCase()}. The others are single runs. ` : "") + note(drawn, all);
  return {traces, layout: {...layout, uirevision: `${whole} ${view.chosen}`}, remark};
}

function ownCurve(index) {
  const chosen = byId.get(view.chosen), winner = byId.get(data.first);
  const beside = winner !== chosen && winner?.curves[index + 1] ? [winner] : [];
  const traces = [
    lines(winner?.cells?.[ROLE] ?? "winner's mean", beside, index, {color: WINNER, width: 1, dash: "dot"}),
    {...lines("chosen", [chosen], index, {color: CHOSEN, width: 2}), mode: chosen.curves[0].length > 20 ? "lines" : "lines+markers"},
  ].filter(trace => trace.x.length);
  const layout = {...curveLayout(index, traces), margin: {l: 50, r: 5, t: 5, b: 35}, showlegend: beside.length > 0, uirevision: view.chosen};
  layout.yaxis.title = null;
  return {traces, layout};
}
