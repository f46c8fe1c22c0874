"""A checked spec with what the driver needs to know of its trainable, so that it never imports torch."""

import json
import math
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, computed_field

from orchestrator.spec.schema import ADAPTIVE, Pruner, Spec
from orchestrator.spec.space import Dimension, Space, holds
from trainables.protocol import Conditions, Control, Objective, Params, Traits

#: The settings that choose a trial's luck.
SEEDS = ("seed", "weights_seed")
# The share of the epochs before the first rung. `auto` has a model to tell it how little that says.
_AUTO_GRACE, _ASHA_GRACE = 0.06, 0.25
# The very first epoch mostly shows which trials start fast, and leads a sampler away from those that end well.
_AUTO_LEAST_GRACE = 2
# A later rung would save too little to be worth losing a result.
_LAST_RUNG_SHARE = 0.75


def describe(params: Params) -> str:
    shown = (f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in params.items())
    return " ".join(shown) or "the fixed settings"


class Size(BaseModel):
    model_config = ConfigDict(defer_build=True)

    cpus: int
    gpus: float

    def holds(self, slot: Size) -> int:
        return min(self.cpus // slot.cpus, int(self.gpus / slot.gpus + 1e-6) if slot.gpus else self.cpus)


class Placement(BaseModel):
    """Where the sweep trains: `nodes` nodes of one size, divided into slots that each train a pack."""

    model_config = ConfigDict(defer_build=True)

    #: This machine; someone's Ray cluster; the user's own SLURM job; or one of the two submitted layouts.
    mode: Literal["local", "attached", "allocation", "jobs", "single"] = "local"
    slot: Size = Size(cpus=1, gpus=0)
    node: Size = Size(cpus=1, gpus=0)
    nodes: int = 1
    #: Whether the head job is one of the workers, for a site that would not run it beside them.
    head_trains: bool = False

    @property
    def slots(self) -> int:
        return self.nodes * self.node.holds(self.slot)

    @property
    def submitted(self) -> bool:
        return self.mode in ("jobs", "single")


class Plan(BaseModel):
    model_config = ConfigDict(defer_build=True)

    spec: Spec
    traits: Traits
    #: The spec's `when`, by setting.
    conditions: Conditions = {}
    #: What `Task.inspect` said of the data and its split.
    data: Params = {}
    code: str = ""
    #: A digest of each file of the user's code, which comments and formatting do not change.
    sources: dict[str, str] = {}
    #: The files that have changed since the first results, which were kept all the same.
    changed_sources: list[str] = []
    #: The folder that holds a user's own trainable.
    import_path: str | None = None
    #: The modules and packages in that folder that it imports.
    own_code: list[str] = []
    #: The folder of the user's code, and its copy inside the sweep's folder.
    project: str | None = None
    snapshot: str | None = None
    #: Where the command was typed.
    workdir: str = "."
    python: str = ""
    placement: Placement = Placement()
    #: How many trials of earlier commands are neither points of the space nor included, since the sweep has grown.
    outside: int = 0

    @cached_property
    def fixed(self) -> Params:
        """The value of every setting that a trial's own parameters leave open."""
        seeded = self.traits.kind != "script" or self.spec.seed_as
        return self.traits.defaults | ({"seed": self.spec.seed} if seeded else {}) | self.spec.settings

    @cached_property
    def space(self) -> Space:
        dimensions = {name: Dimension(given, name in self.traits.integers) for name, given in self.spec.space.items()}
        conditions = {name: dict(condition) for name, condition in self.conditions.items()}
        for name, condition in self.traits.conditions.items():
            for parent, allowed in condition.items():
                given = conditions.setdefault(name, {}).get(parent, allowed)
                conditions[name][parent] = [value for value in given if value in allowed]
        return Space(dimensions, conditions, self.fixed)

    @cached_property
    def objective(self) -> Objective:
        name, given = self.traits.objective, self.spec.objective
        if self.traits.kind == "task":
            return Objective(f"validation/{name}", self.traits.sign, given.at == "best", f"test/{name}")
        return Objective(name, self.traits.sign, given.at == "best", given.test, given.line)

    @property
    def renames(self) -> dict[str, str]:
        """The code's own names for `seed` and `epochs`."""
        return {name: own for name, own in (("seed", self.spec.seed_as), ("epochs", self.spec.epochs_as)) if own}

    @property
    def controls(self) -> list[Control]:
        if self.spec.confirm and (given := self.spec.confirm.controls) is not None:
            labels = [f"control {number + 1}" if len(given) > 1 else "the control" for number in range(len(given))]
            return [Control(json.dumps(point), label, point) for label, point in zip(labels, given, strict=True)]
        # A control that every trial is an instance of has nothing to be compared with.
        varied = {*self.spec.space, *(name for point in self.spec.include for name in point)}
        return [
            control
            for control in self.traits.controls
            if varied & control.settings.keys() or not any(self.is_instance({}, one) for one in self.traits.controls)
        ]

    def is_instance(self, params: Params, control: Control) -> bool:
        return self.identity(params) == self.identity(params | control.settings)

    @property
    def prunes(self) -> bool:
        return self.why_no_pruning is None

    @property
    def why_no_pruning(self) -> str | None:
        if self.spec.pruner is None:
            return "the pruner is off"
        if "epochs" not in self.fixed and "epochs" not in self.spec.space:
            return "settings.epochs does not give the length of a full trial"
        if self.spec.space.keys() & SEEDS:
            return "seeds are searched, and a mean over the surviving seeds would be too good"
        return None

    def _epoch_ends(self) -> list[int]:
        if searched := self.space.dimensions.get("epochs"):
            return searched.ends
        return [self.fixed.get("epochs", 1)]

    @cached_property
    def grace(self) -> int:
        """The epochs before the first rung."""
        pruner = self.spec.pruner or Pruner()
        epochs = min(self._epoch_ends())
        fixed = math.ceil(epochs * _ASHA_GRACE)
        early = min(fixed, max(_AUTO_LEAST_GRACE, round(epochs * _AUTO_GRACE)))
        return pruner.grace or (fixed if pruner.name == "asha" else early)

    def rungs(self, params: Params) -> tuple[int, ...]:
        """The epochs after which a trial is judged."""
        rungs, rung, pruner = [], self.grace, self.spec.pruner if self.prunes else None
        while pruner and rung <= _LAST_RUNG_SHARE * (self.epochs(params) or 0):
            rungs.append(rung)
            rung *= pruner.factor
        return tuple(rungs)

    @cached_property
    def prunes_by_model(self) -> bool:
        pruner = self.spec.pruner
        return bool(pruner and pruner.name == "auto" and self.rungs({"epochs": self.full_length}))

    @property
    def waits_at_rungs(self) -> bool:
        """Whether a trial at a rung is set aside, to be promoted or pruned once more is known."""
        return self.prunes_by_model and self.traits.pauses

    @cached_property
    def full_length(self) -> int:
        """The epochs of the longest trial; 1 where a script does not state them."""
        return max(self._epoch_ends())

    @property
    def budget_epochs(self) -> float:
        return math.inf if self.spec.budget is None else self.spec.budget * self.full_length

    @property
    def own_seed(self) -> str | None:
        """The setting in which each drawn trial has a value of its own, so that the search cannot fit one seed's luck."""
        name = "weights_seed" if self.traits.kind == "task" else "seed"
        chosen = {*self.spec.space, *self.spec.settings}.intersection(SEEDS)
        return name if self.spec.sampler in ADAPTIVE and name in self.fixed and not chosen and self.spec.space else None

    def pins(self, earlier: Plan) -> list[str]:
        """The settings that an earlier plan fixed, and whose value there this one does not imply."""
        freed = [name for name in self.spec.space if name not in earlier.spec.space]
        raised = "epochs" not in self.spec.space and self.fixed.get("epochs") != earlier.fixed.get("epochs")
        return freed + ["epochs"] * raised

    def values(self, params: Params, names: list[str]) -> Params:
        """Those of the named settings that bear on a trial."""
        settings = self.settings(params) if names else {}
        return {name: settings[name] for name in names if name in settings}

    def epochs(self, params: Params) -> int | None:
        """The length of a full trial, which a script need not state."""
        return params.get("epochs", self.fixed.get("epochs"))

    @property
    def experiment(self) -> str:
        return self.spec.tracking.experiment or self.spec.name

    @property
    def provenance(self) -> dict[str, Any]:
        """The facts about the data that are short enough to show."""
        return {name: value for name, value in self.data.items() if name not in ("seen_classes", "caution")}

    def value(self, params: Params, name: str) -> Any:
        return params[name] if name in params else self.fixed.get(name)

    def settings(self, params: Params) -> Params:
        """Every setting that bears on a trial."""
        settings = self.fixed | params
        for name in self.space.dimensions if self.conditions else ():
            if not holds(self.conditions.get(name, {}), settings):
                settings.pop(name, None)
                settings |= {name: self.fixed[name]} if name in self.fixed else {}
        unused = {name for name, condition in self.traits.conditions.items() if not holds(condition, settings)}
        return {name: value for name, value in settings.items() if name not in unused}

    def identity(self, params: Params) -> str:
        """Equal for trials that would train the same model."""
        return json.dumps(self.settings(params), sort_keys=True)

    def pack_signature(self, params: Params) -> str:
        """Equal for trials that can share a pack."""
        shared = {
            name: value
            for name, value in params.items()
            if name not in self.traits.free and value != self.fixed.get(name)
        }
        return json.dumps(shared, sort_keys=True)

    def completed(self, point: Params) -> Params:
        """A point with a value for each searched setting that applies to it, and for none that does not."""
        settings = self.settings(point)
        return {
            name: value
            for name, value in settings.items()
            if (name in point or name in self.spec.space) and holds(self.conditions.get(name, {}), settings)
        }

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def total(self) -> int | None:
        """How many search trials there will be, or None if only time or the budget limits them."""
        included = {self.identity(point): self.completed(point) for point in self.spec.include}
        if included and not self.spec.space:
            return len(included) + self.outside
        outside = self.outside + sum(not self.in_space(point) for point in included.values())
        total = min(self.spec.trials or math.inf, (self.space.size or math.inf) + outside)
        return None if total == math.inf else max(int(total), len(included))

    def in_space(self, point: Params) -> bool:
        dimensions = self.space.dimensions
        complete = all(name in point for name in dimensions if self.space.applies(name, point))
        return (
            self.space.size is not None
            and complete
            and all(
                dimensions[name].holds(value) if name in dimensions else value == self.fixed.get(name)
                for name, value in point.items()
            )
        )
