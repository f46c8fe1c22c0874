"""The penalty's variants, and the λs that each uses. It needs no torch."""

from typing import Any, Literal

from trainables.protocol import Control

Variant = Literal["none", "decay", "sgm", "uniform", "weighted"]
LAMBDAS = ("lambda1", "lambda2")
LAMBDAS_USED = {
    "none": (),
    "decay": ("lambda2",),
    "sgm": ("lambda1",),
    "uniform": LAMBDAS,
    "weighted": LAMBDAS,
}

#: What every task tells the orchestrator of its penalty, as fields of `Traits`.
PENALTY_TRAITS: dict[str, Any] = {
    "conditions": {
        name: {"penalty": [variant for variant, used in LAMBDAS_USED.items() if name in used]} for name in LAMBDAS
    },
    "controls": [
        Control("none", "training with no penalty", {"penalty": "none"}, lacks="any penalty"),
        Control(
            "decay",
            "weight decay on the last layer alone",
            {"penalty": "decay"},
            optional=True,
            lacks="the feature term",
        ),
    ],
    "group": "penalty",
    "shown_settings": list(LAMBDAS),
    "shown_metrics": ["balance/ratio"],
}
