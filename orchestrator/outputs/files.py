"""The files that a sweep leaves besides its tables: best.yaml, the model, the report and the Optuna study."""

import io
import logging
from collections.abc import Callable
from pathlib import Path

from ruamel.yaml import YAML

from orchestrator.outputs.model import save_model
from orchestrator.outputs.report.build import write_report
from orchestrator.outputs.study import write_study
from orchestrator.spec.plan import Plan
from orchestrator.store.folder import Folder
from orchestrator.store.state import State
from trainables.errors import DISK_TROUBLE
from trainables.runtime.files import write_text

log = logging.getLogger(__name__)


def write_outputs(folder: Folder, state: State) -> list[str]:
    """Return a message for each file that could not be made. One that fails holds up no other."""
    plan, problems = state.plan, []
    writers: dict[Path, Callable[[], None]] = {}
    if state.verdict:
        writers[folder.best] = lambda: write_text(folder.best, winner_spec(plan, state))
        writers[folder.model] = lambda: save_model(folder, plan, state)
    writers[folder.study] = lambda: write_study(folder.study, plan, state)
    writers[folder.report] = lambda: write_report(folder, state, live=False)
    for path, write in writers.items():
        try:
            write()
        except Exception as error:
            if isinstance(error, OSError) and error.errno in DISK_TROUBLE:
                raise
            log.exception("cannot write %s", path)
            problems.append(f"{path.name} could not be written ({type(error).__name__}: {error}). The results stand.")
    return problems


def winner_spec(plan: Plan, state: State) -> str:
    """A spec that trains the published weights again."""
    assert state.verdict
    kept = {"command", "arguments", "python", "objective", "seed_as", "epochs_as", "resources", "slurm"}
    extras = plan.spec.model_dump(include=kept, exclude={"slurm": {"profile"}}, exclude_defaults=True)
    extras |= {"import_path": plan.import_path} if plan.import_path else {}
    spec = {} if plan.spec.command else {"trainable": plan.spec.trainable}
    spec["name"] = f"{plan.spec.name[:190]}-best"
    published = state.trials[state.verdict.weights]
    settings = plan.settings(published.params | published.seeds)
    # A command names every searched setting, even one that does not apply to the winner.
    settings = dict.fromkeys(plan.spec.space if plan.spec.command else ()) | settings
    yaml, text = YAML(), io.StringIO()
    yaml.dump(spec | {"trials": 1, "pruner": "none", "settings": settings} | extras, text)
    return text.getvalue()
