"""The winner's weights as an MLflow model."""

import importlib.metadata
import json
import shutil
import tempfile
from pathlib import Path

from orchestrator.snapshot import trainer_code
from orchestrator.spec.plan import Plan
from orchestrator.store.checkpoints import latest
from orchestrator.store.folder import Folder
from orchestrator.store.state import State


def save_model(folder: Folder, plan: Plan, state: State) -> None:
    import mlflow.pyfunc

    assert state.verdict
    trial = state.trials[state.verdict["weights"]]
    weights = latest(folder, trial)
    if weights is None or not weights.exists():
        return
    draft = folder.model.with_name(".model.tmp")
    shutil.rmtree(draft, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "winner")
        data.mkdir()
        shutil.copyfile(weights, data / "weights.pt")
        recipe = {
            "task": plan.spec.trainable,
            "trial": trial.id,
            "settings": plan.settings(trial.params),
            "data": plan.data,
        }
        (data / "recipe.json").write_text(json.dumps(recipe))
        requirements = [
            f"{name}=={importlib.metadata.version(name).partition('+')[0]}"
            for name in ("torch", "torchvision", "pyarrow")
        ]
        code = [str(path) for path in trainer_code(plan, folder) if path.exists()]
        mlflow.pyfunc.save_model(str(draft), "trainables.pretrained", str(data), code, pip_requirements=requirements)
    shutil.rmtree(folder.model, ignore_errors=True)
    draft.rename(folder.model)
