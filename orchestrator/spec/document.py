"""YAML as plain values, with the place that each came from and the mistakes found in it."""

import difflib
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from orchestrator.errors import Refusal

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 32
Key = tuple[str | int, ...]
_COMMAND_LINE = "command line"
_TAG = "tag:yaml.org,2002:"
# An account called 007 or a partition called 1e3 is not a number.
_TEXT_SECTIONS = {("slurm",), ("name",), ("tracking",), ("command",), ("python",), ("objective",)}
#: The keys of one dimension of the space, as opposed to the parts of a dotted name.
DIMENSION_KEYS = ("low", "high", "log", "step", "points", "values", "when")


def nearest(name: object, valid: Iterable[str]) -> str:
    valid = sorted(valid)
    close = difflib.get_close_matches(str(name).lower(), valid, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(valid)}"


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.places: dict[Key, str] = {(): str(path)}
        self.mistakes: list[str] = []
        self._values = 0
        self.root = self.read(path, ())

    def complain(self, key: Key, message: str) -> None:
        place = next(self.places[key[:end]] for end in range(len(key), -1, -1) if key[:end] in self.places)
        self.mistakes.append(f"{place}: {'.'.join(map(str, key))}: {message}")

    def refuse_if_wrong(self) -> None:
        if self.mistakes:
            raise Refusal("\n".join(dict.fromkeys(self.mistakes)))

    def read(self, path: Path, key: Key) -> dict[str, Any]:
        """Read a file of keys that belong under `key`."""
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise Refusal(f"cannot read {path}: {error.strerror}") from error
        if len(content) > MAX_BYTES:
            raise Refusal(f"{path} is over the limit of 1 MB for a spec")
        value = self._parse(content, key, str(path))
        if not isinstance(value, dict):
            raise Refusal(f"{path} should hold keys with values, such as `trainable: xor`")
        return value

    def override(self, assignment: str) -> None:
        """Apply `dotted.key=value`. Fixing a setting stops its search, and searching one frees it."""
        dotted, equals, text = assignment.partition("=")
        key = tuple(dotted.strip().split("."))
        if not equals or not all(key):
            raise Refusal(f"{assignment!r} is not an override: write it like settings.epochs=5")
        self.places = {known: place for known, place in self.places.items() if known[: len(key)] != key}
        self.places[key] = _COMMAND_LINE
        # The shell has done the quoting: only lists, mappings and single words are read as YAML.
        structured = text.startswith(("[", "{", "'", '"')) or re.fullmatch(r"[\w.+-]*", text)
        value = self._parse(text, key, _COMMAND_LINE) if structured else text
        if len(key) > 1 and value is not None and key[0] in ("settings", "space"):
            searched = key[0] == "space"
            parts = tuple(itertools.takewhile(lambda part: not (searched and part in DIMENSION_KEYS), key[2:]))
            _remove(self.root.get("settings" if searched else "space"), (key[1], *parts))
        section, key = self.root, _as_written(self.root, key)
        for name in key[:-1]:
            if not isinstance(word := section.get(name), dict):
                # An option is for the sampler that the spec names.
                section[name] = {"name": word} if key[:-1] == ("sampler",) and word else {}
            section = section[name]
        section[key[-1]] = value

    def from_command_line(self, key: Key) -> bool:
        return any(self.places.get(key[:end]) == _COMMAND_LINE for end in range(1, len(key) + 1))

    def _parse(self, content: bytes | str, key: Key, source: str) -> Any:
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = MAX_DEPTH
        try:
            node = yaml.compose(content)
            return self._plain(yaml, node, key, source) if node else None
        except MaxDepthExceededError as error:
            raise Refusal(f"{source} is over the limit of {MAX_DEPTH} levels of nesting") from error
        except (YAMLError, ValueError) as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or str(error).splitlines()[0]
            if "'\\t'" in problem:
                problem = "a tab is not allowed here: indent with spaces"
            elif "\xa0".encode() in (content if isinstance(content, bytes) else b""):
                problem += ": the file has a no-break space, which should be a plain one"
            elif "unacceptable character" in problem:
                problem += ": save the file as UTF-8"
            raise Refusal(f"{_line(source, mark)}: not valid YAML: {problem}") from error

    def _plain(self, yaml: YAML, node: Node, key: Key, source: str, depth: int = 0) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise Refusal(
                f"{self.places[()]} is over the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels "
                "once its aliases are expanded"
            )
        if isinstance(node, ScalarNode):
            numeric = key[:1] not in _TEXT_SECTIONS and ":" not in node.value
            kinds = ("null", "bool", "int", "float") if numeric else ("null", "bool")
            typed = str(node.tag).removeprefix(_TAG) in kinds
            return yaml.constructor.construct_object(node) if typed else node.value
        if not isinstance(node, MappingNode):
            for index, item in enumerate(node.value):
                self.places[*key, index] = _line(source, item.start_mark)
            return [self._plain(yaml, item, (*key, n), source, depth + 1) for n, item in enumerate(node.value)]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name = str(name_node.value) if isinstance(name_node, ScalarNode) else "?"
            if name_node.tag == f"{_TAG}merge":
                bases = self._plain(yaml, value_node, key, source, depth + 1)
                for base in bases if isinstance(bases, list) else [bases]:
                    if not isinstance(base, dict):
                        raise ValueError("<< takes a mapping")
                    merged = base | merged
                continue
            first = self.places.get((*key, name))
            self.places[*key, name] = _line(source, name_node.start_mark)
            if name in own:
                self.complain((*key, name), f"is given twice, first at {first}: keep one")
            own[name] = self._plain(yaml, value_node, (*key, name), source, depth + 1)
        return merged | own


def _as_written(section: Any, key: tuple[str, ...]) -> tuple[str, ...]:
    """`key`, with parts joined where the file has one dotted name for them."""
    if not (key and isinstance(section, dict)):
        return key
    end = next((end for end in range(len(key), 1, -1) if ".".join(key[:end]) in section), 1)
    name = ".".join(key[:end])
    return name, *_as_written(section.get(name), key[end:])


def _remove(section: Any, key: tuple[str, ...]) -> None:
    if isinstance(section, dict):
        name, *rest = _as_written(section, key)
        if rest:
            _remove(section.get(name), tuple(rest))
        if not rest or section.get(name) == {}:
            section.pop(name, None)


def _line(source: str, mark: Any) -> str:
    return source if mark is None or source == _COMMAND_LINE else f"{source}:{mark.line + 1}"
