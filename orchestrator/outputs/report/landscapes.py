"""Which settings the objective is drawn over, and the model's estimate behind the trials."""

from typing import Any

from orchestrator.outputs.report.trials import group_setting, short
from orchestrator.outputs.widening import Span, is_number, span_of
from orchestrator.search.estimates import Estimates
from orchestrator.spec.plan import SEEDS
from orchestrator.store.state import State, Trial

_GRID = 25


def _span(state: State, trials: list[Trial], name: str) -> Span | None:
    """None unless the search varies it. An included point alone does not make an axis."""
    values = (trial.params[name] for trial in trials if is_number(trial.params.get(name)))
    first = next(values, None)
    return span_of(state.plan.spec.space[name]) if any(value != first for value in values) else None


def landscapes(state: State, model: Estimates | None, shares: dict[str, float]) -> list[dict[str, Any]]:
    """For each group, the settings that its task shows; or the two that matter most. Then each other number."""
    plan, setting = state.plan, group_setting(state.plan)
    numeric = [name for name in plan.spec.space if name != "seed" and _span(state, state.search, name)]
    shown = [name for name in plan.traits.shown_settings if name in numeric]
    groups: dict[str, list[Trial]] = {}
    for trial in state.search if shown else ():
        groups.setdefault(str(plan.value(trial.params, setting)) if setting else "trials", []).append(trial)
    charts = [_landscape(state, model, shown[:2], trials, group) for group, trials in sorted(groups.items())]
    if not shown and len(pair := sorted(numeric, key=lambda name: -shares.get(name, 0))[:2]) == 2:
        both = [trial for trial in state.search if all(name in trial.params for name in pair)]
        charts += [chart for chart in [_landscape(state, model, pair, both)] if chart and len(chart["axes"]) == 2]
    charts += [_landscape(state, None, [name], state.search) for name in numeric if name not in shown]
    return sorted(filter(None, charts), key=lambda chart: -len(chart["axes"]))


def _landscape(
    state: State, model: Estimates | None, names: list[str], trials: list[Trial], group: str | None = None
) -> dict[str, Any] | None:
    """With two names the colour is the objective; with one, the height is."""
    spans = {name: span for name in names if (span := _span(state, trials, name))}
    if not spans:
        return None
    title = f"{state.plan.objective.metric} over {' and '.join(spans)}"
    chart: dict[str, Any] = {"axes": [[name, span.log] for name, span in spans.items()], "group": group}
    chart["title"] = f"{group}: {title}" if group and group != "trials" else title
    if model:
        best, drawn = max(trials, key=state.merit), {*spans, *SEEDS, group and group_setting(state.plan)}
        chart["estimate"] = _estimate(state, model, spans, best)
        chart["sliced"] = any(name in best.params and name not in drawn for name in state.plan.spec.space)
    return chart


def _estimate(state: State, model: Estimates, spans: dict[str, Span], best: Trial) -> dict[str, Any]:
    """Any other setting is held where the best of these trials has it."""
    plan, grids = state.plan, []
    for name, span in spans.items():
        dimension = plan.space.dimensions[name]
        # Only values that the space holds, which are the ones that the model knows.
        places = ((place + 0.5) / _GRID for place in range(_GRID))
        ends = () if dimension.size else (span.low, span.high)
        grids.append(sorted({*map(dimension.from_unit, places), *ends}))
    if len(spans) == 1:
        means, _ = model.estimate([best.params | dict.fromkeys(spans, x) for x in grids[0]])
        return {"x": grids[0], "y": list(map(short, means))}
    (first, second), (across, up) = spans, grids
    means, _ = model.estimate([best.params | {first: x, second: y} for y in up for x in across])
    rows = [[short(mean) for mean in row] for row in means.reshape(len(up), len(across))]
    return {"x": across, "y": up, "z": rows}
