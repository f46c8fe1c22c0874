"""The shape of a spec. What depends on the trainable is checked in `settings_check`."""

import math
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from orchestrator.spec import units

MAX_TRIALS = 1_000_000
OPTUNA_SAMPLERS = {"tpe": "TPESampler", "gp": "GPSampler", "cmaes": "CmaEsSampler"}
#: The samplers that learn from results.
ADAPTIVE = ("auto", *OPTUNA_SAMPLERS)


def lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def _switch(value: Any) -> Any:
    """A section may be a word that turns it off, or on with its defaults."""
    if lowered(value) in (None, False, "none", "off", "no"):
        return None
    return {} if value is True or lowered(value) in ("on", "yes") else value


def _pruner(value: Any) -> Any:
    value = {"name": value} if isinstance(value := _switch(value), str) else value
    # A grace or a factor alone describes successive halving.
    return {"name": "asha"} | value if value and isinstance(value, dict) else value


def _goal(value: Any) -> Any:
    spellings = {"min": "minimize", "minimise": "minimize", "max": "maximize", "maximise": "maximize"}
    return spellings.get(lowered(value), lowered(value)) if isinstance(value, str) else value


def _words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _empty(kind: type) -> BeforeValidator:
    return BeforeValidator(lambda value: kind() if value is None else value)


def _lines(value: Any) -> Any:
    return value.splitlines() if isinstance(value, str) else value


def _flag_names(flags: Any) -> Any:
    if not isinstance(flags, dict):
        return flags
    named = {name.lstrip("-").replace("_", "-"): value for name, value in flags.items()}
    if ours := sorted({"job-name", "output", "error", "chdir", "array", "wrap"} & set(named)):
        raise ValueError(f"{', '.join(ours)} cannot be set: the sweep finds its jobs and their logs by its own")
    return named


def _single_line(value: Any) -> Any:
    if isinstance(value, str) and not value.isprintable():
        raise ValueError("should be one line of printable text")
    return value


Lowered = BeforeValidator(lowered)
Count = Annotated[int, Field(ge=1), BeforeValidator(not_boolean)]
Number = Annotated[float, BeforeValidator(not_boolean)]
Minutes = Annotated[float, Field(gt=0), BeforeValidator(units.minutes, float | str)]
WholeMinutes = Annotated[int, Field(gt=0), BeforeValidator(units.whole_minutes, int | str)]
Memory = Annotated[str, BeforeValidator(units.memory, int | str)]
Line = Annotated[str, BeforeValidator(_single_line, str | float)]
Lines = Annotated[list[str], BeforeValidator(_lines, list[str] | str)]
Words = Annotated[list[str], Field(min_length=1), BeforeValidator(_words, list[str | float] | str)]
FlagName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9-]+$")]
Flags = Annotated[dict[FlagName, Line | bool | None], BeforeValidator(_flag_names, dict[str, Any])]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class Range(Section):
    """Whole numbers if the setting is an integer."""

    low: Number
    high: Number
    log: bool = False
    step: Annotated[Number, Field(gt=0)] | None = None
    """Take only low, low + step and so on."""
    points: Annotated[Count, Field(ge=2, le=MAX_TRIALS)] | None = None
    """Take only this many evenly spaced values, both ends among them."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g}): swap them")
        if self.log and self.low <= 0:
            raise ValueError(f"a log range cannot start at {self.low:g}: use a small positive low, such as 1e-6")
        if self.step and (self.log or self.points):
            raise ValueError("step goes with neither log nor points: use points alone")
        return self


class Objective(Section):
    """What the search improves. A script or a function must give `metric` and `goal`."""

    metric: Annotated[Line, Field(min_length=1, max_length=200)] | None = None
    goal: Annotated[Literal["minimize", "maximize"], BeforeValidator(_goal)] | None = None
    at: Annotated[Literal["last", "best"], Lowered] = "last"
    """The epoch by which a trial is scored."""
    test: Line | None = None
    """The metric that a script or a function reports for the test split."""
    line: Line | None = None
    """Of a script's lines that hold the metric, only those with this text count."""


class Pruner(Section):
    name: Annotated[Literal["auto", "asha"], Lowered] = "auto"
    """`auto` cuts as early as this sweep's curves allow. `asha` keeps a fixed share at each rung."""
    grace: Count | None = None
    """Epochs before the first cut."""
    factor: Annotated[Count, Field(ge=2)] = 3
    """The next cut comes this many times later. Under `asha`, one trial in this many survives it."""


class Confirm(Section):
    top: Annotated[Count, Field(le=100)] = 3
    """Configurations trained again, besides the controls."""
    seeds: Annotated[Count, Field(ge=2, le=1000)] = 5
    """The most fresh seeds for each. Seeds are added only while they could change the winner or the verdict."""
    controls: list[Annotated[dict[str, Any], Field(min_length=1)]] | None = None
    """What the winner has to beat: the leader, with each of these in place of its own settings."""


