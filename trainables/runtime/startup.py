"""Settings that each of our processes makes for itself as it starts."""

import gc
import sys
import sysconfig


def collect_seldom() -> None:
    """Importing torch, Ray or MLflow makes millions of lasting objects, which Python would scan again and again."""
    gc.set_threshold(50_000, 20, 20)


def import_from(folder: str) -> None:
    """Search `folder` before all but Python's own modules, which a stray random.py would hide."""
    home = sysconfig.get_path("stdlib")
    standard = [entry for entry in sys.path if entry in (home, f"{home}/lib-dynload")]
    sys.path[:] = dict.fromkeys([*standard, folder, *sys.path])
