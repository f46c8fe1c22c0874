"""`--one`: a single trial in the foreground, with no Ray and no folder."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from orchestrator.cli.exits import say
from orchestrator.lifecycle.placement import place
from orchestrator.search.assignments import slot_setup
from orchestrator.spec.load import load
from orchestrator.spec.plan import Plan, describe
from orchestrator.store.folder import Folder
from trainables.engine import foreground
from trainables.protocol import Assignment, Member, Outcome, Params


def chosen_point(plan: Plan) -> Params:
    """The first included point. What it leaves open is taken from the middle of the space."""
    given = plan.spec.include[0] if plan.spec.include else {}
    return plan.space.point(lambda name, dimension: given.get(name, dimension.from_unit(0.5))) | given


def run(spec: Path, overrides: Sequence[str]) -> int:
    try:
        # A rehearsal would meet the user's breakpoints in another process.
        _train(load(spec, overrides, rehearse=False))
    except foreground.TrialFailed as failure:
        print(f"The trial failed: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _train(plan: Plan) -> None:
    plan.spec.ray_address = None
    plan.placement = place(plan, local=True)
    point, metric, last = chosen_point(plan), plan.objective.metric, Outcome()
    say(f"{plan.spec.name}: one trial, with {describe(point)}")
    with tempfile.TemporaryDirectory(prefix="one-trial-") as scratch:
        setup = slot_setup(plan, folder := Folder(Path(scratch)), None)
        assignment = Assignment(
            task=plan.spec.trainable,
            members=[Member("trial-0000", plan.settings(point))],
            until=plan.epochs(point) or sys.maxsize,
            checkpoint_stem=folder.path / "checkpoint",
            import_path=setup.import_path,
            objective=plan.objective,
            trial_folder=folder.trial_folders / "trial-0000",
        )
        for last in foreground.train(setup, assignment):
            # Other code has printed its own epochs.
            for epoch, _, metrics in last.epochs if plan.traits.pauses else ():
                say(f"epoch {epoch}: " + " ".join(f"{name}={value:.4g}" for name, value in metrics.items()))
            for checkpoint in folder.path.glob("checkpoint*"):
                checkpoint.unlink()
    if last.diverged:
        raise foreground.TrialFailed("it diverged: its loss or its objective is not finite")
    say(f"The trial is complete after epoch {last.epochs[-1][0]}, with {metric}={last.score}")
