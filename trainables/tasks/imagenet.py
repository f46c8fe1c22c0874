"""§3.3: a ResNet trained on base classes, and scored one-shot on novel ones."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from trainables.data import imageset
from trainables.errors import DataError
from trainables.models import convnet, resnet
from trainables.models.network import Network
from trainables.settings import setting
from trainables.task import Metrics, Split
from trainables.tasks import start_weights
from trainables.tasks.novel_classes import NOVEL, NovelClassSettings, NovelClassTask

# Under `top1`, one training image in this many is held out for validation.
_HELD_OUT = 20


@dataclass(frozen=True, kw_only=True)
class Classes:
    base: int = setting(400, "Classes to train on", ge=2)
    validation: int = setting(100, "Novel classes for the objective", ge=0)
    test: int = setting(500, "Novel classes scored after the choice", ge=0)


@dataclass(frozen=True, kw_only=True)
class ImageNetSettings(NovelClassSettings, convnet.ImageSettings):
    epochs: int = 90
    batch_size: int = 256
    optimizer: Literal["adam", "adamw", "sgd"] = "sgd"
    lr: float = 0.1
    weight_decay: float = 1e-4
    warmup: float = 0.05
    depth: Literal[18, 34, 50, 101, 152] = setting(50, "Layers of the ResNet")
    classes: Classes = setting(Classes(), "How the classes are split")
    evaluation: Literal["one-shot", "top1"] = setting("one-shot", "`top1` classifies unseen images of the base classes")
    weights: Path | None = setting(None, "Start from a torchvision state dict, or an earlier sweep's model folder")


class ImageNet(NovelClassTask):
    settings_type = ImageNetSettings
    settings: ImageNetSettings
    compiles = True

    @property
    def top1(self) -> bool:
        return self.settings.evaluation == "top1"

    def sizes(self, classes: int) -> tuple[int, int, int]:
        given = self.settings.classes
        return (given.base, 0, 0) if self.top1 else (given.base, given.validation, given.test)

    def split(self, classes: list[str]) -> dict[Split, list[int]]:
        split = super().split(classes)
        return dict.fromkeys(split, split["train"]) if self.top1 else split

    def pools(self, official: Tensor) -> dict[Split, Tensor]:
        if not self.top1:
            return super().pools(official)
        held = torch.arange(len(official)) % _HELD_OUT == 0
        return {"train": ~official & ~held, "validation": ~official & held, "test": official}

    def inspect(self) -> dict[str, Any]:
        settings = self.settings
        manifest = imageset.survey(settings.data, self.stored_size)
        names, split = manifest["classes"], self.split(manifest["classes"])
        if not self.top1:
            self.check_episodes(manifest)
        elif not any(manifest["counts"]["validation"][label] for label in split["test"]):
            raise DataError(f"evaluation top1 needs labelled validation images, and {settings.data} has none")
        seen = self._check_weights(names) if settings.weights else set()
        if not self.top1 and (spoilt := sorted(seen & {names[label] for part in NOVEL for label in split[part]})):
            raise DataError(
                f"{settings.weights} was trained on {len(spoilt)} of the novel classes, such as {spoilt[0]}, so a "
                "one-shot score would be false: train from scratch, or give weights that have not seen them"
            )
        return self.facts(manifest, seen)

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

    def features(self) -> nn.Sequential:
        return resnet.for_imagenet(self.settings.depth, self.settings.last_norm)

    def head(self) -> nn.Linear:
        return nn.Linear(resnet.width(self.settings.depth), self.settings.classes.base)

    def network(self, seed: int) -> Network:
        network = super().network(seed)
        if self.settings.weights:
            network.get_submodule("features.trunk").load_state_dict(start_weights.read(self.settings.weights, [])[0])
        return network

    def evaluate(self, network: Network, split: Split) -> Metrics:
        if not self.top1:
            return super().evaluate(network, split)
        predicted = network.head(self.embed(network, split)).argmax(-1).cpu()
        return {"accuracy": (predicted == self.examples[split][1]).double().mean()}
