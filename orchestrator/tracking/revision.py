"""How much of a trial a store holds. It is kept in a tag of the run, so a mirror can start from any state."""

import bisect
import hashlib
from typing import NamedTuple

from trainables.protocol import Epoch


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]


def milliseconds(seconds: float | None) -> int:
    return int((seconds or 0) * 1000)


class Revision(NamedTuple):
    #: The number of epochs stored, and the last one with its time.
    epochs: int = 0
    last_epoch: int = 0
    last_time: int = 0
    #: Changes when the trial's code starts again.
    attempt: str = ""
    #: A digest of each final score, end to end.
    results: str = ""
    #: A digest of the status and the tags. It is empty until the run has been written whole.
    content: str = ""

    def __str__(self) -> str:
        return ":".join(map(str, self))

    @classmethod
    def parse(cls, tag: str) -> Revision:
        try:
            epochs, last_epoch, last_time, attempt, results, content = tag.split(":")
            return cls(int(epochs), int(last_epoch), int(last_time), attempt, results, content)
        except ValueError:
            # Format 1 has a shorter tag. Its points are all sent again, which changes nothing.
            return cls(content=digest(tag) if tag else "")

    def _covered(self, history: list[Epoch]) -> int:
        return bisect.bisect_right(history, self.last_epoch, key=lambda epoch: epoch[0])

    def contradicts(self, history: list[Epoch], attempt: str, results: str) -> bool:
        """Whether the store holds values in place of which the journal has others. Those it has lost may stay."""
        epoch, time, _ = history[covered - 1] if (covered := self._covered(history)) else (-1, 0.0, None)
        retrained = epoch == self.last_epoch and milliseconds(time) != self.last_time
        rescored = not (results.startswith(self.results) or self.results.startswith(results))
        return self.attempt not in ("", attempt) or retrained or rescored

    def lacks(self, history: list[Epoch]) -> list[Epoch]:
        # More early epochs than were stored: a hole in the journal has healed.
        return history if (covered := self._covered(history)) > self.epochs else history[covered:]

    def after(self, history: list[Epoch], attempt: str, results: str, content: str) -> Revision:
        """The revision once what it lacks is stored."""
        covered = self._covered(history)
        epochs = max(self.epochs, covered) + len(history) - covered
        last = (
            (history[-1][0], milliseconds(history[-1][1])) if history[covered:] else (self.last_epoch, self.last_time)
        )
        return Revision(epochs, *last, attempt, max(results, self.results, key=len), content)
