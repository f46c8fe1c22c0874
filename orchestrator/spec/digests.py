"""A digest of what a file means: comments, formatting and the version of Python do not change it."""

import ast
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

# A larger file is known by its size and the time of its last change, and a folder by this many of its files.
_LARGEST_READ, _MOST_LISTED = 256 * 2**20, 20_000
_SMALL_FOLDER_BYTES = 16 * 2**20


def digest(path: Path) -> str:
    try:
        if path.is_dir():
            return _hashed(repr(_contents(path)).encode())
        status = path.stat()
        return _of_file(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except FileNotFoundError:
        return "missing"
    except PermissionError:
        return "unreadable"


def _hashed(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.lru_cache(4096)
def _of_file(path: Path, size: int, modified: int, _changed: int) -> str:
    if size > _LARGEST_READ or not path.is_file():
        return f"{size} bytes at {modified // 10**9}"
    content = path.read_bytes()
    try:
        if path.suffix == ".py":
            return _hashed(repr(_meaning(ast.parse(content))).encode())
        if path.suffix in (".yaml", ".yml"):
            events = YAML(typ="safe", pure=True).parse(content)
            return _hashed(repr([(type(one).__name__, getattr(one, "value", None)) for one in events]).encode())
    except SyntaxError, ValueError, RecursionError, YAMLError:
        pass
    if path.suffix in (".sh", ".toml", ".gin"):
        lines = (line.strip() for line in content.splitlines())
        content = b"\n".join(line for line in lines if line and not re.match(rb"#(?!!)", line))
    return _hashed(content)


def _meaning(node: object) -> object:
    """`ast.dump` would keep docstrings, and shows the empty fields that each version of Python adds."""
    if isinstance(node, list):
        return [_meaning(part) for part in node if not _is_idle(part)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = ((name, _meaning(value)) for name, value in ast.iter_fields(node))
        return type(node).__name__, [(name, value) for name, value in fields if value not in (None, [])]
    return node


def _is_idle(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _contents(folder: Path) -> list[tuple[str, object]]:
    files = list(itertools.islice(_files(folder), _MOST_LISTED))
    sizes = [file.stat().st_size for file in files]
    marks: list = list(map(digest, files)) if sum(sizes) <= _SMALL_FOLDER_BYTES else sizes
    return [(str(file.relative_to(folder)), mark) for file, mark in zip(files, marks, strict=True)]


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__pycache__")) and not Path(parent, name, "sweep.json").exists()
        )
        yield from (file for name in sorted(names) if name[0] != "." and (file := Path(parent, name)).is_file())
