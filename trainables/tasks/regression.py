"""§2.2: two linear layers fitted to a noisy linear map, where the optimum has a closed form."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from trainables.models.network import Network
from trainables.regularization.penalty import Penalty
from trainables.runtime import seeds
from trainables.settings import setting
from trainables.task import Batch, Metrics, Split
from trainables.tasks.fullbatch import FullBatchSettings, FullBatchTask


@dataclass(frozen=True, kw_only=True)
class RegressionSettings(FullBatchSettings):
    hidden: int = 4
    inputs: int = setting(6, "Input dimensions", ge=1, le=4096)
    outputs: int = setting(3, "Output dimensions", ge=1, le=4096)
    examples: int = setting(64, "Training points", ge=2, le=1_000_000)
    noise: float = setting(0.5, "Standard deviation of the noise on the targets", ge=0)
    offsets: bool = setting(False, "Give both layers a bias")
    head_scale: float = setting(1.0, "Scales the last layer's first weights; near 0 is §2.2.1's bad start", gt=0)


def closed_form(inputs: Tensor, targets: Tensor, shrinkage: Tensor, rank: int) -> Tensor:
    """W₂W₁ at the uniform penalty's minimum, where `shrinkage` is √(λ₁λ₂)."""
    values, vectors = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
    whiten = vectors * torch.where(values > 1e-10 * values.max(), values.rsqrt(), 0) @ vectors.T
    left, singular, right = torch.linalg.svd(targets.T @ inputs / len(inputs) @ whiten, full_matrices=False)
    kept = (singular - shrinkage[..., None]).clamp(min=0) * (torch.arange(len(singular), device=inputs.device) < rank)
    return left * kept[..., None, :] @ right @ whiten


class Regression(FullBatchTask):
    settings_type = RegressionSettings
    settings: RegressionSettings
    objective, maximize = "error", False

    def inspect(self) -> dict[str, Any]:
        return {"split": f"{self.settings.examples} training points; validation and test: 512 each"}

    def points(self, split: Split) -> Batch:
        settings, random = self.settings, seeds.generator("regression", split)
        truth = torch.randn(settings.inputs, settings.outputs, generator=seeds.generator("regression"))
        count = settings.examples if split == "train" else 512
        # Off-centre inputs give the penalty something to centre.
        inputs = torch.randn(count, settings.inputs, generator=random) + 1
        noise = settings.noise * torch.randn(count, settings.outputs, generator=random)
        return inputs, inputs @ truth / settings.inputs**0.5 + noise

    def features(self) -> nn.Module:
        return nn.Linear(self.settings.inputs, self.settings.hidden, self.settings.offsets)

    def head(self) -> nn.Linear:
        head = nn.Linear(self.settings.hidden, self.settings.outputs, self.settings.offsets)
        head.weight.data *= self.settings.head_scale
        return head

    def evaluate(self, network: Network, split: Split) -> Metrics:
        inputs, targets = self.on_device(split)
        return {"error": (network(inputs)[1] - targets).square().sum(-1).mean(-1)}

    def diagnose(self, network: Network, penalty: Penalty) -> Metrics:
        """How far the weights are from the uniform closed form, from Eq. 12, and from being well conditioned."""
        inputs, targets = self.on_device("train")
        features, outputs = network(inputs)
        first, second = network.get_parameter("features.weight"), network.head.weight
        residuals = outputs - targets
        strength = penalty.uniform + (penalty.sgm + penalty.weighted) * residuals.square().sum(-1)
        weights = torch.where(strength.sum(-1, keepdim=True) > 0, strength, 1.0)[..., None]
        centre = (weights * features).sum(-2) / weights.sum(-2)
        # Newton's step on each φ(x), with α held constant. A diverged row must not stop the solver.
        identity = torch.eye(self.settings.hidden, device=inputs.device)
        curvature = (second.mT @ second)[..., None, :, :] + strength[..., None, None] * identity
        gradient = residuals @ second + strength[..., None] * features
        step = torch.linalg.pinv(curvature.nan_to_num(0, 0, 0), hermitian=True) @ gradient[..., None]
        shift = self.settings.offsets
        optimum = closed_form(
            (inputs - shift * inputs.mean(0)).double(),
            (targets - shift * targets.mean(0)).double(),
            (penalty.uniform * penalty.lambda2).sqrt().double(),
            self.settings.hidden,
        )
        return {
            "closed_form_gap": torch.linalg.matrix_norm(second @ first - optimum),
            "feature_offset": centre.norm(dim=-1) / features.square().sum(-1).mean(-1).sqrt().clamp(min=1e-30),
            "newton_step": step.square().sum((-2, -1)).mean(-1).sqrt(),
        }
