"""How good a winner the search finds for its epochs, beside its peers. Each function gives a table of docs/search.md.

Runs are kept in the `--curves` folder, so a benchmark that is stopped goes on where it was. Delete its
runs.jsonl after a change to the search.
"""

import functools
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from orchestrator.search.intervals import mean_and_margin
from orchestrator.spec.changes import SHIPPED
from orchestrator.spec.document import Document
from tests.benchmarks import curves
from tests.benchmarks.replay import Replay, penalty_plan, plan_for

#: Whether noise is added, and the slots.
CONDITIONS = (False, 1), (True, 1), (False, 8), (True, 8)


def spread(values, form=".2f"):
    mean, margin = mean_and_margin([float(value) for value in values])
    return f"{mean:{form}} ± {margin:{form}}"


class Runs:
    """Results by (searcher, problem, noisy, slots, seed)."""

    def __init__(self, options):
        self.path = options.curves / "runs.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.known = {tuple(key): result for key, result, _ in map(json.loads, lines)}

    def get(self, key, run):
        if key not in self.known and run:
            started = time.process_time()
            self.known[key] = json.loads(json.dumps(run()))
            with self.path.open("a") as file:
                print(json.dumps([key, self.known[key], time.process_time() - started]), file=file)
        return self.known.get(key)


def _cases(options):
    """By set and condition: each problem under each seed, with the seed that its searchers get."""
    sets = curves.public(options.data)
    everything = [problem for problems in sets.values() for problem in problems]
    return {
        (name, noisy, slots): [
            (problem, (problem.name, noisy, slots, seed), 1000 * seed + everything.index(problem))
            for seed in range(options.seeds)
            for problem in problems
        ]
        for name, problems in sets.items()
        for noisy, slots in CONDITIONS
    }


def _on_budget(problem, noisy, slots, seed, kind):
    plans = {budget: plan_for(problem, kind, budget=budget, seed=seed) for budget in (5, 10)}
    return {
        budget: problem.regret(Replay(problem, noisy, slots).finish(plan).verdict.params)
        for budget, plan in plans.items()
    }


def regret(_, options):
    from tests.benchmarks.search_peers import PEERS, peer

    runs, cases = Runs(options), _cases(options)
    searchers = {
        "Ours, on that `budget`": (functools.partial(_on_budget, kind="task"), (5, 10)),
        "Ours, as a function": (
            functools.partial(_on_budget, kind="function") if "function" in options.peers else None,
            (5, 10),
        ),
        **{
            name: (functools.partial(peer, name, costs=(15, 30)) if name in options.peers else None, (15, 30))
            for name in PEERS
        },
    }
    for name in dict.fromkeys(name for name, _, _ in cases):
        yield (
            name,
            "Cost",
            *(f"{'Noisy' if noisy else 'Clean'}, {slots} slot{'s' * (slots > 1)}" for noisy, slots in CONDITIONS),
        )
        for label, (search, costs) in searchers.items():
            found = [
                [
                    runs.get((label, *key), search and functools.partial(search, problem, noisy, slots, seed))
                    for problem, key, seed in cases[name, noisy, slots]
                ]
                for noisy, slots in CONDITIONS
            ]
            for cost in map(str, costs):
                columns = [[run[cost] for run in column if run and cost in run] for column in found]
                if any(len(column) > 1 for column in columns):
                    yield label, cost, *(f"{spread(one)} ({len(one)})" if len(one) > 1 else "" for one in columns)


def _trained(spec):
    from tests.support.inline import drive, open_planner

    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        drive(planner := open_planner(Path(home), spec), slots=2)
    return planner.state


