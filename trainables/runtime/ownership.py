"""Tell a user's own code from Python's, from installed libraries and from this product."""

import contextlib
import functools
import importlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

_PRODUCT = Path(__file__).parents[2]
_FOREIGN = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    _PRODUCT / "trainables",
    _PRODUCT / "orchestrator",
)


@functools.cache
def is_own(file: str | Path) -> bool:
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return path.is_absolute() and not installed and not any(path.is_relative_to(str(one)) for one in _FOREIGN)


def file_of(module: ModuleType | None) -> str:
    # Some modules import more, or fail, at any attribute that they lack.
    return str(getattr(module, "__dict__", {}).get("__file__") or "")


def own_modules() -> dict[str, ModuleType]:
    """Those that can be imported again: not the program itself, nor a package with compiled parts."""
    files = {name: (module, file_of(module)) for name, module in list(sys.modules.items())}
    own = {name: found for name, found in files.items() if is_own(found[1])}
    fixed = {name.partition(".")[0] for name, (_, file) in own.items() if not file.endswith(".py")}
    fixed |= {"__main__", "__mp_main__"}
    return {name: module for name, (module, _) in own.items() if name.partition(".")[0] not in fixed}


def forget(names: Iterable[str]) -> None:
    """The next import of each of these modules runs it again."""
    for name in names:
        sys.modules.pop(name, None)
    importlib.invalidate_caches()


@contextlib.contextmanager
def fresh_imports() -> Iterator[None]:
    """Import the user's modules anew from their source, then put back the ones that the process had."""
    modules, path, cache = own_modules(), list(sys.path), sys.dont_write_bytecode
    forget(modules)
    # Bytecode is matched to its source by size and by the second, which a quick edit can leave as they were.
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        forget(own_modules())
        sys.modules.update(modules)
        sys.path[:], sys.dont_write_bytecode = path, cache
