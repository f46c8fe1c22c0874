"""The code that a sweep runs, and the snapshot of it that SLURM jobs use."""

import shutil
from pathlib import Path

import trainables
from orchestrator.spec.plan import Plan
from orchestrator.store.folder import Folder

_OURS = Path(__file__).parent
_TRAINABLES = Path(trainables.__file__).parent


def trainer_code(plan: Plan, folder: Folder) -> list[Path]:
    root = folder.code if plan.placement.submitted else Path(plan.import_path or ".")
    return [_TRAINABLES, *(root / Path(name).name for name in plan.own_code)]


def snapshot(plan: Plan, folder: Folder) -> None:
    shutil.rmtree(folder.code, ignore_errors=True)
    folder.code.mkdir()
    for source in (_OURS, _TRAINABLES, *(Path(plan.import_path or ".", name) for name in plan.own_code)):
        if source.is_dir():
            shutil.copytree(source, folder.code / source.name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        else:
            shutil.copyfile(source, folder.code / source.name)
