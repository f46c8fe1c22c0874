"""Draw what compare.py found: each variant's gain, and the tuned trials' scores against their balance.

python search_spaces/fair/figure.py fair.png "CIFAR-10=sweeps/fair-cifar10" "Omniglot=sweeps/fair-5x5"
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def draw(conditions):
    figure = Figure(figsize=(9, 2.7 * len(conditions)), layout="constrained")
    for (gains, balance), (title, found) in zip(
        figure.subplots(len(conditions), 2, squeeze=False), conditions.items(), strict=True
    ):
        variants = [variant for variant in found if variant != "none"]
        for place, variant in enumerate(variants):
            gain, margin = found[variant]["gain"]
            gains.errorbar(gain, place, xerr=margin, fmt="o", capsize=3, color=f"C{place}")
            if trials := [trial for trial in found[variant]["search"] if "balance/ratio" in trial]:
                points = ((trial["balance/ratio"], 100 * trial["validation/accuracy"]) for trial in trials)
                balance.scatter(*zip(*points, strict=True), color=f"C{place}", label=variant)
        gains.axvline(0, color="grey")
        gains.set_yticks(range(len(variants)), variants)
        gains.set(xlabel="Gain over tuned none on test, in points", ylim=(len(variants) - 0.5, -0.5))
        gains.set_title(title, loc="left")
        balance.axvline(1, color="grey")
        balance.axhline(found["none"]["validation"][0], color="grey", linestyle="--", label="tuned none")
        balance.set(xscale="log", xlabel="balance/ratio of each complete search trial", ylabel="Validation accuracy, %")
        balance.legend(fontsize="small")
    return figure


if __name__ == "__main__":
    named = (argument.rpartition("=") for argument in sys.argv[2:])
    found = {title: json.loads(Path(folder, "comparison.json").read_bytes()) for title, _, folder in named}
    draw(found).savefig(sys.argv[1], dpi=110)
