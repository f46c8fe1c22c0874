"""A sweep as its journal tells it. Each `_on_` method applies one kind of event."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Event = dict[str, Any]
TRIAL_STATES = ("pending", "running", "complete", "pruned", "diverged", "failed")
UNFINISHED = ("pending", "running")


class Checkpoint(NamedTuple):
    name: str
    epoch: int
    step: int


@dataclass(slots=True, eq=False)
class Trial:
    id: str
    number: int
    #: "search", "include" or "confirm".
    kind: str
    params: dict[str, Any]
    #: The search trial that a confirmation repeats.
    source: str | None = None
    state: str = "pending"
    #: Whole epochs trained.
    epoch: int = 0
    #: The objective after the last of them.
    score: float | None = None
    #: The objective at each cut that the trial has reached.
    rungs: dict[int, float] = field(default_factory=dict)
    #: The last two, oldest first.
    checkpoints: list[Checkpoint] = field(default_factory=list)
    #: (epoch, time, metrics), if the reader asked for metrics.
    history: list[tuple[int, float, dict[str, float]]] = field(default_factory=list)
    seconds: float = 0.0
    device: str = ""
    #: The version of the code that last trained it.
    code: str = ""
    started: float | None = None
    ended: float | None = None
    error: str = ""
    traceback: str = ""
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
        #: A `Plan`, as JSON holds it.
        self.plan: dict[str, Any] = {}
        #: "queued" or "running" while it wants to go on; then "finished", "interrupted", "cancelled", "failed".
        self.phase = "queued"
        self.reason = ""
        self.trials: dict[str, Trial] = {}
        self.search: list[Trial] = []
        self.verdict: dict[str, Any] | None = None
        self.created = self.updated = 0.0
        #: Time during which something was training, and GPU time held.
        self.seconds = self.gpu_seconds = 0.0
        #: Checkpoints written, by all trials.
        self.advances = 0
        #: Drivers in a row that started trials and saw no checkpoint.
        self.barren = 0
        self.generation = 0
        #: The generation that recorded the plan.
        self.submitted_in = 0
        self.owner: dict[str, Any] = {}
        self.closed = True
        #: Trials that changed since a follower last cleared this.
        self.touched: set[str] = set()
        self._started_in = 0

    @property
    def wants_to_run(self) -> bool:
        return self.phase in ("queued", "running")

    @property
    def sign(self) -> int:
        return 1 if self.plan["traits"]["maximize"] else -1

    def ranked(self) -> list[Trial]:
        """Complete search trials, best first."""
        return sorted((trial for trial in self.search if trial.state == "complete"), key=self.merit, reverse=True)

    def merit(self, trial: Trial) -> tuple[float, ...]:
        """Higher is better: complete trials by score, then pruned ones by how far they got, then the rest."""
        reach = {"complete": math.inf, "pruned": trial.epoch}.get(trial.state, -1)
        return reach, self.sign * (trial.objective or 0.0), -trial.number

    def counts(self, live: bool, confirm: bool = False) -> dict[str, int]:
        trials = [trial for trial in self.trials.values() if trial.kind == "confirm"] if confirm else self.search
        counted = Counter(shown_state(trial, live) for trial in trials)
        return {state: counted[state] for state in TRIAL_STATES}

    def apply(self, event: Event) -> None:
        handler = getattr(self, f"_on_{event['event']}")
        if "trial" in event:
            self.touched.add(event["trial"])
        self.updated = event.get("time", self.updated)
        handler(event)

    def _on_open(self, event: Event) -> None:
        self.generation, self.owner, self.closed = event["generation"], event["owner"], False
        self.created = self.created or event["time"]

    def _on_close(self, event: Event) -> None:
        self.closed = True

    def _on_plan(self, event: Event) -> None:
        self.plan, self.phase, self.reason, self.barren = event["plan"], "queued", "", 0
        self.submitted_in = self.generation

    def _on_phase(self, event: Event) -> None:
        self.phase, self.reason = event["phase"], event.get("reason", "")

    def _on_usage(self, event: Event) -> None:
        self.seconds, self.gpu_seconds = event["seconds"], event["gpu_seconds"]

    def _on_verdict(self, event: Event) -> None:
        for verdict in (self.verdict, event["verdict"]):
            self.touched.update([verdict["trial"], verdict["weights"]] if verdict else [])
        self.verdict = event["verdict"]

    def _on_create(self, event: Event) -> None:
        trial = Trial(event["trial"], event["number"], event["kind"], event["params"], event.get("source"))
        self.trials[trial.id] = trial
        if trial.kind != "confirm":
            self.search.append(trial)
        self._on_verdict({"verdict": None})

    def _on_start(self, event: Event) -> None:
        for name in event["trials"]:
            trial = self.trials[name]
            trial.state, trial.started = "running", trial.started or event["time"]
            trial.code = self.plan["code"]
        self.touched.update(event["trials"])
        if self._started_in != self.generation:
            self._started_in = self.generation
            self.barren += 1

    def _on_metrics(self, event: Event) -> None:
        history = self.trials[event["trial"]].history
        # An epoch that is trained again keeps its first values.
        history.extend(tuple(row) for row in event["epochs"] if row[0] > len(history))

    def _on_progress(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        trial.state, trial.device = event["state"], event["device"]
        trial.seconds += event["seconds"]
        if event["scored"]:
            trial.epoch, trial.score = event["scored"]
        if event.get("rung"):
            trial.rungs.setdefault(*event["scored"])
        if event["checkpoint"]:
            trial.checkpoints = [*trial.checkpoints[-1:], Checkpoint(*event["checkpoint"])]
        if trial.state not in UNFINISHED:
            trial.ended = trial.ended or event["time"]
        self.advances += 1
        self.barren = 0

    def _on_fail(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        trial.state, trial.ended = "failed", event["time"]
        trial.error, trial.traceback = event["error"], event["traceback"]

    def _on_retry(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        trial.state, trial.ended, trial.error, trial.traceback = "pending", None, "", ""
        self._on_verdict({"verdict": None})

    def _on_rewind(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        trial.state, trial.checkpoints = "pending", trial.checkpoints[:-1]

    def _on_test(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        trial.test, trial.error = event["metrics"], event.get("error", "")
        if "checkpoint" in event:
            trial.checkpoints, trial.picture = [Checkpoint(*event["checkpoint"])], event.get("picture")


def shown_state(trial: Trial, live: bool) -> str:
    """Nothing is running in a sweep that has no driver."""
    return "pending" if trial.state == "running" and not live else trial.state
