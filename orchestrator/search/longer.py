"""Once `epochs` has been raised, the leaders so far are trained to the new length."""

from orchestrator.spec.plan import Plan
from orchestrator.spec.space import holds
from orchestrator.store import events
from orchestrator.store.checkpoints import latest
from orchestrator.store.folder import Folder
from orchestrator.store.state import State, Trial
from trainables.protocol import Params

_LEADERS = 3


def leaders(plan: Plan, state: State) -> list[tuple[Trial, Params]]:
    """Each with its point at the new length. None, if that has been done or `epochs` has not been raised."""
    if any(trial.rival and trial.source for trial in state.search):
        return []
    shorter = [trial for trial in state.search if trial.state == "complete" and not trial.rival]
    shorter.sort(key=state.merit, reverse=True)
    winner = [trial for trial in shorter if state.verdict and trial.id == state.verdict.trial]
    return [
        (trial, plan.completed({name: value for name, value in trial.params.items() if name != "epochs"}))
        for trial in list(dict.fromkeys([*winner, *shorter]))[:_LEADERS]
    ]


def inheritance(plan: Plan, folder: Folder, source: Trial, heir: str) -> list[events.Event]:
    """The source's curve and checkpoint, where training on from them equals training for longer from the start."""
    condition, path = plan.traits.extendable, latest(folder, source)
    # Other code than today's may have saved the weights without the optimiser.
    same_code = source.code.partition(", commit")[0] == plan.code.partition(", commit")[0]
    extendable = condition is not None and holds(condition, plan.settings(source.params)) and not plan.objective.best
    if not (extendable and same_code and path and path.exists() and source.score is not None):
        return []
    scored, saved = (source.epoch, source.score), source.checkpoints[-1]
    return [
        events.Metrics(heir, source.history),
        events.Progress(heir, "pending", scored, False, saved, 0, source.device),
    ]


def saved_as(state: State, trial: Trial) -> str | None:
    """The id under which the trial's checkpoint holds it, if that is its source's."""
    source = state.trials.get(trial.source or "")
    inherited = source and trial.checkpoints and trial.checkpoints[-1] in source.checkpoints
    return trial.source if inherited else None
