"""Which files a sweep's results depend on: the user's code, and what it reads."""

import hashlib
import importlib.metadata
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import trainables
from orchestrator.spec.digests import digest
from orchestrator.spec.plan import Plan
from trainables.protocol import Rehearsed, Trainable
from trainables.runtime import ownership
from trainables.scripts.source import Source

CODE = (".py", ".sh", ".yaml", ".yml", ".gin", ".toml")
_MOST_READ = 64
# A setting with such a name says where to write.
_OUTPUT = re.compile(
    r"out(?!er|lier)|log(?!it)|save|result|ckpt|checkpoint|dest|cache|te?mp|stage|resume", re.IGNORECASE
)
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/run/")


def root_of(plan: Plan) -> Path:
    """The folder of the user's main file. Files in it are named from there, so that it may move."""
    files = [Path(word) for word in plan.spec.command or [plan.spec.trainable] if word.endswith((".py", ".sh"))]
    return next((file.parent for file in files if file.is_absolute()), Path(plan.import_path or plan.workdir))


def digests(plan: Plan, files: Iterable[Path]) -> dict[str, str]:
    root = root_of(plan)
    named = {str(file.relative_to(root) if file.is_relative_to(root) else file): file for file in files}
    return {name: digest(named[name]) for name in sorted(named)}


def record(plan: Plan, trainable: Trainable, rehearsed: Rehearsed) -> None:
    """Note the files in the plan."""
    folders = _import_folders(plan)
    scripts = [Path(word) for word in plan.spec.command or () if word.endswith(".sh")]
    # What a shell script runs is known only by name.
    words = (word for script in scripts for word in re.findall(r"[\w./-]+\.py\b", script.read_text(errors="replace")))
    mentioned = [file for word in words for folder in folders if (file := folder / word).is_file()]
    starts = [*trainable.sources, *mentioned, *map(Path, rehearsed.modules)]
    source = Source([file for file in starts if _is_users(file, plan)], folders)
    code = [file for file in source.trees if _is_users(file, plan)]
    inputs = _task_inputs(plan, rehearsed) if plan.traits.kind == "task" else _script_inputs(plan, source)
    plan.sources = digests(plan, map(Path, map(os.path.normpath, [*code, *scripts, *inputs])))
    plan.own_code = sorted({str(_top(file, folders)) for file in code}) if plan.traits.kind == "task" else []
    plan.code = code_version(plan)


def _is_users(file: Path, plan: Plan) -> bool:
    """Of an installed package, only the task's own counts."""
    package = plan.spec.trainable.partition(":")[0].partition(".")[0]
    installed = ":" in plan.spec.trainable and package != "trainables" and package in file.with_suffix("").parts
    return ownership.is_own(file) or installed


def _import_folders(plan: Plan) -> list[Path]:
    searched = [root_of(plan), Path(plan.workdir), *(Path(entry).absolute() for entry in sys.path if entry)]
    return [folder for folder in dict.fromkeys(searched) if ownership.is_own(folder)]


def _top(file: Path, folders: list[Path]) -> Path:
    """The module or the package, in one of `folders`, by which the file is imported."""
    inside = [folder for folder in folders if file.is_relative_to(folder)]
    home = next((folder for folder in inside if file.parent == folder or folder == folders[0]), None)
    home = home or max(inside, key=lambda folder: len(folder.parts), default=None)
    if home:
        return home / file.relative_to(home).parts[0]
    while (file.parent / "__init__.py").exists():
        file = file.parent
    return file


def _named_paths(plan: Plan) -> Iterator[tuple[str, Path]]:
    """Each setting's value that is the name of something on the disk, and not of an output."""
    choices = [(name, value) for name, given in plan.spec.space.items() if isinstance(given, list) for value in given]
    included = [item for point in plan.spec.include for item in point.items()]
    for name, value in [*plan.fixed.items(), *choices, *included]:
        if isinstance(value, str) and value and not _OUTPUT.search(name):
            path = Path(plan.workdir, os.path.expanduser(value))  # noqa: PTH111
            if os.path.exists(path):  # noqa: PTH110
                yield name, path


def _task_inputs(plan: Plan, rehearsed: Rehearsed) -> list[Path]:
    # A task that gives a fingerprint answers for its data itself, which may then move.
    if "fingerprint" in plan.data:
        return [path for name, path in _named_paths(plan) if name == "weights"]
    written = list(map(Path, rehearsed.written))
    named = [path for name, path in _named_paths(plan) if path.is_file() or os.sep in str(plan.fixed.get(name, os.sep))]
    read = [
        Path(file)
        for file in rehearsed.read
        if ownership.is_own(file) and not file.startswith(_SYSTEM) and not re.search(r"/\.|\.pyc?$|\.\w+-info/", file)
    ]
    found = [*named, *[file for file in read if file.is_file()][:_MOST_READ]]
    return [path for path in found if not any(file.is_relative_to(path) for file in written)]


def _script_inputs(plan: Plan, source: Source) -> list[Path]:
    """The files that its settings name, and the configuration that its code or its command does."""
    words = [word.rpartition("=")[2] for word in plan.spec.command or ()] + source.read_names()
    homes = [Path(plan.workdir), root_of(plan)]
    named = [home / word for word in words for home in homes if os.path.isfile(home / word)]  # noqa: PTH113
    configured = [file for folder in source.hydra_folders() for file in sorted(folder.rglob("*.y*ml"))[:_MOST_READ]]
    settings = [path for _, path in _named_paths(plan) if path.is_file()]
    read = [file for file in named if file.suffix in CODE or file.name in map(os.path.basename, source.read_names())]
    return [*settings, *read, *configured]


def code_version(plan: Plan) -> str:
    """The release, a hash of ours and the user's files that also shows uncommitted edits, and the git commit."""
    hashed, ours = hashlib.sha256(json.dumps(plan.sources).encode()), Path(trainables.__file__).parent
    for path in sorted(ours.rglob("*.py")):
        hashed.update(path.read_bytes())
    version = f"{importlib.metadata.version('sweep-orchestrator')}, source {hashed.hexdigest()[:12]}"
    home = root_of(plan) if any(name.endswith(CODE) for name in plan.sources) else ours
    if any((folder / ".git").exists() for folder in (home, *home.parents)) and "site-packages" not in home.parts:
        commit = subprocess.run("git rev-parse HEAD", shell=True, cwd=home, capture_output=True, text=True)
        version += f", commit {commit.stdout.strip()}" if commit.returncode == 0 else ""
    return version


def changed(stored: Plan, plan: Plan) -> list[str]:
    """A file that only one of them has is new to a file that both have, or to the spec."""
    return [name for name, now in plan.sources.items() if stored.sources.get(name, now) != now]
