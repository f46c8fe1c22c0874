"""Lemma 1: at a stationary point the feature term equals the weight term."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trainables.data.batch import Batch, each
from trainables.models.network import Network
from trainables.regularization.penalty import Penalty
from trainables.regularization.targets import Criterion
from trainables.settings import Settings

MEASURES = ("balance/feature_term", "balance/weight_term", "norm/features", "norm/weights")


@torch.no_grad()
def measure(network: Network, penalty: Penalty, criterion: Criterion, batches: Sequence[Batch]) -> dict[str, Tensor]:
    """Both terms and both squared norms: in float32, with batch normalisation as in training."""
    statistics = [buffer.clone() for buffer in network.buffers()]
    weight = network.head.weight
    rows = []
    for inputs, targets in batches:
        # A first layer may work in place.
        features, outputs = network(each(Tensor.clone, inputs), exact=True)
        norms = features.square().sum(-1).mean(), weight.square().sum()
        rows.append(torch.stack([*penalty.terms(features, outputs, targets, weight, criterion), *norms]))
    for buffer, before in zip(network.buffers(), statistics, strict=True):
        buffer.copy_(before)
    return dict(zip(MEASURES, torch.stack(rows).mean(0).unbind(), strict=True))


def with_ratio(metrics: dict[str, float], settings: Settings) -> dict[str, float]:
    """Drop the terms that the variant lacks, and add the ratio where it has both."""
    metrics = dict(metrics)
    if not settings.strength("lambda1"):
        del metrics["balance/feature_term"]
    if not settings.strength("lambda2"):
        del metrics["balance/weight_term"]
    if "balance/feature_term" in metrics and metrics.get("balance/weight_term"):
        metrics["balance/ratio"] = metrics["balance/feature_term"] / metrics["balance/weight_term"]
    return metrics
