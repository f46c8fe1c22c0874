"""What targets mean, judged by their type and shape: the loss that fits them, its α, and a metric."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from trainables.errors import TaskError

Kind = Literal["classes", "binary", "numbers"]


def fitted(outputs: Tensor, targets: Tensor) -> tuple[Kind, Tensor, Tensor]:
    """The kind, the outputs with a row for each prediction, and the targets in the shape that its loss takes."""
    width, places = outputs.shape[-1], outputs.shape[:-1]
    one_each = targets.shape in (places, (*places, 1))
    rows = outputs if outputs.dim() == 2 else outputs.reshape(-1, width)
    if targets.is_floating_point() and (targets.shape == outputs.shape or (one_each and width == 1)):
        return "numbers", rows, targets.reshape(rows.shape)
    if one_each and not targets.is_floating_point():
        classes = (targets if targets.dim() == 1 else targets.flatten()).long()
        return ("classes", rows, classes) if width > 1 else ("binary", rows, classes.to(rows.dtype).unsqueeze(1))
    kind = "floating" if targets.is_floating_point() else "integer"
    raise TaskError(
        f"{kind} targets of shape {tuple(targets.shape)} do not fit outputs of shape {tuple(outputs.shape)}: give one "
        "integer class for each example, or one floating number for each output, or define loss()"
    )


def check_values(outputs: Tensor, targets: Tensor) -> None:
    """Of `outputs`, only the shape of a row counts."""
    kind, width = fitted(outputs[:1], targets[:1])[0], max(2, outputs.shape[-1])
    if kind == "numbers":
        if not targets.isfinite().all():
            raise TaskError(f"{int((~targets.isfinite()).sum())} of the targets are NaN or infinite")
    elif not 0 <= (low := int(targets.min())) <= (high := int(targets.max())) < width:
        raise TaskError(
            f"integer targets are classes, and these run from {low} to {high} where the head allows 0 to {width - 1}: "
            "number the classes from 0 and give the head an output for each, or make the targets floats for regression"
        )


class Criterion(NamedTuple):
    """The loss without the penalty."""

    smoothing: float = 0.0
    own: Callable[[Tensor, Tensor], Tensor] | None = None
    #: Under `vmap`, the loss of class numbers is a slow decomposition in Python, and that of one-hot rows is not.
    one_hot: bool = False

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.own:
            loss = self.own(outputs, targets)
            if not isinstance(loss, Tensor):
                raise TaskError(f"loss() gave a {type(loss).__name__}: return a tensor, without .item()")
            return loss.mean() if loss.dim() else loss
        kind, outputs, targets = fitted(outputs, targets)
        if kind == "classes":
            if self.one_hot:
                targets = functional.one_hot(targets, outputs.shape[1]).to(outputs.dtype)
            return functional.cross_entropy(outputs, targets, label_smoothing=self.smoothing)
        if kind == "binary":
            return functional.binary_cross_entropy_with_logits(outputs, targets.lerp(1 - targets, self.smoothing / 2))
        return (outputs - targets).square().sum(-1).mean()

    def alpha(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The squared norm of each example's gradient at the outputs; for squared error, a quarter of it."""
        if self.own:
            slope = torch.func.grad(self.loss)(outputs, targets) * outputs.shape[:-1].numel()
            return slope.square().sum(-1).flatten()
        kind, outputs, targets = fitted(outputs, targets)
        if kind == "classes":
            truth = targets.unsqueeze(1) == torch.arange(outputs.shape[1], device=outputs.device)
            return squared_distance(outputs.softmax(-1), truth.to(outputs.dtype))
        return squared_distance(outputs.sigmoid() if kind == "binary" else outputs, targets)

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """The first of them is the default objective."""
        own = {"loss": self.loss(outputs, targets)} if self.own else {}
        try:
            check_values(outputs, targets)
        except TaskError:
            if own:
                return own
            raise
        kind, outputs, targets = fitted(outputs, targets)
        if kind == "numbers":
            return own or {"mse": (outputs - targets).square().double().mean()}
        guesses = outputs.argmax(-1) if kind == "classes" else outputs > 0
        return {"accuracy": (guesses == targets).double().mean()} | own


#: Whether each metric that `Criterion.metrics` gives is better when higher.
MAXIMIZED = {"accuracy": True, "mse": False, "loss": False}


def squared_distance(predictions: Tensor, truth: Tensor) -> Tensor:
    return (predictions - truth).square().sum(-1)
