"""Small tasks with ordinary PyTorch habits, each of which could give a wrong number."""

import functools
import random
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

from trainables.task import BatchSettings, DatasetTask, TensorTask


@dataclass(frozen=True, kw_only=True)
class Knobs(BatchSettings):
    lr: float = 1e-2
    width: int = 32


class Base(TensorTask):
    """The class is the sign of the first input."""

    settings_type = Knobs
    inputs, outputs = 4, 2

    def data(self, split):
        x = torch.randn(512, self.inputs)
        return x, (x[:, 0] > 0).long()

    def features(self):
        return nn.Sequential(nn.Linear(self.inputs, self.settings.width), nn.ReLU())

    def head(self):
        return nn.Linear(self.settings.width, self.outputs)

    def predict(self, network, split):
        x, y = self.tensors(split)
        return network(x)[1], y


class FlatTargets(Base):
    outputs, objective, maximize = 1, "mse", False

    def data(self, split):
        x = torch.randn(512, 4)
        return x, 3 * x[:, 0]

    def evaluate(self, network, split):
        out, y = self.predict(network, split)
        return {"mse": (out.flatten() - y.flatten()).square().mean()}


class ColumnTargets(FlatTargets):
    def data(self, split):
        x, y = super().data(split)
        return x, y[:, None]


class OneLogit(Base):
    outputs = 1

    def data(self, split):
        x, y = super().data(split)
        return x, y.float()[:, None]


class LossObjective(Base):
    objective = "loss"

    def evaluate(self, network, split):
        return {"loss": nn.functional.cross_entropy(*self.predict(network, split))}


class Leak(Base):
    """The labels are coin flips, so an honest score is 0.5."""

    inputs = 64

    def data(self, split):
        fixed = torch.Generator().manual_seed(0)
        x, y = torch.randn(1000, 64, generator=fixed), torch.randint(2, (1000,), generator=fixed)
        train, validation, test = torch.randperm(1000).split([800, 100, 100])
        rows = {"train": train, "validation": validation, "test": test}[split]
        return x[rows], y[rows]


class Shuffled(Base):
    """The metric `first` should differ from epoch to epoch."""

    def batches(self, epoch, start):
        batches = list(DataLoader(TensorDataset(*self.tensors("train")), self.settings.batch_size, shuffle=True))
        self.first = batches[0][0][0, 0]
        return iter(batches[start:])

    def evaluate(self, network, split):
        return {**super().evaluate(network, split), "first": getattr(self, "first", 0.0)}


class NumpyData(Base):
    def data(self, split):
        x = torch.from_numpy(np.random.randn(512, 4)).float()
        return x, (x[:, 0] > 0).long()


class FrozenNorm(Base):
    """The metric `drift` should stay 0."""

    def features(self):
        return nn.Sequential(nn.BatchNorm1d(4).requires_grad_(False).eval(), *super().features())

    def data(self, split):
        x, y = super().data(split)
        return x + 1, y

    def evaluate(self, network, split):
        return {**super().evaluate(network, split), "drift": network.features[0].running_mean.abs().mean()}


class ReadsLambda(Base):
    """The metric `seen` should be the trial's own λ₁."""

    def evaluate(self, network, split):
        return {**super().evaluate(network, split), "seen": self.settings.lambda1}


class FineInput(Base):
    """The class lies in the last digit of a year."""

    inputs = 1

    def data(self, split):
        year = torch.randint(2021, 2028, (512, 1)).float()
        return year, (year[:, 0] > 2024).long()

    def features(self):
        centre = nn.Linear(1, 1).requires_grad_(False)
        centre.weight.fill_(1), centre.bias.fill_(-2024)
        return nn.Sequential(centre, *super().features())


class SideNan(Base):
    """The precision of a class that is never predicted is 0/0."""

    outputs = 3

    def evaluate(self, network, split):
        out, y = self.predict(network, split)
        guess = out.argmax(-1)
        precision = ((guess == 2) & (y == 2)).sum() / (guess == 2).sum()
        return {"accuracy": (guess == y).double().mean(), "precision_2": precision}


