"""Turn a class or a function that has no file, as in a notebook, into a module that other processes can import."""

import dataclasses
import hashlib
import inspect
import pickle
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from orchestrator.errors import Refusal
from trainables.runtime import ownership
from trainables.runtime.files import replacing, write_text

MODULE = "interactive_code"
_TEMPLATE = '''"""{name} and what it refers to, as `api.run` was given them."""

import pathlib
import pickle
import sys

sys.path += {folders!r}

{imports}

DIGEST = {digest!r}
{name} = pickle.loads(pathlib.Path(__file__).with_name("object.pickle").read_bytes())
'''
# What Python, dataclasses and abc derive from the rest of a class, or from its place in the notebook.
_DERIVED = ("__", "_abc_", "_repaired")


def name_of(trainable: Any) -> str:
    name = getattr(trainable, "__name__", "")
    return name if name.isidentifier() else "trainable"


def importable(trainable: Any, sweep: Path) -> dict[str, str]:
    """The spec's keys for it. If it cannot be imported by name, it is written into the sweep's folder."""
    name, module = name_of(trainable), sys.modules.get(getattr(trainable, "__module__", ""))
    if module and _has_home(trainable):
        home = _own_folder(module.__name__)
        return {"trainable": f"{module.__name__}:{name}"} | ({"import_path": home} if home else {})
    try:
        content, meaning = cloudpickle.dumps(trainable), _Meaning(trainable)
    except (pickle.PicklingError, TypeError) as error:
        raise Refusal(f"{name} refers to something that cannot be sent to another process: {error}") from error
    digest = meaning.hashed.hexdigest()[:16]
    package = sweep.absolute() / "interactive" / digest / MODULE
    package.mkdir(parents=True, exist_ok=True)
    # Another kernel pickles the same thing to other bytes, which would count as a change.
    if not (package / "object.pickle").exists():
        with replacing(package / "object.pickle") as draft:
            draft.write_bytes(content)
    # Naming its imports lets the user's be tracked as code, and lets large libraries be loaded once for all trials.
    own = {module: home for module in meaning.modules if (home := _own_folder(module))}
    folders = sorted(set(own.values()))
    imports = [*own, *({"torch", "numpy"} & {name.partition(".")[0] for name in meaning.modules})]
    lines = "\n".join(f"import {name}" for name in sorted(imports))
    write_text(package / "__init__.py", _TEMPLATE.format(name=name, folders=folders, imports=lines, digest=digest))
    return {"trainable": f"{MODULE}:{name}", "import_path": str(package.parent)}


def _own_folder(module: str) -> str | None:
    """The folder from which a module of the user's is imported."""
    file = Path(ownership.file_of(sys.modules.get(module)))
    return str(file.parents[module.count(".") + (file.stem == "__init__")]) if ownership.is_own(file) else None


def _has_home(value: Any) -> bool:
    module = getattr(value, "__module__", None) or "__main__"
    return module != "__main__" and getattr(sys.modules.get(module), getattr(value, "__qualname__", ""), None) is value


class _Meaning:
    """A hash that a new kernel, another cell number or a comment does not change, as they do a pickle."""

    def __init__(self, root: Any) -> None:
        self.hashed = hashlib.sha256()
        self.modules: set[str] = set()
        self._seen: dict[int, Any] = {}
        self._add(root)

    def _add(self, value: Any) -> None:
        if isinstance(value, str | bytes | int | float | complex | None):
            self.hashed.update(value if isinstance(value, bytes) else repr(value).encode())
        elif isinstance(value, tuple | frozenset) or id(value) not in self._seen:
            self._seen[id(value)] = value
            self.hashed.update(type(value).__name__.encode())
            for part in self._parts(value):
                self._add(part)

    def _parts(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return [value.__name__]
        if isinstance(value, type | FunctionType) and (_has_home(value) or value.__module__ == "builtins"):
            self.modules.add(value.__module__)
            return [value.__module__, value.__qualname__]
        if isinstance(value, type):
            declared = {
                name: part for name, part in vars(value).items() if not name.startswith(_DERIVED) or _is_written(part)
            }
            fields = [(one.name, one.default_factory) for one in getattr(value, "__dataclass_fields__", {}).values()]
            return [
                value.__name__,
                value.__bases__,
                declared,
                [one for one in fields if one[1] is not dataclasses.MISSING],
            ]
        if isinstance(value, FunctionType):
            codes = [value.__code__]
            for code in codes:
                codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            used = {
                name: value.__globals__[name] for code in codes for name in code.co_names if name in value.__globals__
            }
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, used, cells]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, value.co_consts]
        if isinstance(value, dict):
            return value.items()
        if isinstance(value, list | tuple | set | frozenset):
            return value if isinstance(value, list | tuple) else sorted(value, key=repr)
        if (
            isinstance(value, property | staticmethod | classmethod)
            or hasattr(value, "__wrapped__")
            or hasattr(value, "attrname")
        ):
            return [getattr(value, name, None) for name in ("fget", "__wrapped__", "func")]
        if hasattr(value, "untyped_storage"):
            torch = sys.modules["torch"]
            flat = value.detach().cpu().contiguous().reshape(-1)
            return [str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy().tobytes()]
        reduced = value.__reduce_ex__(4)
        # The first part says how to rebuild it, and the last two are iterators over its items.
        return (
            [reduced] if isinstance(reduced, str) else [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])]
        )


def _is_written(member: Any) -> bool:
    """Whether a special method is the user's, and not one that `dataclass` made."""
    return inspect.isfunction(member) and not inspect.unwrap(member).__code__.co_filename.endswith(
        ("<string>", "dataclasses.py")
    )
