"""The weights and optimiser of one trial."""

import contextlib
import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from trainables.data.batch import Inputs, each, tensors_of
from trainables.engine import moments
from trainables.engine.checkpoint import MemberState
from trainables.engine.loaded import LoadedTask
from trainables.models.network import Network
from trainables.regularization.penalty import Penalty
from trainables.regularization.targets import Criterion
from trainables.runtime import seeds
from trainables.settings import Settings
from trainables.task import criterion_of

Measurement = Callable[[Network, Penalty], dict[str, Tensor]]
log = logging.getLogger(__name__)

#: The torch.compile backends that have failed in this process. Later trials do not wait for them to fail again.
_broken_backends: set[object] = set()


def objective(
    model: nn.Module, weight: Tensor, penalty: Penalty, criterion: Criterion, inputs: Inputs, targets: Tensor
) -> Tensor:
    features, outputs = model(inputs)
    loss = criterion.loss(outputs, targets)
    if not penalty.needs_terms:
        return loss
    feature_term, weight_term = penalty.terms(features, outputs, targets, weight, criterion)
    return loss + feature_term + weight_term


@functools.cache
def compiled_objective(backend: str = "inductor") -> Callable[..., Tensor]:
    return torch.compile(objective, backend=backend, dynamic=False)


class Learner(ABC):
    """Trains one or more members. `loss` holds each member's objective, summed over the epoch so far."""

    def __init__(self, loaded: LoadedTask, members: Sequence[Settings], network: Network) -> None:
        self.task = loaded.task
        self.members = members
        self.network = network
        self.criterion = criterion_of(self.task)
        self.strengths = Penalty.strengths(members, network.head.weight)
        self.loss = network.head.weight.new_zeros(len(members))
        self.held = {
            f"{name}.{attribute}": value
            for name, module in network.named_modules()
            for attribute, value in vars(module).items()
            if isinstance(value, seeds.GENERATORS)
        }

    def reseed(self, *position: int | str) -> None:
        self.task.reseed(*position, held=self.held)

    def measure(self, measurement: Measurement) -> list[dict[str, float]]:
        """Apply it to each member's network and penalty, without gradients and with the same random draws."""
        return [{name: float(value) for name, value in row.items()} for row in self.each(measurement)]

    @abstractmethod
    def each(self, measurement: Measurement) -> list[dict[str, Tensor]]:
        """The same, but as ordinary code on one member at a time."""

    @abstractmethod
    def step(self, inputs: Inputs, targets: Tensor, number: int, rate: float) -> None:
        """Take step `number` of the trial, at `rate` times each member's learning rate."""

    @abstractmethod
    def states(self) -> list[MemberState]:
        """Each member's "network" (a state dict), "optimizer" and "loss"."""

    @abstractmethod
    def restore(self, states: Sequence[MemberState], steps: int) -> None:
        """From states that either kind of learner wrote after `steps` steps."""


class Solo(Learner):
    def __init__(self, loaded: LoadedTask, settings: Settings) -> None:
        super().__init__(loaded, [settings], loaded.network(settings.initial_seed))
        self.hardware = hardware = self.task.hardware
        self.penalty = Penalty.of(self.strengths[0], self.members)
        self.optimizer = loaded.optimizer(settings, self.network)
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.parameters = list(self.network.parameters())
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=self.network.half_dtype == torch.float16)
        self.model: nn.Module = self.network
        if hardware.world > 1:
            self.model = nn.parallel.DistributedDataParallel(self.network)
        #: torch.compile's backend, or None for eager mode.
        self.backend: str | None = None
        self._rehearsed: set[torch.Size] = set()
        if self.task.compiles and hardware.cuda:
            self.compile()

    def compile(self, backend: str | None = "inductor") -> None:
        """Use torch.compile from the next step on, if it works here. None returns to eager mode."""
        self.backend = backend
        self._rehearsed.clear()
        self.penalty = Penalty.of(self.strengths[0], self.members)
        if backend:
            # One graph for all five variants.
            self.penalty = self.penalty._replace(needs_alpha=True, needs_terms=True)

    def step(self, inputs: Inputs, targets: Tensor, number: int, rate: float) -> None:
        (settings,) = self.members
        backend, failure = self.backend, None
        if backend and (shape := tensors_of(inputs)[0].shape) not in self._rehearsed:
            self._rehearsed.add(shape)
            if backend in _broken_backends or (failure := self._rehearse(inputs, targets)):
                self.compile(None)
        self.reseed(settings.seed, "step", number, self.hardware.rank)
        for group, peak in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = peak * rate
        total = self.objective(inputs, targets)
        self.scaler.scale(total).backward()
        if settings.max_grad_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, settings.max_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._clear_gradients()
        self.loss += total.detach()
        # Only now is the compiler to blame: an error of the model's own has been raised again above.
        if failure:
            _broken_backends.add(backend)
            log.warning("torch.compile failed, so training goes on in eager mode, which is slower: %s", failure)

    def _clear_gradients(self) -> None:
        # Also those of parameters that the optimiser leaves out, which would add up and spoil the clipping.
        for value in self.parameters:
            value.grad = None

    @torch.no_grad()
    def each(self, measurement: Measurement) -> list[dict[str, Tensor]]:
        self.reseed("evaluation")
        return [measurement(self.network, self.penalty)]

    def objective(self, inputs: Inputs, targets: Tensor) -> Tensor:
        function = compiled_objective(self.backend) if self.backend else objective
        return function(self.model, self.network.head.weight, self.penalty, self.criterion, inputs, targets)

    def _rehearse(self, inputs: Inputs, targets: Tensor) -> str | None:
        """Compile both passes on a step that leaves no trace, and return the error if there is one.

        The backward pass is compiled only when it first runs, too late to take a real step back.
        """
        statistics = [buffer.clone() for buffer in self.network.buffers()]
        try:
            with _without_collectives(self.model):
                self.objective(each(Tensor.clone, inputs), targets).backward()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            return _summary(error)
        finally:
            self._clear_gradients()
            for buffer, before in zip(self.network.buffers(), statistics, strict=True):
                buffer.detach().copy_(before)
        return None

    def states(self) -> list[MemberState]:
        optimizer = {"state": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}
        loss = self.hardware.mean(self.loss).item()
        return [{"network": self.network.state_dict(), "optimizer": optimizer, "loss": loss}]

    def restore(self, states: Sequence[MemberState], steps: int) -> None:
        (state,) = states
        self.network.load_state_dict(state["network"])
        if (saved := state.get("optimizer")) is None:
            return
        self.loss.fill_(state["loss"])
        if isinstance(saved, Tensor):
            moments.to_optimizer(saved, self.network, self.optimizer, steps)
            return
        # Our own optimiser's groups follow from the settings.
        groups = (saved["state"] if self.task.defines("optimizer") else self.optimizer.state_dict())["param_groups"]
        self.optimizer.load_state_dict(saved["state"] | {"param_groups": groups})
        # Empty when the trial comes from a device that needs no loss scaling.
        if saved["scaler"]:
            self.scaler.load_state_dict(saved["scaler"])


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