@dataclass(frozen=True, kw_only=True)
class Unannotated(Knobs):
    width = 8


class NoAnnotation(Base):
    settings_type = Unannotated


class Forgetful(Base):
    class settings_type(Knobs):
        lr: float = 0.5


# Shapes and types


class FromNumpy(Base):
    def data(self, split):
        x, y = super().data(split)
        return x.double().numpy(), y.numpy().astype(np.int32)[:, None]


class BinaryLogit(Base):
    outputs = 1

    def data(self, split):
        x, y = super().data(split)
        return x, y.bool()


class FromOne(Base):
    def data(self, split):
        x, y = super().data(split)
        return x, y + 1


class Square(ColumnTargets):
    def evaluate(self, network, split):
        out, y = self.predict(network, split)
        return {"mse": (out.flatten() - y).square().mean()}


class SquareLoss(FlatTargets):
    def loss(self, outputs, targets):
        return ((outputs - targets) ** 2).mean()


class InheritedDirection(FlatTargets):
    objective = "r2"

    def evaluate(self, network, split):
        return {"r2": 1 - super().evaluate(network, split)["mse"] / 9}


class Vector(Base):
    def evaluate(self, network, split):
        return {"accuracy": 0.5, "per_class": torch.ones(2)}


class Text(Base):
    def evaluate(self, network, split):
        return {"accuracy": "0.50"}


class Nothing(Base):
    def evaluate(self, network, split):
        print("0.5")


class Exits(Base):
    def data(self, split):
        sys.exit("why")


class Viewing(nn.Conv2d):
    def forward(self, images):
        return super().forward(images).relu().view(len(images), -1)


class Views(Base):
    def features(self):
        return nn.Sequential(nn.Unflatten(1, (1, 2, 2)), nn.Conv2d(1, 2, 1), Viewing(2, 8, 1))


class Pools(Base):
    def features(self):
        layers = nn.Conv2d(1, 4, 3, padding=2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 8, 1, groups=2), nn.Flatten()
        return nn.Sequential(nn.Unflatten(1, (1, 2, 2)), *layers)


class Pooling(nn.Conv2d):
    def forward(self, images):
        return nn.functional.max_pool2d(super().forward(images).relu(), 2)


class PoolsInForward(Base):
    def features(self):
        return nn.Sequential(nn.Unflatten(1, (1, 2, 2)), Pooling(1, 8, 3, padding=2), nn.Flatten())


class Strides(Base):
    """Channels last, its second layer gets wrong gradients from oneDNN, or crashes."""

    def features(self):
        layers = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 8, 1, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
        return nn.Sequential(nn.Unflatten(1, (1, 2, 2)), nn.Upsample(16), *layers)


class Lazy(Base):
    def features(self):
        return nn.Sequential(nn.LazyLinear(32), nn.ReLU())


class Joined(nn.Linear):
    def forward(self, inputs):
        return super().forward(torch.cat([inputs["left"], inputs["right"]], 1)).relu()


class Mapped(Base):
    def data(self, split):
        x, y = super().data(split)
        return {"left": x[:, :1], "right": x[:, 1:]}, y

    def features(self):
        return Joined(4, 32)


# Randomness

SHARED = np.random.default_rng()


class Noisy(nn.Identity):
    def __init__(self):
        super().__init__()
        self.own = np.random.RandomState()

    def forward(self, inputs):
        return inputs + self.training * 0.1 * (random.random() + np.random.rand() + self.own.rand())


class EveryGenerator(Base):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.shift, self.held = np.random.default_rng().normal(), random.Random(0)

    def features(self):
        return super().features().insert(0, Noisy())

    def augment(self, inputs, targets, _):
        return inputs + 0.1 * (self.shift + self.held.random() + SHARED.normal() + torch.randn(4)), targets


class IgnoresStart(Base):
    def batches(self, epoch, start):
        return DataLoader(TensorDataset(*self.tensors("train")), 128, shuffle=True)


class SeedsWeights(Base):
    def features(self):
        torch.manual_seed(42)
        return super().features()


