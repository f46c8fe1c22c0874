"""Catch a column that meets a flat vector, which torch silently spreads into a square."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from trainables.errors import TaskError

_COMPARISONS = {"sub", "subtract", "rsub", "eq", "ne", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}


class BroadcastGuard(TorchFunctionMode):
    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        pair = [value for value in args[:2] if isinstance(value, Tensor)]
        if len(pair) == 2 and getattr(function, "__name__", "").strip("_") in _COMPARISONS:
            flat, column = sorted(pair, key=Tensor.dim)
            # `labels[:, None] == labels` is meant to be square.
            mismatched = flat.dim() == 1 and len(flat) > 1 and column.shape == (len(flat), 1)
            if mismatched and flat.data_ptr() != column.data_ptr():
                raise TaskError(
                    f"a tensor of shape {tuple(column.shape)} is compared with one of shape {tuple(flat.shape)}, "
                    "which pairs every example with every other: flatten the column. If that is meant, write "
                    "vector[None, :]"
                )
        return function(*args, **(kwargs or {}))
