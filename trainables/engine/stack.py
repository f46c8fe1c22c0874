"""Many tiny trials as one model, with a leading dimension on every parameter.

A step of a tiny model costs what its calls into torch cost, so a stack of dozens takes little longer
than one trial. No operation mixes rows, so a member that diverges leaves the others as they were.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from trainables.engine.checkpoint import MemberState
from trainables.engine.learner import Learner, objective
from trainables.settings import Settings
from trainables.task import Task

# Vector and scalar instructions round differently. Whole vectors per row keep a row's place irrelevant.
_ROW_MULTIPLE = 64


class Stack(Learner):
    def __init__(self, task: Task, members: Sequence[Settings]) -> None:
        by_seed = {seed: task.network(seed) for seed in {member.initial_seed for member in members}}
        network = by_seed[members[0].initial_seed]
        self.shapes = {name: value.shape for name, value in network.named_parameters()}
        self.sizes = [shape.numel() for shape in self.shapes.values()]
        rows = [torch.nn.utils.parameters_to_vector(by_seed[member.initial_seed].parameters()) for member in members]
        padding = -sum(self.sizes) % _ROW_MULTIPLE
        self.weights = torch.nn.functional.pad(torch.stack(rows).detach(), (0, padding))
        self.gradients, self.update, self.decay = self.weights.new_zeros(3, *self.weights.shape)
        self.moments = self.weights.new_zeros(2, *self.weights.shape)
        self.rates = self.weights.new_tensor([[member.lr] for member in members])
        self.decaying = any(member.weight_decay for member in members)
        for name, part in self._parts(self.decay).items():
            for row, member in zip(part, members, strict=True):
                row.fill_(member.weight_decay * network.decays(name))
        for name, part in self._parts(self.weights).items():
            network.get_parameter(name).data = part
        self.parameters = list(network.parameters())
        self.gradient_parts = list(self._parts(self.gradients).values())
        super().__init__(members, network)

    def _parts(self, matrix: Tensor) -> dict[str, Tensor]:
        columns = matrix[:, : sum(self.sizes)].split(self.sizes, dim=1)
        return {
            name: part.unflatten(1, shape) for (name, shape), part in zip(self.shapes.items(), columns, strict=True)
        }

    def step(self, inputs: Tensor, targets: Tensor, number: int, rate: float) -> None:
        total = objective(self.network, self.network.head.weight, self.penalty, inputs, targets)
        gradients = torch.autograd.grad(total.sum(), self.parameters)
        for part, gradient in zip(self.gradient_parts, gradients, strict=True):
            part.copy_(gradient)
        if self.decaying:
            self.gradients.addcmul_(self.decay, self.weights)
        self.weights.addcmul_(self._descent(number), self.rates, value=rate)
        self.loss += total.detach()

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

    def states(self) -> list[MemberState]:
        parts = self._parts(self.weights)
        return [
            {
                "network": {name: part[row] for name, part in parts.items()},
                "optimizer": self.moments[:, row],
                "loss": loss,
            }
            for row, loss in enumerate(self.loss.tolist())
        ]

    def restore(self, states: Sequence[MemberState]) -> None:
        parts = self._parts(self.weights)
        for row, state in enumerate(states):
            for name, part in parts.items():
                part[row] = state["network"][name]
            if "optimizer" in state:
                self.moments[:, row] = state["optimizer"]
                self.loss[row] = state["loss"]
