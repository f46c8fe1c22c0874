"""The trials as data, from which the page draws its linked charts and its table."""

import itertools
import math
from typing import Any

from orchestrator.search import standings
from orchestrator.search.figures import rounded
from orchestrator.search.results import winner_of
from orchestrator.spec.plan import Plan
from orchestrator.store.state import State, Trial, shown_state
from trainables.protocol import Curves, Epoch

# Okabe and Ito's colours, less the vermilion that marks the winner.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#56b4e9", "#555555", "#b8a800")
LEADERS = 5
# Curves are thinned so that the page stays near this many values. Beyond _MOST_TRIALS, only the table has the rest.
_MOST_VALUES, _MOST_METRICS, _MOST_TRIALS = 600_000, 10, 20_000
_FEWEST_POINTS, _MOST_POINTS = 10, 100


def group_setting(plan: Plan) -> str | None:
    """The setting by which trials are coloured."""
    lists = (name for name, given in plan.spec.space.items() if isinstance(given, list) and name != "seed")
    worded = (name for name in lists if not plan.space.dimensions[name].ordered)
    return plan.traits.group if plan.controls and plan.traits.group else next(worded, None)


def thinned(history: list[Epoch], most: int = _MOST_POINTS) -> list[Epoch]:
    return history if len(history) <= most else [*history[: -1 : math.ceil(len(history) / (most - 1))], history[-1]]


def short(value: float | None) -> float | None:
    """JSON has no NaN."""
    return float(f"{value:.6g}") if value is not None and math.isfinite(value) else None


def _curves(history: list[Epoch], metrics: list[str], most: int) -> str:
    """A line of epochs, then one for each metric. One call formats them several times faster than JSON's numbers."""
    kept = thinned(history, most)
    numbers = [values.get(metric, math.nan) for metric in metrics for _, _, values in kept]
    form = " %d" * len(kept) + f"\n{' %.6g' * len(kept)}" * len(metrics)
    return form % (*(epoch for epoch, _, _ in kept), *numbers)


def _metrics(state: State, extras: list[Curves]) -> list[dict[str, Any]]:
    """Those that are `shared` get a chart of all trials. The others are drawn for the chosen trial only."""
    recorded = dict.fromkeys(
        name for trial in state.search for _, _, metrics in trial.history[:1] + trial.history[-1:] for name in metrics
    )
    theory = [Curves(name, name.removeprefix("theory/").replace("_", " ")) for name in recorded if "theory/" in name]
    shared = [Curves(state.plan.objective.metric, "Learning curves"), *extras, *theory]
    found = {one.metric: one._asdict() | {"shared": True} for one in shared if one.metric in recorded}
    others = [name for name in recorded if name not in found and not name.endswith("_margin")]
    others = others[: max(0, _MOST_METRICS - len(found))]
    return [*found.values(), *(Curves(name, name)._asdict() | {"shared": False} for name in others)]


def _cell(value: Any) -> Any:
    plain = value is None or type(value) is int or (type(value) is float and math.isfinite(value))
    return value if plain else str(value)


def _stands_for(state: State, row: standings.Row) -> str | None:
    """The search trial with this very configuration. A control may only have been derived from its source."""
    plan, source = state.plan, state.trials.get(row.source)
    same = source and plan.identity(source.params | row.params) == plan.identity(source.params)
    return row.source if same else None


def data(state: State, extras: list[Curves], live: bool) -> dict[str, Any]:
    plan, winner, rows = state.plan, winner_of(state), standings.confirmed(state).rows
    trials = sorted(state.search, key=state.merit, reverse=True)[:_MOST_TRIALS]
    metrics, setting = _metrics(state, extras), group_setting(plan)
    names, shown = [one["metric"] for one in metrics], plan.traits.shown_metrics
    points = min(_MOST_POINTS, max(_FEWEST_POINTS, _MOST_VALUES // max(1, len(trials) * len(names))))
    settings = list(dict.fromkeys([*plan.spec.space, *(name for trial in trials for name in trial.params)]))
    tests = [plan.objective.test] if plan.spec.test == "all" and plan.objective.test else []
    ranks = {trial: rank for rank, trial in enumerate(state.ranked(), 1)}
    roles = {_stands_for(state, row): row.role for row in rows}
    roles |= {winner.id: "winner" if state.verdict else "leader"} if winner else {}

    def entry(trial: Trial) -> dict[str, Any]:
        last, role = trial.history[-1][2] if trial.history else {}, roles.get(trial.id)
        cells: list[Any] = [
            ranks.get(trial),
            trial.id,
            role or (None if trial.rival else "shorter"),
            shown_state(trial, live),
        ]
        cells += [trial.objective, *((trial.test or {}).get(name) for name in tests), trial.epoch]
        cells += [*map(last.get, shown), *map(trial.params.get, settings)]
        detailed = role or ranks.get(trial, math.inf) <= LEADERS
        return {
            "id": trial.id,
            "cells": list(map(_cell, cells)),
            "group": str(plan.value(trial.params, setting)) if setting else "trials",
            "curves": _curves(trial.history, names, _MOST_POINTS if detailed else points),
            **({"error": trial.error} if trial.error else {}),
        }

    def candidate(row: standings.Row, runs: list[Trial]) -> dict[str, Any]:
        facts = {"seeds": row.seeds, plan.objective.metric: row.validation and rounded(row.validation)}
        facts |= {name: rounded(found) for name, found in row.test.items()}
        return {
            "id": standings.run_key(row.params),
            "title": f"{row.role.capitalize()}, mean of {row.seeds} fresh seeds",
            "trial": _stands_for(state, row),
            "facts": [[name, _cell(value)] for name, value in (*row.params.items(), *facts.items())],
            "curves": _curves(standings.mean_history(runs), names, _MOST_POINTS),
        }

    entries, candidates = (
        list(map(entry, trials)),
        list(map(candidate, rows, standings.repeats(state, rows), strict=True)),
    )
    choices = plan.spec.space.get(setting or "")
    groups = dict.fromkeys(
        [*map(str, choices if isinstance(choices, list) else ()), *(one["group"] for one in entries)]
    )
    headings = ["rank", "trial", "role", "state", plan.objective.metric, *tests, "epoch", *shown]
    return {
        "columns": [*headings, *settings],
        "firstSetting": len(headings),
        "trials": entries,
        "candidates": candidates,
        "metrics": metrics,
        "colours": list(zip(groups, itertools.cycle(COLOURS))),
        "leaders": LEADERS,
        "sign": state.sign,
        "winner": winner and winner.id,
        "first": candidates[0]["id"] if rows and rows[0].role == "winner" else winner and winner.id,
    }
