"""Low-shot learning on any folder of class folders, with any of timm's backbones."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from trainables import oneshot
from trainables.data import embeddings, imageset, prepared
from trainables.errors import DataError
from trainables.models import backbone, backbone_cache
from trainables.models.network import Network
from trainables.runtime.hardware import CPU, Hardware
from trainables.settings import setting
from trainables.task import Metrics, Split
from trainables.tasks.novel_classes import NOVEL, NovelClassSettings, NovelClassTask

# Unless the user says otherwise, validation and test each take at least one class in this many.
_HELD_OUT = 5
_FEWEST_BASE = 2
_EMBEDDED_AT_ONCE = 32
# So few images are decoded before the sweep starts, on a modest share of a login node, to name any that are damaged.
_PREPARED_AT_START, _MOST_THREADS = 10_000, 8


@dataclass(frozen=True, kw_only=True)
class Classes:
    base: int | None = setting(None, "Classes to train on; by default, those that are left", ge=_FEWEST_BASE)
    validation: int | None = setting(None, "Novel classes for the objective; by default a fifth, or `ways`", ge=2)
    test: int | None = setting(None, "Novel classes scored after the choice; by default a fifth, or `ways`", ge=2)


@dataclass(frozen=True, kw_only=True)
class ImagesSettings(backbone.BackboneSettings, NovelClassSettings):
    ways: int | list[int] | None = None
    distance: oneshot.Distance = "cosine"
    smallest_crop: float = 0.35
    stored_size: int | None = None
    batch_size: int = 64
    optimizer: Literal["adam", "adamw", "sgd"] = "adamw"
    lr: float = 3e-4
    schedule: Literal["constant", "cosine", "step"] = "cosine"
    warmup: float = 0.1
    precision: Literal["auto", "float32"] = "auto"
    classes: Classes = setting(Classes(), "How the classes are split")
    rank: int = setting(16, "Rank of a frozen backbone's projection; with 0 there is none", ge=0, le=4096)


class Projection(nn.Module):
    """A linear map that starts as the identity: a gain for each feature, plus a matrix of low rank.

    A full matrix has more freedom than a few base classes can direct, and forgets what tells novel ones apart.
    """

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self.down = nn.Parameter(torch.randn(width, rank) / width**0.5)
        self.up = nn.Parameter(torch.zeros(rank, width))

    def forward(self, embeddings: Tensor) -> Tensor:
        return torch.addcmul(embeddings @ self.down @ self.up, embeddings, self.gain)


class Images(NovelClassTask):
    settings_type = ImagesSettings
    settings: ImagesSettings

    def __init__(self, settings: ImagesSettings, hardware: Hardware = CPU) -> None:
        super().__init__(settings, hardware)
        vars(self).update(self.packing(vars(settings)))

    @classmethod
    def packing(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {"stacked": True, "max_pack": 16, "gpu_share": 0.25} if settings.get("frozen") else {}

    def sizes(self, classes: int) -> tuple[int, int, int]:
        given, ways = self.settings.classes, max(shape.ways for shape in self.settings.shapes(classes // 3))
        usual = max(ways, classes // _HELD_OUT)
        validation, test = given.validation or usual, given.test or usual
        if not given.base and (needed := _FEWEST_BASE + validation + test) > classes:
            most = (classes - _FEWEST_BASE) // 2
            lowered = "classes" if given.validation or given.test else "ways"
            raise DataError(
                f"{self.settings.data} has {classes} classes and the split needs {needed}: {_FEWEST_BASE} to train on, "
                f"{validation} for validation and {test} for test. "
                + (f"Lower settings.{lowered} to {most}, or add classes" if most >= 2 else "Add classes, to have 6")
            )
        return given.base or classes - validation - test, validation, test

    def inspect(self) -> dict[str, Any]:
        settings = self.settings
        manifest = imageset.survey(settings.data, self.stored_size)
        self.check_episodes(manifest)
        names, split = manifest["classes"], self.split(manifest["classes"])
        if sum(map(sum, manifest["counts"].values())) <= _PREPARED_AT_START and not manifest.get("counted_to"):
            imageset.load(settings.data, self.stored_size, min(_MOST_THREADS, len(os.sched_getaffinity(0))))
        _ = self.width
        facts = self.facts(manifest, set()) | {"episodes": ", ".join(map(str, self.shapes(len(names))))}
        if settings.pretrained or settings.weights:
            facts["weights"] = f"{self.stored.name}, {self.stored.fingerprint}"
            facts["caution"] = self._caution([names[label] for part in NOVEL for label in split[part]])
        return facts

    def _caution(self, novel: list[str]) -> str:
        from timm.data import ImageNetInfo

        name, flatters = self.stored.name, "so expect lower scores on classes that are really new to them."
        if self.settings.weights:
            return f"The given weights may have seen the novel classes, {flatters}"
        sets = {"in1k": "imagenet-1k", "in12k": "imagenet-12k", "in21k": "imagenet-21k", "in22k": "imagenet-22k"}
        known = {label for tag in re.findall("|".join(sets), name) for label in ImageNetInfo(sets[tag]).label_names()}
        if seen := sorted(known.intersection(novel)):
            counted = f"{len(seen)} of the {len(novel)} novel classes"
            return f"The weights of {name} were trained on {counted}, such as {seen[0]}, {flatters}"
        return f"The weights of {name} may have seen the novel classes{' in ImageNet' * bool(known)}, {flatters}"

    @cached_property
    def stored(self) -> backbone.Stored:
        return backbone.Stored.fetch(self.settings)

    def _start(self) -> dict[str, Tensor] | None:
        """The backbone's first weights, unless each trial draws its own."""
        settings = self.settings
        return self.stored.state() if settings.frozen or settings.pretrained or settings.weights else None

    @cached_property
    def width(self) -> int:
        return backbone.width(self.settings.backbone, self.settings.image_size, self._start())

    def _started_backbone(self) -> nn.Sequential:
        return backbone.build(self.settings.backbone, self.settings.image_size, self._start())

    @cached_property
    def embedded(self) -> dict[Split, Tensor]:
        """The frozen backbone's embeddings of each split's centre crops."""
        settings, device = self.settings, self.hardware.device
        half = self.hardware.half_dtype() if settings.precision == "auto" else None

        @cache
        def frozen() -> nn.Module:
            return self._started_backbone().eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        def embed(rows: Tensor) -> Tensor:
            with torch.no_grad(), torch.autocast(device.type, half, enabled=half is not None):
                batches = self.loader.batches(rows.split(_EMBEDDED_AT_ONCE))
                return torch.cat([frozen()(images).float() for images in batches])

        images = self.loader.images.manifest["fingerprint"]
        identity = prepared.digest([images, self.stored.fingerprint, settings.image_size, settings.precision])
        found = embeddings.cached(identity, [rows for rows, _ in self.examples.values()], embed)
        self.width = found[0].shape[1]
        return {split: part.to(device) for split, part in zip(self.examples, found, strict=True)}

    def features(self) -> nn.Module:
        if not self.settings.frozen:
            return backbone.build(self.settings.backbone, self.settings.image_size)
        return Projection(self.width, self.settings.rank) if self.settings.rank else nn.Identity()

    def head(self) -> nn.Linear:
        return nn.Linear(self.width, self.sizes(len(self.loader.images.manifest["classes"]))[0])

    def network(self, seed: int) -> Network:
        # What builds a backbone, and so draws random numbers, comes before the seeding.
        _ = self.embedded if self.settings.frozen else self.width
        network = super().network(seed)
        if self.settings.frozen:
            network.half_dtype = None
        elif self.settings.pretrained or self.settings.weights:
            network.features.load_state_dict(self._started_backbone().state_dict())
        return network

    def inputs(self, order: Tensor, epoch: int) -> Iterator[Tensor]:
        if not self.settings.frozen:
            return super().inputs(order, epoch)
        return (self.embedded["train"][chosen] for chosen in self.hardware.send(order.contiguous()))

    def embed(self, network: Network, split: Split) -> Tensor:
        return network.embed(self.embedded[split]) if self.settings.frozen else super().embed(network, split)

    def evaluate(self, network: Network, split: Split) -> Metrics:
        metrics = super().evaluate(network, split)
        if self.settings.frozen and split == "test":
            return {**metrics, **self.scorers[split](self.embedded[split], "raw_accuracy")}
        return metrics

    def saved_backbone(self, folder: Path, width: int) -> nn.Module:
        """The frozen part of the model that is saved in `folder`. The task then needs no cache and no data."""
        self.stored, self.width = backbone.Stored(folder / backbone_cache.IN_MODEL), width
        return self._started_backbone()
