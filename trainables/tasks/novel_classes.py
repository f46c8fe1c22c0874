"""What the tasks on large sets of images share: training on base classes, and few-shot episodes of novel ones."""

import json
import random
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import MISSING, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from trainables import oneshot
from trainables.data import imageset, shards
from trainables.data.prepared import Manifest
from trainables.errors import DataError
from trainables.models.network import Network
from trainables.runtime import seeds
from trainables.settings import setting
from trainables.task import Batch, BatchSettings, Metrics, Split, Task

if TYPE_CHECKING:
    from trainables.data.loader import Loader

NOVEL: tuple[Split, ...] = ("validation", "test")


@dataclass(frozen=True, kw_only=True)
class NovelClassSettings(oneshot.OneShotSettings, BatchSettings):
    data: Path = setting(MISSING, "Any folder of class folders, ImageNet as downloaded, or the output of `prepare`")
    image_size: int = setting(224, "Side of a crop, in pixels", ge=16, le=1024)
    smallest_crop: float = setting(0.08, "Least share of an image's area in a training crop", gt=0, le=1)
    stored_size: int | None = setting(
        shards.STORED_SIZE, "Shorter side at which raw data is stored; 0 keeps originals; null suits image_size", ge=0
    )
    images_per_class: int = setting(50, "Images of each class that an evaluation embeds", ge=2)
    stage: str | None = setting(None, "A node-local folder to copy the shards to; it may name a variable, like $TMPDIR")


class NovelClassTask(Task):
    settings: NovelClassSettings
    max_pack = 4
    cpus_per_gpu = 8

    @abstractmethod
    def sizes(self, classes: int) -> tuple[int, int, int]:
        """How many of that many classes are for training, validation and test."""

    @property
    def stored_size(self) -> int:
        given = self.settings.stored_size
        return shards.size_for(self.settings.image_size) if given is None else given

    def split(self, classes: list[str]) -> dict[Split, list[int]]:
        """The class numbers of each split."""
        base, validation, test = self.sizes(len(classes))
        if (needed := base + validation + test) > len(classes):
            raise DataError(
                f"the split needs {needed} classes ({base} base, {validation} validation and {test} test) and "
                f"{self.settings.data} has {len(classes)}: lower settings.classes"
            )
        order = list(range(len(classes)))
        random.Random(self.settings.split_seed).shuffle(order)
        novel = order[base:]
        return {
            "train": sorted(order[:base]),
            "validation": sorted(novel[:validation]),
            "test": sorted(novel[validation:][:test]),
        }

    def shapes(self, classes: int) -> list[oneshot.Shape]:
        return self.settings.shapes(min(self.sizes(classes)[1:]))

    def check_episodes(self, manifest: Manifest) -> None:
        split, shapes = self.split(manifest["classes"]), self.shapes(len(manifest["classes"]))
        needed = 1 + max(shape.shots for shape in shapes)
        # A count that was cut short may stand for any larger one.
        counts = [needed if count == manifest.get("counted_to") else count for count in manifest["counts"]["train"]]
        for part in NOVEL:
            oneshot.require([counts[label] for label in split[part]], shapes, part, f"raise settings.classes.{part}")
        if self.settings.images_per_class < needed:
            raise DataError(
                f"{needed - 1} shots and a query need {needed} images of a class, and settings.images_per_class is "
                f"{self.settings.images_per_class}: raise it, or lower settings.shots"
            )

    def facts(self, manifest: Manifest, seen: set[str]) -> dict[str, Any]:
        """For `inspect`. `seen` are the classes that the starting weights were trained on."""
        names, split = manifest["classes"], self.split(manifest["classes"])
        counts = ", ".join(f"{len(labels)} {part}" for part, labels in split.items())
        stored = manifest["size"] or "original"
        return {
            "fingerprint": manifest["fingerprint"],
            "split": f"classes: {counts}; split_seed {self.settings.split_seed}; stored size {stored}",
            "seen_classes": json.dumps(sorted(seen | {names[label] for label in split["train"]})),
        }

    @cached_property
    def loader(self) -> "Loader":
        from trainables.data.loader import Loader

        settings = self.settings
        images = imageset.load(settings.data, self.stored_size, self.hardware.threads, settings.stage)
        return Loader(images, settings.image_size, settings.smallest_crop, self.hardware)

    def pools(self, official: Tensor) -> dict[Split, Tensor]:
        """Which images each split may take from its classes, given those of the data's own validation set."""
        return dict.fromkeys(("train", *NOVEL), ~official)

    @cached_property
    def examples(self) -> dict[Split, tuple[Tensor, Tensor]]:
        """The rows of each split, and their labels counted from 0."""
        images = self.loader.images
        labels, pools = torch.tensor(images.labels).long(), self.pools(torch.tensor(images.validation))
        examples = {}
        for part, classes in self.split(images.manifest["classes"]).items():
            numbers = torch.full((len(images.manifest["classes"]),), -1)
            numbers[classes] = torch.arange(len(classes))
            rows = (pools[part] & (numbers[labels] >= 0)).nonzero()[:, 0]
            if part != "train":
                rows = _sample(rows, labels[rows], self.settings.images_per_class)
            examples[part] = rows, numbers[labels[rows]]
        return examples

    @cached_property
    def scorers(self) -> dict[Split, oneshot.Scorer]:
        shapes = self.shapes(len(self.loader.images.manifest["classes"]))
        return {part: oneshot.Scorer(self.examples[part][1], self.settings, shapes) for part in NOVEL}

    @property
    def steps_per_epoch(self) -> int:
        return max(1, len(self.examples["train"][0]) // self.settings.batch_size)

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        rows, labels = self.examples["train"]
        order = self.hardware.share(self.order(len(rows), epoch)[start:].T).T
        return zip(self.inputs(order, epoch), self.hardware.send(labels[order].contiguous()), strict=True)

    def inputs(self, order: Tensor, epoch: int) -> Iterator[Tensor]:
        """A batch for each row of `order`, which holds places among the training examples."""
        rows = self.examples["train"][0][order]
        return self.loader.batches(rows, seeds.derive(self.settings.seed, "crops", epoch))

    def embed(self, network: Network, split: Split) -> Tensor:
        rows = self.examples[split][0]
        # Each process embeds a share, and the sum over processes fills in the rest.
        embeddings = torch.zeros(len(rows), network.head.in_features, device=self.hardware.device)
        mine = self.hardware.share(torch.arange(len(rows)))
        batches = self.loader.batches(rows[mine].split(max(1, self.settings.batch_size // self.hardware.world)))
        embeddings[mine] = torch.cat([network.embed(images) for images in batches])
        return self.hardware.mean(embeddings) * self.hardware.world

    def evaluate(self, network: Network, split: Split) -> Metrics:
        return self.scorers[split](self.embed(network, split))

    def read_image(self, path: Path) -> Tensor:
        from trainables.data.loader import crop

        return crop(bytearray(shards.stored(path.read_bytes(), self.stored_size)), self.settings.image_size)


def _sample(rows: Tensor, labels: Tensor, per_class: int) -> Tensor:
    """A fixed random sample of at most `per_class` rows of each class."""
    shuffled = torch.randperm(len(rows), generator=seeds.generator("sample"))
    ordered, order = labels[shuffled].sort(stable=True)
    place_in_class = torch.arange(len(rows)) - torch.searchsorted(ordered, ordered)
    return rows[shuffled[order[place_in_class < per_class]]].sort().values
