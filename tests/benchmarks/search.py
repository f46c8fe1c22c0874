"""Search efficiency: whole learning curves are recorded once on a grid, then replayed under many search seeds."""

import itertools
import math
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import optuna

from tests.support.inline import drive, open_planner, scripted
from tests.support.sweeps import Sweep
from trainables.settings import LAMBDAS_USED

EPOCHS, LOW, HIGH = 12, 1e-6, 1.0
SEARCH_SEEDS = 40
MOST_TRIALS = 200
VARIANTS = ["none", "decay", "sgm", "uniform"]


def recordings(data):
    """Name: the spec, the grid's points per λ, and how far below the best still counts as reaching it."""
    xor = {"trainable": "xor", "space": {"seed": {"low": 0, "high": 19}}}
    omniglot = {"data": f"{data}/omniglot", "filters": 16, "augment": 0, "lr": 1e-2, "validation_alphabets": 8}
    return {
        "XOR": (xor | {"settings": {"steps_per_epoch": 80}}, 13, 0.005),
        "XOR, 100 units, cosine": (
            xor | {"settings": {"steps_per_epoch": 40, "hidden": 100, "lr": 0.03, "schedule": "cosine"}},
            13,
            0.005,
        ),
        "Omniglot, 16 filters": ({"trainable": "omniglot", "space": {}, "settings": omniglot}, 7, 0.01),
    }


class Curves:
    """The mean validation curve over seeds at each grid point. Other points are interpolated."""

    def __init__(self, home, spec, points, tolerance):
        grid = {"low": LOW, "high": HIGH, "log": True, "points": points}
        space = spec["space"] | {"penalty": VARIANTS, "lambda1": grid, "lambda2": grid}
        home.mkdir(parents=True, exist_ok=True)
        sweep = Sweep(
            home,
            spec
            | {"sampler": "grid", "pruner": "none", "space": space, "settings": spec["settings"] | {"epochs": EPOCHS}},
        )
        if not sweep.state().verdict:
            sweep.run(timeout=7200)
        self.points, runs = points, defaultdict(list)
        for trial in sweep.state().search:
            runs[self.key(trial.params)].append([metrics["validation/accuracy"] for _, _, metrics in trial.history])
        self.curves = {
            key: [statistics.fmean(epoch) for epoch in zip(*found, strict=True)] for key, found in runs.items()
        }
        self.target = max(curve[-1] for curve in self.curves.values()) - tolerance

    def _places(self, params):
        names = LAMBDAS_USED[params["penalty"]]
        return [math.log(params[name] / LOW) / math.log(HIGH / LOW) * (self.points - 1) for name in names]

    def key(self, params):
        return params["penalty"], *map(round, self._places(params))

    def of(self, params):
        sides = []
        for place in self._places(params):
            below = min(int(place), self.points - 2)
            sides.append([(below, below + 1 - place), (below + 1, place - below)])
        return sum(
            math.prod(weight for _, weight in corner)
            * np.array(self.curves[params["penalty"], *(n for n, _ in corner)])
            for corner in itertools.product(*sides)
        ).tolist()


def _stock(curves, sampler, pruner):
    """Epochs until a trial that is good enough has been trained in full."""
    study, spent = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner), 0
    for _ in range(MOST_TRIALS):
        trial = study.ask()
        for name in LAMBDAS_USED[trial.suggest_categorical("penalty", VARIANTS)]:
            trial.suggest_float(name, LOW, HIGH, log=True)
        for epoch, score in enumerate(curves.of(trial.params), 1):
            spent += 1
            trial.report(score, epoch)
            if epoch < EPOCHS and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, score)
            if score >= curves.target:
                break
    return spent


def _ours(curves, seed, options, to_the_end=False):
    space = {"penalty": VARIANTS} | {name: {"low": LOW, "high": HIGH, "log": True} for name in ("lambda1", "lambda2")}
    spec = {
        "trainable": "xor",
        "seed": seed,
        "trials": MOST_TRIALS,
        "pack": 1,
        "space": space,
        "settings": {"epochs": EPOCHS},
    }
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        planner = open_planner(Path(home), spec | options)
        train = scripted(planner, lambda settings, epoch: curves.of(settings)[-1 if epoch == "test" else epoch - 1])
        while drive(planner, train, packs=1):
            if not to_the_end and any(trial.score >= curves.target for trial in planner.state.ranked()[:1]):
                break
    return planner.state


def _spent(state):
    return sum(trial.epoch for trial in state.search)


def _winner_lost(curves, seed, grace):
    """Whether pruning cost a 32-trial search more than the tolerance."""
    state = _ours(curves, seed, {"trials": 32, "sampler": "random", "pruner": {"grace": grace}}, to_the_end=True)
    tolerance = max(curve[-1] for curve in curves.curves.values()) - curves.target
    return max(curves.of(trial.params)[-1] for trial in state.search) - state.ranked()[0].score > tolerance


def efficiency(_, options):
    found = {
        name: Curves(options.curves / name.replace(", ", "-").replace(" ", "-"), *recording)
        for name, recording in recordings(options.data).items()
    }
    samplers, pruners = optuna.samplers, optuna.pruners
    searches = {
        "Random, full length": lambda curves, seed: _stock(curves, samplers.RandomSampler(seed), pruners.NopPruner()),
        "Stock TPE and ASHA": lambda curves, seed: _stock(
            curves, samplers.TPESampler(seed=seed), pruners.SuccessiveHalvingPruner(3, 3)
        ),
        "Ours": lambda curves, seed: _spent(_ours(curves, seed, {})),
        "Ours, packs of 8": lambda curves, seed: _spent(_ours(curves, seed, {"pack": 8})),
        "Ours with `sampler: qmc`": lambda curves, seed: _spent(_ours(curves, seed, {"sampler": "qmc"})),
    }
    yield "Mean epochs to reach the best", *found
    for name, search in searches.items():
        spent = [[search(curves, seed) for seed in range(SEARCH_SEEDS)] for curves in found.values()]
        yield (
            name,
            *(
                f"{statistics.fmean(runs):.0f} ± {1.96 * statistics.stdev(runs) / len(runs) ** 0.5:.0f}"
                for runs in spent
            ),
        )
    for grace in (1, 2, 3, 4):
        lost = (
            statistics.fmean(_winner_lost(curves, seed, grace) for seed in range(SEARCH_SEEDS))
            for curves in found.values()
        )
        yield (
            f"Searches whose winner is cut, with a grace of {grace} in {EPOCHS} epochs",
            *(f"{share:.0%}" for share in lost),
        )
