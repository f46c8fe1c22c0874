"""What a task is: settings, data, a feature extractor with a linear head, and an evaluation."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, Subset, default_collate

from trainables.data import feed
from trainables.data.batch import Batch as Batch
from trainables.data.batch import Inputs, as_batch, each, pieces, rows
from trainables.models.network import Network as Network
from trainables.regularization.penalty import Penalty
from trainables.regularization.targets import Criterion
from trainables.runtime import seeds
from trainables.runtime.hardware import CPU, Hardware
from trainables.settings import Settings, setting

Split = Literal["train", "validation", "test"]
Metrics = Mapping[str, float | Tensor]
_PROBE_EXAMPLES, _PROBE_SHARE = 512, 1 / 8
# With no activations kept for gradients, this many training batches fit at once.
_EVALUATED_BATCHES = 4


class Task(ABC):
    """docs/your-model.md describes each part."""

    settings_type: ClassVar[type[Settings]] = Settings
    objective: ClassVar[str | None] = None
    maximize: ClassVar[bool | None] = None
    #: Settings that may differ between the trials of a pack, unless the task reads them.
    free: ClassVar[frozenset[str]] = frozenset({"penalty", "lambda1", "lambda2", "lr", "weight_decay", "weights_seed"})
    #: Whether a pack trains as one model. None: if it is small, and gives the same numbers so.
    stacked: ClassVar[bool | None] = None
    #: None: as many as suit its size.
    max_pack: ClassVar[int | None] = None
    #: The part of a GPU that a pack takes unless the spec says otherwise.
    gpu_share: ClassVar[float] = 1.0
    cpus_per_gpu: ClassVar[int] = 4
    #: Whether torch.compile repays its cost on a GPU.
    compiles: ClassVar[bool] = False
    #: Whether a few batches are tried before the sweep starts.
    rehearse: ClassVar[bool] = True
    #: Whether it is meant that splits share examples.
    splits_overlap: ClassVar[bool] = False
    #: The generators that the task's code keeps, which are seeded along with the global ones.
    held_generators: seeds.Held = seeds.NONE
    hardware = CPU

    def __init__(self, settings: Any, hardware: Hardware = CPU) -> None:
        self.settings = settings
        self.hardware = hardware

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("trainables.")

    @classmethod
    def packing(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Values of `stacked`, `max_pack` and `gpu_share` that replace the class's under these fixed settings."""
        return {}

    def defines(self, name: str) -> bool:
        """Whether the user's code has replaced ours."""
        declarer = next(base for base in type(self).__mro__ if name in vars(base))
        return name in vars(self) or not declarer.__module__.startswith("trainables.")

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
    def batches(self, epoch: int, start: int) -> Iterable[Batch]:
        """This process's share of the epoch's batches from step `start` on."""

    @abstractmethod
    def evaluate(self, network: Network, split: Split) -> Metrics:
        """Metrics on "validation" or "test", `objective` among them."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean loss of a batch, without the penalty."""
        return Criterion(self.settings.label_smoothing).loss(outputs, targets)

    def optimizer(self, network: Network) -> torch.optim.Optimizer:
        settings = self.settings
        parameters = dict(network.named_parameters())
        decayed, others = (
            [value for name, value in parameters.items() if network.decays(name) == decays] for decays in (True, False)
        )
        groups: list[dict[str, Any]] = [
            {"params": decayed, "weight_decay": settings.weight_decay},
            {"params": others, "weight_decay": 0.0},
        ]
        # Each group costs a small model a few percent of its step.
        if not settings.weight_decay:
            groups = [groups[0] | {"params": decayed + others}]
        if settings.optimizer != "sgd":
            kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
            return kind(groups, settings.lr, (settings.momentum, 0.999), fused=True)
        sgd = torch.optim.SGD(groups, settings.lr, settings.momentum, fused=True)
        # Fused SGD leaves its momentum uninitialised if loss scaling skips the first step, as it often does.
        for value in parameters.values() if settings.momentum else ():
            sgd.state[value]["momentum_buffer"] = torch.zeros_like(value)
        return sgd

    def schedule(self, step: int, steps: int) -> float:
        """The share of the peak learning rate at a step counted from 0, in a trial of `steps`."""
        settings = self.settings
        warm = int(settings.warmup * steps)
        if step < warm:
            return (step + 1) / warm
        if settings.schedule == "cosine":
            return 0.5 * (1 + math.cos(math.pi * (step - warm) / (steps - warm)))
        if settings.schedule == "step":
            return settings.lr_gamma ** (step // (self.steps_per_epoch * settings.lr_step_size))
        return 1.0

    def diagnose(self, network: Network, penalty: Penalty) -> Metrics:
        """Further measurements of the weights, recorded every epoch under theory/."""
        return {}

    def picture(self, network: Network) -> Tensor | None:
        """The predicted class over a square grid of inputs, for the report."""
        return None

    def read_image(self, path: Path) -> Tensor:
        """An image file as one input of the feature extractor."""
        raise TypeError(f"{type(self).__name__} takes arrays, not images: define read_image() to change that")

    @property
    def probe(self) -> list[Batch]:
        """The fixed training batches on which the balance is measured."""
        count = _PROBE_EXAMPLES // getattr(self.settings, "batch_size", _PROBE_EXAMPLES)
        count = min(count, int(_PROBE_SHARE * self.steps_per_epoch))
        return list(itertools.islice(feed.batches(self, 0, 0), max(1, count)))

    def reseed(self, *position: int | str, held: seeds.Held = seeds.NONE) -> None:
        seeds.reseed(self.hardware.device, *position, held={**self.held_generators, **held})

    def network(self, seed: int) -> Network:
        # Data that loads on first use, and draws random numbers, must do so before the seeding.
        _ = self.steps_per_epoch
        self.reseed(seed, "weights")
        half = self.hardware.half_dtype() if self.settings.precision == "auto" else None
        return Network(self.features(), self.head(), half).to(self.hardware.device)

    def order(self, examples: int, epoch: int) -> Tensor:
        """A shuffle of the examples as steps × batch size. The remainder sits this epoch out."""
        size = min(self.settings.batch_size, examples)
        shuffled = torch.randperm(examples, generator=seeds.generator(self.settings.seed, "order", epoch))
        return shuffled[: examples - examples % size].view(-1, size)


def criterion_of(task: Task) -> Criterion:
    return Criterion(own=task.loss) if task.defines("loss") else Criterion(task.settings.label_smoothing)


@dataclass(frozen=True, kw_only=True)
class BatchSettings(Settings):
    batch_size: int = setting(128, "Examples per step, over all GPUs of a trial", ge=2, le=1_000_000)


class _SplitTask(Task):
    """A task that can list each split, and so has a default evaluation."""

    settings_type: ClassVar[type[Settings]] = BatchSettings

    @abstractmethod
    def _in_order(self, split: Split) -> Iterator[Batch]:
        """A whole split, in order, in batches on the device."""

    def predictions(self, network: Network, split: Split) -> tuple[Tensor, Tensor]:
        """The head's outputs for a whole split, and its targets."""
        found = [(network(inputs)[1], targets) for inputs, targets in self._in_order(split)]
        return torch.cat([outputs for outputs, _ in found]), torch.cat([targets for _, targets in found])

    def evaluate(self, network: Network, split: Split) -> Metrics:
        return criterion_of(self).metrics(*self.predictions(network, split))


class TensorTask(_SplitTask):
    """A task whose data fits on the device."""

    gpu_share = 0.25

    @abstractmethod
    def data(self, split: Split) -> Batch:
        """All inputs and targets of a split."""

    def augment(self, inputs: Inputs, targets: Tensor, random: torch.Generator) -> Batch:
        return inputs, targets

    @cached_property
    def _loaded(self) -> dict[Split, Batch]:
        return {}

    def tensors(self, split: Split) -> Batch:
        if split not in self._loaded:
            with torch.random.fork_rng(devices=[]):
                seeds.reseed(CPU.device, "data", split)
                inputs, targets = as_batch(self.data(split), f"data({split!r})")
            device = self.hardware.device
            self._loaded[split] = each(lambda part: part.to(device), inputs), targets.to(device)
        return self._loaded[split]

    @property
    def steps_per_epoch(self) -> int:
        return max(1, len(self.tensors("train")[1]) // self.settings.batch_size)

    def batches(self, epoch: int, start: int) -> Iterable[Batch]:
        inputs, targets = self.tensors("train")
        order, share = self.hardware.send(self.order(len(targets), epoch)), self.hardware.share
        for step, chosen in enumerate(order[start:], start):
            batch = rows(inputs, chosen), rows(targets, chosen)
            if type(self).augment is not TensorTask.augment:
                random = seeds.generator(self.settings.seed, "augment", epoch, step)
                batch = as_batch(self.augment(*batch, random), "augment()")
            yield each(share, batch[0]), share(batch[1])

    def _in_order(self, split: Split) -> Iterator[Batch]:
        inputs, targets = self.tensors(split)
        size = self.settings.batch_size * _EVALUATED_BATCHES
        # A first layer may work in place.
        return zip((each(Tensor.clone, piece) for piece in pieces(inputs, size)), targets.split(size), strict=True)


@dataclass(frozen=True, kw_only=True)
class DatasetSettings(BatchSettings):
    workers: int | None = setting(None, "Loader processes; by default a GPU's cores, and none on a CPU", ge=0, le=256)


class DatasetTask(_SplitTask):
    """A task on an ordinary map-style `Dataset`."""

    settings_type: ClassVar[type[Settings]] = DatasetSettings

    @abstractmethod
    def dataset(self, split: Split) -> Dataset: ...

    def collate(self, examples: list[Any]) -> Any:
        return default_collate(examples)

    @cached_property
    def _loaded(self) -> dict[Split, feed.Examples]:
        return {}

    def split_examples(self, split: Split) -> feed.Examples:
        if split not in self._loaded:
            # `random_split` must cut the same way for each split.
            shared = split != "train" and isinstance(self.split_examples("train").dataset, Subset)
            seeds.reseed(CPU.device, "data", "train" if shared else split)
            self._loaded[split] = feed.Examples(self.dataset(split), self.collate, split)
        return self._loaded[split]

    @property
    def steps_per_epoch(self) -> int:
        return max(1, len(self.split_examples("train")) // self.settings.batch_size)

    def batches(self, epoch: int, start: int) -> Iterable[Batch]:
        order, hardware = self.order(len(self.split_examples("train")), epoch), self.hardware
        return self._load(
            "train",
            (
                (seeds.derive(self.settings.seed, "examples", epoch, step, hardware.rank), hardware.share(chosen))
                for step, chosen in enumerate(order[start:], start)
            ),
        )

    def _in_order(self, split: Split) -> Iterator[Batch]:
        return self._load(
            split, enumerate(torch.arange(len(self.split_examples(split))).split(self.settings.batch_size))
        )

    def _load(self, split: Split, requests: Iterable[tuple[int, Tensor]]) -> Iterator[Batch]:
        workers = getattr(self.settings, "workers", None)
        workers = self.hardware.threads * self.hardware.cuda if workers is None else workers
        return self.split_examples(split).load(
            ((seed, chosen.tolist()) for seed, chosen in requests), workers, self.hardware
        )
