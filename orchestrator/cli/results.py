"""The commands that show a sweep's results. Each imports what it needs, so that the quick ones stay quick."""

import json
from argparse import Namespace

from orchestrator.errors import Refusal
from orchestrator.lifecycle import status as statuses
from orchestrator.search import results
from orchestrator.store.folder import Folder


def best(arguments: Namespace) -> int:
    reader = statuses.open_sweep(Folder.open(arguments.dir))
    found = results.best(reader.folder, reader.state)
    lines = results.sentences(reader.state)
    if arguments.json:
        empty = {"params": None, "objective": None, "mlflow_run_id": None, "partial": True, "verdict": lines}
        print(json.dumps(found or empty, indent=2))
    else:
        labels = {"mlflow_run_id": "MLflow run", "spec": "Spec", "model": "MLflow model"}
        print("\n".join(lines + [f"{label}: {found[key]}" for key, label in labels.items() if found and found[key]]))
    return 0 if found else 1


def report(arguments: Namespace) -> None:
    from orchestrator.outputs.report.build import write_report
    from orchestrator.outputs.study import write_study

    reader = statuses.open_sweep(Folder.open(arguments.dir), metrics=True)
    plan = reader.state.plan
    try:
        write_report(reader.folder, plan, reader.state, reader.live())
        write_study(reader.folder.study, plan, reader.state)
    except OSError as error:
        raise Refusal(f"cannot write to {reader.folder.path}: {error.strerror}. Copy the folder first") from error
    print(results.sentences(reader.state)[0], reader.folder.report, sep="\n")


def ui(arguments: Namespace) -> int:
    from orchestrator.tracking.ui import serve

    return serve(statuses.open_sweep(Folder.open(arguments.dirs[0])), arguments.port, not arguments.no_browser)
