"""Learning curves to replay: LCBench, TaskSet, and grids of the built-in tasks that are recorded here once."""

import functools
import itertools
import json
import math
import random
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from orchestrator.spec.schema import Range
from orchestrator.spec.space import Dimension
from trainables.regularization.variants import LAMBDAS, LAMBDAS_USED

# Added noise, as shares of (best − median): a seed's luck, which lasts, and an epoch's, which does not.
SEED_NOISE, EPOCH_NOISE = 0.1, 0.05


def log_range(low, high):
    return {"low": low, "high": high, "log": True}


class Problem:
    """Higher is better. A curve is NaN from the epoch at which it diverges."""

    integers = ()

    def regret(self, params):
        """As a share of (best − median). Having no winner counts as picking the median."""
        return 1.0 if params is None else min(1.0, (self.best - self.curve(params)[-1]) / (self.best - self.median))

    def run(self, params, seed, noisy):
        if not noisy:
            return self.curve(params)
        named = repr([seed, *(params[name] for name in self.space)])
        draws = np.random.default_rng(zlib.crc32(named.encode())).normal(size=self.epochs + 1)
        return self.curve(params) + (self.best - self.median) * (SEED_NOISE * draws[0] + EPOCH_NOISE * draws[1:])


@functools.cache
def _surrogate(folder):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(folder / "lcbench.onnx", options)


class LCBench(Problem):
    """The best and the median are those of 20,000 random points, so a search can get a regret below 0."""

    epochs = 51
    integers = ("batch_size", "num_layers", "max_units")

    def __init__(self, folder, name, code):
        self.name, self.folder, self.code = f"lcbench-{name}", folder, code
        # A trial asks again at each rung.
        self._curve = functools.lru_cache(1024)(
            lambda *point: self._predict([[epoch, *point] for epoch in range(2, 53)])
        )
        self.space = {
            "batch_size": log_range(16, 512),
            "learning_rate": log_range(1e-4, 0.1),
            "momentum": {"low": 0.1, "high": 0.99},
            "weight_decay": {"low": 1e-5, "high": 0.1},
            "num_layers": {"low": 1, "high": 5},
            "max_units": log_range(64, 1024),
            "max_dropout": {"low": 0, "high": 1},
        }

    def _predict(self, rows):
        inputs = {"x_cat": np.full((len(rows), 1), self.code, np.int32), "x_cont": np.array(rows, np.float32)}
        return _surrogate(self.folder).run(None, inputs)[0][:, 1].astype(float)

    def curve(self, params):
        return self._curve(*(params[name] for name in self.space))

    def _sample(self):
        source = random.Random(0)
        dimensions = [Dimension(Range(**given), name in self.integers) for name, given in self.space.items()]
        return [[one.from_unit(source.random()) for one in dimensions] for _ in range(20_000)]

    @functools.cached_property
    def _finals(self):
        return self._predict([[52, *point] for point in self._sample()])

    @property
    def best_params(self):
        return dict(zip(self.space, self._sample()[self._finals.argmax()], strict=True))

    best = functools.cached_property(lambda self: self._finals.max())
    median = functools.cached_property(lambda self: np.median(self._finals))


class TaskSet(Problem):
    """A point takes the curve of the nearest of 1,000 recorded ones."""

    epochs = 50

    def __init__(self, recorded, index):
        self.name, self.curves = f"taskset-{index}", -recorded["valid"][index].astype(float)
        self.curves[np.logical_or.accumulate(~np.isfinite(self.curves), axis=1)] = np.nan
        names, values = recorded["names"].tolist(), recorded["configs"].astype(float)
        values = np.where([name.startswith("beta") for name in names], 1 - values, values)
        self.space = {name: log_range(one.min(), one.max()) for name, one in zip(names, values.T, strict=True)}
        self.points = np.log(values)
        self.widths = np.ptp(self.points, axis=0)
        self.best, self.median = np.nanmax(self.curves[:, -1]), np.nanmedian(self.curves[:, -1])

    def curve(self, params):
        offsets = (self.points - np.log([params[name] for name in self.space])) / self.widths
        return self.curves[np.argmin((offsets**2).sum(1))]


class Sphere(Problem):
    """Costs next to nothing, so that the planner can be timed."""

    epochs, best = 10, 0.0

    def __init__(self, dimensions):
        self.space, self.median = {f"x{index}": {"low": -1, "high": 2} for index in range(dimensions)}, -dimensions

    def curve(self, params):
        return -sum(params[name] ** 2 for name in self.space) - 1 / np.arange(1, self.epochs + 1)


