"""Configurations with their means: the rows of the verdict's table, of `export` and of MLflow's first view."""

import hashlib
import json
from dataclasses import dataclass, field

from orchestrator.search.figures import possible, rounded, rounded_like
from orchestrator.spec.plan import Plan, describe
from orchestrator.store.state import State, Trial
from orchestrator.store.verdict import Candidate, Interval
from trainables.protocol import Epoch, Params

WINNER_THERE = "winner on the same seeds"


@dataclass
class Row:
    params: Params
    seeds: int
    validation: Interval | None
    test: dict[str, Interval] = field(default_factory=dict)
    #: Paired by seed. Its table's `difference` says from what.
    difference: Interval | None = None
    #: For a configuration that was confirmed: winner, control, runner-up or candidate, and the trial that it comes from.
    role: str = ""
    source: str = ""
    #: Where it had fewer seeds than the winner: the winner's validation score on those. Some seeds are easier than others.
    winner_there: float | None = None

    @property
    def winner_there_text(self) -> str:
        return (
            rounded_like(self.winner_there, self.validation)
            if self.validation and self.winner_there is not None
            else ""
        )


@dataclass
class Table:
    plan: Plan
    rows: list[Row]
    #: The heading of the differences, and what they are.
    difference: str = ""
    explanation: str = ""

    def figures(self, every_test: bool = True) -> dict[str, list[Interval | None]]:
        """Each column of means that has any, under its heading."""
        tests = dict.fromkeys(name for row in self.rows for name in row.test)
        columns = {f"validation {self.plan.traits.objective}": [row.validation for row in self.rows]}
        for name in tests if every_test else tests.keys() & {self.plan.objective.test}:
            columns[test_heading(name)] = [row.test.get(name) for row in self.rows]
        columns[self.difference] = [row.difference for row in self.rows]
        return {heading: column for heading, column in columns.items() if any(column)}

    def texts(self, every_test: bool = True) -> dict[str, list[str]]:
        texts = {
            heading: [rounded(found, "+" * (heading == self.difference)) if found else "" for found in column]
            for heading, column in self.figures(every_test).items()
        }
        if any(beside := [row.winner_there_text for row in self.rows]):
            first, *rest = texts.items()
            return dict([first, (WINNER_THERE, beside), *rest])
        return texts

    def cells(self, every_test: bool = True) -> list[list[str]]:
        """The headings, then the rows."""
        columns = {"": [row.role for row in self.rows]} if any(row.role for row in self.rows) else {}
        columns |= self.texts(every_test) | {"seeds": [str(row.seeds) for row in self.rows]}
        columns["configuration"] = [describe(row.params) for row in self.rows]
        return [list(columns), *map(list, zip(*columns.values(), strict=True))]

    @property
    def caption(self) -> str:
        if all(row.seeds < 2 for row in self.rows):
            return "Each score is from one seed, so it has no interval."
        explained = f" {self.explanation}" if any(row.difference for row in self.rows) else ""
        if any(row.winner_there is not None for row in self.rows):
            explained += (
                " Seeds differ in difficulty, so compare a row that has fewer with the winner on the same seeds."
            )
        return f"Means over seeds, with 95% intervals.{explained}"


def test_heading(metric: str) -> str:
    return f"test {metric.removeprefix('test/')}" if metric.startswith("test/") or "test" not in metric else metric


def run_key(params: Params) -> str:
    """Names a confirmed configuration among the MLflow runs, as its id names a trial."""
    return f"candidate-{hashlib.sha256(json.dumps(params, sort_keys=True).encode()).hexdigest()[:12]}"


def is_run_key(key: str) -> bool:
    return key.startswith("candidate-")


def repeats(state: State, rows: list[Row]) -> list[list[Trial]]:
    """The complete confirmations of each row. A race takes its seeds in order, and may not reach all of an earlier one's."""
    plan = state.plan
    found: dict[str, list[Trial]] = {}
    for trial in state.trials.values():
        if trial.kind == "confirm" and trial.state == "complete":
            found.setdefault(plan.identity(trial.params | {"seed": 0}), []).append(trial)
    return [found.get(plan.identity(row.params | {"seed": 0}), [])[: row.seeds] for row in rows]


def mean_history(runs: list[Trial]) -> list[Epoch]:
    """Each metric's mean, at the epochs at which every run has it."""
    histories = [{epoch: metrics for epoch, _, metrics in run.history} for run in runs]
    means = []
    for epoch, time, metrics in runs[0].history if runs else ():
        found = [history.get(epoch, {}) for history in histories]
        shared = (name for name in metrics if all(name in one for one in found))
        means.append((epoch, time, {name: sum(one[name] for one in found) / len(found) for name in shared}))
    return means


def within_bounds(state: State, rows: list[Row]) -> list[Row]:
    objective = state.plan.objective
    highest = max((trial.score or 0.0 for trial in state.trials.values()), default=0.0)
    for row in rows:
        row.validation = row.validation and possible(objective.metric, row.validation, highest)
        row.test = {
            name: possible(name, found, highest if name == objective.test else 0.0)
            for name, found in row.test.items()
            if not name.endswith("_margin")
        }
    return rows


def _lead(difference: Interval | None, sign: int) -> Interval | None:
    if difference is None or sign > 0:
        return difference
    low, high = (None if end is None else -end for end in (difference.high, difference.low))
    return Interval(mean=-difference.mean, low=low, high=high)


def _set_beside_winner(state: State, rows: list[Row]) -> None:
    """The winner is the first row."""
    ours, *theirs = repeats(state, rows)
    scores = {run.params["seed"]: run.score for run in ours if run.score is not None}
    for row, runs in zip(rows[1:], theirs, strict=True):
        shared = [scores[seed] for run in runs if (seed := run.params["seed"]) in scores]
        if row.validation and len(shared) == row.seeds < rows[0].seeds:
            row.winner_there = sum(shared) / len(shared)


def confirmed(state: State) -> Table:
    """The winner, the rivals that it was compared with, then the others by how far they got. Empty with no verdict."""
    plan, verdict = state.plan, state.verdict
    if verdict is None:
        return Table(plan, [])

    def row(one: Candidate, role: str, test: dict[str, Interval], lead: Interval | None = None) -> Row:
        return Row(one.params, one.seeds, one.validation, test, lead, role, one.source)

    rows = [row(verdict.confirmed, "winner", verdict.test)] if verdict.confirmed else []
    for rival in verdict.comparisons:
        role = "control" if rival.control else "runner-up"
        rows.append(row(rival, role, rival.test, _lead(rival.difference, state.sign)))
    listed = [one.params for one in rows]
    others = [one for one in verdict.candidates if one.params not in listed]
    others.sort(key=lambda one: (-one.seeds, -state.sign * one.validation.mean if one.validation else 0))
    rows += [row(one, "control" if one.control else "candidate", {}) for one in others]
    if verdict.confirmed:
        _set_beside_winner(state, rows)
    where = "test" if plan.objective.test else "validation"
    widened = any(one.choices * one.looks > 1 for rival in verdict.comparisons if (one := rival.difference))
    explanation = f"The lead is on {where}, over the seeds that both had"
    explanation += "; its interval is widened for the luck in picking a winner." if widened else "."
    return Table(plan, within_bounds(state, rows), "winner's lead", explanation)