def xor(_, options):
    """xor.yaml for real under 20 seeds. Each winner is trained again on 200 others."""
    spec, runs = Document(SHIPPED / "xor.yaml").root, Runs(options)

    def accuracy(params):
        again = {
            "trainable": "xor",
            "sampler": "grid",
            "pruner": "none",
            "space": {"seed": {"low": 1000, "high": 1199}},
        }
        return statistics.fmean(
            trial.score for trial in _trained(again | {"settings": spec["settings"] | params}).search
        )

    def sweep(seed):
        state = _trained(spec | {"seed": seed})
        epochs = sum(trial.epoch for trial in state.trials.values())
        return accuracy(state.verdict.params), epochs, state.verdict.params

    none = runs.get(("xor", "none"), lambda: accuracy({"penalty": "none"}))
    best = runs.get(("xor", "best"), lambda: accuracy({"penalty": "uniform", "lambda1": 1e-4, "lambda2": 1e-3}))
    scores, epochs, _ = zip(
        *(runs.get(("xor", seed), functools.partial(sweep, seed)) for seed in range(20)), strict=True
    )
    yield "No penalty", "Best known", "Share of the gain kept", "Epochs", "Most epochs"
    kept = [(score - none) / (best - none) for score in scores]
    yield f"{none:.1%}", f"{best:.1%}", spread(kept, ".0%"), spread(epochs, ".0f"), max(epochs)


def _recorded(options):
    return {name: grid() for name, grid in curves.grids(options.data, options.curves).items()}


def winners_cut(_, options):
    """How often pruning costs a search of 32 random trials more than half a point, or a point on Omniglot."""
    grids = _recorded(options)
    yield "Winners cut, and epochs", *grids
    for label, pruner, kind in (
        ("`asha`", "asha", "task"),
        ("`auto`", "auto", "task"),
        ("`auto`, as a function", "auto", "function"),
    ):
        cells = []
        for name, grid in grids.items():
            space = {"penalty": grid.variants} | dict.fromkeys(("lambda1", "lambda2"), curves.log_range(grid.low, 1))
            spec = {
                "space": space,
                "settings": {"epochs": grid.epochs},
                "include": [],
                "confirm": None,
                "pruner": pruner,
            }
            cut, spent = 0, []
            for seed in range(40):
                replay = Replay(grid, False)
                state = replay.finish(penalty_plan("omniglot", 1, kind, **spec, trials=32, sampler="random", seed=seed))
                lost = max(grid.curve(trial.params)[-1] for trial in state.search) - state.ranked()[0].score
                cut += lost > (0.01 if name == "Omniglot" else 0.005)
                spent.append(replay.spent)
            cells.append(f"{cut} of 40; {spread(spent, '.0f')}")
        yield label, *cells


def imagenet(_, options):
    """imagenet.yaml on 8 slots, with the recorded curves stretched to its 90 epochs."""
    yield (
        "Curves",
        "Noise of a seed",
        "Winner below the best, in points",
        "Epochs",
        "Of them, confirmation",
        "Gain claimed",
    )
    for name, grid in _recorded(options).items():
        for noise in (0.003, 0.01):
            problem, rows = curves.Stretched(grid, 90, noise), []
            strengths = np.logspace(-6, -2, 25)
            points = (
                {"penalty": "uniform", "lambda1": first, "lambda2": second}
                for first in strengths
                for second in strengths
            )
            best = max(problem.curve(point)[-1] for point in points)
            for seed in range(20):
                replay = Replay(problem, True, 8)
                verdict = (state := replay.finish(penalty_plan("imagenet", 4, seed=seed))).verdict
                claimed = bool(verdict.comparisons) and verdict.comparisons[0].difference.gain
                searched = sum(trial.epoch for trial in state.search)
                rows.append(
                    (100 * (best - problem.curve(verdict.params)[-1]), replay.spent, replay.spent - searched, claimed)
                )
            below, epochs, confirming, claimed = zip(*rows, strict=True)
            yield (
                name,
                f"{100 * noise:g}",
                spread(below),
                spread(epochs, ".0f"),
                spread(confirming, ".0f"),
                f"{sum(claimed)} of 20",
            )


