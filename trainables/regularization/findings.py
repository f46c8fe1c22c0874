"""What the report says of the penalty, for any trials that recorded its norms or its balance. It needs no torch."""

import math
from collections.abc import Iterator

from trainables.finding import Finding
from trainables.protocol import Curves, TrialView, counted
from trainables.regularization.variants import LAMBDAS

# Features have collapsed when their mean squared norm ends below this.
COLLAPSED = 1e-3
# Features drift when they shrink, and weights grow, by this factor over the second half of training.
DRIFT = 1.1
BALANCED = (0.8, 1.25)
CURVES = [
    Curves("balance/ratio", "Lemma 1's balance, which is 1 at a stationary point", reference=1),
    Curves("norm/features", "Mean ‖φ‖²"),
    Curves("norm/weights", "‖W‖²"),
]


def findings(trials: list[TrialView], winner: TrialView | None) -> list[Finding]:
    measured = [
        trial for trial in trials if trial.history and {"norm/features", "norm/weights"} <= trial.history[-1][2].keys()
    ]
    collapsed = list(filter(_collapsed, measured))
    seen = f"their mean squared norm ended below {COLLAPSED:g}"
    thrives = winner and _penalised(winner) and not _collapsed(winner)
    if not thrives and 2 * sum(map(_penalised, collapsed)) > sum(map(_penalised, measured)):
        # Nothing else that could be said of such trials would point the right way.
        text = f"The features collapsed in {counted(collapsed)}: {seen}. The penalty outweighs the loss, so lower λ₁ and λ₂."
        return [Finding(text, too_high=LAMBDAS)]
    collapse = [f"The features collapsed in {counted(collapsed)}: {seen}."] if collapsed else []
    return [*(_balance(winner) if winner else ()), *map(Finding, [*collapse, *_drift(measured)])]


def _penalised(trial: TrialView) -> bool:
    """A script may call its λs anything."""
    given = [trial.settings[name] for name in LAMBDAS if name in trial.settings]
    return trial.settings.get("penalty") != "none" and (not given or any(given))


def _collapsed(trial: TrialView) -> bool:
    return bool(trial.history) and trial.history[-1][2].get("norm/features", COLLAPSED) < COLLAPSED


def _balance(winner: TrialView) -> Iterator[Finding]:
    ratio = winner.history[-1][2].get("balance/ratio") if winner.history else None
    if ratio is None:
        return
    ended = f"For {winner.label}, the ratio of the penalty's feature term to its weight term ended at"
    if BALANCED[0] <= ratio <= BALANCED[1]:
        yield Finding(f"{ended} {ratio:.2f}, close to the 1 that it has at a stationary point (Lemma 1).")
    elif winner.settings.get("penalty") == "weighted":
        yield Finding(
            f"{ended} {ratio:.2g}, far from 1. That is expected of the weighted penalty "
            "once the training data is fitted, since it then has no finite optimum."
        )
    else:
        yield Finding(
            f"{ended} {ratio:.2g}, still far from 1, so training stopped short of a stationary point. "
            "Its score may change with more epochs.",
            too_short=True,
        )


def _drifts(trial: TrialView) -> bool:
    if len(trial.history) < 2 or not trial.settings.get("lambda1") or trial.settings.get("lambda2"):
        return False
    middle, last = trial.history[(len(trial.history) - 1) // 2][2], trial.history[-1][2]
    shrinks = last["norm/features"] * DRIFT < middle.get("norm/features", 0)
    return shrinks and last["norm/weights"] > middle.get("norm/weights", math.inf) * DRIFT


def _drift(trials: list[TrialView]) -> Iterator[str]:
    if drifting := list(filter(_drifts, trials)):
        yield (
            f"The degenerate λ₂ = 0 drift shows in {counted(drifting)}: the features keep shrinking while the last "
            "layer's weights grow, which lowers the penalty without changing a prediction. A positive λ₂ prevents it."
        )
