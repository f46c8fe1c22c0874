"""The penalty for a training loop of your own."""

import math
from numbers import Real
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from trainables.regularization.balance import with_ratio
from trainables.regularization.penalty import feature_term, one_hot, weight_term
from trainables.regularization.targets import squared_distance
from trainables.regularization.variants import LAMBDAS_USED, Variant
from trainables.settings import Settings

Loss = Literal["cross_entropy", "binary_cross_entropy", "squared_error"]


class FeaturePenalty:
    """mean(λ₁ α ‖φ‖²) + λ₂ ‖W‖², where φ is the input of the linear layer `head` and W is its weight.

        penalty = FeaturePenalty(model.fc, "uniform", lambda1=1e-4, lambda2=1e-4)
        loss = criterion(outputs, targets) + penalty(outputs, targets)

    The α of `sgm` and `weighted` depends on the `loss`. Unless it is named, integer targets are classes and
    floating ones are fitted by squared error. Examples whose class is `ignore_index` are left out of the mean.
    """

    def __init__(
        self,
        head: nn.Linear,
        variant: Variant = "uniform",
        lambda1: float = 1e-4,
        lambda2: float = 1e-4,
        *,
        loss: Loss | None = None,
        ignore_index: int = -100,
    ) -> None:
        if not isinstance(head, nn.Linear):
            raise TypeError(f"give the model's last nn.Linear, such as model.fc, not a {type(head).__name__}")
        if variant not in LAMBDAS_USED:
            raise ValueError(f"the variant must be one of {', '.join(LAMBDAS_USED)}, not {variant!r}")
        if loss is not None and loss not in get_args(Loss):
            raise ValueError(f"loss must be one of {', '.join(get_args(Loss))}, not {loss!r}")
        self.head, self.variant, self.loss, self.ignore_index = head, variant, loss, ignore_index
        self.lambda1 = _strength(variant, "lambda1", lambda1)
        self.lambda2 = _strength(variant, "lambda2", lambda2)
        self._terms: tuple[Tensor, Tensor] | None = None
        self._targets_checked = False
        self._watch()

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The penalty of the forward pass that gave `outputs`, in float32 or better. Call it once per pass."""
        if not isinstance(outputs, Tensor) or not isinstance(targets, Tensor):
            raise TypeError(
                f"outputs and targets must be tensors, not {type(outputs).__name__} and {type(targets).__name__}"
            )
        seen = self._watcher.take(outputs.requires_grad)
        features = _widened(seen).reshape(-1, seen.shape[-1])
        examples, width = len(features), self.head.out_features
        if outputs.numel() != examples * width or (width > 1 and outputs.shape[-1] != width):
            raise ValueError(
                f"the layer's latest outputs have shape {(*seen.shape[:-1], width)}, not {tuple(outputs.shape)}: "
                f"pass all of them with the classes last, and give those to skip the target {self.ignore_index}"
            )
        outputs = outputs.reshape(examples, width)
        share: Tensor | float = 1.0
        if not targets.is_floating_point() and targets.numel() == examples and self.loss != "squared_error":
            # Masking, unlike indexing, keeps shapes fixed for torch.compile and never makes the host wait.
            targets = targets.reshape(examples, 1).long()
            kept = targets != self.ignore_index
            features, outputs, targets = (torch.where(kept, values, 0) for values in (features, outputs, targets))
            share = kept.sum().clamp(min=1).to(features.dtype) / examples
        alpha = self._alpha(_widened(outputs), targets) if self.variant in ("sgm", "weighted") else None
        uniform, sgm, weighted = (self.lambda1 * (self.variant == name) for name in ("uniform", "sgm", "weighted"))
        feature = feature_term(features, alpha, uniform, sgm, weighted) / share
        weight = weight_term(_widened(self.head.weight), self.lambda2)
        self._terms = feature.detach(), weight.detach()
        return feature + weight

    def balance(self) -> dict[str, float]:
        """The terms of this process's latest call, and their ratio. A term whose λ is absent or 0 is left out."""
        if self._terms is None:
            raise RuntimeError("there is no balance yet: call penalty(outputs, targets) first")
        feature, weight = self._terms
        metrics = {"balance/feature_term": feature.item(), "balance/weight_term": weight.item()}
        return with_ratio(metrics, Settings(penalty=self.variant, lambda1=self.lambda1, lambda2=self.lambda2))

    def remove(self) -> None:
        """Stop watching the layer, as TorchScript and export need."""
        self._hook.remove()
        self._watcher.training = self._watcher.evaluation = None

    def _watch(self) -> None:
        self._watcher = _Watcher()
        self._hook = self.head.register_forward_pre_hook(self._watcher)

    def _alpha(self, outputs: Tensor, targets: Tensor) -> Tensor:
        examples, width = outputs.shape
        floating = targets.is_floating_point()
        classes = not floating and width > 1 and targets.shape == (examples, 1)
        if classes and self.loss in (None, "cross_entropy"):
            return squared_distance(outputs.softmax(-1), one_hot(targets, outputs))
        if targets.numel() != outputs.numel() or (width > 1 and targets.shape[-1] != width):
            raise ValueError(
                f"targets of shape {tuple(targets.shape)} do not fit {examples} examples of {width} outputs: "
                "give a number for each output or, under cross-entropy, an integer class for each example"
            )
        truth = targets.reshape(examples, width).to(outputs.dtype)
        loss = self.loss or self._infer_loss(truth, floating)
        if loss == "squared_error":
            return squared_distance(outputs, truth)
        if loss == "cross_entropy" and width == 1:
            raise ValueError("a softmax over one output is always 1: use loss='binary_cross_entropy'")
        return squared_distance(outputs.softmax(-1) if loss == "cross_entropy" else outputs.sigmoid(), truth)

    def _infer_loss(self, truth: Tensor, floating: bool) -> Loss:
        """The loss for targets with a number per output. It refuses those that could be meant in two ways."""
        unclear = not floating and truth.shape[-1] > 1
        # Reading values makes the host wait, and would split a compiled graph.
        if not torch.compiler.is_compiling() and not self._targets_checked:
            unclear |= floating == bool(((truth >= 0) & (truth <= 1)).all())
            self._targets_checked = not unclear
        if unclear:
            raise ValueError(
                f"these targets could be labels or values to fit, and `{self.variant}` needs to know: "
                f"give FeaturePenalty one of {', '.join(f'loss={name!r}' for name in get_args(Loss))}"
            )
        return "squared_error" if floating else "binary_cross_entropy"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_watcher", "_hook")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of a module that holds its penalty gets one that watches the copied layer."""
        vars(self).update(state)
        self._watch()


