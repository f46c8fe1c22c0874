"""Names and texts in a form that every MLflow store accepts."""

import functools
import hashlib
import json
import re
from typing import Any

_LONGEST_KEY, _LONGEST_VALUE = 250, 5000
_ALLOWED = re.compile(r"[\w .:-]+")
#: The metrics that rank trials. A user's metric of the same name must not mix with them.
OBJECTIVE, CONFIRMED_OBJECTIVE = "objective", "confirm/objective"
#: Of a confirmed configuration: the ends of its objective's interval, and its number of seeds.
LOW, HIGH, SEEDS = "confirm/low", "confirm/high", "confirm/seeds"


@functools.lru_cache(maxsize=4096)
def key(name: str) -> str:
    """`name` itself if MLflow takes it. It also refuses any name that is not a normalised relative path."""
    plain = all(_ALLOWED.fullmatch(part) and part not in (".", "..") for part in name.split("/"))
    return name if plain and len(name) <= _LONGEST_KEY and not name.startswith("..") else _escaped(name)


@functools.lru_cache(maxsize=4096)
def metric(name: str) -> str:
    return _escaped(name) if name in (OBJECTIVE, CONFIRMED_OBJECTIVE, LOW, HIGH, SEEDS) else key(name)


def _escaped(name: str) -> str:
    """The readable part, then a hash of the whole: names stay distinct, whichever others a sweep has."""
    parts = ("_".join(_ALLOWED.findall(part)).strip(" ._") for part in name.split("/"))
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:6]
    return f"{'/'.join(filter(None, parts))[: _LONGEST_KEY - 7]}_{digest}"


def text(value: Any) -> str:
    written = value if isinstance(value, str) else json.dumps(value)
    # PostgreSQL stores no NUL, and no database stores half of a surrogate pair.
    return written[:_LONGEST_VALUE].replace("\0", "?").encode(errors="replace").decode()


def texts(values: dict[str, Any]) -> dict[str, str]:
    return {key(name): text(value) for name, value in values.items()}