def race(*_):
    from tests.support import races

    yield (
        "True gains of 3 candidates",
        "Noise",
        *(f"{seeds} seeds: {what}" for seeds in (5, 20) for what in ("claims", "trainings")),
    )
    cases = [((0, 0, 0), noise, 2000) for noise in races.NOISES]
    for gains, noise, worlds in cases + [((gain, gain * 0.75, gain / 2), races.normal, 400) for gain in (1, 2, 4)]:
        cells = []
        for seeds in (5, 20):
            verdicts, costs = zip(*(races.confirm(world, gains, seeds, noise) for world in range(worlds)), strict=True)
            cells += [spread(map(races.claims_gain, verdicts), ".1%"), f"{statistics.fmean(costs):.0f} of {4 * seeds}"]
        yield ", ".join(f"{gain:g}" for gain in gains), noise.__name__.replace("_", " "), *cells


def _widened(problem, plan, old, is_best, seeds):
    """For each seed on which the `old` space fell short: the trials that a fresh sweep needs, and a widened one."""
    first, most = 40, 120

    def needed(replay, before, seed):
        for state in replay.steps(plan(trials=before + most, seed=seed, pruner=None)):
            if len(state.search) > before and is_best(state.search[-1].params):
                break
        return len(state.search) - before

    for seed in seeds:
        grown = Replay(problem, False)
        if not is_best(grown.finish(plan(trials=first, seed=seed, pruner=None, space=old)).verdict.params):
            yield needed(Replay(problem, False), 0, seed), needed(grown, first, seed)


def _widened_rates(options):
    for number, problem in enumerate(curves.public(options.data)["LCBench"]):
        # The old range ends a factor of 2 from the best value, on whichever side has room.
        rate, whole = problem.best_params["learning_rate"], problem.space["learning_rate"]
        old = problem.space | {"learning_rate": whole | ({"high": rate / 2} if rate > 3e-3 else {"low": rate * 2})}
        plan, seeds = functools.partial(plan_for, problem), range(number, 1000 * options.seeds, 1000)
        yield from _widened(problem, plan, old, lambda params, one=problem: one.regret(params) < 0.1, seeds)


def _widened_lambdas(options):
    grid = curves.grids(options.data, options.curves)["XOR"]()
    space = {"penalty": grid.variants} | dict.fromkeys(("lambda1", "lambda2"), curves.log_range(grid.low, 1))
    spec = {"space": space, "settings": {"epochs": grid.epochs}, "include": [], "confirm": None}
    plan, old = functools.partial(penalty_plan, "xor", 1, **spec), space | {"lambda2": curves.log_range(grid.low, 1e-4)}
    return _widened(
        grid, plan, old, lambda params: grid.curve(params)[-1] > grid.best - 0.0025, range(6 * options.seeds)
    )


def widening(_, options):
    """Trials until one is near the best, after a range that ended short of it is widened."""
    yield "Curves", "Searches", "Trials of a fresh sweep", "Trials after widening", "Medians"
    for name, cases in ("XOR", _widened_lambdas), ("LCBench", _widened_rates):
        fresh, grown = zip(*cases(options), strict=True)
        medians = f"{statistics.median(fresh):g} and {statistics.median(grown):g}"
        yield name, len(fresh), spread(fresh, ".0f"), spread(grown, ".0f"), medians


def cost(*_):
    """The planner's CPU time, its journal included."""
    yield "Trials", "Dimensions", "Pack", "Pruner", "Milliseconds a trial"
    for trials, dimensions, pack, pruner in (
        (1024, 3, 128, None),
        (1024, 3, 128, "auto"),
        (10_000, 30, 128, "auto"),
        (1000, 30, 1, "auto"),
    ):
        problem = curves.Sphere(dimensions)
        started = time.process_time()
        Replay(problem, True, 2).finish(plan_for(problem, free=problem.space, trials=trials, pack=pack, pruner=pruner))
        yield (
            f"{trials:,}",
            dimensions,
            pack,
            pruner or "none",
            f"{1000 * (time.process_time() - started) / trials:.1f}",
        )
