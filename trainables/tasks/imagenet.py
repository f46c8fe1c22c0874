"""§3.3: a ResNet trained on base classes, and scored one-shot on novel ones."""

import json
import random
from collections.abc import Iterator
from dataclasses import MISSING, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from trainables import oneshot
from trainables.data import imageset, shards
from trainables.errors import DataError
from trainables.models import convnet, resnet
from trainables.models.network import Network
from trainables.runtime import seeds
from trainables.settings import setting
from trainables.task import Batch, Metrics, Split, Task
from trainables.tasks import start_weights

if TYPE_CHECKING:
    from trainables.data.loader import Loader

# Under `top1`, one training image in this many is held out for validation.
_HELD_OUT = 20


@dataclass(frozen=True, kw_only=True)
class Classes:
    base: int = setting(400, "Classes to train on", ge=2)
    validation: int = setting(100, "Novel classes for the objective", ge=0)
    test: int = setting(500, "Novel classes scored after the choice", ge=0)


@dataclass(frozen=True, kw_only=True)
class ImageNetSettings(oneshot.OneShotSettings, convnet.ImageSettings):
    data: Path = setting(MISSING, "ImageNet as downloaded, any folder of class folders, or the output of `prepare`")
    epochs: int = 90
    batch_size: int = 256
    optimizer: Literal["adam", "adamw", "sgd"] = "sgd"
    lr: float = 0.1
    weight_decay: float = 1e-4
    warmup: float = 0.05
    depth: Literal[18, 34, 50, 101, 152] = setting(50, "Layers of the ResNet")
    image_size: int = setting(224, "Side of a crop, in pixels", ge=16, le=1024)
    smallest_crop: float = setting(0.08, "Least share of an image's area in a training crop", gt=0, le=1)
    stored_size: int = setting(
        shards.STORED_SIZE, "Shorter side at which raw data is stored; 0 keeps the originals", ge=0
    )
    classes: Classes = setting(Classes(), "How the classes are split")
    evaluation: Literal["one-shot", "top1"] = setting("one-shot", "`top1` classifies unseen images of the base classes")
    images_per_class: int = setting(50, "Images of each class that an evaluation embeds", ge=2)
    weights: Path | None = setting(None, "Start from a torchvision state dict, or an earlier sweep's model folder")
    stage: str | None = setting(None, "A node-local folder to copy the shards to; it may name a variable, like $TMPDIR")


