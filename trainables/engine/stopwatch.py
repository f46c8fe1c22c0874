"""Time a pack with a few seconds of each part of a trial."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from trainables.engine import telemetry
from trainables.engine.probe import Probe
from trainables.protocol import Assignment, Report

_TIMED_SECONDS = 6.0
# A part that takes less than this is run twice, since its first run also loads and compiles.
_REPEATED_SECONDS = 30.0


@dataclass
class Timing:
    members: int
    #: Seconds to load the data and compile: in a new process, and after a pack with another seed or another model.
    loading: float = 0.0
    reloading: float = 0.0
    #: Seconds to start each pack, for an epoch, and for the test.
    start: float = 0.0
    epoch: float = 0.0
    test: float = 0.0
    #: The epochs of a trial that ended by itself, where they are not those of its settings.
    length: int | None = None
    #: The metrics of each epoch.
    metrics: int = 0
    #: Bytes that a trial keeps on disk, as it trains and at its end.
    saved: float = 0.0
    final: float = 0.0
    #: While it trained. The memory is at its peak.
    reading: telemetry.Reading | None = None
    gpu_capacity: int | None = None


class Stopwatch:
    def __init__(self, probe: Probe) -> None:
        self.probe, self.slot = probe, probe.slot
        self.has_timed = False

    def measure(self, assignment: Assignment, timed: bool) -> Timing:
        """Unless it is `timed`, the pack only has to fit."""
        timing, self.probe.peak, self.probe.samples = Timing(len(assignment.members)), 0, []
        if self.slot.setup.kind == "task":
            self._task(assignment, timing, timed)
        else:
            self._code(assignment, timing, timed)
        timing.reading = timing.reading or telemetry.Reading("", [])
        gpus = [one.gpus for one in [*self.probe.samples, telemetry.sample(self.slot)] if one.gpus and one.gpus.memory]
        timing.reading.memory = self.probe.peak
        if gpus:
            timing.reading.gpu_memory, timing.gpu_capacity = max(one.memory or 0 for one in gpus), gpus[0].capacity
        return timing

    def _summarise(self, samples: list[telemetry.Sample]) -> telemetry.Reading:
        reading = telemetry.summarise(samples, self.slot.setup.cpus, self.slot.setup.gpus)
        reading.starved = bool(self.slot.setup.gpus) and telemetry.is_starved(reading)
        return reading

    def _once(self, assignment: Assignment, **changes: object) -> tuple[Report, float, float]:
        """The first report, the seconds until it came, and the bytes that it saved for each member."""
        started, report = time.monotonic(), next(self.probe.reports(assignment, **changes))
        return report, time.monotonic() - started, _removed(assignment, report) / len(assignment.members)

    def _warm(self, assignment: Assignment, timing: Timing, **changes: object) -> tuple[Report, float, float]:
        first = self._once(assignment, **changes)
        second = self._once(assignment, **changes) if first[1] < _REPEATED_SECONDS else first
        timing.loading += max(0.0, first[1] - second[1])
        return second

    def _task(self, assignment: Assignment, timing: Timing, timed: bool) -> None:
        _, cold, timing.saved = self._once(assignment, checkpoint_seconds=0)
        steps = self.slot.trainer.position()[2] or 1
        # To start at the epoch's last step instead, a task with its own loader would read all the batches before it.
        last_step = {"epoch": assignment.until - 1, "most_steps": 1}
        if not timed:
            self._once(assignment, **last_step)
            return
        reloaded = cold
        if not self.has_timed and cold < (self.probe.deadline - time.monotonic()) / 8:
            # That start may have prepared the data for the cache, where the sweep will find it ready.
            others = [
                replace(one, settings=one.settings | {"seed": 1 ^ one.settings["seed"]}) for one in assignment.members
            ]
            cold = self._once(assignment, checkpoint_seconds=0, members=others, fresh=True)[1]
            reloaded = self._once(assignment, checkpoint_seconds=0)[1]
        self.has_timed = True
        ending, _, timing.final = self._warm(assignment, timing, **last_step)
        timing.metrics = len(next(iter(ending.outcomes.values())).epochs[-1][2])
        # Its scores are of weights that have not been trained, and are thrown away.
        timing.test = self._warm(assignment, timing, test=True)[1]
        brief, warm, _ = self._once(assignment, checkpoint_seconds=0)
        timing.loading += max(0.0, cold - warm)
        timing.reloading, timing.start = max(0.0, reloaded - warm), warm - brief.seconds
        epochs, seconds, last = self._train(assignment, timing)
        if epochs:
            timing.epoch = seconds / epochs
            return
        # Both stretches end in a checkpoint, so they differ by steps alone.
        further = last.step > 2 * brief.step and last.seconds > brief.seconds
        step = (last.seconds - brief.seconds) / (last.step - brief.step) if further else last.seconds / last.step
        saving = max(0.0, brief.seconds - brief.step * step)
        timing.epoch = ending.seconds + (steps - 1) * step + saving * (steps * step // assignment.checkpoint_seconds)

    def _train(self, assignment: Assignment, timing: Timing) -> tuple[int, float, Report]:
        """Train on for a while. Return the whole epochs, the seconds that they took, and the last report."""
        before, known, whole, spent = telemetry.sample(self.slot), len(self.probe.samples), (0, 0.0), 0.0
        while spent < _TIMED_SECONDS:
            earlier = whole[0]
            for report in self.probe.reports(assignment, checkpoint_seconds=_TIMED_SECONDS):
                _removed(assignment, report)
                spent += report.seconds
                whole = whole if report.step else (earlier + report.epoch, spent)
                if spent >= _TIMED_SECONDS:
                    break
        timing.reading = self._summarise([before, *self.probe.samples[known:], telemetry.sample(self.slot)])
        return *whole, report

    def _code(self, assignment: Assignment, timing: Timing, timed: bool) -> None:
        (member,), started, ends, known = assignment.members, time.time(), list[float](), 0
        declared = member.settings.get("epochs")
        folder = Path(f"{assignment.trial_folder}-{next(self.probe.numbers)}")
        for report in self.probe.reports(assignment, trial_folder=folder):
            for _, when, metrics in report.outcomes[member.id].epochs:
                known = known if ends else len(self.probe.samples)
                ends.append(when)
                timing.metrics = len(metrics)
            # Code that does not state its length has to show it.
            if ends and (not timed or (declared and ends[-1] - ends[0] >= _TIMED_SECONDS)):
                break
        total = (time.time() if report.done else ends[-1]) - started
        timing.reading = self._summarise(
            self.probe.samples[known:-1] or self.probe.samples or [telemetry.sample(self.slot)]
        )
        self.slot.assign(None)
        timing.epoch = (ends[-1] - ends[0]) / (len(ends) - 1) if len(ends) > 1 else total
        timing.start = max(0.0, total - len(ends) * timing.epoch)
        timing.length = len(ends) if report.done and len(ends) != declared else None
        timing.saved = timing.final = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _removed(assignment: Assignment, report: Report) -> int:
    """Remove the report's checkpoint, and return its size."""
    if not report.checkpoint:
        return 0
    size = (path := assignment.checkpoint_stem.with_name(report.checkpoint)).stat().st_size
    path.unlink()
    return size
