"""The events of which a journal is made, and their form on disk: a line of JSON that ends with its CRC-32."""

import dataclasses
import json
import time
import zlib
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from orchestrator.spec.plan import Plan
from orchestrator.store.migrations import from_format_1
from orchestrator.store.verdict import Verdict
from trainables.protocol import Epoch, Params

SweepState = Literal["queued", "running", "finished", "interrupted", "cancelled", "failed"]
TrialState = Literal["pending", "running", "complete", "pruned", "diverged", "failed", "cancelled"]
TrialKind = Literal["search", "include", "confirm"]
#: Whose fault a failure is. Only the first marks a trial `failed`.
Owner = Literal["trial", "process", "node", "storage", "scheduler"]
_CHECKSUM = b',"crc":"'
_ENDING = len(_CHECKSUM) + len('12345678"}')


class Checkpoint(NamedTuple):
    name: str
    epoch: int
    step: int


@dataclass(frozen=True)
class Holder:
    """The process that answers for a sweep."""

    host: str
    pid: int
    #: Seconds from the boot to its start, which tell it from a later process with the same pid.
    born: float
    #: The tag of the folder's path.
    folder: str


@dataclass
class Event:
    time: float = field(default_factory=time.time, kw_only=True)


@dataclass
class Open(Event):
    """A writer takes over. `sizes` says how many bytes of each earlier file count."""

    generation: int
    sizes: list[int]
    owner: Holder


@dataclass
class Close(Event):
    pass


@dataclass
class Launch(Event):
    """A command starts, resumes or extends the sweep, from the folder at `path`."""

    plan: Plan
    path: str = ""


@dataclass
class Replan(Event):
    """The plan that a driver follows. It also stands in for a `Launch` that was damaged."""

    plan: Plan


@dataclass
class Phase(Event):
    phase: SweepState
    reason: str = ""


@dataclass
class Usage(Event):
    """The totals so far, and the GPU time of each job that has changed."""

    seconds: float
    gpu_seconds: float
    jobs: dict[str, float] = field(default_factory=dict)


@dataclass
class Submit(Event):
    job: str
    role: str


@dataclass
class Incident(Event):
    """A failure that was not a trial's own."""

    owner: Owner
    node: str
    message: str


@dataclass
class Drop(Event):
    """A node gets no more work, until the next `Launch`."""

    node: str
    reason: str


@dataclass
class Conclude(Event):
    verdict: Verdict


@dataclass
class Start(Event):
    trials: list[str]


@dataclass
class Setback(Event):
    """An attempt at these trials ended in a failure, whoever's fault it turns out to be."""

    trials: list[str]
    node: str
    cause: str
    message: str


@dataclass
class TrialEvent(Event):
    trial: str


@dataclass
class Create(TrialEvent):
    """Written again when the trial ends, so that damage to one line cannot lose a trial."""

    number: int
    kind: TrialKind
    params: Params
    source: str | None = None
    #: Settings that give the trial luck of its own. They are no part of its configuration.
    seeds: Params = field(default_factory=dict)


@dataclass
class Discard(TrialEvent):
    """The time ran out before the trial started."""


@dataclass
class Metrics(TrialEvent):
    epochs: list[Epoch]


@dataclass
class Restart(TrialEvent):
    """The trial's code has started again, and the curve that follows replaces the one so far."""


@dataclass
class Progress(TrialEvent):
    state: TrialState
    #: The last whole epoch, and the score there.
    scored: tuple[int, float] | None
    rung: bool
    checkpoint: Checkpoint | None
    seconds: float
    device: str


@dataclass
class Fail(TrialEvent):
    error: str
    traceback: str


@dataclass
class Cancel(TrialEvent):
    """The user has ended the trial."""


@dataclass
class Retry(TrialEvent):
    pass


@dataclass
class Rewind(TrialEvent):
    """The trial's newest checkpoint cannot be used."""


@dataclass
class Test(TrialEvent):
    metrics: dict[str, float] | None
    checkpoint: Checkpoint | None = None
    picture: list[str] | None = None


_OF_SWEEP = Open, Close, Replan, Phase, Usage, Submit, Incident, Drop, Start, Setback
_OF_TRIAL = Create, Discard, Metrics, Restart, Progress, Fail, Cancel, Retry, Rewind, Test
_BY_NAME: dict[str, type[Event]] = {kind.__name__.lower(): kind for kind in (*_OF_SWEEP, *_OF_TRIAL)}
_BY_NAME |= {"plan": Launch, "verdict": Conclude}
_NAMES = {kind: name for name, kind in _BY_NAME.items()}
_READERS: dict[str, Any] = {"plan": Plan.model_validate, "verdict": Verdict.model_validate}


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else dataclasses.asdict(value)


def encode(event: Event) -> bytes:
    body = json.dumps({"event": _NAMES[type(event)], **vars(event)}, separators=(",", ":"), default=_plain).encode()[
        :-1
    ]
    return b'%s%s%08x"}\n' % (body, _CHECKSUM, zlib.crc32(body))


def verify(line: bytes) -> bytes | None:
    """The JSON of a line whose checksum is right, or None for a line of format 1, which has none."""
    if not line[-_ENDING:].startswith(_CHECKSUM):
        return None
    if b"%08x" % zlib.crc32(body := line[:-_ENDING]) != line[-10:-2] or not line.endswith(b'"}'):
        raise ValueError("its checksum is wrong")
    return body + b"}"


def decode(line: bytes) -> Event:
    """`line` comes without its line break. Raise ValueError if it is not as it was written."""
    try:
        fields = json.loads(body) if (body := verify(line)) else from_format_1(json.loads(line))
        kind = _BY_NAME[name := fields.pop("event")]
        if kind is Open:
            fields["owner"] = Holder(**fields["owner"])
        elif kind in (Launch, Replan, Conclude):
            key = "verdict" if name == "verdict" else "plan"
            fields[key] = _READERS[key](fields[key])
        return kind(**fields)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"it is no event: {error!r}") from error
