"""What a trainable is: settings, data, a feature extractor with a linear head, and an evaluation."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from trainables.models.network import Network
from trainables.regularization.penalty import Penalty
from trainables.runtime import seeds
from trainables.runtime.hardware import CPU, Hardware
from trainables.settings import Settings, setting

Batch = tuple[Tensor, Tensor]
Split = Literal["train", "validation", "test"]
Metrics = Mapping[str, float | Tensor]
_PROBE_EXAMPLES = 512


class Task(ABC):
    """One instance serves every trial of a pack, so only the loop may read the `free` settings."""

    settings_type: ClassVar[type[Settings]] = Settings
    objective: ClassVar[str] = "accuracy"
    maximize: ClassVar[bool] = True
    #: Settings that may differ between the trials of a pack.
    free: ClassVar[frozenset[str]] = frozenset({"penalty", "lambda1", "lambda2", "lr", "weight_decay", "weights_seed"})
    #: Whether the layers accept parameters with a leading dimension, so that a pack is one model.
    stacked: ClassVar[bool] = False
    max_pack: ClassVar[int] = 1
    #: The part of a GPU that a pack takes unless the spec says otherwise.
    gpu_share: ClassVar[float] = 1.0
    cpus_per_gpu: ClassVar[int] = 4
    #: Whether torch.compile repays its cost on a GPU.
    compiles: ClassVar[bool] = False

    def __init__(self, settings: Any, hardware: Hardware = CPU) -> None:
        self.settings = settings
        self.hardware = hardware

    def inspect(self) -> dict[str, Any]:
        """Check the data before a sweep starts, and return what identifies it and its split."""
        return {}

    @abstractmethod
    def features(self) -> nn.Module:
        """A new feature extractor. It must be buildable without the data."""

    @abstractmethod
    def head(self) -> nn.Linear: ...

    @property
    @abstractmethod
    def steps_per_epoch(self) -> int: ...

    @abstractmethod
    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        """This process's share of the epoch's batches from step `start` on, the same on every call."""

    @abstractmethod
    def evaluate(self, network: Network, split: Split) -> Metrics:
        """Metrics on "validation" or "test", `objective` among them."""

    def diagnose(self, network: Network, penalty: Penalty) -> Metrics:
        """Further measurements of the weights, recorded every epoch under theory/."""
        return {}

    def picture(self, network: Network) -> Tensor | None:
        """The predicted class over a square grid of inputs, for the report."""
        return None

    def read_image(self, path: Path) -> Tensor:
        """An image file as an input of the feature extractor."""
        raise TypeError(f"{type(self).__name__} embeds arrays, not image files")

    @cached_property
    def probe(self) -> list[Batch]:
        """The fixed training batches on which the balance is measured."""
        batches = self.batches(0, 0)
        first = next(batches)
        count = _PROBE_EXAMPLES // getattr(self.settings, "batch_size", _PROBE_EXAMPLES)
        return [first, *itertools.islice(batches, max(0, count - 1))]

    def network(self, seed: int) -> Network:
        # Data that loads on first use, and draws random numbers, must do so before the seeding.
        _ = self.steps_per_epoch
        seeds.reseed(self.hardware.device, seed, "weights")
        half = self.hardware.half_dtype() if self.settings.precision == "auto" else None
        network = Network(self.features(), self.head(), half).to(self.hardware.device)
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
        return network

    def order(self, examples: int, epoch: int) -> Tensor:
        """A shuffle of the examples as steps × batch size. The remainder sits this epoch out."""
        size = min(self.settings.batch_size, examples)
        shuffled = torch.randperm(examples, generator=seeds.generator(self.settings.seed, "order", epoch))
        return shuffled[: examples - examples % size].view(-1, size)


@dataclass(frozen=True, kw_only=True)
class BatchSettings(Settings):
    batch_size: int = setting(128, "Examples per step, over all GPUs of a trial", ge=2, le=1_000_000)


class TensorTask(Task):
    """A task whose data fits on the device. By default it is scored as a classifier."""

    settings_type: ClassVar[type[Settings]] = BatchSettings
    gpu_share = 0.25

    def __init__(self, settings: Any, hardware: Hardware = CPU) -> None:
        super().__init__(settings, hardware)
        self._loaded: dict[Split, Batch] = {}

    @abstractmethod
    def data(self, split: Split) -> Batch:
        """All inputs and targets of a split."""

    def augment(self, inputs: Tensor, targets: Tensor, random: torch.Generator) -> Batch:
        return inputs, targets

    def tensors(self, split: Split) -> Batch:
        if split not in self._loaded:
            with torch.random.fork_rng(devices=[]):
                seeds.reseed(CPU.device, "data", split)
                inputs, targets = self.data(split)
            self._loaded[split] = inputs.to(self.hardware.device), targets.to(self.hardware.device)
        return self._loaded[split]

    @property
    def steps_per_epoch(self) -> int:
        return max(1, len(self.tensors("train")[1]) // self.settings.batch_size)

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        inputs, targets = self.tensors("train")
        order = self.hardware.send(self.order(len(targets), epoch))
        for step in range(start, len(order)):
            random = seeds.generator(self.settings.seed, "augment", epoch, step)
            batch = self.augment(inputs[order[step]], targets[order[step]], random)
            yield self.hardware.share(batch[0]), self.hardware.share(batch[1])

    def evaluate(self, network: Network, split: Split) -> Metrics:
        inputs, targets = self.tensors(split)
        outputs = network.head(network.embed_all(inputs, self.settings.batch_size))
        return {"accuracy": (outputs.argmax(-1) == targets).double().mean()}
