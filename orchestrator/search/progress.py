"""Turn a slot's report, and the pruner's decisions, into events."""

from orchestrator.spec.plan import Plan
from orchestrator.store import events
from orchestrator.store.events import Checkpoint, Event, TrialState
from orchestrator.store.state import UNFINISHED, Trial
from trainables.protocol import Outcome, Report


def creation(trial: Trial) -> events.Create:
    return events.Create(trial.id, trial.number, trial.kind, trial.params, trial.source, trial.seeds)


def pruning_events(trials: list[Trial]) -> list[Event]:
    ends = (events.Progress(trial.id, "pruned", None, False, None, 0.0, trial.device) for trial in trials)
    return [*ends, *map(creation, trials)]


def _saved(report: Report) -> Checkpoint | None:
    return Checkpoint(report.checkpoint, report.epoch, report.step) if report.checkpoint else None


def test_events(report: Report) -> list[Event]:
    return [events.Test(name, one.test, _saved(report), one.picture) for name, one in report.outcomes.items()]


def at_rung(plan: Plan, trials: list[Trial], report: Report) -> dict[Trial, float]:
    """The trials that have just reached a rung, with their scores there."""
    return {
        trial: scored[1]
        for trial in trials
        if (scored := _scored(report.outcomes[trial.id]))
        and scored[0] == report.epoch
        and report.epoch not in trial.rungs
        and trial.kind != "confirm"
        and report.epoch in plan.rungs(trial.params)
    }


def training_events(trials: list[Trial], report: Report, fates: dict[Trial, TrialState]) -> list[Event]:
    """`fates` has what the pruner makes of each trial that is at a rung."""
    happened: list[Event] = []
    for trial in trials:
        outcome = report.outcomes[trial.id]
        state: TrialState = "diverged" if outcome.diverged else "complete" if outcome.complete else "running"
        if state == "running" and trial.kind == "search":
            state = fates.get(trial, state)
        if outcome.replaces and trial.epoch:
            happened.append(events.Restart(trial.id))
        if outcome.epochs:
            happened.append(events.Metrics(trial.id, outcome.epochs))
        saved, seconds = None if outcome.diverged else _saved(report), round(report.seconds / len(trials), 5)
        happened.append(
            events.Progress(trial.id, state, _scored(outcome), trial in fates, saved, seconds, report.device)
        )
        if outcome.test is not None:
            happened.append(events.Test(trial.id, outcome.test))
        if state not in UNFINISHED:
            happened.append(creation(trial))
    return happened


def _scored(outcome: Outcome) -> tuple[int, float] | None:
    return (outcome.epochs[-1][0], outcome.score) if outcome.epochs and outcome.score is not None else None
