"""The commands on a sweep's folder. Each imports what it needs, so that the quick ones stay quick."""

import json
from argparse import Namespace

from orchestrator.cli import text
from orchestrator.errors import Refusal
from orchestrator.lifecycle import status as statuses
from orchestrator.slurm import queue
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader
from trainables.runtime.trial_log import log_path

# Without the driver's copy the findings need every curve, which `status` reads only from a journal of up to this size.
_QUICK_JOURNAL_BYTES = 4 * 2**20


def _open(arguments: Namespace, metrics: bool | str = False) -> Reader:
    return statuses.open_sweep(Folder.open(arguments.dir), metrics)


def status(arguments: Namespace) -> None:
    reader, found = statuses.quick_status(Folder.open(arguments.dir))
    print(json.dumps(found, indent=2) if arguments.json else text.as_text(found))
    if found["state"] == "finished" and not arguments.json:
        from orchestrator.outputs import findings

        if sum(reader.sizes) < _QUICK_JOURNAL_BYTES or findings.kept(reader):
            for line in findings.lines(reader):
                print(line)
        print("`best` gives the winner and the verdict.")


def show(arguments: Namespace) -> None:
    from orchestrator.cli import trial_text
    from orchestrator.lifecycle import trial as trials

    reader = _open(arguments, trials.full_name(arguments.trial))
    found = trials.facts(reader, trials.find(reader.state, arguments.trial))
    print(json.dumps(found, indent=2) if arguments.json else trial_text.as_text(found, reader.state.plan))


def _trial_log(reader: Reader, given: str, lines: int | None) -> None:
    from orchestrator.lifecycle import trial as trials

    trial = trials.find(reader.state, given)
    path = log_path(reader.folder.logs, trial.id)
    printed = queue.tail(path, lines) if path.exists() else ""
    print(printed or f"{trial.id} has printed nothing.")
    if trial.error and trial.error not in printed:
        print(f"It failed: {trial.error}")


def logs(arguments: Namespace) -> None:
    reader = _open(arguments)
    if arguments.trial is not None:
        _trial_log(reader, arguments.trial, arguments.lines)
        return
    for path in sorted(reader.folder.logs.glob("*.log"), key=lambda path: path.stat().st_mtime):
        if end := queue.tail(path, 30 if arguments.lines is None else arguments.lines):
            print(f"==> {path} <==\n{end}\n")
    by_traceback: dict[str, list[str]] = {}
    for trial in reader.state.trials.values():
        if trial.state == "failed":
            by_traceback.setdefault(trial.traceback or trial.error, []).append(trial.id)
    for traceback, trials in by_traceback.items():
        print(f"==> {', '.join(trials)} <==\n{traceback}")


def cancel(arguments: Namespace) -> None:
    from orchestrator.lifecycle import launch
    from orchestrator.lifecycle import trial as trials
    from orchestrator.lifecycle.supervise import set_phase
    from orchestrator.system import processes

    reader = _open(arguments)
    if arguments.trial is not None:
        print(trials.cancel(reader, trials.find(reader.state, arguments.trial)))
        return
    jobs = statuses.jobs_of(reader)
    if not (jobs or reader.live()):
        print("The sweep is not running.")
        return
    # From here on the old driver cannot write, so no job can renew itself or another.
    set_phase(reader, "cancelled" if reader.state.wants_to_run else reader.state.phase, reader.state.reason)
    if jobs:
        statuses.jobs(reader).cancel_all()
    with processes.catching_signals() as signals:
        launch.run_here(reader, signals, lambda: None)
    print("Cancelled. The same sweep command continues it.")


def retry(arguments: Namespace) -> int:
    from orchestrator.cli import follow
    from orchestrator.lifecycle import launch
    from orchestrator.lifecycle import trial as trials

    reader = _open(arguments)
    if arguments.trial is not None:
        trial, plan = trials.find(reader.state, arguments.trial), launch.stored_plan(reader, arguments.local)
        trials.restore(reader, trial)
        return follow.run(plan, reader, arguments.wait)
    if reader.state.phase != "failed" and not any(trial.state == "failed" for trial in reader.state.trials.values()):
        print("No trial has failed.")
        return 0
    return follow.run(launch.stored_plan(reader, arguments.local), reader, arguments.wait, retry=True)


def classify(arguments: Namespace) -> None:
    from orchestrator.cli.classify import classify

    classify(arguments)


def prepare(arguments: Namespace) -> None:
    from orchestrator.cli.prepare import prepare

    prepare(arguments.kind, arguments.source.expanduser(), arguments.out.expanduser(), arguments.size)


def specs(arguments: Namespace) -> None:
    from orchestrator.spec.changes import SHIPPED

    shipped = {str(path.relative_to(SHIPPED).with_suffix("")): path for path in sorted(SHIPPED.rglob("*.yaml"))}
    if arguments.name is None:
        for name, path in shipped.items():
            print(f"{name:28}{path.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
    elif chosen := shipped.get(arguments.name.removesuffix(".yaml")):
        print(chosen.read_text(encoding="utf-8"), end="")
    else:
        raise Refusal(f"no shipped spec is called {arguments.name}: choose from {', '.join(shipped)}")


def schema(arguments: Namespace) -> None:
    from orchestrator.spec.json_schema import json_schema

    print(json.dumps(json_schema(), indent=2, ensure_ascii=False))
