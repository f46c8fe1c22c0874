"""Collect a trial's output line by line, with the process that wrote each line.

The output goes through sockets, where the kernel names the writer of every byte. So the lines of several ranks
never mix, and only one rank's count, whatever launched them.
"""

import os
import socket
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from trainables.runtime import trial_log
from trainables.scripts.lines import visible

_CREDENTIALS = struct.Struct("iII")
_LONGEST_LINE = 2**20
_TAIL_LINES = 30


class Output:
    def __init__(self, log: Path | None, echo: Sequence[BinaryIO] = ()) -> None:
        """`echo`: where the output and the errors are also shown, as they come."""
        self.log, self.unlogged = log, bytearray()
        self.sockets, self.theirs = map(list, zip(socket.socketpair(), socket.socketpair(), strict=True))
        for ours in self.sockets:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
            ours.setblocking(False)
        self.echo = dict(zip(self.sockets, echo, strict=False))
        self.partial: dict[tuple[socket.socket, int], bytes] = {}
        self.tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self.bytes = 0
        self._reporter: int | None = None
        self._other_ranks: set[int] = set()

    def lines(self, final: bool) -> Iterator[tuple[int, str]]:
        """The lines that have arrived, each with its writer's pid. With `final`, unfinished ones too."""
        for ours in list(self.sockets):
            # Bounded, so that a script that never stops printing cannot keep its slot from answering.
            for _ in range(10**9 if final else 200):
                try:
                    data, extras, *_ = ours.recvmsg(65536, socket.CMSG_SPACE(_CREDENTIALS.size))
                except BlockingIOError:
                    break
                if not data:
                    self.sockets.remove(ours)
                    ours.close()
                    break
                self.bytes += len(data)
                if screen := self.echo.get(ours):
                    with suppress(BrokenPipeError):
                        screen.write(data)
                        screen.flush()
                pid = _CREDENTIALS.unpack(extras[0][2])[0]
                *whole, rest = (self.partial.pop((ours, pid), b"") + data).split(b"\n")
                # A progress bar redraws its line again and again.
                if rest := rest[max(0, rest.rfind(b"\r", 0, -1)) :][-_LONGEST_LINE:]:
                    self.partial[ours, pid] = rest
                yield from ((pid, self._note(line)) for line in whole)
        while final and self.partial:
            (_, pid), rest = self.partial.popitem()
            yield pid, self._note(rest)
        self._write_log()

    def _write_log(self) -> None:
        content, self.unlogged = bytes(self.unlogged), bytearray()
        if self.log:
            trial_log.append(self.log, content)

    def _note(self, raw: bytes) -> str:
        line = raw.decode(errors="replace")
        self.unlogged += raw.rstrip(b"\r").rpartition(b"\r")[2] + b"\n"
        if text := visible(line):
            self.tail.append(text[:500])
        return line

    def counts(self, pid: int) -> bool:
        """Whether this process's reports count: it is the first rank to report, or follows one that has ended."""
        if pid != self._reporter and pid not in self._other_ranks:
            if _rank(pid) or (self._reporter and _alive(self._reporter)):
                self._other_ranks.add(pid)
            else:
                self._reporter = pid
        return pid == self._reporter

    def is_other_rank(self, pid: int) -> bool:
        return pid in self._other_ranks

    def close(self) -> None:
        for one in (*self.sockets, *self.theirs):
            one.close()
        self._write_log()


def _alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def _rank(pid: int) -> int:
    """The rank that a launcher such as torchrun gave the process."""
    with suppress(OSError, ValueError):
        for variable in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
            if variable.startswith((b"RANK=", b"LOCAL_RANK=")):
                return int(variable.partition(b"=")[2])
    return 0
