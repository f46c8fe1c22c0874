"""A sweep as its journal tells it."""

import math
import typing
from collections import Counter
from dataclasses import dataclass, field

from orchestrator.spec.plan import Plan
from orchestrator.store import events
from orchestrator.store.events import Checkpoint, Event, Holder, Owner, SweepState, TrialKind, TrialState
from orchestrator.store.verdict import Verdict
from trainables.protocol import Epoch, Params

TRIAL_STATES = typing.get_args(TrialState)
UNFINISHED = ("pending", "running")
_SETBACKS_KEPT = 10


@dataclass(slots=True, eq=False)
class Trial:
    id: str
    number: int
    kind: TrialKind
    params: Params
    #: The search trial that a confirmation repeats, or that a longer trial takes over from.
    source: str | None = None
    #: Settings that give it luck of its own. They are no part of its configuration.
    seeds: Params = field(default_factory=dict)
    #: False once `epochs` has been raised past its length: it is then evidence, and cannot win.
    rival: bool = True
    state: TrialState = "pending"
    #: Whole epochs trained.
    epoch: int = 0
    #: The objective after the last of them.
    score: float | None = None
    #: The objective at each rung that the trial has reached.
    rungs: dict[int, float] = field(default_factory=dict)
    #: The last two, oldest first.
    checkpoints: list[Checkpoint] = field(default_factory=list)
    #: Empty unless the reader asked for metrics.
    history: list[Epoch] = field(default_factory=list)
    #: How often `history` has been replaced, because the trial's code started again.
    restarts: int = 0
    #: The furthest epoch and step that any attempt has reached.
    furthest: tuple[int, int] = (0, 0)
    seconds: float = 0.0
    device: str = ""
    #: The version of the code that last trained it.
    code: str = ""
    started: float | None = None
    ended: float | None = None
    error: str = ""
    traceback: str = ""
    retried: bool = False
    #: The latest attempts that failed, oldest first.
    setbacks: tuple[events.Setback, ...] = ()
    test: dict[str, float] | None = None
    picture: list[str] | None = None

    @property
    def position(self) -> tuple[int, int]:
        """The epoch and step from which it would continue."""
        return self.checkpoints[-1][1:] if self.checkpoints else (0, 0)

    @property
    def objective(self) -> float | None:
        return self.score if self.state in ("complete", "pruned") else None


