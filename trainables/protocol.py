"""All that the orchestrator knows of a trainable: its `Traits`, and the messages that make it train.

Neither side needs torch to read these.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

Params = dict[str, Any]
#: For each setting, the values that other settings must have for it to apply.
Conditions = dict[str, dict[str, list[Any]]]
#: The epoch counted from 1, the time at which it ended, and its metrics.
Epoch = tuple[int, float, dict[str, float]]
Kind = Literal["task", "script", "function"]

#: Names a folder on a worker's node. A slot leaves a STARTED file there, keeps a BUSY file while it has
#: work, and stops at a checkpoint when DRAIN appears.
NODE_FOLDER = "ORCHESTRATOR_NODE_FOLDER"
STARTED, BUSY, DRAIN = "started", "busy", "drain"


@dataclass(frozen=True)
class Control:
    """A configuration that a winner has to beat: the leader, with `settings` in place of its own."""

    name: str
    label: str
    settings: Params
    #: Tried only where the search covers it, and the leader has a value for each setting that it uses.
    optional: bool = False
    #: What it goes without, which the verdict names if it wins.
    lacks: str = ""


@dataclass
class Traits:
    """What a trainable says of itself. The defaults describe code of which nothing is known."""

    kind: Kind = "task"
    objective: str = ""
    maximize: bool = True
    defaults: Params = field(default_factory=dict)
    #: The settings whose defaults a release of this product may change. A sweep keeps those that it began with.
    inherited: list[str] = field(default_factory=list)
    integers: list[str] = field(default_factory=list)
    conditions: Conditions = field(default_factory=dict)
    #: A winner that is itself a control is compared with the ones before it.
    controls: list[Control] = field(default_factory=list)
    #: The setting by which trials are named and coloured.
    group: str | None = None
    #: Settings that are shown, and metrics that are shown beside them.
    shown_settings: list[str] = field(default_factory=list)
    shown_metrics: list[str] = field(default_factory=list)
    #: The settings that `--dry-run` prints as the recipe.
    recipe: list[str] = field(default_factory=list)
    #: Settings that may differ between the trials of a pack.
    free: list[str] = field(default_factory=list)
    #: Whether it is so small that a pack should be large, and have one core.
    stacked: bool = False
    max_pack: int = 1
    gpu_share: float = 1.0
    cpus_per_gpu: int = 4
    #: The settings under which a finished trial can be trained on to more epochs; None if it never can.
    extendable: dict[str, list[Any]] | None = None

    @property
    def sign(self) -> int:
        return 1 if self.maximize else -1

    @property
    def pauses(self) -> bool:
        """Whether a trial can stop at a rung and continue later. Other code keeps running until it is pruned."""
        return self.kind == "task"


class Trainable(Protocol):
    """A task, a script or a function, as a spec is checked against it."""

    @property
    def settings_type(self) -> type | None:
        """The dataclass of its settings, or None if it takes any."""

    @property
    def sources(self) -> list[Path]:
        """The files of its own code."""

    def traits(self) -> Traits: ...

    def inspect(self, settings: Params) -> dict[str, Any]:
        """Check the data under these settings, and return what identifies it."""


@dataclass(frozen=True)
class Rehearsal:
    """Try a task on a few batches under each of `points`."""

    task: str
    import_path: str | None
    points: list[Params]
    #: Empty where the task is to choose.
    objective: str
    scratch: Path


@dataclass
class Rehearsed:
    """What a rehearsal has found so far."""

    objective: str = ""
    #: The numbers in the weights and in one step's activations.
    size: int = 0
    #: Whether it has trained and evaluated.
    in_full: bool = False
    max_pack: int = 1
    #: Why its trials cannot share a task.
    alone: str = ""
    read_settings: list[str] = field(default_factory=list)
    #: Settings that have no effect, each with the method that takes its place.
    ignored: dict[str, str] = field(default_factory=dict)
    #: The files that it has imported, read and written, in order.
    modules: list[str] = field(default_factory=list)
    read: dict[str, None] = field(default_factory=dict)
    written: dict[str, None] = field(default_factory=dict)
    error: str = ""
    #: Whether the error is for want of a file or a library, which a compute node may have.
    needs_node: bool = False


@dataclass(frozen=True)
class Objective:
    #: Its name among an epoch's metrics.
    metric: str
    sign: int = 1
    #: Whether a trial scores by its best epoch, not its last.
    best: bool = False
    #: The name of its counterpart on the test split.
    test: str | None = None
    #: Of a script's lines that hold the objective, only those with this text count.
    line: str | None = None

    def score(self, values: list[float]) -> float:
        return max(values, key=lambda value: self.sign * value) if self.best else values[-1]


@dataclass(frozen=True)
class SlotSetup:
    """What a slot needs before its first assignment."""

    kind: Kind
    #: A built-in task, module:Name, or a script's path.
    name: str
    objective: Objective
    import_path: str | None = None
    workdir: str = "."
    cpus: int = 1
    gpus: float = 0.0
    #: Training goes on while this file exists.
    lease_file: Path | None = None
    log_folder: Path | None = None
    command: list[str] | None = None
    arguments: Literal["argparse", "hydra"] = "argparse"
    python: list[str] | None = None
    #: The names under which the code takes `seed` and `epochs`, where they differ.
    renames: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Member:
    id: str
    settings: Params
    checkpoint: Path | None = None
    #: The id under which the checkpoint holds it, if that is an earlier trial's.
    saved_as: str | None = None


@dataclass(frozen=True)
class Assignment:
    """Train a pack from (`epoch`, `step`) to the end of epoch `until`, or score it on the test split."""

    task: str
    members: list[Member]
    until: int
    #: Checkpoints are written at this path plus a counter. No two assignments share it.
    checkpoint_stem: Path
    epoch: int = 0
    step: int = 0
    test: bool = False
    checkpoint_seconds: float = 60.0
    import_path: str | None = None
    #: None stands for the task's own.
    objective: Objective | None = None
    #: Code that cannot pause ends a report at each of these epochs.
    rungs: tuple[int, ...] = ()
    #: The trial's own folder, for code that cannot pause.
    trial_folder: Path | None = None
    #: Whether it needs a process that has trained nothing else.
    fresh: bool = False
    #: After this long with no sign of life, it has hung.
    stall_seconds: float = float("inf")
    #: Ends each epoch early, for a rehearsal or a probe.
    most_steps: int | None = None


@dataclass
class Outcome:
    """One member's part of a report."""

    epochs: list[Epoch] = field(default_factory=list)
    #: The objective as of the last of `epochs`.
    score: float | None = None
    #: Whether `epochs` is the whole curve, in place of the one reported before.
    replaces: bool = False
    complete: bool = False
    diverged: bool = False
    test: dict[str, float] | None = None
    #: `Task.picture`, as a string of 0 and 1 per row.
    picture: list[str] | None = None


