from typing import NamedTuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from trainables.errors import TaskError
from trainables.models import resnet
from trainables.models.network import Network
from trainables.regularization import balance
from trainables.regularization.penalty import Penalty
from trainables.regularization.targets import Criterion
from trainables.regularization.variants import LAMBDAS_USED
from trainables.settings import Settings


def problem(seed):
    torch.manual_seed(seed)
    features = torch.randn(7, 5, dtype=torch.float64, requires_grad=True)
    return features, torch.randn(3, 5, dtype=torch.float64, requires_grad=True), torch.randint(3, (7,))


class Terms(NamedTuple):
    loss: torch.Tensor
    feature: torch.Tensor
    weight: torch.Tensor

    def total(self):
        return sum(self)


def penalty_of(weight, **settings):
    members = [Settings(**settings)]
    return Penalty.of(Penalty.strengths(members, weight)[0], members)


def parts(variant, features, weight, targets, outputs=None, own=None):
    outputs, criterion = features @ weight.T if outputs is None else outputs, Criterion(own=own)
    penalty = penalty_of(weight, penalty=variant, lambda1=0.3, lambda2=0.7)
    return Terms(criterion.loss(outputs, targets), *penalty.terms(features, outputs, targets, weight, criterion))


@given(st.integers(0, 10**6), st.sampled_from(list(LAMBDAS_USED)), st.booleans())
def test_each_variant_is_its_formula(seed, variant, regression):
    features, weight, targets = problem(seed)
    outputs = features @ weight.T
    if regression:
        targets = torch.randn(7, 3, dtype=torch.float64)
        alpha = ((outputs - targets) ** 2).sum(1)
        loss = alpha.mean()
    else:
        alpha = ((outputs.softmax(1) - nn.functional.one_hot(targets, 3)) ** 2).sum(1)
        loss = nn.functional.cross_entropy(outputs, targets)
    alpha = {"none": 0, "decay": 0, "uniform": 1, "sgm": alpha, "weighted": alpha.detach()}[variant]
    expected = loss + 0.3 * (alpha * (features**2).sum(1)).mean()
    expected = expected + (0 if variant in ("none", "sgm") else 0.7) * (weight**2).sum()
    total = parts(variant, features, weight, targets).total()
    torch.testing.assert_close(total, expected)
    gradients = [torch.autograd.grad(value, [features, weight]) for value in (total, expected)]
    torch.testing.assert_close(*gradients)


@given(st.integers(0, 10**6), st.sampled_from([None, nn.functional.multi_margin_loss]))
def test_sgm_is_the_squared_norm_of_each_examples_gradient(seed, own):
    features, weight, targets = problem(seed)
    losses = (own or nn.functional.cross_entropy)(features @ weight.T, targets, reduction="none")
    norms = [torch.autograd.grad(loss, weight, retain_graph=True)[0].square().sum() for loss in losses]
    torch.testing.assert_close(
        parts("sgm", features, weight, targets, own=own).feature, 0.3 * torch.stack(norms).mean()
    )


def mlp():
    features = nn.Sequential(nn.Linear(2, 8), nn.ReLU())
    return Network(features, nn.Linear(8, 3)), list(features.parameters()), torch.randn(6, 2)


def resnet50():
    features = resnet.for_imagenet(50)
    norms = [block.bn3 for block in features.trunk.layer4] + [features.trunk.layer4[0].downsample[1]]
    scaling = [parameter for norm in norms for parameter in norm.parameters()]
    # The norms inside a block undo the scaling of its input, exactly so only without their epsilon.
    for layer in features.modules():
        layer.eps = 1e-30
    for parameter in scaling:
        nn.init.normal_(parameter, std=0.1)
    return Network(features, nn.Linear(2048, 3)), scaling, torch.rand(6, 3, 32, 32) * 255


@pytest.mark.parametrize("variant", ["sgm", "uniform", "weighted"])
@pytest.mark.parametrize("build", [mlp, resnet50])
def test_the_scaling_symmetry_gives_twice_the_imbalance(variant, build):
    torch.manual_seed(0)
    network, scaling, inputs = build()
    weight = network.double().head.weight
    features, outputs = network(inputs.double())
    found = parts(variant, features, weight, torch.randint(3, (6,)), outputs)
    *rest, last = torch.autograd.grad(found.total(), [*scaling, weight])
    flow = sum((theta * gradient).sum() for theta, gradient in zip(scaling, rest, strict=True)) - (weight * last).sum()
    torch.testing.assert_close(flow, 2 * (found.feature - found.weight))


def test_weight_decay_spares_the_head_and_what_scales_the_features():
    network, scaling, _ = resnet50()
    decayed = {id(value) for name, value in network.named_parameters() if network.decays(name)}
    assert len(decayed) == 53
    assert decayed.isdisjoint(map(id, [*scaling, *network.head.parameters()]))


def test_the_balance_is_measured_in_float32_with_batch_statistics_and_leaves_no_trace():
    network = Network(nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8)), nn.Linear(8, 2), torch.bfloat16)
    penalty = penalty_of(network.head.weight, lambda1=0.5)
    found = balance.measure(network, penalty, Criterion(), [(100 * torch.randn(64, 2) + 50, torch.zeros(64).long())])
    assert found["balance/feature_term"].item() == pytest.approx(0.5 * 8, rel=1e-5)
    assert not network.features[1].running_mean.any()


@pytest.mark.parametrize(
    "settings", [{"penalty": "none"}, {"penalty": "decay"}, {"penalty": "sgm"}, {"lambda2": 0}, {"lambda1": 0}]
)
def test_there_is_no_ratio_without_both_terms(settings):
    metrics = balance.with_ratio(dict.fromkeys(balance.MEASURES, 1.0), Settings(**settings))
    assert "balance/ratio" not in metrics
    assert {"norm/features", "norm/weights"} <= set(metrics)


def test_flat_regression_targets_are_a_column_and_other_shapes_are_refused():
    features, weight, _ = problem(0)
    values = torch.randn(7, dtype=torch.float64)
    flat, column = (parts("sgm", features, weight[:1], targets) for targets in (values, values[:, None]))
    assert flat == column
    torch.testing.assert_close(flat.loss, nn.functional.mse_loss(features @ weight[0], values))
    for targets in (values, values[:, None], values[:3]):
        with pytest.raises(TaskError, match=r"do not fit outputs of shape \(7, 3\)"):
            parts("sgm", features, weight, targets)
