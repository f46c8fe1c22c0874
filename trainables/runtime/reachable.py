"""The state that an object can reach: its attributes, its class's, and the globals of the user's own code."""

import functools
import gc
import itertools
import logging
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from trainables.runtime import seeds
from trainables.runtime.ownership import file_of, is_own

# A list of a million examples is judged by its length and its first entries.
_ENTRIES, _MOST_OBJECTS, _SAMPLE = 200, 50_000, 64
_SCALARS = (str, bytes, int, float, complex, type(None), np.generic)
_CACHED_FUNCTION = type(functools.cache(len))
# What Python and torch note for themselves.
_BOOKKEEPING = ("__", "_abc_", "training", "held_generators")


def walk(name: str, root: Any, skipped: tuple[type, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each value that `root` leads to, with the way to it, the nearest first."""
    waiting = deque([(name, root)])
    seen: dict[int, Any] = {}
    while waiting and len(seen) < _MOST_OBJECTS:
        path, value = waiting.popleft()
        if isinstance(value, (logging.Logger, *skipped)):
            continue
        yield path, value
        if not isinstance(value, _SCALARS) and id(value) not in seen:
            seen[id(value)] = value
            waiting.extend(_parts(path, value))


def generators(root: Any, skipped: tuple[type, ...] = ()) -> seeds.Held:
    return {path: value for path, value in walk("self", root, skipped) if isinstance(value, seeds.GENERATORS)}


def mark(value: Any) -> object:
    """Something that differs once the value has been replaced, or changed in place."""
    if isinstance(value, _SCALARS):
        return repr(value)[:200]
    if isinstance(value, torch.Tensor):
        # A fused optimiser, or a write through `.data`, leaves the version as it was.
        learns = isinstance(value, torch.nn.Parameter) and not torch.nn.parameter.is_lazy(value)
        return id(value), value.is_inference() or value._version, learns and repr(value.detach().sum().item())
    if isinstance(value, np.ndarray):
        return id(value), value.flat[:: max(1, value.size // _SAMPLE)].tobytes()
    return id(value), len(value) if isinstance(value, list | dict | set | deque) else None


def _is_own(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    # A class that was defined in a notebook has no module here.
    return kind.__module__ == "__main__" or is_own(file_of(module))


def _attributes(path: str, value: Any) -> list[tuple[str, Any]]:
    found = getattr(value, "__dict__", {}).items()
    return [(f"{path}.{name}", part) for name, part in found if not str(name).startswith(_BOOKKEEPING)]


def _parts(path: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, (torch.Tensor, np.ndarray, *seeds.GENERATORS)):
        return []
    if isinstance(value, ModuleType):
        return _attributes(value.__name__, value) if is_own(file_of(value)) else []
    if isinstance(value, type):
        return [part for base in value.__mro__ if _is_own(base) for part in _attributes(base.__name__, base)]
    if isinstance(value, FunctionType):
        return _reached_by(value)
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [(path, value.__func__)]
    if isinstance(value, property):
        return [(path, value.fget)]
    if isinstance(value, _CACHED_FUNCTION):
        own = is_own(getattr(getattr(value.__wrapped__, "__code__", None), "co_filename", ""))
        kept = gc.get_referents(value) if own else []
        return [(f"{path}()[{index}]", part) for index, part in enumerate(kept)]
    entries: list[tuple[str, Any]] = []
    if isinstance(value, dict):
        entries = [(f"{path}[{str(key)[:40]!r}]", part) for key, part in itertools.islice(value.items(), _ENTRIES)]
    elif isinstance(value, list | tuple | deque):
        entries = [(f"{path}[{index}]", part) for index, part in enumerate(itertools.islice(value, _ENTRIES))]
    kind = type(value)
    return entries + _attributes(path, value) + ([(kind.__name__, kind)] if _is_own(kind) else [])


def _reached_by(function: FunctionType) -> list[tuple[str, Any]]:
    """The globals that a function of the user's names, and what its closure and its defaults hold."""
    name, scope = function.__qualname__, function.__globals__
    found = [(f"{name}.{part}", value) for part, value in vars(function).items() if part == "__wrapped__"]
    if not (scope.get("__name__") == "__main__" or is_own(scope.get("__file__") or "")):
        return found
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if hasattr(constant, "co_names")]
    names = dict.fromkeys(name for code in codes for name in code.co_names)
    found += [(f"{scope['__name__']}.{name}", scope[name]) for name in names if name in scope]
    held = [part for cell in function.__closure__ or () for part in gc.get_referents(cell)]
    held += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return found + [(f"{name}'s variable {index}", part) for index, part in enumerate(held)]