@dataclass
class Report:
    """A stretch of training."""

    outcomes: dict[str, Outcome]
    epoch: int
    step: int
    checkpoint: str | None
    seconds: float
    device: str
    #: Whether the slot has let go of the pack.
    done: bool


#: "error": the code raised, or exited with an error. "killed": its process died of a signal. "hung": it gave no
#: sign of life. "device": the GPU failed its proof. "storage": the data or the disk did not answer. "damaged": the
#: checkpoint named in the message cannot be used. "preempted": the slot was asked to leave, or vanished.
Cause = Literal["error", "killed", "hung", "device", "storage", "damaged", "preempted"]


@dataclass
class Failure:
    """The pack stopped with nothing more to report, and its process is gone."""

    cause: Cause
    message: str
    traceback: str = ""
    #: Whether the process had trained nothing before this pack.
    fresh: bool = True


class Place(NamedTuple):
    """Where a slot is."""

    node: str
    slot: str = ""
    job: str = ""


#: What a slot says when it has no news: it can take a pack, or it cannot.
Waiting = Literal["idle", "busy"]
Reply = Report | Failure | Waiting


class TrialView(NamedTuple):
    """A trial, as the report shows it to the code that adds sections."""

    #: Its id and its parameters.
    label: str
    settings: Params
    history: list[Epoch]


class Curves(NamedTuple):
    """A request for a chart of one metric over the epochs."""

    metric: str
    title: str
    #: A level to mark.
    reference: float | None = None


def counted(trials: list[TrialView]) -> str:
    return f"1 trial, {trials[0].label}" if len(trials) == 1 else f"{len(trials)} trials, such as {trials[0].label}"
