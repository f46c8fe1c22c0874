"""What a reader should know about a sweep's results, in words, and the overrides that act on it."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from orchestrator.outputs import widening
from orchestrator.search import standings
from orchestrator.search.results import winner_of
from orchestrator.spec.plan import Plan, describe
from orchestrator.store.journal import Reader
from orchestrator.store.state import State, Trial
from trainables.engine.registry import report_extras
from trainables.protocol import Curves, TrialView, counted

# A trial with more settings than this is named by its id alone.
_MOST_DESCRIBED = 5


class Advice(NamedTuple):
    text: str
    #: To add to the sweep's command, which then continues in the same folder.
    overrides: tuple[str, ...] = ()

    @property
    def pasted(self) -> str:
        return shlex.join(self.overrides)

    def __str__(self) -> str:
        return (
            f"{self.text} To go on, add this to the sweep command:\n    {self.pasted}" if self.overrides else self.text
        )


def keep(reader: Reader) -> None:
    """Leave a copy, which spares the console from reading every curve. `reader` has the metrics."""
    # Nothing depends on the copy, and the report has said what keeps the findings from being made.
    with suppress(Exception):
        reader.folder.findings.write_text(json.dumps([reader.sizes, findings(reader.state)[0]]))


def kept(reader: Reader) -> list[Advice] | None:
    """The copy, if it is true to the journal that `reader` has checked."""
    with suppress(OSError, ValueError):
        sizes, found = json.loads(reader.folder.findings.read_bytes())
        if sizes == reader.sizes and not reader.damage:
            return [Advice(text, tuple(overrides)) for text, overrides in found]
    return None


def of(reader: Reader) -> list[Advice]:
    """For the console, whose own reader has no curves."""
    found = kept(reader)
    return findings(Reader(reader.folder, metrics=True).state)[0] if found is None else found


def lines(reader: Reader) -> list[str]:
    return [f"- {advice}" for advice in of(reader)]


def _view(plan: Plan, trial: Trial) -> TrialView:
    label = f"{trial.id} ({describe(trial.params)})" if len(trial.params) <= _MOST_DESCRIBED else trial.id
    return TrialView(label, plan.settings(trial.params), trial.history)


def _winner_view(state: State, winner: Trial) -> TrialView:
    """A confirmed winner is judged by its means, as the report draws it."""
    rows = standings.confirmed(state).rows[:1] if state.verdict and state.verdict.confirmed else []
    history = standings.mean_history(standings.repeats(state, rows)[0]) if rows else winner.history
    return TrialView("the winner" if state.verdict else "the leader", state.plan.settings(winner.params), history)


def findings(state: State) -> tuple[list[Advice], list[Curves]]:
    """The findings, and the further curves that the trainables ask for."""
    plan, winner = state.plan, winner_of(state)
    views = [_view(plan, trial) for trial in state.search]
    extras, curves = report_extras(views, _winner_view(state, winner) if winner else None)
    settled = {name for extra in extras for name in extra.too_high}
    edges = [
        Advice(text, widening.with_more_trials(state, overrides))
        for name in plan.spec.space
        if winner and name not in settled
        for text, overrides in widening.at_edge(state, winner, name)
    ]
    own = []
    for extra in extras:
        overrides = widening.lowered(state, extra.too_high) + (widening.longer(plan) if extra.too_short else [])
        own.append(Advice(extra.text, widening.with_more_trials(state, overrides)))
    return [*edges, *own, *map(Advice, _casualties(plan, state))], curves


def _casualties(plan: Plan, state: State) -> Iterator[str]:
    if diverged := [_view(plan, trial) for trial in state.search if trial.state == "diverged"]:
        yield f"Training diverged in {counted(diverged)}. Such trials are never ranked."
    if failed := [trial for trial in state.search if trial.state == "failed"]:
        yield f"Training failed in {counted([_view(plan, trial) for trial in failed])}, with {failed[0].error}"
