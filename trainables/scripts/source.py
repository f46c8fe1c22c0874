"""What can be learnt from a script's source without running it."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

# Slow to import, and safe to import before a fork.
_PRELOADED = {
    *("torch", "torchvision", "numpy", "scipy", "pandas", "sklearn", "PIL", "timm"),
    *("lightning", "pytorch_lightning", "transformers", "hydra", "omegaconf", "ray"),
}


class Option(NamedTuple):
    """An option that the script declares through argparse or click."""

    #: Empty for a positional argument.
    flag: str
    action: str
    type: str
    takes_many: bool


def find_module(name: str, folders: list[Path]) -> Path | None:
    stems = (folder.joinpath(*name.split(".")) for folder in folders)
    files = (file for stem in stems for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")))
    return next(filter(Path.is_file, files), None)


class Source:
    """Some files of Python, and every module of the user's own in `folders` that they import."""

    def __init__(self, files: list[Path], folders: list[Path]) -> None:
        self.folders = folders
        self.trees: dict[Path, ast.Module] = {}
        waiting = list(files)
        while waiting:
            if (file := waiting.pop(0)) not in self.trees:
                self.trees[file] = _parse(file)
                waiting += self._own_imports(file)

    def _own_imports(self, file: Path) -> Iterator[Path]:
        for node in ast.walk(self.trees[file]):
            relative = isinstance(node, ast.ImportFrom) and node.level
            folders = list(file.parents)[relative - 1 : relative] if relative else self.folders
            for name in _imported(node):
                parts = name.split(".")
                if parts[0] not in ("trainables", "orchestrator"):
                    found = (find_module(".".join(parts[:end]), folders) for end in range(1, len(parts) + 1))
                    yield from filter(None, found)

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return [node for tree in self.trees.values() for node in ast.walk(tree)]

    def imports(self, name: str) -> bool:
        return any(f"{found}.".startswith(f"{name}.") for node in self.nodes for found in _imported(node))

    @property
    def calls_report(self) -> bool:
        named = (node for node in self.nodes if isinstance(node, ast.Attribute) and node.attr == "report")
        return self.imports("trainables.report") or any(ast.unparse(node.value) == "trainables" for node in named)

    def defines_function(self, name: str) -> bool:
        return any(
            isinstance(node, ast.FunctionDef) and node.name == name for node in next(iter(self.trees.values())).body
        )

    def _calls(self, *endings: str) -> list[ast.Call]:
        return [node for node in self.nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(endings)]

    def read_names(self) -> list[str]:
        """The names of files that it reads, where they are written out."""
        calls = self._calls("load", "loadtxt", "genfromtxt", "read_csv", "read_json", "read_parquet")
        calls += [call for call in self._calls("open") if not re.search(r", (mode=)?'[^']*[wax+]", ast.unparse(call))]
        writes = [call for call in self._calls("save", "savez", "to_csv", "open") if call not in calls]
        written = {ast.unparse(part) for call in writes for part in call.args}
        firsts = (call.args[0] for call in calls if call.args and ast.unparse(call.args[0]) not in written)
        return [first.value for first in firsts if isinstance(first, ast.Constant) and isinstance(first.value, str)]

    def hydra_folders(self) -> list[Path]:
        given = (word for call in self._calls("hydra.main") for word in call.keywords if word.arg == "config_path")
        names = [word.value.value for word in given if isinstance(word.value, ast.Constant)]
        return [self.folders[0] / name for name in names if isinstance(name, str) and name not in ("", ".")]

    def preloads(self) -> list[str]:
        """Its imports of large libraries. None, if it sets variables that a library may read as it is imported."""
        if any(map(_sets_variables, self.nodes)):
            return []
        tops = (node for tree in self.trees.values() for node in tree.body if not getattr(node, "level", 0))
        statements = [
            ast.unparse(node)
            for node in tops
            if (libraries := {name.partition(".")[0] for name in _imported(node)})
            and libraries <= _PRELOADED
            and not any(find_module(library, self.folders) for library in libraries)
        ]
        # torch imports this, for over a second, when the first optimiser is made.
        return statements + ["import torch._dynamo"] * self.imports("torch")

    @cached_property
    def options(self) -> dict[str, list[Option]]:
        """By each name that a spec may use for them, with underscores for hyphens."""
        options: dict[str, list[Option]] = {}
        calls = (node for node in self.nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute))
        for call in sorted(calls, key=lambda call: call.lineno):
            if call.func.attr in ("add_argument", "option"):  # type: ignore[attr-defined]
                for name, option in _declared(call):
                    options.setdefault(name, []).append(option)
        return options


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        # It may be written for a newer Python. If it is simply wrong, running it will say so.
        return ast.Module([], [])


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [".".join(filter(None, [node.module, alias.name])) for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _sets_variables(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        return ast.unparse(node.value).endswith("environ")
    writers = "environ.update", "environ.setdefault", "putenv", "load_dotenv", "path.insert"
    return isinstance(node, ast.Call) and ast.unparse(node.func).endswith(writers)


def _declared(call: ast.Call) -> Iterator[tuple[str, Option]]:
    spellings = [part.value for part in call.args if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    given = {word.arg: ast.unparse(word.value).strip("'").rpartition(".")[2] for word in call.keywords}
    action = given.get("action", "store")
    if given.get("is_flag") == "True":
        action = "store_true"
    elif given.get("multiple") == "True":
        action = "append"
    # click writes a pair of switches as --shuffle/--no-shuffle.
    if pair := next((spelling.split("/") for spelling in spellings if "/" in spelling), None):
        for flag, switch in zip(pair, ("store_true", "store_false"), strict=False):
            yield plain(pair[0]), Option(flag.strip(), switch, "", False)
        return
    flags = [spelling for spelling in spellings if spelling.startswith("-")]
    option = Option(max(flags, key=len, default=""), action, given.get("type", ""), given.get("nargs", "?") != "?")
    named = [plain(spelling) for spelling in spellings]
    if "dest" in given and given["dest"] not in named:
        yield plain(given["dest"]), option
    elif action == "store_false" and "dest" in given:
        yield given["dest"], option
        return
    # Under the flag's own name, true means that the flag is given.
    for name in named:
        yield name, option._replace(action="store_true") if action in ("store_false", "store_const") else option


def plain(name: str) -> str:
    return name.strip().lstrip("-").replace("-", "_")
