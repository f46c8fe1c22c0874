"""What `evaluate` and `diagnose` return, checked and named."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainables.errors import TaskError


def named(given: Any, method: str, prefix: str) -> dict[str, Tensor]:
    if not isinstance(given, Mapping):
        raise TaskError(f"{method}() gave {_kind(given)}: return a mapping, such as {{'accuracy': 0.9}}")
    found = {}
    for name, value in given.items():
        number = torch.tensor(value) if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else value
        if isinstance(number, Real | np.bool_):
            number = torch.tensor(float(number), dtype=torch.float64)
        if not isinstance(number, Tensor) or number.numel() != 1:
            raise TaskError(f"{method}() gave {_kind(value)} for the metric {name!r}: each metric is one number")
        found[f"{prefix}/{name}"] = number.reshape(())
    return found


def _kind(value: Any) -> str:
    if isinstance(value, Tensor | np.ndarray):
        return f"an array of shape {tuple(value.shape)}"
    return "None" if value is None else f"the {type(value).__name__} {value!r:.40}"
