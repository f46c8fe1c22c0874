"""The winner's weights as an MLflow model, laid out as MLflow documents a Python function's folder."""

import importlib.metadata
import json
import platform
import shutil

from orchestrator.spec.plan import Plan
from orchestrator.store.checkpoints import latest
from orchestrator.store.folder import Folder
from orchestrator.store.snapshot import copy_code, trainer_code
from orchestrator.store.state import State
from trainables.engine.integrity import verified
from trainables.models import backbone_cache

_NEEDS = ("mlflow", "torch", "torchvision", "pyarrow", "simplejpeg", "cloudpickle")
# It leaves the inputs open: MLflow would enforce one type of them, and the model takes files, images and arrays.
_SIGNATURE = {
    "inputs": None,
    "outputs": json.dumps([{"type": "tensor", "tensor-spec": {"dtype": "float32", "shape": [-1, -1]}}]),
    "params": json.dumps(
        [
            {"name": name, "type": "string", "default": default, "shape": None}
            for name, default in (("output", "embedding"), ("examples", ""))
        ]
    ),
}


def save_model(folder: Folder, plan: Plan, state: State) -> None:
    assert state.verdict
    trial = state.trials[state.verdict.weights]
    weights = latest(folder, trial)
    if weights is None or not weights.exists():
        return
    code = trainer_code(plan, folder, trial.code)
    if code is None:
        # The folder is older than its copies of the user's code, so a model of these weights has the only true one.
        recipe_file = folder.model / "data/winner/recipe.json"
        if recipe_file.exists() and json.loads(recipe_file.read_bytes())["trial"] == trial.id:
            return
        code = trainer_code(plan, folder, plan.code)
    if code is None:
        return
    draft = folder.model.with_name(".model.tmp")
    shutil.rmtree(draft, ignore_errors=True)
    (draft / "data/winner").mkdir(parents=True)
    (draft / "data/winner/weights.pt").write_bytes(verified(weights).getbuffer())
    copy_code(code, draft / "code")
    settings = plan.settings(trial.params | trial.seeds)
    for name, source in backbone_cache.carried(settings).items():
        copy_code(sorted(source.glob("[!.]*")), draft / "data/winner" / name)
    needs = [*_NEEDS, *["timm"] * ({"backbone", "pretrained", "frozen"} <= settings.keys())]
    versions = {name: importlib.metadata.version(name).partition("+")[0] for name in needs}
    python = platform.python_version()
    function = {
        "loader_module": "trainables.pretrained",
        "data": "data/winner",
        "code": "code",
        "env": {"virtualenv": "python_env.yaml"},
        "python_version": python,
    }
    recipe = {
        "task": plan.spec.trainable,
        "trial": trial.id,
        "settings": settings,
        "data": plan.data,
    }
    # JSON is YAML too.
    documents = {
        "MLmodel": {
            "flavors": {"python_function": function},
            "mlflow_version": versions["mlflow"],
            "signature": _SIGNATURE,
        },
        "python_env.yaml": {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]},
        "data/winner/recipe.json": recipe,
    }
    for name, document in documents.items():
        (draft / name).write_text(json.dumps(document, indent=2))
    (draft / "requirements.txt").write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))
    shutil.rmtree(folder.model, ignore_errors=True)
    draft.rename(folder.model)
