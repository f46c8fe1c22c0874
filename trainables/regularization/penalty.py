"""The objective: mean(loss + λ₁ α ‖φ‖²) + λ₂ ‖W‖²."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from trainables.regularization.targets import Criterion
from trainables.settings import Settings


class Penalty(NamedTuple):
    """λ₁ under each kind of α, and λ₂. They are tensors so that compiled code serves every trial."""

    uniform: Tensor
    sgm: Tensor
    weighted: Tensor
    lambda2: Tensor
    #: What can be left out, since it is 0.
    needs_alpha: bool = True
    needs_terms: bool = True

    @staticmethod
    def strengths(members: Sequence[Settings], like: Tensor) -> Tensor:
        """A row of the four λs for each member."""
        return like.new_tensor(
            [
                [member.lambda1 * (member.penalty == variant) for variant in ("uniform", "sgm", "weighted")]
                + [member.strength("lambda2")]
                for member in members
            ]
        )

    @classmethod
    def of(cls, strengths: Tensor, members: Sequence[Settings]) -> Self:
        """From one row of `strengths`. It computes what any of `members` needs."""
        uniform, sgm, weighted, lambda2 = strengths.unbind()
        variants = {member.penalty for member in members}
        return cls(uniform, sgm, weighted, lambda2, bool(variants & {"sgm", "weighted"}), variants != {"none"})

    def terms(
        self, features: Tensor, outputs: Tensor, targets: Tensor, weight: Tensor, criterion: Criterion
    ) -> tuple[Tensor, Tensor]:
        """The feature term and the weight term."""
        alpha = criterion.alpha(outputs, targets) if self.needs_alpha else None
        rows = features if features.dim() == 2 else features.flatten(0, -2)
        return feature_term(rows, alpha, self.uniform, self.sgm, self.weighted), weight_term(weight, self.lambda2)


def one_hot(classes: Tensor, outputs: Tensor) -> Tensor:
    """`classes` has the shape of `outputs`, with a last dimension of 1."""
    return torch.zeros_like(outputs).scatter_(-1, classes, 1.0)


def feature_term(
    features: Tensor, alpha: Tensor | None, uniform: Tensor | float, sgm: Tensor | float, weighted: Tensor | float
) -> Tensor:
    """mean(λ₁ α ‖φ‖²), given λ₁ under each kind of α. Only `sgm` and `weighted` need `alpha`."""
    strength = uniform if alpha is None else uniform + sgm * alpha + weighted * alpha.detach()
    return (strength * (features * features).sum(-1)).mean(-1)


def weight_term(weight: Tensor, lambda2: Tensor | float) -> Tensor:
    return lambda2 * (weight * weight).sum((-2, -1))