class ImageNet(Task):
    settings_type = ImageNetSettings
    settings: ImageNetSettings
    max_pack = 4
    cpus_per_gpu = 8
    compiles = True

    def split(self, classes: list[str]) -> dict[Split, list[int]]:
        """The class numbers of each split."""
        sizes = self.settings.classes
        order = list(range(len(classes)))
        random.Random(self.settings.split_seed).shuffle(order)
        if self.settings.evaluation == "top1":
            base = sorted(order[: sizes.base])
            return {"train": base, "validation": base, "test": base}
        novel = order[sizes.base :]
        return {
            "train": sorted(order[: sizes.base]),
            "validation": sorted(novel[: sizes.validation]),
            "test": sorted(novel[sizes.validation :][: sizes.test]),
        }

    def inspect(self) -> dict[str, Any]:
        settings = self.settings
        manifest = imageset.survey(settings.data, settings.stored_size)
        names, sizes, one_shot = manifest["classes"], settings.classes, settings.evaluation == "one-shot"
        if (needed := sizes.base + one_shot * (sizes.validation + sizes.test)) > len(names):
            raise DataError(
                f"the split needs {needed} classes and {settings.data} has {len(names)}: lower settings.classes"
            )
        split = self.split(names)
        novel: tuple[Split, ...] = ("validation", "test") if one_shot else ()
        for part in novel:
            usable = sum(manifest["counts"]["train"][label] >= 2 for label in split[part])
            if usable < oneshot.WAYS:
                raise DataError(
                    f"the {part} split has {usable} classes with two images or more, and an episode needs "
                    f"{oneshot.WAYS}: raise settings.classes.{part}, or add images"
                )
        if not one_shot and not any(manifest["counts"]["validation"][label] for label in split["test"]):
            raise DataError(f"evaluation top1 needs labelled validation images, and {settings.data} has none")
        seen = self._check_weights(names) if settings.weights else set()
        if spoilt := sorted(seen & {names[label] for part in novel for label in split[part]}):
            raise DataError(
                f"{settings.weights} was trained on {len(spoilt)} of the novel classes, such as {spoilt[0]}, so a "
                "one-shot score would be false: train from scratch, or give weights that have not seen them"
            )
        counts = ", ".join(f"{len(labels)} {part}" for part, labels in split.items())
        return {
            "fingerprint": manifest["fingerprint"],
            "split": f"classes: {counts}; split_seed {settings.split_seed}; stored size {manifest['size'] or 'original'}",
            "seen_classes": json.dumps(sorted(seen | {names[label] for label in split["train"]})),
        }

    def _check_weights(self, names: list[str]) -> set[str]:
        assert self.settings.weights
        state, seen = start_weights.read(self.settings.weights, names)
        try:
            self.features().get_submodule("trunk").load_state_dict(state)
        except RuntimeError as error:
            raise DataError(
                f"settings.weights do not fit a ResNet-{self.settings.depth}: {str(error)[:300]}"
            ) from error
        return seen

    @cached_property
    def loader(self) -> "Loader":
        from trainables.data.loader import Loader

        settings = self.settings
        images = imageset.load(settings.data, settings.stored_size, self.hardware.threads, settings.stage)
        return Loader(images, settings.image_size, settings.smallest_crop, self.hardware)

    @cached_property
    def examples(self) -> dict[Split, tuple[Tensor, Tensor]]:
        """The rows of each split, and their labels counted from 0."""
        images = self.loader.images
        labels, official = torch.tensor(images.labels).long(), torch.tensor(images.validation)
        pools: dict[Split, Tensor] = dict.fromkeys(("train", "validation", "test"), ~official)
        if self.settings.evaluation == "top1":
            held = torch.arange(len(labels)) % _HELD_OUT == 0
            pools = {"train": ~official & ~held, "validation": ~official & held, "test": official}
        examples = {}
        for part, classes in self.split(images.manifest["classes"]).items():
            numbers = torch.full((len(images.manifest["classes"]),), -1)
            numbers[classes] = torch.arange(len(classes))
            rows = (pools[part] & (numbers[labels] >= 0)).nonzero()[:, 0]
            if part != "train":
                rows = _sample(rows, labels[rows], self.settings.images_per_class)
            examples[part] = rows, numbers[labels[rows]]
        return examples

    def features(self) -> nn.Sequential:
        return resnet.for_imagenet(self.settings.depth, self.settings.last_norm)

    def head(self) -> nn.Linear:
        return nn.Linear(resnet.width(self.settings.depth), self.settings.classes.base)

    def network(self, seed: int) -> Network:
        network = super().network(seed)
        if self.settings.weights:
            network.get_submodule("features.trunk").load_state_dict(start_weights.read(self.settings.weights, [])[0])
        return network

    @property
    def steps_per_epoch(self) -> int:
        return max(1, len(self.examples["train"][0]) // self.settings.batch_size)

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        rows, labels = self.examples["train"]
        order = self.hardware.share(self.order(len(rows), epoch)[start:].T).T
        images = self.loader.batches(rows[order], seeds.derive(self.settings.seed, "crops", epoch))
        return zip(images, self.hardware.send(labels[order].contiguous()), strict=True)

    def evaluate(self, network: Network, split: Split) -> Metrics:
        rows, labels = self.examples[split]
        # Each process embeds a share, and the sum over processes fills in the rest.
        embeddings = torch.zeros(len(rows), resnet.width(self.settings.depth), device=self.hardware.device)
        mine = self.hardware.share(torch.arange(len(rows)))
        batches = self.loader.batches(rows[mine].split(max(1, self.settings.batch_size // self.hardware.world)))
        embeddings[mine] = torch.cat([network.embed(images) for images in batches])
        embeddings = self.hardware.mean(embeddings) * self.hardware.world
        if self.settings.evaluation == "top1":
            return {"accuracy": (network.head(embeddings).argmax(-1).cpu() == labels).double().mean()}
        return oneshot.score(embeddings, oneshot.draw(labels, self.settings.episodes), self.settings.distance)

    def read_image(self, path: Path) -> Tensor:
        from trainables.data.loader import crop

        return crop(bytearray(shards.stored(path.read_bytes(), self.settings.stored_size)), self.settings.image_size)


def _sample(rows: Tensor, labels: Tensor, per_class: int) -> Tensor:
    """A fixed random sample of at most `per_class` rows of each class."""
    shuffled = torch.randperm(len(rows), generator=seeds.generator("sample"))
    ordered, order = labels[shuffled].sort(stable=True)
    place_in_class = torch.arange(len(rows)) - torch.searchsorted(ordered, ordered)
    return rows[shuffled[order[place_in_class < per_class]]].sort().values
