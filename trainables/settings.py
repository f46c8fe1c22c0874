"""The settings that every task has, and how a task declares more."""

import copy
import dataclasses
import inspect
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from trainables.regularization.variants import LAMBDAS_USED, Variant
from trainables.runtime.dotted import nested


def setting(default: Any, description: str, **bounds: float) -> Any:
    """Declare a setting. `bounds` are `gt`, `ge`, `lt` and `le`; specs are checked against them."""
    return dataclasses.field(default=default, metadata={"description": description, **bounds})


def declaring_class(settings_type: type, name: str) -> type:
    """The nearest class whose own body mentions the setting."""
    return next(
        base
        for base in settings_type.__mro__
        if (name in vars(base) or name in inspect.get_annotations(base)) and name not in vars(base).get("_repaired", ())
    )


def _declares_field(base: type, name: str) -> bool:
    annotated = name in inspect.get_annotations(base) and name in vars(base).get("__dataclass_fields__", {})
    return annotated and name not in vars(base).get("_repaired", ())


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A subclass may give a field a new plain default: its description and bounds carry over."""

    # Not annotated, which would enter it among the dataclass's fields.
    _repaired = frozenset[str]()

    penalty: Variant = setting("uniform", "Penalty variant")
    lambda1: float = setting(1e-4, "Strength of the feature term", ge=0)
    lambda2: float = setting(1e-4, "Strength of the last layer's weight term", ge=0)
    epochs: int = setting(10, "Length of a full trial; metrics are recorded after each", ge=1, le=100_000)
    seed: int = setting(0, "Seeds the weights, the data order and augmentation", ge=0, lt=2**32)
    weights_seed: int | None = setting(None, "Seeds the initial weights, in place of `seed`", ge=0, lt=2**32)
    optimizer: Literal["adam", "adamw", "sgd"] = setting("adam", "Optimiser")
    lr: float = setting(1e-3, "Peak learning rate", gt=0)
    momentum: float = setting(0.9, "SGD's momentum, or Adam's first beta", ge=0, lt=1)
    weight_decay: float = setting(0.0, "Decay of the feature extractor's matrices and kernels", ge=0)
    max_grad_norm: float | None = setting(None, "Scale the gradient down to this norm where it is larger", gt=0)
    label_smoothing: float = setting(0.0, "Share of a class target that is spread over all classes", ge=0, lt=1)
    schedule: Literal["constant", "cosine", "step"] = setting("constant", "The rate after warm-up")
    lr_step_size: int = setting(30, "Under `step`, the epochs between falls of the rate", ge=1)
    lr_gamma: float = setting(0.1, "Under `step`, the factor of each fall", gt=0, le=1)
    warmup: float = setting(0.0, "Share of training over which the rate rises", ge=0, lt=1)
    precision: Literal["auto", "float32"] = setting("float32", "`auto` uses 16 bits where they are faster")

    def __init_subclass__(cls) -> None:
        """Give each setting the default of the nearest class that declares it.

        Left alone, `dataclass` lets what one base merely inherited overwrite what another base declared.
        """
        own = inspect.get_annotations(cls)
        inherited: dict[str, dataclasses.Field] = {}
        for base in reversed(cls.__mro__[1:]):
            inherited |= getattr(base, "__dataclass_fields__", {})
        repaired = set()
        for name in inherited.keys() - own.keys():
            declarer = declaring_class(cls, name)
            nearest = next(base.__dataclass_fields__[name] for base in cls.__mro__[1:] if _declares_field(base, name))  # type: ignore[attr-defined]
            declared = copy.copy(nearest)
            if not _declares_field(declarer, name):
                # A plain `width = 8`, with no annotation.
                value = vars(declarer)[name]
                declared = value if isinstance(value, dataclasses.Field) else dataclasses.field(default=value)
            elif nearest is inherited[name]:
                continue
            hints = next(typing.get_type_hints(base) for base in cls.__mro__[1:] if _declares_field(base, name))
            own[name] = hints[name]
            setattr(cls, name, declared)
            repaired |= {name} if declarer is not cls else set()
        cls.__annotations__, cls._repaired = own, frozenset(repaired)

    @property
    def initial_seed(self) -> int:
        return self.seed if self.weights_seed is None else self.weights_seed

    def strength(self, name: str) -> float:
        """The value of `lambda1` or `lambda2`, or 0 where the variant has no such term."""
        return getattr(self, name) if name in LAMBDAS_USED[self.penalty] else 0.0

    @classmethod
    def from_plain(cls, values: Mapping[str, Any]) -> Self:
        """Build from checked values as JSON holds them."""
        hints = typing.get_type_hints(cls)
        return cls(**{name: _revive(hints[name], value) for name, value in nested(values).items()})


def _revive(hint: Any, value: Any) -> Any:
    if isinstance(value, str) and Path in (hint, *typing.get_args(hint)):
        return Path(value)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return hint(**value)
    return tuple(value) if typing.get_origin(hint) is tuple else value
