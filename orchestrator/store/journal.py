"""The journal: lines of JSON, in one file for each writer that the sweep has had.

A writer takes over by creating the next file. Its first line says how many bytes of each earlier file
count. So a line cut short by a kill is never continued, and whatever a stale writer appends is ignored.
A damaged line is named and passed over. It stays in its file, and every line after it still counts.
"""

import os
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from orchestrator.store import events
from orchestrator.store.events import Event, Holder
from orchestrator.store.folder import Folder
from orchestrator.store.state import State
from trainables.runtime.files import write_new

HEARTBEAT_SECONDS = 5
_SILENCE_SECONDS = 60
_METRICS = (b'{"event":"metrics"',)
_OF_TRIALS = (*_METRICS, *(b'{"event":"%s"' % name for name in (b"progress", b"create", b"start", b"test", b"discard")))


class Superseded(Exception):
    """Another writer has taken the sweep over."""


def _segment(folder: Folder, generation: int) -> Path:
    return folder.journal / f"{generation:06}.jsonl"


def identify(folder: Folder, pid: int | None = None) -> Holder:
    """Who answers for the sweep: this process, or the one that restarts it."""
    process = psutil.Process(pid)
    return Holder(socket.gethostname(), process.pid, process.create_time() - psutil.boot_time(), folder.tag)


class Damage(NamedTuple):
    path: Path
    offset: int
    length: int
    #: The bytes as they were read, or nothing where they are missing.
    content: bytes = b""

    def __str__(self) -> str:
        return f"{self.path} is {'damaged' if self.content else 'missing'} for {self.length:,} bytes from byte {self.offset:,}"

    def has_healed(self) -> bool:
        """NFS can show a reader zeros, or a short file, where another node's write has yet to arrive."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self.offset)
            found = file.read(self.length)
            return len(found) == self.length and found != self.content
        return False


class Reader:
    """Follows a journal. Metrics are most of its bytes, and are only checked unless they are asked for."""

    def __init__(self, folder: Folder, metrics: bool | str = False, trials: bool = True) -> None:
        """`metrics` may name the one trial whose metrics are wanted. Without `trials`, their lines too are only checked."""
        self._skipped = _METRICS if trials else _OF_TRIALS
        self.folder = folder
        self.metrics = metrics is True
        self._wanted = f'"trial":"{metrics}"'.encode() if isinstance(metrics, str) else None
        self._reset()
        self.refresh()

    def _reset(self) -> None:
        self.state = State()
        self.sizes: list[int] = []
        self.damage: list[Damage] = []

    def refresh(self) -> State:
        """Read what is new. After a takeover `state` may be a new object."""
        if any(damage.has_healed() for damage in self.damage):
            self._reset()
        newest = max((int(path.stem) for path in self.folder.journal.glob("[0-9]*.jsonl")), default=0)
        if newest > len(self.sizes):
            counted = self._counted(newest)
            if any(ours > theirs for ours, theirs in zip(self.sizes, counted, strict=False)):
                self._reset()
            first = max(1, len(self.sizes))
            self.sizes += [0] * (newest - len(self.sizes))
            for generation in range(first, newest):
                self.read(generation, counted[generation - 1])
        if newest:
            self.read(newest)
            # Its opening line may be the damaged one.
            self.state.generation = newest
        return self.state

    def _counted(self, generation: int) -> list[int]:
        """How many bytes count of each file before this one."""
        with suppress(ValueError, FileNotFoundError), _segment(self.folder, generation).open("rb") as file:
            if isinstance(opening := events.decode(file.readline().removesuffix(b"\n")), events.Open):
                return opening.sizes
        # With no opening line to go by, every whole line before it counts.
        if generation == 1:
            return []
        previous = _segment(self.folder, generation - 1)
        return [*self._counted(generation - 1), previous.read_bytes().rfind(b"\n") + 1 if previous.exists() else 0]

    def read(self, generation: int, limit: int | None = None) -> None:
        path, offset = _segment(self.folder, generation), self.sizes[generation - 1]
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(offset)
            for whole in file:
                line = whole if limit is None else whole[: limit - offset]
                if not line or (limit is None and not line.endswith(b"\n")):
                    break
                if not self._apply(line.removesuffix(b"\n")):
                    self.damage.append(Damage(path, offset, len(line), line))
                    # Zeros that cover a line break leave a whole line on either side of them.
                    for piece in filter(None, line.removesuffix(b"\n").split(b"\0")) if b"\0" in line else ():
                        self._apply(piece)
                offset += len(line)
        if limit is not None and offset < limit:
            self.damage.append(Damage(path, offset, limit - offset))
        self.sizes[generation - 1] = limit or offset

    def _apply(self, line: bytes) -> bool:
        try:
            wanted = self.metrics or (self._wanted and self._wanted in line)
            if wanted or not line.startswith(self._skipped) or not events.verify(line):
                self.state.apply(events.decode(line))
        except ValueError:
            return False
        return True

    def live(self) -> bool:
        """Whether the last writer is still at work."""
        owner = self.state.owner
        if self.state.closed or owner is None or owner.folder != self.folder.tag:
            return False
        if owner.host != socket.gethostname():
            return time.time() - _segment(self.folder, len(self.sizes)).stat().st_mtime < _SILENCE_SECONDS
        try:
            same = abs(identify(self.folder, owner.pid).born - owner.born) < 1
            return same and psutil.Process(owner.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


class Writer:
    """Takes over from exactly what `reader` has seen, or raises Superseded."""

    def __init__(self, reader: Reader, owner: Holder) -> None:
        self.folder, self.state = reader.folder, reader.state
        self.reader = reader
        self.generation = len(reader.sizes) + 1
        self.path = _segment(self.folder, self.generation)
        self.folder.upgrade()
        if not write_new(self.path, events.encode(events.Open(self.generation, reader.sizes, owner)).decode()):
            raise Superseded
        reader.sizes.append(0)
        reader.read(self.generation)
        self._broken = False

    def check(self) -> None:
        if _segment(self.folder, self.generation + 1).exists():
            raise Superseded

    def beat(self) -> None:
        os.utime(self.path)

    def record(self, *happened: Event) -> None:
        self.record_all(happened)

    def record_all(self, happened: Iterable[Event]) -> None:
        """Make events durable, then apply them."""
        self.check()
        if self._broken:
            raise OSError(f"{self.path} ends in half a line")
        if not (lines := b"".join(map(events.encode, happened))):
            return
        self._broken = True
        with self.path.open("ab") as file:
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
        self._broken = False
        # Reading it back makes the state exactly what any later reader will see.
        self.reader.read(self.generation)