class State:
    def __init__(self) -> None:
        self._plan: Plan | None = None
        self.phase: SweepState = "queued"
        self.reason = ""
        self.trials: dict[str, Trial] = {}
        self.search: list[Trial] = []
        #: The next number for a search trial, and for a confirmation.
        self.numbers = {"trial": 0, "confirm": 0}
        self.verdict: Verdict | None = None
        #: The plan under which the verdict was reached.
        self.verdict_plan: Plan | None = None
        self.created = self.updated = 0.0
        #: Time during which something was training, and GPU time held.
        self.seconds = self.gpu_seconds = 0.0
        #: The part of `gpu_seconds` that each run of a job accounts for.
        self.job_gpu_seconds: dict[str, float] = {}
        #: Reports in which a trial got further than before.
        self.advances = 0
        #: Drivers in a row that started trials and saw none advance.
        self.attempts_without_checkpoint = 0
        self.generation = 0
        #: The generation that recorded the plan, and where the folder then was.
        self.submitted_in, self.submitted_from = 0, ""
        #: The role of each job that has been submitted since.
        self.jobs: dict[str, str] = {}
        #: Why each node was dropped; those in `excluded` have been dropped since the last launch.
        self.dropped: dict[str, str] = {}
        self.excluded: set[str] = set()
        #: For each owner and node, how many incidents there were, and the last one's message.
        self.incidents: dict[tuple[Owner, str], tuple[int, str]] = {}
        self.owner: Holder | None = None
        self.closed = True
        #: Trials that changed since a follower last cleared this.
        self.touched: set[str] = set()
        self._started_in = 0
        #: Events of trials whose `Create` was damaged, kept until it is repeated.
        self._orphans: dict[str, list[Event]] = {}

    @property
    def has_plan(self) -> bool:
        return self._plan is not None

    @property
    def plan(self) -> Plan:
        assert self._plan
        return self._plan

    @property
    def wants_to_run(self) -> bool:
        return self.phase in ("queued", "running")

    @property
    def sign(self) -> int:
        return self.plan.traits.sign

    def ranked(self) -> list[Trial]:
        """Complete search trials, best first."""
        rivals = (trial for trial in self.search if trial.state == "complete" and trial.rival)
        return sorted(rivals, key=self.merit, reverse=True)

    def merit(self, trial: Trial) -> tuple[float, ...]:
        """Higher is better: complete trials by score, then pruned ones by how far they got, then the rest."""
        reach = {"complete": math.inf if trial.rival else trial.epoch, "pruned": trial.epoch}.get(trial.state, -1)
        return reach, self.sign * (trial.objective or 0.0), -trial.number

    def counts(self, live: bool, confirm: bool = False) -> dict[str, int]:
        trials = [trial for trial in self.trials.values() if trial.kind == "confirm"] if confirm else self.search
        counted = Counter(shown_state(trial, live) for trial in trials)
        return {state: counted[state] for state in TRIAL_STATES}

    def apply(self, event: Event) -> None:
        self.updated = event.time or self.updated
        if isinstance(event, events.Create):
            self._create(event)
        elif not isinstance(event, events.TrialEvent):
            self._apply_to_sweep(event)
        elif event.trial in self.trials:
            self.touched.add(event.trial)
            self._apply_to_trial(event, self.trials[event.trial])
        else:
            self._hold(event.trial, event)

    def _apply_to_sweep(self, event: Event) -> None:
        match event:
            case events.Start():
                self._start(event)
            case events.Setback():
                for trial in filter(None, map(self.trials.get, event.trials)):
                    trial.setbacks = (*trial.setbacks, event)[-_SETBACKS_KEPT:]
            case events.Open():
                self.generation, self.owner, self.closed = event.generation, event.owner, False
                self.created = self.created or event.time
            case events.Close():
                self.closed = True
            case events.Launch():
                self._adopt(event.plan)
                self.phase, self.reason, self.attempts_without_checkpoint = "queued", "", 0
                self.submitted_in, self.submitted_from = self.generation, event.path
                self.jobs, self.excluded = {}, set()
            case events.Replan():
                self._adopt(event.plan)
            case events.Phase():
                self.phase, self.reason = event.phase, event.reason
            case events.Usage():
                self.seconds, self.gpu_seconds = event.seconds, event.gpu_seconds
                self.job_gpu_seconds |= event.jobs
            case events.Submit():
                self.jobs[event.job] = event.role
            case events.Incident():
                count, _ = self.incidents.get((event.owner, event.node), (0, ""))
                self.incidents[event.owner, event.node] = count + 1, event.message
            case events.Drop():
                self.dropped[event.node] = event.reason
                self.excluded.add(event.node)
            case events.Conclude():
                # A verdict stands only on whole results, which damage to the journal may have undone.
                whole = not any(trial.state in UNFINISHED for trial in self.trials.values())
                if whole and {event.verdict.trial, event.verdict.weights} <= self.trials.keys():
                    self._set_verdict(event.verdict)
                    self.verdict_plan = self._plan

    def _apply_to_trial(self, event: Event, trial: Trial) -> None:
        match event:
            case events.Progress() if trial.state != "cancelled":
                self._progress(event, trial)
            case events.Metrics():
                # An epoch that is trained again keeps its first values.
                known = trial.history[-1][0] if trial.history else 0
                trial.history += [(epoch, time, values) for epoch, time, values in event.epochs if epoch > known]
            case events.Restart():
                trial.history, trial.epoch, trial.score, trial.restarts = [], 0, None, trial.restarts + 1
            case events.Fail():
                trial.state, trial.ended = "failed", event.time
                trial.error, trial.traceback = event.error, event.traceback
            case events.Cancel():
                trial.state, trial.ended, trial.checkpoints = "cancelled", event.time, []
            case events.Retry():
                trial.state, trial.ended, trial.error, trial.traceback = "pending", None, "", ""
                trial.retried = True
                self._set_verdict(None)
            case events.Rewind():
                trial.state, trial.checkpoints, trial.test = "pending", trial.checkpoints[:-1], None
                self._set_verdict(None)
            case events.Test() if trial.state == "complete":
                trial.test, trial.picture = event.metrics, event.picture
                if event.checkpoint:
                    trial.checkpoints = [Checkpoint(*event.checkpoint)]
            case events.Discard():
                self.search.remove(self.trials.pop(trial.id))
                self.touched.remove(trial.id)

    def _adopt(self, plan: Plan) -> None:
        """Where the plan no longer fixes a setting as it did, the trials so far keep the value that they had."""
        if self._plan and (pins := plan.pins(self._plan)):
            for trial in self.trials.values():
                trial.rival &= "epochs" in trial.params or "epochs" in plan.spec.space or "epochs" not in pins
                trial.params = trial.params | self._plan.values(trial.params, pins)
        self._plan = plan

    def _set_verdict(self, verdict: Verdict | None) -> None:
        for one in filter(None, (self.verdict, verdict)):
            self.touched.update([one.trial, one.weights])
        self.verdict = verdict

    def _reserve(self, name: str) -> None:
        prefix, _, number = name.partition("-")
        if prefix in self.numbers:
            self.numbers[prefix] = max(self.numbers[prefix], int(number) + 1)

    def _hold(self, name: str, event: Event) -> None:
        self._reserve(name)
        self._orphans.setdefault(name, []).append(event)

    def _create(self, event: events.Create) -> None:
        if event.trial in self.trials:
            return
        trial = self.trials[event.trial] = Trial(
            event.trial, event.number, event.kind, event.params, event.source, event.seeds
        )
        self._reserve(trial.id)
        self.touched.add(trial.id)
        self._set_verdict(None)
        if trial.kind != "confirm":
            self.search.append(trial)
        if trial.id in self._orphans:
            self.search.sort(key=lambda trial: trial.number)
            for held in self._orphans.pop(trial.id):
                self.apply(held)

    def _start(self, event: events.Start) -> None:
        for name in event.trials:
            if trial := self.trials.get(name):
                trial.state, trial.started = "running", trial.started or event.time
                trial.code = self.plan.code if self.has_plan else ""
                self.touched.add(name)
            else:
                self._hold(name, events.Start([name], time=event.time))
        if self._started_in != self.generation:
            self._started_in = self.generation
            self.attempts_without_checkpoint += 1

    def _progress(self, event: events.Progress, trial: Trial) -> None:
        trial.state, trial.device, trial.started = event.state, event.device, trial.started or event.time
        trial.seconds += event.seconds
        if event.scored:
            trial.epoch, trial.score = event.scored
            if event.rung:
                trial.rungs.setdefault(*event.scored)
        if event.checkpoint:
            trial.checkpoints = [*trial.checkpoints[-1:], Checkpoint(*event.checkpoint)]
        if trial.state not in UNFINISHED:
            trial.ended = trial.ended or event.time
        reached = trial.position if event.checkpoint else (trial.epoch, 0)
        # Code that saves nothing reports its first epochs again after every kill, and gets nowhere.
        if event.checkpoint or reached > trial.furthest or trial.state not in UNFINISHED:
            self.advances, self.attempts_without_checkpoint = self.advances + 1, 0
        trial.furthest = max(trial.furthest, reached)


def shown_state(trial: Trial, live: bool) -> str:
    """Nothing is running in a sweep that has no driver."""
    return "pending" if trial.state == "running" and not live else trial.state


def is_waiting(plan: Plan, trial: Trial) -> bool:
    """Whether the trial stands at a rung, and trains on only if it is promoted."""
    at_rung = trial.epoch in trial.rungs and trial.position == (trial.epoch, 0)
    return plan.waits_at_rungs and trial.kind == "search" and trial.state == "pending" and at_rung
