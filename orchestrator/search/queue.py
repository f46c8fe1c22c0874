"""Trials that wait for a slot, grouped by which of them can train together."""

from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.store.state import Trial


class Leg(NamedTuple):
    """Trials with the same leg can share a pack."""

    epoch: int
    step: int
    until: int
    test: bool
    shape: str
    #: The largest pack allowed, once a larger one has failed.
    limit: int


@dataclass(eq=False)
class Pack:
    leg: Leg
    trials: list[Trial]


class Queue:
    def __init__(self) -> None:
        self.groups: dict[Leg, list[Trial]] = {}
        self.size = 0

    def put(self, trial: Trial, leg: Leg) -> None:
        self.groups.setdefault(leg, []).append(trial)
        self.size += 1

    def unstarted(self) -> int:
        return sum(len(trials) for leg, trials in self.groups.items() if leg[:2] == (0, 0))

    def take(self, size: int, newest: bool) -> Pack:
        """The trials that are furthest on, so that results come early; or else the least far."""
        leg = (min if newest else max)(self.groups, key=lambda leg: leg[:2])
        size = min(size, leg.limit)
        trials, self.groups[leg] = self.groups[leg][:size], self.groups[leg][size:]
        if not self.groups[leg]:
            del self.groups[leg]
        self.size -= len(trials)
        return Pack(leg, trials)
