"""The weights and optimiser of one trial."""

import contextlib
import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from trainables.engine.checkpoint import MemberState
from trainables.models.network import Network
from trainables.regularization.penalty import Penalty, terms
from trainables.runtime import seeds
from trainables.settings import Settings
from trainables.task import Task

log = logging.getLogger(__name__)

#: The torch.compile backends that have failed in this process. Later trials do not wait for them to fail again.
_broken_backends: set[object] = set()


def objective(model: nn.Module, weight: Tensor, penalty: Penalty, inputs: Tensor, targets: Tensor) -> Tensor:
    features, outputs = model(inputs)
    return terms(features, outputs, targets, weight, penalty).total()


@functools.cache
def compiled_objective(backend: str = "inductor") -> Callable[..., Tensor]:
    return torch.compile(objective, backend=backend, dynamic=False)


class Learner(ABC):
    """Trains one or more members. `loss` holds each member's objective, summed over the epoch so far."""

    def __init__(self, members: Sequence[Settings], network: Network) -> None:
        self.members = members
        self.network = network
        self.penalty = Penalty.of(members, network.head.weight)
        self.loss = network.head.weight.new_zeros(len(members))

    @abstractmethod
    def step(self, inputs: Tensor, targets: Tensor, number: int, rate: float) -> None:
        """Take step `number` of the trial, at `rate` times each member's learning rate."""

    @abstractmethod
    def states(self) -> list[MemberState]:
        """Each member's "network" (a state dict), "optimizer" and "loss"."""

    @abstractmethod
    def restore(self, states: Sequence[MemberState]) -> None: ...


class Solo(Learner):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__([settings], task.network(settings.initial_seed))
        self.hardware = hardware = task.hardware
        self.optimizer = _optimizer(self.network, settings)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=self.network.half_dtype == torch.float16)
        self.model: nn.Module = self.network
        if hardware.world > 1:
            self.model = nn.parallel.DistributedDataParallel(self.network)
        #: torch.compile's backend, or None for eager mode.
        self.backend: str | None = None
        self._rehearsed: set[torch.Size] = set()
        if task.compiles and hardware.cuda:
            self.compile()

    def compile(self, backend: str | None = "inductor") -> None:
        """Use torch.compile from the next step on, if it works here. None returns to eager mode."""
        self.backend = backend
        self._rehearsed.clear()
        self.penalty = Penalty.of(self.members, self.network.head.weight)
        if backend:
            # One graph for all five variants.
            self.penalty = self.penalty._replace(needs_alpha=True)

    def step(self, inputs: Tensor, targets: Tensor, number: int, rate: float) -> None:
        (settings,) = self.members
        backend, failure = self.backend, None
        if backend and inputs.shape not in self._rehearsed:
            self._rehearsed.add(inputs.shape)
            if backend in _broken_backends or (failure := self._rehearse(inputs, targets)):
                self.compile(None)
        seeds.reseed(self.hardware.device, settings.seed, "step", number, self.hardware.rank)
        for group in self.optimizer.param_groups:
            group["lr"] = settings.lr * rate
        total = self._objective(inputs, targets)
        self.scaler.scale(total).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.loss += total.detach()
        # Only now is the compiler to blame: an error of the model's own has been raised again above.
        if failure:
            _broken_backends.add(backend)
            log.warning("torch.compile failed, so training goes on in eager mode, which is slower: %s", failure)

    def _objective(self, inputs: Tensor, targets: Tensor) -> Tensor:
        function = compiled_objective(self.backend) if self.backend else objective
        return function(self.model, self.network.head.weight, self.penalty, inputs, targets)

    def _rehearse(self, inputs: Tensor, targets: Tensor) -> str | None:
        """Compile both passes on a step that leaves no trace, and return the error if there is one.

        The backward pass is compiled only when it first runs, too late to take a real step back.
        """
        statistics = [buffer.clone() for buffer in self.network.buffers()]
        try:
            with _without_collectives(self.model):
                self._objective(inputs.clone(), targets).backward()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            return _summary(error)
        finally:
            self.optimizer.zero_grad()
            for buffer, before in zip(self.network.buffers(), statistics, strict=True):
                buffer.detach().copy_(before)
        return None

    def states(self) -> list[MemberState]:
        optimizer = {"state": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}
        loss = self.hardware.mean(self.loss).item()
        return [{"network": self.network.state_dict(), "optimizer": optimizer, "loss": loss}]

    def restore(self, states: Sequence[MemberState]) -> None:
        (state,) = states
        self.network.load_state_dict(state["network"])
        if "optimizer" in state:
            self.optimizer.load_state_dict(state["optimizer"]["state"])
            # Empty when the trial comes from a device that needs no loss scaling.
            if state["optimizer"]["scaler"]:
                self.scaler.load_state_dict(state["optimizer"]["scaler"])
            self.loss.fill_(state["loss"])


@contextlib.contextmanager
def _without_collectives(model: nn.Module) -> Iterator[None]:
    """Let one process of a trial run the model, or fail to, while the others do not wait for it."""
    if not isinstance(model, nn.parallel.DistributedDataParallel):
        yield
        return
    # `no_sync` holds back the gradients, but would still broadcast the buffers.
    broadcasts, model.require_forward_param_sync = model.require_forward_param_sync, False
    try:
        with model.no_sync():
            yield
    finally:
        model.require_forward_param_sync = broadcasts


def _summary(error: Exception) -> str:
    """A compiler's error in one line. Its output, if any, follows a long command and names the cause."""
    text = str(error).strip()
    causes = [line for line in text.splitlines() if "error: " in line]
    cause = causes[0].partition("error: ")[2] if causes else text.partition("\n\n")[0]
    return " ".join(cause.split())[:300] or type(error).__name__


def _optimizer(network: Network, settings: Settings) -> torch.optim.Optimizer:
    parameters = dict(network.named_parameters())
    groups = [
        {
            "params": [value for name, value in parameters.items() if network.decays(name) == decays],
            "weight_decay": settings.weight_decay * decays,
        }
        for decays in (True, False)
    ]
    if settings.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, settings.lr, settings.momentum, fused=True)
        # Fused SGD leaves its momentum uninitialised if loss scaling skips the first step, as it often does.
        for value in parameters.values() if settings.momentum else ():
            sgd.state[value]["momentum_buffer"] = torch.zeros_like(value)
        return sgd
    return torch.optim.Adam(groups, settings.lr, (settings.momentum, 0.999), fused=True)
