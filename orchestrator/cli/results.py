"""The commands that show a sweep's results. Each imports what it needs, so that the quick ones stay quick."""

import gc
import json
import sys
from argparse import Namespace

from orchestrator.errors import Refusal
from orchestrator.lifecycle import status as statuses
from orchestrator.search import results
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader


def _read(arguments: Namespace, metrics: bool) -> Reader:
    # The command ends soon, and the collector would go through a large sweep's curves again and again.
    gc.disable()
    return statuses.open_sweep(Folder.open(arguments.dir), metrics)


def best(arguments: Namespace) -> int:
    from orchestrator.outputs import findings

    reader = _read(arguments, metrics=False)
    found, lines = results.best(reader.folder, reader.state), results.sentences(reader.state)
    advice = findings.of(reader)
    if arguments.json:
        empty = {"params": None, "objective": None, "mlflow_run_id": None, "partial": True, "verdict": lines}
        print(json.dumps((found or empty) | {"findings": [one._asdict() for one in advice]}, indent=2))
    else:
        labels = {"mlflow_run_id": "MLflow run", "spec": "Spec", "model": "MLflow model"}
        places = [f"{label}: {found[key]}" for key, label in labels.items() if found and found[key]]
        print(*lines, *(f"- {one}" for one in advice), *places, sep="\n")
    return 0 if found else 1


def report(arguments: Namespace) -> None:
    from orchestrator.outputs.report.build import write_report
    from orchestrator.outputs.study import write_study

    reader = _read(arguments, metrics=True)
    try:
        write_report(reader.folder, reader.state, reader.live())
        write_study(reader.folder.study, reader.state.plan, reader.state)
    except OSError as error:
        raise Refusal(f"cannot write to {reader.folder.path}: {error.strerror}. Copy the folder first") from error
    print(results.wording(reader.state).headline, *results.cautions(reader.state), reader.folder.report, sep="\n")


def export(arguments: Namespace) -> int:
    from orchestrator.outputs import export as exports

    state = statuses.open_sweep(Folder.open(arguments.dir)).state
    # The table alone goes to the output, which may be a file.
    if state.verdict is None:
        print(results.wording(state).headline, file=sys.stderr)
    if not exports.table_of(state).rows:
        return 1
    if arguments.format == "csv":
        sys.stderr.writelines(f"{caution}\n" for caution in results.cautions(state))
    print(exports.export(state, arguments.format), end="")
    return 0


def ui(arguments: Namespace) -> int:
    from orchestrator.tracking.ui import serve

    folders = {folder.path: folder for folder in map(Folder.open, arguments.dirs)}
    return serve(list(map(statuses.open_sweep, folders.values())), arguments.port, not arguments.no_browser)
