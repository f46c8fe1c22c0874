"""An optimiser's state as a stack keeps it, and as torch does, so that a trial can move between the two.

A stack has two flat rows for each trial: Adam's moments, or SGD's velocity, which points downhill, and zeros.
"""

from typing import Any

import torch
from torch import Tensor

from trainables.models.network import Network


def _trained(network: Network) -> dict[str, Tensor]:
    return {name: value for name, value in network.named_parameters() if value.requires_grad}


def to_optimizer(flat: Tensor, network: Network, optimizer: torch.optim.Optimizer, steps: int) -> None:
    parameters = _trained(network).values()
    sizes = [value.numel() for value in parameters]
    for value, pair in zip(parameters, flat[:, : sum(sizes)].split(sizes, dim=1), strict=True):
        # Fused optimisers need the parameter's own layout in memory.
        first, second = (torch.empty_like(value).copy_(row.view(value.shape)) for row in pair)
        if isinstance(optimizer, torch.optim.SGD):
            optimizer.state[value] = {"momentum_buffer": -first}
        else:
            step = torch.tensor(steps, dtype=torch.float32, device=value.device)
            optimizer.state[value] = {"step": step, "exp_avg": first, "exp_avg_sq": second}


def from_state_dict(saved: dict[str, Any], network: Network) -> Tensor:
    """`saved` is of the optimiser that `Task.optimizer` makes, which has the decayed parameters first."""
    order = sorted(dict(network.named_parameters()), key=lambda name: not network.decays(name))
    pairs = []
    for name, value in _trained(network).items():
        state, zeros = saved["state"].get(order.index(name), {}), torch.zeros(value.shape, dtype=value.dtype)
        first = state["exp_avg"] if "exp_avg" in state else -state.get("momentum_buffer", zeros)
        pairs.append(torch.stack([first.flatten(), state.get("exp_avg_sq", zeros).flatten()]))
    return torch.cat(pairs, dim=1)
