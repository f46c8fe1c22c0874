"""§3.2: a classifier of Omniglot's background characters, scored one-shot on unseen alphabets."""

import math
import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from trainables import oneshot
from trainables.data import augment, omniglot
from trainables.errors import DataError
from trainables.models import convnet, resnet
from trainables.models.network import Network
from trainables.settings import setting
from trainables.task import Batch, Metrics, Split, TensorTask


@dataclass(frozen=True, kw_only=True)
class OmniglotSettings(oneshot.OneShotSettings, convnet.ImageSettings):
    lr: float = 3e-3
    epochs: int = 20
    data: Path | None = setting(None, "Omniglot as downloaded or prepared; fetched when not given")
    backbone: Literal["conv4", "resnet9", "pixels"] = setting(
        "conv4", "`conv4` is the paper's network; under `pixels` φ is the image itself"
    )
    filters: int = setting(128, "Filters in each block of `conv4`, or in the first stage of `resnet9`", ge=1, le=4096)
    pooling: Literal["floor", "ceil"] = setting("floor", "`ceil` keeps odd edges in `conv4`: φ has 4 × filters entries")
    augment: float = setting(1.0, "Strength of random affine distortion; 0 is none", ge=0, le=5)
    rotations: bool = setting(False, "Treat quarter turns of a character as new classes")
    mirrors: bool = setting(False, "Treat the mirror image of a character as a new class")
    every_turn: bool = setting(False, "Outside training, join the features of a drawing's four quarter turns")
    validation_alphabets: int = setting(
        5, "Background alphabets held out for the objective; with 0 it is measured on training ones", ge=0
    )
    training_alphabets: int | None = setting(None, "Train on only this many of the other alphabets", ge=1)
    drawings: int | None = setting(None, "Train on only this many drawings of each character", ge=1)


class EveryTurn(nn.Sequential):
    """Outside training, the features of the upright drawing are followed by those of its three turns."""

    def forward(self, images: Tensor) -> Tensor:
        embed = super().forward
        if self.training:
            return embed(images)
        return torch.cat([embed(images.rot90(turn, (-2, -1))) for turn in range(4)], -1)