class Resources(Section):
    """What one pack trains on. Left out, they follow from the task and the machine."""

    cpus: Count | None = None
    gpus: Annotated[Number, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _whole_above_one(self) -> Self:
        if self.gpus and self.gpus > 1 and self.gpus != math.floor(self.gpus):
            raise ValueError("gpus is a fraction of one GPU, or a whole number")
        return self


class JobOptions(Section):
    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    time: WholeMinutes | None = None
    cpus: Count | None = None
    gpus: Annotated[int, Field(ge=0), BeforeValidator(not_boolean)] | None = None
    gres: Line | None = None
    mem: Memory | None = None
    setup: Lines | None = None
    """Shell lines that run first, such as `module load cuda`."""
    flags: Flags = {}
    """Any other sbatch flag. `true` gives a bare flag, and `null` drops one."""


class Slurm(JobOptions):
    """The job options describe a worker."""

    profile: str | None = None
    """A file of these same keys, or its name under ~/.config/sweep-orchestrator/sites."""
    layout: Annotated[Literal["jobs", "single"], Lowered] = "jobs"
    workers: Annotated[Count, Field(le=10_000)] = 1
    """Worker jobs; in the single layout, nodes."""
    head: Annotated[JobOptions, _empty(dict)] = JobOptions()
    warning: Minutes | None = None
    """How long before its time limit a job checkpoints and makes way for its successor."""
    idle: Minutes = 2
    """How long a worker waits for work before it gives its node back."""
    max_gpu_hours: Annotated[Number, Field(gt=0)] | None = None
    python: Lines | None = None
    """The command that starts Python in a job, as a list of words."""
    interface: Line | None = None
    """The network interface for Ray, where the host name's address is not reachable from other nodes."""


class Tracking(Section):
    uri: Line | None = None
    experiment: Annotated[Line, Field(min_length=1, max_length=250)] | None = None


class Spec(Section):
    trainable: str
    """A built-in task, a script such as train.py, or a task or a function as module:name."""
    command: Words | None = None
    """Runs in place of `trainable`. {name} stands for a setting, and {args} for all the others."""
    arguments: Annotated[Literal["argparse", "hydra"], Lowered] = "argparse"
    """Whether a script takes --name=value or name=value."""
    python: Words | None = None
    """The Python of a script or a function that needs an environment of its own."""
    objective: Annotated[Objective, _empty(dict)] = Objective()
    seed_as: Line | None = None
    """The setting through which a script or a function takes a seed."""
    epochs_as: Line | None = None
    """The name under which a script or a function takes `epochs`."""
    name: Annotated[str, Field(min_length=1, max_length=200)]
    """Names the sweep's folder and MLflow experiment. By default, the file's name."""
    import_path: str | None = None
    """The folder that holds the module, if it is neither the spec's nor the current one."""
    trials: Annotated[Count, Field(le=MAX_TRIALS)] | None = None
    time_budget: Minutes | None = None
    """No new trial starts after this much training time."""
    budget: Annotated[Number, Field(ge=1)] | None = None
    """Search and confirmation together cost at most this many full trainings."""
    seed: Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(not_boolean)] = 0
    sampler: Annotated[Literal["auto", "tpe", "gp", "cmaes", "random", "qmc", "grid"], Lowered] = "auto"
    """A name, or a mapping of `name` and the options of that sampler in Optuna."""
    sampler_options: dict[str, Any] = {}
    """The options, apart from the name."""
    pruner: Annotated[Pruner | None, BeforeValidator(_pruner, Pruner | str | bool | None)] = Pruner()
    space: Annotated[dict[str, Range | list[Any]], _empty(dict)] = {}
    settings: Annotated[dict[str, Any], _empty(dict)] = {}
    include: Annotated[list[dict[str, Any]], _empty(list)] = []
    """Points that always run, in full."""
    confirm: Annotated[Confirm | None, BeforeValidator(_switch, Confirm | str | bool | None)] = None
    test: Annotated[Literal["winner", "all"], Lowered] = "winner"
    """`all` scores every complete trial on test, for a comparison that is fixed in advance."""
    resources: Annotated[Resources, _empty(dict)] = Resources()
    pack: Annotated[Count, Field(le=4096)] | None = None
    """The most trials that train together."""
    checkpoint_every: Minutes = 1
    stall_timeout: Minutes = 30
    """A pack whose checkpoint is this much overdue is restarted."""
    slurm: Annotated[Slurm | None, BeforeValidator(_switch, Slurm | str | bool | None)] = None
    ray_address: Line | None = None
    """host:port of a Ray cluster to use instead of starting one."""
    tracking: Annotated[Tracking, _empty(dict)] = Tracking()

    @model_validator(mode="before")
    @classmethod
    def _split_sampler(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(values.get("sampler"), dict)):
            return values
        options = dict(values["sampler"])
        return values | {"sampler": options.pop("name", None), "sampler_options": options}
