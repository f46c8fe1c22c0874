"""Tell slots what to run, in the terms of `trainables.protocol`."""

from pathlib import Path

from orchestrator.search.longer import saved_as
from orchestrator.search.planner import Planner
from orchestrator.search.queue import Pack
from orchestrator.spec.plan import Plan
from orchestrator.store.checkpoints import latest
from orchestrator.store.folder import Folder
from orchestrator.store.snapshot import in_snapshot
from trainables.protocol import Assignment, Member, SlotSetup


def _import_path(plan: Plan, folder: Folder) -> str | None:
    own = plan.import_path or (plan.workdir if plan.traits.kind != "task" else None)
    return own and in_snapshot(plan, folder, own)


def slot_setup(plan: Plan, folder: Folder, lease_file: Path | None) -> SlotSetup:
    spec = plan.spec
    return SlotSetup(
        kind=plan.traits.kind,
        name=in_snapshot(plan, folder, spec.trainable),
        objective=plan.objective,
        import_path=_import_path(plan, folder),
        workdir=plan.workdir,
        cpus=plan.placement.slot.cpus,
        gpus=plan.placement.slot.gpus,
        lease_file=lease_file,
        log_folder=folder.logs,
        command=spec.command
        and [in_snapshot(plan, folder, word) if word.endswith((".py", ".sh")) else word for word in spec.command],
        arguments=spec.arguments,
        python=spec.python,
        renames=plan.renames,
    )


def assignment(planner: Planner, pack: Pack, number: int) -> Assignment:
    """`number` is one that this driver has not used."""
    plan, folder, key, first = planner.plan, planner.journal.folder, pack.key, pack.trials[0]
    case = planner.faults.cases.get(first)
    # The second wait is longer, in case the pack is only slow to start.
    waits = 2 if case and case.failure and case.failure.cause == "hung" and not case.witnesses else 1
    return Assignment(
        task=plan.spec.trainable,
        members=[
            Member(
                trial.id,
                plan.settings(trial.params | trial.seeds),
                latest(folder, trial),
                *filter(None, [saved_as(planner.state, trial)]),
            )
            for trial in pack.trials
        ],
        epoch=key.epoch,
        step=key.step,
        until=key.until,
        test=key.test,
        checkpoint_stem=folder.checkpoints / f"{planner.journal.generation}-{number}",
        checkpoint_seconds=plan.spec.checkpoint_every * 60,
        import_path=_import_path(plan, folder),
        objective=plan.objective,
        rungs=planner.rungs(first),
        trial_folder=folder.trial_folders / first.id,
        fresh=case is not None,
        stall_seconds=(plan.spec.checkpoint_every * plan.traits.pauses + plan.spec.stall_timeout) * 60 * waits,
    )