class Omniglot(TensorTask):
    settings_type = OmniglotSettings
    settings: OmniglotSettings

    @cached_property
    def drawings(self) -> omniglot.Drawings:
        return omniglot.Drawings(self.settings.data)

    @cached_property
    def held_out(self) -> list[str]:
        alphabets = self.drawings.alphabets("background")
        if self.settings.validation_alphabets >= len(alphabets):
            raise DataError(f"there are {len(alphabets)} background alphabets: lower validation_alphabets")
        random.Random(self.settings.split_seed).shuffle(alphabets)
        return sorted(alphabets[: self.settings.validation_alphabets])

    def subset(self, split: Split) -> omniglot.Subset:
        if split == "test":
            return self.drawings.subset("evaluation", self.drawings.alphabets("evaluation"))
        training = sorted(set(self.drawings.alphabets("background")) - set(self.held_out))
        if split == "validation":
            return self.drawings.subset("background", self.held_out or training[:5])
        wanted, most = self.settings.training_alphabets or len(training), self.settings.drawings
        if wanted > len(training):
            raise DataError(f"{len(training)} alphabets are left for training, not {wanted}: lower training_alphabets")
        random.Random(self.settings.split_seed).shuffle(training)
        subset = self.drawings.subset("background", training[:wanted])
        kept = torch.arange(len(subset.labels)) - torch.searchsorted(subset.labels, subset.labels) < (most or math.inf)
        return omniglot.Subset(*(part[kept] for part in subset))

    def inspect(self) -> dict[str, Any]:
        splits: tuple[Split, ...] = "train", "validation", "test"
        sizes = {split: self.subset(split).labels.bincount().tolist() for split in splits}
        for split, remedy in (("validation", "raise validation_alphabets"), ("test", "give all of Omniglot")):
            oneshot.require(sizes[split], self.settings.shapes(), split, remedy)  # type: ignore[index]
        counts = ", ".join(f"{len(found)} {split}" for split, found in sizes.items())
        return {
            "fingerprint": self.drawings.fingerprint,
            "split": f"characters: {counts}; validation alphabets: {', '.join(self.held_out) or 'none held out'}",
        }

    def data(self, split: Split) -> Batch:
        return self.subset(split)[:2]

    @cached_property
    def characters(self) -> int:
        return int(self.tensors("train")[1].max()) + 1

    @property
    def turns(self) -> int:
        return 4 if self.settings.rotations else 1

    @property
    def sides(self) -> int:
        return 2 if self.settings.mirrors else 1

    def features(self) -> nn.Module:
        return EveryTurn(*self._backbone()) if self.settings.every_turn else self._backbone()

    def _backbone(self) -> nn.Sequential:
        if self.settings.backbone == "pixels":
            return nn.Sequential(convnet.Pixels(), nn.Flatten())
        if self.settings.backbone == "resnet9":
            return resnet.for_omniglot(self.settings.filters, self.settings.last_norm)
        blocks = convnet.blocks(1, self.settings.filters, self.settings.pooling == "ceil", self.settings.last_norm)
        return nn.Sequential(convnet.Pixels(), blocks)

    def head(self) -> nn.Linear:
        filters = self.settings.filters
        widths = {
            "conv4": filters * (4 if self.settings.pooling == "ceil" else 1),
            "resnet9": 16 * filters,
            "pixels": omniglot.SIZE**2,
        }
        return nn.Linear(widths[self.settings.backbone], self.characters * self.turns * self.sides)

    def augment(self, inputs: Tensor, targets: Tensor, random: torch.Generator) -> Batch:
        if not self.settings.augment and self.turns * self.sides == 1:
            return inputs, targets
        poses = torch.randint(self.turns * self.sides, (len(inputs),), generator=random)
        turns, mirrored = poses % self.turns, poses >= self.turns
        warped = augment.warp(inputs, self.settings.augment, turns, mirrored, random, self.hardware)
        return warped, targets + self.characters * self.hardware.send(poses)

    @cached_property
    def scorers(self) -> dict[Split, oneshot.Scorer]:
        splits: tuple[Split, ...] = "validation", "test"
        return {split: oneshot.Scorer(self.subset(split).labels, self.settings) for split in splits}

    @cached_property
    def within_alphabet(self) -> oneshot.Scorer | None:
        """None unless a test alphabet is large enough for every kind of episode."""
        _, labels, alphabets = self.subset("test")
        ways, shots = map(max, zip(*self.settings.shapes(), strict=True))
        if any((labels[alphabets == one].bincount() > shots).sum() >= ways for one in alphabets.unique()):
            return oneshot.Scorer(labels, self.settings, groups=alphabets)
        return None

    def evaluate(self, network: Network, split: Split) -> Metrics:
        """`accuracy` is across alphabets. The test split adds the two harder protocols."""
        settings = self.settings
        images = self.tensors(split)[0]
        # A CPU is fastest when a batch fits its cache, and a GPU when there are few calls.
        at_once = 512 if self.hardware.cuda else 64
        embeddings = network.embed_all(images, at_once)
        metrics: dict[str, float | Tensor] = dict(self.scorers[split](embeddings))
        if settings.every_turn:
            metrics |= self.scorers[split](embeddings[:, : network.head.in_features], "upright")
        if split == "test":
            if self.within_alphabet:
                metrics |= self.within_alphabet(embeddings, "within_alphabet")
            if runs := self.drawings.alphabets("runs"):
                # Each class of a run has two drawings: the training one, then the test one.
                pairs = self.drawings.subset("runs", runs).images.to(self.hardware.device)
                episodes = oneshot.Episodes(*torch.arange(len(pairs)).view(len(runs), -1, 2).unbind(-1))
                metrics |= oneshot.score(network.embed_all(pairs, at_once), episodes, settings.distance, "lake_runs")
        return metrics

    def read_image(self, path: Path) -> Tensor:
        pixels = bytearray(omniglot.shrink(path.read_bytes()))
        return torch.frombuffer(pixels, dtype=torch.uint8).view(1, omniglot.SIZE, omniglot.SIZE)
