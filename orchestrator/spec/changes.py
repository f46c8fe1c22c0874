"""What may and may not change between two commands on one sweep folder."""

import logging
from pathlib import Path
from typing import Any

from orchestrator.spec.document import Document
from orchestrator.spec.plan import SEEDS, Plan, describe
from orchestrator.spec.schema import Spec
from trainables.protocol import Params, Traits

SHIPPED = Path(__file__).parents[2] / "search_spaces"
log = logging.getLogger(__name__)


def keep_defaults(stored: Plan, spec: Spec, traits: Traits, document: Document) -> None:
    """Give `traits` the defaults that the stored sweep began with, where a release has changed them since."""
    if stored.spec.trainable != spec.trainable:
        return
    before, kept = stored.traits.defaults, {}
    # A release may also have written its new default into a shipped spec, which the user did not ask for either.
    shipped = document.path.is_file() and document.path.read_bytes() in map(Path.read_bytes, SHIPPED.rglob("*.yaml"))
    for name in traits.inherited:
        if name not in before or before[name] == traits.defaults.get(name):
            continue
        restated = spec.settings.get(name) == traits.defaults.get(name) and name not in stored.spec.settings
        if shipped and restated and not document.from_command_line(("settings", name)):
            del spec.settings[name]
        traits.defaults[name] = before[name]
        if name not in spec.settings and name not in spec.space:
            kept[name] = before[name]
    if kept:
        log.warning("This sweep keeps the defaults that it began with: %s. A new --dir gets today's.", describe(kept))


def _identity(plan: Plan) -> dict[str, Any]:
    # Data is known by its fingerprint, so it may move.
    movable = {"data", "stage"} if "fingerprint" in plan.data else set()
    fixed = {name: value for name, value in plan.fixed.items() if name not in {*movable, *plan.spec.space}}
    return {
        # A project's folder may move.
        "trainable": Path(plan.spec.trainable).name,
        "seed": plan.spec.seed,
        "objective": f"{'highest' if plan.traits.maximize else 'lowest'} {plan.traits.objective}",
        **{f"objective.{name}": getattr(plan.spec.objective, name) for name in ("at", "test")},
        "command": plan.spec.command
        and [Path(word).name if word.startswith("/") else word for word in plan.spec.command],
        **{f"settings.{name}": value for name, value in fixed.items()},
        **{f"the data's {name}": value for name, value in plan.provenance.items()},
    }


def differences(stored: Plan, wanted: Plan, scored: bool) -> list[str]:
    """The changes that would make new trials incomparable with the old ones."""
    before, after = _identity(stored), _identity(wanted)
    # A setting that a later release added, left at its default, is no change.
    for name in wanted.traits.defaults.keys() - stored.traits.defaults.keys():
        before[f"settings.{name}"] = wanted.traits.defaults[name]
    # Until a trial has scored, there is nothing to compare with, and a misspelt objective can be put right.
    if not scored:
        before |= {name: value for name, value in after.items() if name.startswith("objective")}
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    hints = {name: _objection(stored, wanted, name, before.get(name), after.get(name)) for name in changed}
    searched = {f"settings.{name}": "searched" for name in stored.spec.space}
    before, after = searched | before, {f"settings.{name}": "searched" for name in wanted.spec.space} | after
    return [
        f"{name}: was {before.get(name, 'not given')}, is now {after.get(name, 'not given')}{hint and f'. {hint}'}"
        for name, hint in hints.items()
        if hint is not None
    ] + _changed_space(stored, wanted)


def _objection(stored: Plan, wanted: Plan, key: str, before: Any, after: Any) -> str | None:
    """None for a change by which a sweep may grow; otherwise the way forward, if there is one in this folder."""
    name = key.removeprefix("settings.")
    if key.startswith("the data's"):
        # It is described under each extreme of the space, and so in other words for another space.
        shared = set(str(before).split(" | ")) & set(str(after).split(" | "))
        return None if shared and stored.spec.space != wanted.spec.space else ""
    if name == key or name in SEEDS:
        return ""
    if name in wanted.spec.space:
        # Where its condition fails it now has its default, which the old trials may not have had.
        kept = name not in wanted.conditions or wanted.fixed.get(name) == before
        return None if kept else "The trials so far had that value under any condition: search it without `when`"
    if name in stored.spec.space:
        return f"To try only that value from now on, give space.{name}=[{after}]"
    if name == "epochs" and before and after:
        return None if after > before else "It can be raised, but not lowered"
    return f"To try both in this sweep, give space.{name}=[{before},{after}]" if _is_plain(before, after) else ""


def _is_plain(*values: Any) -> bool:
    return all(isinstance(value, int | float) or (isinstance(value, str) and value.isalnum()) for value in values)


def _changed_space(stored: Plan, wanted: Plan) -> list[str]:
    """Ranges and choices may change, as long as each trial so far keeps its meaning."""
    found = []
    for name in stored.spec.space:
        before, after = (plan.conditions.get(name, {}) for plan in (stored, wanted))
        if name not in wanted.spec.space and name not in wanted.fixed:
            found.append(f"space.{name}: was searched, is now not given. Keep it in the space, if only with one value")
        elif name in wanted.spec.space and _on_old_values(stored, before) != _on_old_values(stored, after):
            found.append(
                f"space.{name}.when: was {before or 'not given'}, is now {after or 'not given'}. It may only gain new choices"
            )
    return found


def _on_old_values(stored: Plan, condition: dict[str, list[Any]]) -> dict[str, list[bool]]:
    """Which of the values that each setting could have the condition allows, where that is not all of them."""
    verdicts = {}
    for parent, allowed in condition.items():
        choices = stored.spec.space.get(parent, [stored.fixed.get(parent)])
        verdicts[parent] = [value in allowed for value in choices] if isinstance(choices, list) else [False]
    return {parent: found for parent, found in verdicts.items() if not all(found)}


def outside(plan: Plan, points: list[Params], stored: Plan) -> int:
    """How many of the points that `stored` has tried are neither in the space of `plan` nor included by it."""
    included, pins = {plan.identity(point) for point in plan.spec.include}, plan.pins(stored)
    kept = (point | stored.values(point, pins) for point in points)
    return sum(plan.identity(point) not in included and not plan.in_space(point) for point in kept)
