"""What a plan will train, and when: the real planner, run on made-up curves and a simulated clock."""

import heapq
import itertools
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from orchestrator.search.assignments import assignment
from orchestrator.search.made_up import MadeUpCurves
from orchestrator.search.planner import Planner
from orchestrator.search.queue import Pack
from orchestrator.spec.plan import Plan
from orchestrator.store import events
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader, Writer, identify
from trainables.protocol import Assignment, Outcome, Params, Place, Report

# The planner checks that the winner's checkpoint is a whole archive.
_EMPTY_ARCHIVE = b"PK\5\6" + bytes(18)
_EPOCHS_IN_REPORT = 30


class Costs(Protocol):
    #: The epochs of a trial that ends by itself.
    length: int | None

    def loading(self, first: bool) -> float:
        """Seconds for a slot's first pack, or for one with other data or another model than its last."""

    def seconds(self, part: str, members: int) -> float:
        """For a pack's "start", "epoch" or "test"."""

    def saved(self, final: bool) -> float:
        """Bytes for each trial."""


class Stint(NamedTuple):
    """A stretch of a slot's work."""

    slot: int
    start: float
    end: float
    #: "search", "confirm" or "test".
    stage: str
    members: int
    #: Summed over the members.
    epochs: int


@dataclass
class Forecast:
    stints: list[Stint] = field(default_factory=list)
    trials: int = 0
    confirmations: int = 0
    #: Bytes of checkpoints at their most, and at the end.
    peak: float = 0.0
    kept: float = 0.0
    #: The CPU seconds that the planner took, which a driver will take too.
    planning: float = 0.0


def revised(plan: Plan, **changes: object) -> Plan:
    """A copy with these keys of the spec changed, which has none of the original's cached properties."""
    fields = {name: getattr(plan, name) for name in Plan.model_fields}
    fields["spec"] = plan.spec.model_copy(update=changes)
    return Plan(**fields)


def forecast(plan: Plan, costs: Costs, curves: MadeUpCurves) -> Forecast:
    with tempfile.TemporaryDirectory(prefix="forecast-") as scratch:
        (folder := Folder(Path(scratch))).create()
        journal = Writer(Reader(folder, metrics=True), identify(folder))
        journal.record(events.Launch(plan), events.Replan(plan))
        started, found = time.thread_time(), _Simulation(Planner(plan, journal), costs, curves).run()
        found.planning = time.thread_time() - started
        return found


class _Simulation:
    def __init__(self, planner: Planner, costs: Costs, curves: MadeUpCurves) -> None:
        self.planner, self.plan, self.costs, self.curves = planner, planner.plan, costs, curves
        self.slots = max(1, self.plan.placement.slots)
        self.found, self.numbers = Forecast(), itertools.count()
        self.signatures: dict[int, str] = {}
        self.sizes: dict[Path, float] = {}
        #: When each busy slot reports next.
        self.due: list[tuple[float, int, Pack, Report, Iterator[tuple[float, int, Report]]]] = []

    def run(self) -> Forecast:
        planner, idle, now = self.planner, list(range(self.slots)), 0.0
        while not planner.concluded:
            while idle and (pack := planner.next_pack(self.slots, Place("node", str(idle[0])))):
                slot = heapq.heappop(idle)
                self._go_on(slot, now, pack, self._reports(slot, pack))
            if not self.due:
                break
            now, slot, pack, report, rest = heapq.heappop(self.due)
            planner.state.seconds = now
            self._save(report, pack.key.test)
            if planner.report(pack, report):
                heapq.heappush(idle, slot)
            else:
                self._go_on(slot, now, pack, rest)
        self.found.trials = len(planner.state.search)
        self.found.confirmations = len(planner.state.trials) - self.found.trials
        self.found.kept = self._on_disk()
        return self.found

    def _go_on(self, slot: int, now: float, pack: Pack, reports: Iterator[tuple[float, int, Report]]) -> None:
        seconds, epochs, report = next(reports)
        stage = "test" if pack.key.test else "confirm" if pack.trials[0].kind == "confirm" else "search"
        self.found.stints.append(Stint(slot, now, now + seconds, stage, len(pack.trials), epochs * len(pack.trials)))
        heapq.heappush(self.due, (now + seconds, slot, pack, report, reports))

    def _save(self, report: Report, test: bool) -> None:
        if self.plan.traits.pauses:
            path = self.planner.journal.folder.checkpoints / f"{next(self.numbers)}.pt"
            path.write_bytes(_EMPTY_ARCHIVE)
            final = test or all(outcome.complete for outcome in report.outcomes.values())
            report.checkpoint, self.sizes[path] = path.name, len(report.outcomes) * self.costs.saved(final)
            self.found.peak = max(self.found.peak, self._on_disk())

    def _on_disk(self) -> float:
        there = set(self.planner.journal.folder.checkpoints.iterdir())
        self.sizes = {path: size for path, size in self.sizes.items() if path in there}
        return sum(self.sizes.values())

    def _reports(self, slot: int, pack: Pack) -> Iterator[tuple[float, int, Report]]:
        """The seconds and the epochs that lead to each report."""
        job, costs, count = assignment(self.planner, pack, 0), self.costs, len(pack.trials)
        before, self.signatures[slot] = self.signatures.get(slot), pack.key.signature
        lead = costs.loading(first=before is None) if before != pack.key.signature else 0.0
        if job.test:
            tests = {member.id: Outcome(test=self._test(member.settings)) for member in job.members}
            yield lead + costs.seconds("test", count), 0, Report(tests, job.epoch, 0, None, 0, "", True)
            return
        lead, end = lead + costs.seconds("start", count), costs.length or job.until
        rungs = [] if self.plan.traits.pauses else [rung for rung in job.rungs if rung < end]
        for first, last in itertools.pairwise([job.epoch, *rungs, end]):
            seconds, lead = lead + (last - first) * costs.seconds("epoch", count), 0.0
            outcomes = self._outcomes(job, first, last, last == end)
            yield seconds, last - first, Report(outcomes, last, 0, None, seconds, "", last == end)

    def _outcomes(self, job: Assignment, first: int, last: int, done: bool) -> dict[str, Outcome]:
        outcomes, metric, pauses = {}, self.plan.objective.metric, self.plan.traits.pauses
        for member in job.members:
            epochs = range(max(first, last - _EPOCHS_IN_REPORT) + 1, last + 1)
            scores = self.curves.scores(member.settings, epochs)
            curve = [(epoch, 0.0, {metric: score}) for epoch, score in zip(epochs, scores, strict=True)]
            complete = last == member.settings["epochs"] if pauses else done
            test = self._test(member.settings) if complete and not pauses else None
            score = curve[-1][2][metric] if curve else None
            outcomes[member.id] = Outcome(curve, score, complete=complete, test=test)
        return outcomes

    def _test(self, settings: Params) -> dict[str, float] | None:
        return {name: self.curves.scores(settings, [10**6])[0]} if (name := self.plan.objective.test) else None