class SeedsLoader(Base):
    def batches(self, epoch, start):
        fixed = torch.Generator().manual_seed(42)
        return DataLoader(TensorDataset(*self.tensors("train")), 128, shuffle=True, generator=fixed)


class Unseedable(Base):
    def data(self, split):
        x, y = super().data(split)
        return x + random.Random().random(), y


class TestsOnValidation(Base):
    def data(self, split):
        x = torch.randn(512, 4, generator=torch.Generator().manual_seed(int(split == "train")))
        return x, (x[:, 0] > 0).long()


class Jittered(Dataset):
    def __init__(self):
        self.points, self.own = torch.randn(700, 4), np.random.default_rng(0)

    def __len__(self):
        return 700

    def __getitem__(self, index):
        noise = 0.05 * (np.random.randn() + random.random() + self.own.normal())
        return {
            "left": self.points[index, :1] + noise,
            "right": self.points[index, 1:],
            "label": int(self.points[index, 0] > 0),
        }


class Loaded(DatasetTask):
    def dataset(self, split):
        return random_split(Jittered(), [500, 100, 100])[("train", "validation", "test").index(split)]

    def features(self):
        return Joined(4, 32)

    def head(self):
        return nn.Linear(32, 2)


# What could pass from one trial to the next

BODY = nn.Sequential(nn.Linear(4, 32), nn.ReLU())


@functools.cache
def cached_body():
    return nn.Sequential(nn.Linear(4, 32), nn.ReLU())


class GlobalBody(Base):
    def features(self):
        return BODY


class CachedBody(Base):
    def features(self):
        return cached_body()


class PropertyBody(Base):
    @functools.cached_property
    def body(self):
        return nn.Sequential(nn.Linear(4, 32), nn.ReLU())

    def features(self):
        return self.body


class BestSoFar(Base):
    def evaluate(self, network, split):
        self.best = np.maximum(getattr(self, "best", 0.0), float(super().evaluate(network, split)["accuracy"]))
        return {"accuracy": self.best}


class ReadsLate(Base):
    """No rehearsal would see it."""

    def schedule(self, step, steps):
        return 1.0 if step < 9 else min(1.0, 0.01 / self.settings.lr)


class Counting(nn.Identity):
    calls = 0

    def forward(self, inputs):
        self.calls += self.training
        return inputs * (1 + 1 / (1 + self.calls))


class Uncheckpointed(Base):
    def features(self):
        return super().features().append(Counting())


class Projection(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix = torch.randn(4, 4)

    def forward(self, inputs):
        return inputs @ self.matrix


class Unregistered(Base):
    def features(self):
        return super().features().insert(0, Projection())


class InPlace(Base):
    def features(self):
        return super().features().insert(0, nn.LeakyReLU(0.5, inplace=True))


class SpoilsData(Base):
    def evaluate(self, network, split):
        self.tensors(split)[0].sub_(1)
        return super().evaluate(network, split)


# Modes


class Arrives(Base):
    """In eval mode, as a Hugging Face model does."""

    def features(self):
        return nn.Sequential(super().features().append(nn.Dropout(0.3)).eval())


class Dropping(Base):
    def features(self):
        return nn.Sequential(super().features().append(nn.Dropout(0.3)))


class LearnsFromValidation(Base):
    def features(self):
        return super().features().append(nn.BatchNorm1d(32))

    def evaluate(self, network, split):
        return super().evaluate(network.train(), split)


# Methods of its own


class OwnEverything(FlatTargets):
    def loss(self, outputs, targets):
        return nn.functional.l1_loss(outputs[:, 0], targets)

    def optimizer(self, network):
        return torch.optim.RMSprop(network.parameters(), self.settings.lr)

    def schedule(self, step, steps):
        return 1 - step / steps


class FixedRate(Base):
    def optimizer(self, network):
        return torch.optim.Adam(network.parameters(), 1e-3)


@dataclass(frozen=True, kw_only=True)
class FileSettings(Knobs):
    table: Path


class FromFile(Base):
    settings_type = FileSettings

    def data(self, split):
        x, y = super().data(split)
        return x * float(self.settings.table.read_text()), y
