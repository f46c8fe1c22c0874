"""For a sweep that repeats configurations over seeds: mean curves and decision boundaries."""

import html

import numpy as np

from orchestrator.outputs.means import configurations, shared_params
from orchestrator.outputs.report.charts import Chart, axes
from orchestrator.outputs.report.trials import thinned
from orchestrator.search.figures import possible
from orchestrator.search.intervals import interval
from orchestrator.spec.plan import Plan, describe
from orchestrator.store.state import State

# More configurations than this are left to the table.
_MOST_DRAWN = 12


def mean_curves(plan: Plan, state: State) -> list[Chart]:
    groups = [runs for runs in configurations(plan, state.search).values() if len(runs) > 1]
    if not 0 < len(groups) <= _MOST_DRAWN:
        return []
    metric, data = plan.objective.metric, []
    highest = max(trial.score or 0.0 for trial in state.search)
    for runs in groups:
        curves = [{epoch: metrics[metric] for epoch, _, metrics in run.history} for run in runs.values()]
        drawn = thinned(next(iter(runs.values())).history)
        epochs = [epoch for epoch, _, _ in drawn if all(epoch in curve for curve in curves)]
        found = [possible(metric, interval([curve[epoch] for curve in curves]), highest) for epoch in epochs]
        bars = {
            "array": [(one.high or 0.0) - one.mean for one in found],
            "arrayminus": [one.mean - (one.low or 0.0) for one in found],
        }
        points = {"x": epochs, "y": [one.mean for one in found], "error_y": bars | {"thickness": 1, "width": 0}}
        data.append({"name": html.escape(describe(shared_params(runs))), "marker": {"size": 4}, **points})
    # Long names take a row of the legend each.
    return [Chart("Means across seeds, with 95% intervals", data, axes("epoch", metric), 320 + 20 * len(data))]


def boundaries(plan: Plan, state: State) -> list[Chart]:
    charts = []
    groups = configurations(plan, [trial for trial in state.trials.values() if trial.picture])
    for runs in groups.values() if len(groups) <= _MOST_DRAWN else ():
        pictures = np.array([[list(map(int, line)) for line in run.picture or []] for run in runs.values()])
        side = np.linspace(-1, 1, 2 * pictures.shape[-1] + 1)[1::2].tolist()
        shares = {"type": "heatmap", "z": pictures.mean(0).round(2).tolist(), "x": side, "y": side}
        colours = {"zmin": 0, "zmax": 1, "colorscale": "RdBu", "colorbar": {"thickness": 12}}
        square = {"constrain": "domain", "showticklabels": False}
        layout = {"xaxis": square, "yaxis": square | {"scaleanchor": "x"}, "showlegend": False}
        title = f"{describe(shared_params(runs))}: share of {len(runs)} seeds that predict class 1"
        charts.append(Chart(title, [shares | colours], layout))
    return charts
