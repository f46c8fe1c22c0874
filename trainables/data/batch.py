"""Batches: inputs that are a tensor or a mapping of tensors, and targets with one entry per example."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainables.errors import TaskError

Inputs = Any
Batch = tuple[Inputs, Tensor]
_TARGET_KEYS = ("labels", "label", "targets", "target")


def each(change: Callable[[Tensor], Any], inputs: Inputs) -> Inputs:
    return {name: change(part) for name, part in inputs.items()} if isinstance(inputs, dict) else change(inputs)


def tensors_of(inputs: Inputs) -> list[Tensor]:
    return list(inputs.values()) if isinstance(inputs, dict) else [inputs]


def rows(inputs: Inputs, chosen: Tensor | slice) -> Inputs:
    if isinstance(chosen, slice):
        return each(lambda part: part[chosen], inputs)
    return each(lambda part: part.index_select(0, chosen.to(part.device)), inputs)


def pieces(inputs: Inputs, size: int) -> Iterator[Inputs]:
    return (rows(inputs, slice(start, start + size)) for start in range(0, len(tensors_of(inputs)[0]), size))


def as_inputs(given: Any, source: str) -> Inputs:
    if isinstance(given, Mapping):
        return {name: _tensor(part, f"the input {name!r} of {source}") for name, part in given.items()}
    return _tensor(given, f"the inputs of {source}")


def as_batch(given: Any, source: str) -> Batch:
    """`given` is (inputs, targets), or a mapping that holds its targets under a name such as "labels"."""
    if isinstance(given, Mapping) and (key := next((key for key in _TARGET_KEYS if key in given), None)):
        given = {name: part for name, part in given.items() if name != key}, given[key]
    if not (isinstance(given, tuple | list) and len(given) == 2):
        size = f" of {len(given)}" if isinstance(given, tuple | list) else ""
        raise TaskError(
            f"{source} gave a {type(given).__name__}{size}: give (inputs, targets), with several inputs as a mapping"
        )
    inputs, targets = as_inputs(given[0], source), _tensor(given[1], f"the targets of {source}")
    counts = [len(part) for part in tensors_of(inputs)]
    if set(counts) != {len(targets)} or not len(targets):
        raise TaskError(f"{source} gave {len(targets)} targets for {' and '.join(map(str, counts))} inputs")
    return inputs, targets


def _tensor(given: Any, source: str) -> Tensor:
    try:
        if not isinstance(given, Tensor):
            several = isinstance(given, tuple | list) and any(getattr(part, "ndim", 0) for part in given[:1])
            if several and isinstance(given[0], Tensor):
                raise TypeError("give several inputs as a mapping, or stack the examples")
            given = torch.tensor(np.ascontiguousarray(given))
        if not given.dim():
            raise TypeError("there is only one number")
    except (TypeError, ValueError) as error:
        raise TaskError(f"{source} cannot be read as a tensor with a row for each example: {error}") from error
    return given.detach() if given.requires_grad else given
