"""Many small trials as one model: `torch.func.vmap` runs the task's own code on all their weights at once.

A step of a small model costs what its calls into torch cost, so a stack of dozens takes little longer
than one trial. No operation mixes rows, so a member that diverges leaves the others as they were.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.optim.adam import adam

from trainables.data.batch import Inputs
from trainables.engine import moments
from trainables.engine.checkpoint import MemberState
from trainables.engine.learner import Learner, Measurement, objective
from trainables.engine.loaded import LoadedTask
from trainables.engine.stacked_layers import StackedLayers, pool_first
from trainables.models.network import Network
from trainables.regularization.penalty import Penalty
from trainables.settings import Settings

# Vector and scalar instructions round differently. Whole vectors per row keep a row's place irrelevant.
_ROW_MULTIPLE = 64


class _Caller(nn.Module):
    """Lets `functional_call` run any function of a network."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, function: Callable[[Network, Penalty], Any], penalty: Penalty) -> Any:
        return function(self.network, penalty)


def _tensors(network: Network) -> dict[str, Tensor]:
    return dict(network.named_parameters()) | dict(network.named_buffers())


class Stack(Learner):
    def __init__(self, loaded: LoadedTask, members: Sequence[Settings], measured_together: int = sys.maxsize) -> None:
        """`measured_together`: how many members one evaluation takes. With 1 it runs as ordinary code."""
        by_seed = {seed: loaded.network(seed) for seed in dict.fromkeys(member.initial_seed for member in members)}
        network = by_seed[members[0].initial_seed]
        pool_first(network)
        super().__init__(loaded, members, network)
        self.measured_together = measured_together
        self.criterion = self.criterion._replace(one_hot=True)
        self.caller = _Caller(network)
        own = [_tensors(by_seed[member.initial_seed]) for member in members]
        #: Each parameter and buffer, with a row for each member.
        self.tensors = {name: torch.stack([one[name].detach() for one in own]) for name in own[0]}
        self.shapes = {name: value.shape for name, value in network.named_parameters() if value.requires_grad}
        self.sizes = [shape.numel() for shape in self.shapes.values()]
        flat = torch.cat([self.tensors[name].reshape(len(members), -1) for name in self.shapes], dim=1)
        self.weights = nn.functional.pad(flat, (0, -sum(self.sizes) % _ROW_MULTIPLE))
        self.gradients, self.update, self.decay = self.weights.new_zeros(3, *self.weights.shape)
        self.moments = self.weights.new_zeros(2, *self.weights.shape)
        self.rates = self.weights.new_tensor([[member.lr] for member in members])
        self.decaying = any(member.weight_decay for member in members)
        for name, part in self._parts(self.decay).items():
            if self.decaying and network.decays(name):
                part.movedim(0, -1).copy_(part.new_tensor([member.weight_decay for member in members]))
        self.tensors |= {name: part.detach().requires_grad_() for name, part in self._parts(self.weights).items()}
        self.parameters = [self.tensors[name] for name in self.shapes]
        self.gradient_parts = self._parts(self.gradients)
        # A state dict has each name of a tied parameter, and not every buffer.
        names = {id(value): name for name, value in own[0].items()}
        self.saved = {name: names[id(value)] for name, value in network.state_dict(keep_vars=True).items()}
        named = *network.named_parameters(remove_duplicate=False), *network.named_buffers(remove_duplicate=False)
        self.tied = len(named) > len(self.tensors)

    def _parts(self, matrix: Tensor) -> dict[str, Tensor]:
        columns = matrix[:, : sum(self.sizes)].split(self.sizes, dim=1)
        return {name: part.view(-1, *shape) for (name, shape), part in zip(self.shapes.items(), columns, strict=True)}

    def _call(self, function: Callable[[Network, Penalty], Any], strengths: Tensor, *tensors: Tensor) -> Any:
        named = {f"network.{name}": value for name, value in zip(self.tensors, tensors, strict=True)}
        return functional_call(
            self.caller, named, (function, Penalty.of(strengths, self.members)), tie_weights=self.tied
        )

    def _rows(self, chosen: int | slice | None) -> list[Tensor]:
        return [value if chosen is None else value[chosen] for value in (self.strengths, *self.tensors.values())]

    def _map(self, function: Callable[[Network, Penalty], Any], chosen: slice | None = None) -> Any:
        # Members share their seed for batches and dropout, so each draws what it would alone.
        with StackedLayers.for_network(self.network):
            return vmap(functools.partial(self._call, function), randomness="same")(*self._rows(chosen))

    def differentiate(self, inputs: Inputs, targets: Tensor) -> Tensor:
        """Fill `gradients`, and return each member's objective."""
        total = self._map(
            lambda network, penalty: objective(network, network.head.weight, penalty, self.criterion, inputs, targets)
        )
        gradients = torch.autograd.grad(total.sum(), self.parameters, materialize_grads=True)
        for part, gradient in zip(self.gradient_parts.values(), gradients, strict=True):
            part.copy_(gradient)
        return total.detach()

    def step(self, inputs: Inputs, targets: Tensor, number: int, rate: float) -> None:
        settings = self.members[0]
        self.reseed(settings.seed, "step", number, 0)
        self.loss += self.differentiate(inputs, targets)
        if settings.max_grad_norm:
            self.gradients *= (settings.max_grad_norm / (self.gradients.norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
        decoupled = settings.optimizer == "adamw"
        if self.decaying and not decoupled:
            self.gradients.addcmul_(self.decay, self.weights)
        descent = self._descent(number)
        if self.decaying and decoupled:
            descent.addcmul_(self.decay, self.weights, value=-1)
        self.weights.addcmul_(descent, self.rates, value=rate)

    def _descent(self, number: int) -> Tensor:
        """The optimiser's update at a learning rate of 1, since each row has a rate of its own."""
        settings = self.members[0]
        first, second = self.moments
        if settings.optimizer == "sgd":
            return first.mul_(settings.momentum).sub_(self.gradients)
        steps = [self.weights.new_tensor(number, dtype=torch.float32)]
        adam(
            [self.update.zero_()], [self.gradients], [first], [second], [], steps,
            fused=True, amsgrad=False, maximize=False,
            lr=1.0, beta1=settings.momentum, beta2=0.999, eps=1e-8, weight_decay=0.0,
        )  # fmt: skip
        return self.update

    @torch.no_grad()
    def each(self, measurement: Measurement) -> list[dict[str, Tensor]]:
        found = []
        for row in range(len(self.members)):
            self.reseed("evaluation")
            found.append(self._call(measurement, *self._rows(row)))
        return found

    @torch.no_grad()
    def measure(self, measurement: Measurement) -> list[dict[str, float]]:
        if self.measured_together == 1:
            return super().measure(measurement)
        found = []
        for start in range(0, len(self.members), self.measured_together):
            self.reseed("evaluation")
            columns = self._map(measurement, slice(start, min(start + self.measured_together, len(self.members))))
            rows = zip(*(column.tolist() for column in columns.values()), strict=True)
            found += [dict(zip(columns, map(float, row), strict=True)) for row in rows]
        return found

    def states(self) -> list[MemberState]:
        rows = {name: self.tensors[own].detach().unbind() for name, own in self.saved.items()}
        return [
            {
                "network": {name: part[row] for name, part in rows.items()},
                "optimizer": self.moments[:, row],
                "loss": loss,
            }
            for row, loss in enumerate(self.loss.tolist())
        ]

    @torch.no_grad()
    def restore(self, states: Sequence[MemberState], steps: int) -> None:
        for name, own in self.saved.items():
            self.tensors[own].copy_(torch.stack([state["network"][name] for state in states]))
        for row, state in enumerate(states):
            if (saved := state.get("optimizer")) is not None:
                flat = saved if isinstance(saved, Tensor) else moments.from_state_dict(saved["state"], self.network)
                self.moments[:, row, : flat.shape[1]] = flat
                self.loss[row] = state["loss"]
