"""The code that a sweep runs, and the snapshots of it that its trials use."""

import hashlib
import itertools
import os
import shutil
from pathlib import Path

import trainables
from orchestrator.errors import Halt, Refusal
from orchestrator.spec.digests import digest
from orchestrator.spec.plan import Plan
from orchestrator.spec.provenance import CODE, root_of
from orchestrator.store.folder import Folder

_OURS = Path(__file__).parents[1]
_TRAINABLES = Path(trainables.__file__).parent
_CONFIGURATION = (".json", ".cfg", ".ini")
MAX_FILES, _LARGEST_FILE = 20_000, 2**20
# Enough to tell a folder of code from one of data, without listing a million images.
_GLANCE = 200


def take(plan: Plan, folder: Folder, name: str) -> None:
    """Copy the code that the trials will run, so that editing it changes no running sweep, and note where it is."""
    if plan.placement.submitted:
        shutil.rmtree(folder.code, ignore_errors=True)
        copy_code([_OURS, _TRAINABLES], folder.code)
    if plan.traits.kind == "task" and plan.own_code and not (kept := _kept_code(folder, plan.code)).exists():
        draft = kept.with_suffix(".tmp")
        shutil.rmtree(draft, ignore_errors=True)
        folder.snapshots.mkdir(exist_ok=True)
        copy_code([path for name in plan.own_code if (path := root_of(plan) / name).exists()], draft)
        draft.rename(kept)
    if plan.traits.kind != "task" or plan.import_path:
        plan.project, plan.snapshot = str(project_of(plan)), name
        # A script that waits in a queue may read any configuration of its project.
        whole = plan.placement.submitted and plan.traits.kind != "task"
        known = {parent for name in plan.sources if name.endswith(CODE) for parent in (root_of(plan) / name).parents}
        snapshot_project(Path(plan.project), folder.snapshots / name, None if whole else known)


def _kept_code(folder: Folder, version: str) -> Path:
    return folder.snapshots / f"code-{hashlib.sha256(version.encode()).hexdigest()[:12]}"


def trainer_code(plan: Plan, folder: Folder, version: str) -> list[Path] | None:
    """Our trainers, and the user's modules as they were at `version`. None if the folder did not keep them."""
    kept = _kept_code(folder, version)
    if plan.own_code and not kept.exists():
        return None
    return [_TRAINABLES, *(kept.iterdir() if plan.own_code else ())]


def check_unchanged(plan: Plan) -> None:
    """Stop the sweep if a file has changed of which the trials have no copy."""
    root, task = root_of(plan), plan.traits.kind == "task"
    for name, recorded in plan.sources.items():
        path = root / name
        copied = plan.project and path.is_relative_to(root) and name.endswith(".py")
        if not copied and (task or name.endswith(CODE)) and not path.is_dir() and digest(path) != recorded:
            raise Halt(f"{path} has changed while the sweep ran. Undo that, or go on with --keep-results")


def project_of(plan: Plan) -> Path:
    """The folder to copy: the current one if the code is in it, or else the code's own."""
    workdir, own = Path(plan.workdir), root_of(plan)
    return workdir if own.is_relative_to(workdir) and workdir not in (Path.home(), Path("/")) else own


def snapshot_project(source: Path, target: Path, only: set[Path] | None = None) -> None:
    """Copy a project's code and configuration, or `only` that of some folders. All else, such as data, is linked."""
    waiting, copied = [source], 0
    while waiting:
        folder = waiting.pop()
        # Closed to others, since a spec or another configuration file may hold secrets.
        (copy := target / folder.relative_to(source)).mkdir(0o700, parents=True)
        for path in folder.iterdir():
            if _holds_code(path, depth=3) if only is None else path in only:
                waiting.append(path)
            elif path.suffix in CODE + _CONFIGURATION and path.is_file() and path.stat().st_size < _LARGEST_FILE:
                shutil.copy2(path, copy)
                copied += 1
            elif path.name != "__pycache__":
                (copy / path.name).symlink_to(path)
        if copied > MAX_FILES:
            shutil.rmtree(target)
            raise Refusal(
                f"{source} has over {MAX_FILES:,} files of code to copy for the jobs: run from your project's own folder"
            )


def _holds_code(folder: Path, depth: int) -> bool:
    if (
        not depth
        or folder.name.startswith(".")
        or folder.is_symlink()
        or not os.access(folder / ".", os.R_OK | os.X_OK)
    ):
        return False
    if not folder.is_dir() or any((folder / mark).exists() for mark in ("sweep.json", "pyvenv.cfg", "conda-meta")):
        return False
    with os.scandir(folder) as entries:
        glance = [Path(entry) for entry in itertools.islice(entries, _GLANCE)]
    return any(path.suffix in CODE for path in glance) or any(_holds_code(path, depth - 1) for path in glance[:20])


def in_snapshot(plan: Plan, folder: Folder, word: str) -> str:
    """A path inside the project as that of its copy. Anything else is left as it is."""
    if plan.project and plan.snapshot and Path(word).is_relative_to(plan.project):
        return str(folder.snapshots / Path(plan.snapshot).name / Path(word).relative_to(plan.project))
    return word


def copy_code(sources: list[Path], target: Path) -> None:
    target.mkdir()
    for source in sources:
        if source.is_dir():
            shutil.copytree(source, target / source.name, ignore=_not_code)
        else:
            shutil.copyfile(source, target / source.name)


def _not_code(parent: str, names: list[str]) -> list[str]:
    """Caches, hidden files, and any sweep's folder that lies inside a user's package."""
    return [
        name for name in names if name.startswith((".", "__pycache__")) or Path(parent, name, "sweep.json").exists()
    ]
