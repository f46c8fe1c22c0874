"""Tune each penalty variant with the same budget, then train the five winners on the same fresh seeds.

    python search_spaces/fair/compare.py search_spaces/fair/omniglot.yaml sweeps/fair-5x5 settings.drawings=5

The same command resumes. It prints a table, and writes DIR/comparison.json for figure.py.
"""

import argparse
import json
import statistics
import typing
from pathlib import Path

from ruamel.yaml import YAML
from scipy.stats import sem, t

from orchestrator import api
from orchestrator.spec.plan import describe
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader
from trainables.regularization.variants import Variant

VARIANTS = typing.get_args(Variant)
FIRST_FRESH_SEED = 1000


def completed(directory):
    """The parameters, last metrics and test scores of each trial that was trained in full."""
    trials = Reader(Folder(directory), metrics=True).state.search
    return [
        {"params": trial.params, **trial.history[-1][2], **(trial.test or {})}
        for trial in trials
        if trial.state == "complete"
    ]


def interval(values, level=0.95):
    """The mean in percent, and the half-width of its interval."""
    return 100 * statistics.fmean(values), 100 * sem(values) * t.ppf((1 + level) / 2, len(values) - 1)


def compare(spec, directory, overrides, seeds):
    searches, points = {}, []
    for variant in VARIANTS:
        best = api.run(spec, overrides | {"settings.penalty": variant}, directory / variant).best
        if not best or best["partial"]:
            raise SystemExit(f"The search for {variant} did not finish")
        searches[variant] = completed(directory / variant)
        points += [best["params"] | {"penalty": variant, "seed": FIRST_FRESH_SEED + n} for n in range(seeds)]
    fresh = {"space": {}, "budget": None, "trials": len(points), "include": points, "pruner": "none", "test": "all"}
    api.run(spec, overrides | fresh, directory / "fresh")
    runs = sorted(completed(directory / "fresh"), key=lambda run: run["params"]["seed"])
    if len(runs) < len(points):
        raise SystemExit(f"Only {len(runs)} of {len(points)} runs on fresh seeds were completed")
    fresh_runs = {variant: [run for run in runs if run["params"]["penalty"] == variant] for variant in VARIANTS}
    baseline = [run["test/accuracy"] for run in fresh_runs["none"]]
    found = {}
    for variant, own in fresh_runs.items():
        scores = [run["test/accuracy"] for run in own]
        ratios = [run["balance/ratio"] for run in own if "balance/ratio" in run]
        found[variant] = {
            "params": {name: value for name, value in own[0]["params"].items() if name not in ("seed", "penalty")},
            "validation": interval([run["validation/accuracy"] for run in own]),
            "test": interval(scores),
            "gain": interval([ours - theirs for ours, theirs in zip(scores, baseline, strict=True)]),
            "ratio": statistics.median(ratios) if ratios else None,
            "search": searches[variant],
        }
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("spec", type=Path)
    parser.add_argument("dir", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--seeds", type=int, default=5, choices=range(2, 101), metavar="N")
    arguments = parser.parse_args()
    pairs = (assignment.partition("=") for assignment in arguments.overrides)
    overrides = {key: YAML(typ="safe").load(value) for key, _, value in pairs}
    found = compare(arguments.spec, arguments.dir, overrides, arguments.seeds)
    (arguments.dir / "comparison.json").write_text(json.dumps(found))
    print("| Variant | Validation | Test | Gain over `none` | Balance | Tuned to |\n|---|---|---|---|---|---|")
    for variant, row in found.items():
        scores = ["{:.1f} ± {:.1f}".format(*row[name]) for name in ("validation", "test")]
        gain = "{:+.1f} ± {:.1f}".format(*row["gain"]) if variant != "none" else ""
        ratio = f"{row['ratio']:.3g}" if row["ratio"] else ""
        print(f"| `{variant}` |", " | ".join([*scores, gain, ratio, describe(row["params"])]), "|")


if __name__ == "__main__":
    main()
