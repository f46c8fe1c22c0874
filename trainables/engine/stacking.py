"""Choose a pack's learners: stacks, if the task is small and gives the same numbers so, or else one for each trial."""

import dataclasses
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trainables.data.batch import each
from trainables.engine.learner import Learner, Measurement, Solo, objective
from trainables.engine.loaded import LoadedTask
from trainables.engine.stack import Stack
from trainables.models.network import Network
from trainables.regularization.penalty import Penalty
from trainables.settings import Settings
from trainables.task import criterion_of

#: The most numbers, in weights and one batch's activations, of a network that counts as small.
SMALL = 1_000_000
# The numbers that a stack may hold. On a CPU, a larger one is no faster.
_ROOM = {"cpu": 8_000_000, "cuda": 256_000_000}
# Fewer trials than this are quicker one by one.
_FEWEST = 4
_TOLERANCE = 2e-3
log = logging.getLogger(__name__)


class Fit(NamedTuple):
    """How many trials train as one, and how many are evaluated as one."""

    trained: int
    measured: int


_fits: dict[str, Fit] = {}


def footprint(network: Network, run: Callable[[], object]) -> int:
    """The network's weights, and the most activations that one pass in `run` makes."""
    passes = [0]

    def count(module: Any, inputs: Any, output: Any) -> None:
        passes[-1] += output.numel() if isinstance(output, Tensor) else 0
        passes.extend([0] * (module is network.features))

    watched = [module for module in network.modules() if not any(module.children()) or module is network.features]
    hooks = [
        module.register_forward_hook(count) for module in watched if not isinstance(module, torch.jit.ScriptModule)
    ]
    try:
        run()
    finally:
        for hook in hooks:
            hook.remove()
    return max(passes) + sum(value.numel() for value in (*network.parameters(), *network.buffers()))


def learners(loaded: LoadedTask, members: list[Settings], measurement: Measurement) -> list[Learner]:
    """Between them they hold `members`, in order."""
    task = loaded.task
    if task.stacked:
        return [Stack(loaded, members)]
    possible = task.stacked is None and task.hardware.world == 1 and not task.defines("optimizer") and not task.compiles
    if possible and len(members) >= _FEWEST and members[0].precision == "float32":
        shared = {name: value for name, value in vars(members[0]).items() if name not in {*task.free, "seed"}}
        if (key := repr((loaded.key, shared))) not in _fits:
            _fits[key] = _fit(loaded, members[0], measurement)
        if (fit := _fits[key]).trained >= _FEWEST:
            size = math.ceil(len(members) / math.ceil(len(members) / fit.trained))
            return [Stack(loaded, members[at : at + size], fit.measured) for at in range(0, len(members), size)]
    return [Solo(loaded, member) for member in members]


def _fit(loaded: LoadedTask, settings: Settings, measurement: Measurement) -> Fit:
    room, (inputs, _) = _ROOM[loaded.task.hardware.device.type], loaded.probe[0]
    network = loaded.network(settings.initial_seed)
    with torch.no_grad():
        size = footprint(network, lambda: network(each(Tensor.clone, inputs)))
    if size > SMALL:
        return Fit(1, 1)
    # They differ in all that members may, and the last is the one compared.
    first = dataclasses.replace(settings, penalty="uniform", lambda1=0.01, lambda2=0.01, weights_seed=0)
    pair = [first, dataclasses.replace(first, penalty="sgm", weights_seed=1)]
    try:
        stack, alone = Stack(loaded, pair), loaded.network(1)
        _compare_training(loaded, stack, alone)
    except Exception as error:
        log.warning("The trials of a pack take turns, since the task cannot be stacked: %.200s", error)
        return Fit(1, 1)
    expected: dict[str, Tensor] = {}
    stack.reseed("evaluation")
    with torch.no_grad():
        largest = footprint(alone, lambda: expected.update(measurement(alone, Penalty.of(stack.strengths[1], pair))))
    for together in (room // largest, 1):
        stack.measured_together = max(1, together)
        try:
            found = stack.measure(measurement)[1]
            _compare({name: torch.tensor(value) for name, value in found.items()}, expected)
        except Exception as error:
            log.info("The members of a stack cannot be evaluated %d at a time: %.200s", together, error)
        else:
            return Fit(room // size, stack.measured_together)
    return Fit(1, 1)


def _compare_training(loaded: LoadedTask, stack: Stack, alone: Network) -> None:
    """By gradients, not by steps: Adam makes a whole step of a gradient that is only rounding."""
    penalty, criterion = Penalty.of(stack.strengths[1], stack.members), criterion_of(loaded.task)
    for number, (inputs, targets) in enumerate((loaded.probe * 2)[:2]):
        stack.reseed("check", number)
        loss = stack.differentiate(each(Tensor.clone, inputs), targets)[1]
        stack.reseed("check", number)
        expected = objective(alone, alone.head.weight, penalty, criterion, each(Tensor.clone, inputs), targets)
        trained = [alone.get_parameter(name) for name in stack.shapes]
        gradient = torch.cat(
            [part.flatten() for part in torch.autograd.grad(expected, trained, materialize_grads=True)]
        )
        _compare(
            {"the loss": loss, "the gradient": stack.gradients[1, : len(gradient)], **stack.states()[1]["network"]},
            {"the loss": expected.detach(), "the gradient": gradient, **alone.state_dict()},
        )


def _compare(found: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    for name in found | expected:
        ours, theirs = (side[name].cpu().double().nan_to_num(0, 0, 0) for side in (found, expected))
        if (ours - theirs).norm() > _TOLERANCE * theirs.norm() + 1e-6:
            raise ArithmeticError(f"{name} differs from that of a trial alone")