def public(data):
    """By set."""
    folder = Path(data, "curves")
    codes, recorded = json.loads((folder / "lcbench.json").read_text()), dict(np.load(folder / "taskset.npz"))
    return {
        "LCBench": [LCBench(folder, *task) for task in codes.items()],
        "TaskSet": [TaskSet(recorded, index) for index in range(len(recorded["tasks"]))],
    }


class Grid:
    """A built-in task's validation curves at each point of a grid of λs. Other points are interpolated."""

    def __init__(self, path, trainable, settings, variants, points, seeds, low=1e-6):
        self.low, self.points, self.variants, self.epochs = low, points, variants, settings["epochs"]
        if not path.exists():
            grid = log_range(low, 1) | {"points": points}
            space = {"penalty": variants, "seed": list(range(seeds))} | dict.fromkeys(LAMBDAS, grid)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(_record({"trainable": trainable, "settings": settings, "space": space})))
        runs = defaultdict(list)
        for params, curve in sorted(json.loads(path.read_text()), key=lambda run: run[0]["seed"]):
            runs[params["penalty"], *map(round, self._places(params))].append(curve)
        self.runs = {key: np.array(curves) for key, curves in runs.items()}
        self.best = max(curves[:, -1].mean() for curves in self.runs.values())

    def _places(self, params):
        names = LAMBDAS_USED[params["penalty"]]
        return [(1 - math.log(params[name]) / math.log(self.low)) * (self.points - 1) for name in names]

    def _by_seed(self, params):
        sides = []
        for place in self._places(params):
            below = min(int(place), self.points - 2)
            sides.append([(below, below + 1 - place), (below + 1, place - below)])
        return sum(
            math.prod(weight for _, weight in corner) * self.runs[params["penalty"], *(index for index, _ in corner)]
            for corner in itertools.product(*sides)
        )

    def curve(self, params):
        """The mean over seeds."""
        return self._by_seed(params).mean(0)

    def run(self, params, seed, noisy):
        runs = self._by_seed(params)
        return runs[random.Random(seed).randrange(len(runs))] if noisy else runs.mean(0)


def _record(spec):
    from tests.support.inline import drive, open_planner

    with tempfile.TemporaryDirectory() as home:
        drive(planner := open_planner(Path(home), spec | {"sampler": "grid", "pruner": "none"}))
    return [
        [trial.params, [metrics["validation/accuracy"] for _, _, metrics in trial.history]]
        for trial in planner.state.search
    ]


def grids(data, kept):
    """Each is recorded when it is first called for."""
    four = ["none", "decay", "sgm", "uniform"]
    wide = {"steps_per_epoch": 40, "hidden": 100, "lr": 0.03, "schedule": "cosine"}
    omniglot = {"data": f"{data}/omniglot", "filters": 8, "augment": 0, "lr": 1e-2, "episodes": 300}
    recipes = {
        "XOR": ("xor", {"epochs": 12, "steps_per_epoch": 80}, four, 13, 20),
        "XOR, 100 units": ("xor", {"epochs": 12} | wide, four, 13, 20),
        "Omniglot": ("omniglot", {"epochs": 12, "validation_alphabets": 18} | omniglot, four, 4, 1),
    }
    return {
        name: functools.cache(
            functools.partial(Grid, kept / f"{name.replace(', ', '-').replace(' ', '-')}.json", *recipe)
        )
        for name, recipe in recipes.items()
    }


class Stretched:
    """A grid's mean curves over more epochs, with noise added. A grid without `weighted` takes it for `uniform`."""

    def __init__(self, grid, epochs, seed_noise):
        self.grid, self.epochs, self.seed_noise = grid, epochs, seed_noise

    def curve(self, params):
        known = params["penalty"] in self.grid.variants
        short = self.grid.curve(params if known else params | {"penalty": "uniform"})
        # Training starts from half of the first epoch's score.
        return np.interp(np.linspace(0, len(short), self.epochs + 1)[1:], range(len(short) + 1), [short[0] / 2, *short])

    def run(self, params, seed, noisy):
        named = repr([seed, params["penalty"], *(params[name] for name in LAMBDAS_USED[params["penalty"]])])
        draws = np.random.default_rng(zlib.crc32(named.encode())).normal(size=self.epochs + 1)
        return self.curve(params) + noisy * self.seed_noise * (draws[0] + draws[1:] / 2)
