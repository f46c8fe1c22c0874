"""A user's script, command or function: which Python runs it, and from which source."""

import os
import re
import shutil
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from trainables.protocol import Kind, Params, Traits
from trainables.scripts.source import Source, find_module

_PYTHON = re.compile(r"python[\d.]*")


class Program:
    """It offers what `protocol.Trainable` asks for, and takes any settings."""

    settings_type = None

    def __init__(self, kind: Kind, name: str, folder: str, command: list[str] | None, python: list[str] | None) -> None:
        """`folder` is where its modules are imported from."""
        self.kind, self.name, self.folder = kind, name, Path(folder)
        self.command = command or ["python", name]
        self.python = python or [sys.executable]
        first, *rest = self.command
        #: Whether the command is `python SCRIPT` or `python -m MODULE`, which a fork of that Python can run.
        self.forks = bool(_PYTHON.fullmatch(Path(first).name) and rest and (rest[0] == "-m" or rest[0].endswith(".py")))
        if self.forks and (os.sep in first or not python) and first not in ("python", "python3"):
            self.python = [first]

    @property
    def search_path(self) -> str:
        """PATH as it would be in that Python's environment, so that `torchrun` is the right one."""
        home = [str(Path(self.python[0]).parent)] if os.sep in self.python[0] else []
        return os.pathsep.join([*home, os.environ.get("PATH", os.defpath)])

    @property
    def uses_its_python(self) -> bool:
        """False for a command that may choose an environment of its own."""
        found = shutil.which(self.command[0], path=self.search_path)
        return (
            self.forks or self.kind == "function" or bool(found and Path(found).parent == Path(self.python[0]).parent)
        )

    @property
    def reports_explicitly(self) -> bool:
        """Whether its printed lines are ignored, since it reports in a surer way."""
        return self.kind == "function" or self.source.calls_report

    @cached_property
    def source(self) -> Source:
        if self.kind == "function":
            modules, files = [self.name.partition(":")[0]], []
        else:
            modules = [after for before, after in zip(self.command, self.command[1:], strict=False) if before == "-m"]
            files = [file for word in self.command if word.endswith(".py") and (file := Path(word)).is_file()]
        found = filter(None, (find_module(module, [self.folder]) for module in modules))
        return Source([*files, *found], [*(file.parent for file in files), self.folder])

    @property
    def sources(self) -> list[Path]:
        return list(self.source.trees)

    def traits(self) -> Traits:
        return Traits(self.kind)

    def inspect(self, settings: Params) -> dict[str, Any]:
        return {}
