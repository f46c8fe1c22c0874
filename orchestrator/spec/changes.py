"""What may not change between two commands on one sweep folder."""

from typing import Any

from orchestrator.spec.plan import Plan


def _identity(plan: Plan) -> dict[str, Any]:
    # Data is known by its fingerprint, so it may move.
    movable = {"data", "stage"} if "fingerprint" in plan.data else set()
    fixed = {name: value for name, value in plan.fixed.items() if name not in {*movable, *plan.spec.space}}
    return {
        "trainable": plan.spec.trainable,
        "seed": plan.spec.seed,
        **{f"space.{name}": given for name, given in plan.spec.model_dump(exclude_none=True)["space"].items()},
        **{f"settings.{name}": value for name, value in fixed.items()},
        **{f"the data's {name}": value for name, value in plan.provenance.items()},
    }


def differences(stored: Plan, wanted: Plan) -> list[str]:
    """The changes that would make new trials incomparable with the old ones."""
    before, after = _identity(stored), _identity(wanted)
    # A setting that a later release added, left at its default, is no change.
    for name in wanted.traits.defaults.keys() - stored.traits.defaults.keys():
        before[f"settings.{name}"] = wanted.traits.defaults[name]
    return [
        f"{name}: was {before.get(name, 'not given')}, is now {after.get(name, 'not given')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
