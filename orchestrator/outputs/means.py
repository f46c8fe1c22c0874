"""The means of a search that repeats its configurations over seeds."""

from orchestrator.search.intervals import interval
from orchestrator.search.standings import Row, Table, within_bounds
from orchestrator.spec.plan import Plan
from orchestrator.store.state import State, Trial
from trainables.protocol import Params

Runs = dict[int, Trial]


def configurations(plan: Plan, trials: list[Trial]) -> dict[str, Runs]:
    """Complete trials by seed, under the identity of their other settings."""
    groups: dict[str, Runs] = {}
    # A mean over the seeds that survived pruning would be too good. Only a folder of format 1 has any.
    thinned_out = {plan.identity(trial.params | {"seed": 0}) for trial in trials if trial.state == "pruned"}
    for trial in trials:
        if trial.state == "complete" and (identity := plan.identity(trial.params | {"seed": 0})) not in thinned_out:
            groups.setdefault(identity, {})[plan.value(trial.params, "seed")] = trial
    return groups


def shared_params(runs: Runs) -> Params:
    return {name: value for name, value in next(iter(runs.values())).params.items() if name != "seed"}


def across_seeds(state: State) -> Table:
    """Every configuration that the search trained in full, best on validation first."""
    plan = state.plan
    groups = configurations(plan, state.ranked())
    tested = plan.spec.test == "all" and plan.objective.test
    control = plan.controls[0] if plan.controls else None

    def scores(runs: Runs, test: str | None = None) -> dict[int, float]:
        values = {seed: (run.test or {}).get(test) if test else run.score for seed, run in runs.items()}
        return {seed: value for seed, value in values.items() if value is not None}

    rows = []
    for runs in groups.values():
        row = Row(shared_params(runs), len(runs), interval(list(scores(runs).values())))
        # A mean over only the seed that won would be too good.
        if all(run.test is not None for run in runs.values()):
            names = dict.fromkeys(name for run in runs.values() for name in run.test or ())
            row.test = {name: interval(list(scores(runs, name).values())) for name in names}
        baseline = groups.get(plan.identity(row.params | control.settings | {"seed": 0}), {}) if control else {}
        ours, theirs = (scores(one, tested or None) for one in (runs, {} if baseline is runs else baseline))
        if len(differences := [ours[seed] - theirs[seed] for seed in ours if seed in theirs]) > 1:
            row.difference = interval(differences)
        rows.append(row)
    rows.sort(key=lambda row: -state.sign * row.validation.mean if row.validation else 0)
    where = "test" if tested else "validation"
    explanation = f"Differences are from {control.label}, on {where} and paired by seed." if control else ""
    return Table(plan, within_bounds(state, rows), "difference", explanation)