class _Watcher:
    """A forward pre-hook that keeps the layer's input. A pass without gradients does not displace one with them."""

    def __init__(self) -> None:
        self.training: Tensor | None = None
        self.evaluation: Tensor | None = None

    def __call__(self, layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        features = arguments[0] if arguments else None
        if torch.is_grad_enabled():
            self.training, self.evaluation = features, None
        else:
            self.evaluation = features

    def take(self, needs_gradient: bool) -> Tensor:
        """Each input is given out once, so that no batch is penalised with the features of another."""
        if needs_gradient or self.evaluation is None:
            features, self.training = self.training, None
        else:
            features, self.evaluation = self.evaluation, None
        if features is None:
            raise RuntimeError(
                "the layer has not run since the penalty was made or last called: call the penalty once after each "
                "forward pass, and make it before a compiled model first runs"
            )
        return features

    def __reduce__(self) -> tuple[Any, ...]:
        # A copied or pickled model gets `{}.get`, a hook that returns the arguments as they are. So an averaged
        # copy cannot feed this penalty, and a saved model loads where this package is not installed.
        return getattr, ({}, "get")


def _strength(variant: str, name: str, value: Any) -> float:
    if name not in LAMBDAS_USED[variant]:
        return 0.0
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r}")
    return float(value)


def _widened(values: Tensor) -> Tensor:
    """In 16 bits a sum of squares overflows, and a small λ rounds to 0."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
