"""The commands on a sweep's folder. Each imports what it needs, so that the quick ones stay quick."""

import json
from argparse import Namespace

from orchestrator.cli import text
from orchestrator.errors import Refusal
from orchestrator.lifecycle import status as statuses
from orchestrator.slurm import queue
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader


def _open(arguments: Namespace, metrics: bool = False) -> Reader:
    return statuses.open_sweep(Folder.open(arguments.dir), metrics)


def status(arguments: Namespace) -> None:
    reader = _open(arguments)
    found = statuses.status(reader, statuses.known_jobs(reader))
    print(json.dumps(found, indent=2) if arguments.json else text.as_text(found))


def logs(arguments: Namespace) -> None:
    reader = _open(arguments)
    for path in sorted(reader.folder.logs.glob("*.log"), key=lambda path: path.stat().st_mtime):
        if end := queue.tail(path, arguments.lines):
            print(f"==> {path} <==\n{end}\n")
    by_traceback: dict[str, list[str]] = {}
    for trial in reader.state.trials.values():
        if trial.state == "failed":
            by_traceback.setdefault(trial.traceback or trial.error, []).append(trial.id)
    for traceback, trials in by_traceback.items():
        print(f"==> {', '.join(trials)} <==\n{traceback}")


def cancel(arguments: Namespace) -> None:
    from orchestrator.lifecycle import launch
    from orchestrator.lifecycle.supervise import set_phase
    from orchestrator.system import processes

    reader = _open(arguments)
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

    reader = _open(arguments)
    if reader.state.phase != "failed" and not any(trial.state == "failed" for trial in reader.state.trials.values()):
        print("No trial has failed.")
        return 0
    return follow.run(launch.stored_plan(reader, arguments.local), reader, arguments.wait, retry=True)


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
