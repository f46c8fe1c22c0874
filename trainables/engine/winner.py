"""What a finished trial's checkpoint says of its inputs and its head, so that the saved model needs no data."""

from typing import Any

from torch import Tensor, nn

from trainables.data.batch import each
from trainables.engine.loaded import LoadedTask
from trainables.models.network import Network


def describe(loaded: LoadedTask, network: Network) -> dict[str, Any]:
    def example(part: Tensor) -> Tensor:
        return part.new_zeros((0, *part.shape[1:]), device="cpu")

    inputs, targets = loaded.probe[0]
    if loaded.task.defines("loss"):
        # Its floats may as well be probabilities as numbers to be fitted, and its integers counts or several labels.
        one_class_each = not targets.is_floating_point() and targets.dim() == 1 and network.head.out_features > 1
        kind = "classes" if one_class_each else "unknown"
    else:
        kind = "numbers" if targets.is_floating_point() else "classes"
    return {"inputs": each(example, inputs), "targets": kind, "plain_head": type(network.head) is nn.Linear}
