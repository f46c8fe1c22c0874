"""Read a spec, and check all that can be checked before anything starts."""

import dataclasses
import itertools
import json
import os
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.errors import Refusal
from orchestrator.spec import changes, consistency, provenance, rehearsal
from orchestrator.spec.declared import Declared
from orchestrator.spec.document import Document, Key, nearest
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import Range, Spec
from orchestrator.spec.settings_check import DeclaredCheck, FreeCheck, SettingsCheck, explain
from orchestrator.spec.trainable import find
from trainables.errors import DataError
from trainables.protocol import Params, Rehearsed, Trainable, Traits
from trainables.runtime import ownership
from trainables.scripts.program import Program

if typing.TYPE_CHECKING:
    from trainables.engine.task_facts import TaskFacts

SITES = Path("~/.config/sweep-orchestrator/sites")
_MOST_DATA_CHECKS = 32


class _Mapping(Document):
    """A spec that was given in Python."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.text = json.dumps(values, default=plain)
        super().__init__(Path("sweep"))
        self.places = dict.fromkeys(self.places, "the spec")

    def read(self, path: Path, key: Key) -> dict[str, Any]:
        return super().read(path, key) if key else self._parse(self.text, key, "the spec")


def plain(value: Any) -> Any:
    """What JSON lacks: paths, ranges, and NumPy's numbers and arrays."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping | range):
        return dict(value) if isinstance(value, Mapping) else list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise Refusal(f"a spec holds numbers, text, lists and mappings, and not {value!r:.80}")


def load(
    spec_given: Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    stored: Callable[[str], Plan | None] = lambda _: None,
    rehearse: bool = True,
) -> Plan:
    """`stored` gives the plan, if there is one, of the sweep that a spec of a given name would continue."""
    unused_torch = "torch" not in sys.modules
    # The user's code is read afresh each time, and a caller's own imports are left as they were.
    with ownership.fresh_imports():
        document = Document(spec_given) if isinstance(spec_given, Path) else _Mapping(spec_given)
        plan, trainable = _checked(document, overrides, stored)
        rehearsed = Rehearsed()
        if plan.traits.kind == "task":
            facts = typing.cast("TaskFacts", trainable)
            if rehearse and facts.rehearses:
                points = _rehearsed_points(plan)
                rehearsed = rehearsal.rehearse(document, plan, points, fork=unused_torch)
            plan = _with_findings(document, plan, facts, rehearsed, stored(plan.spec.name))
            rehearsed.modules += map(ownership.file_of, ownership.own_modules().values())
        document.refuse_if_wrong()
        provenance.record(plan, trainable, rehearsed)
    return plan


def _checked(
    document: Document, overrides: Sequence[str], stored: Callable[[str], Plan | None]
) -> tuple[Plan, Trainable]:
    path = document.path
    for assignment in overrides:
        document.override(assignment)
    # Keys that begin with x- are there to hold anchors.
    values = {name: value for name, value in document.root.items() if not name.startswith("x-")}
    values.setdefault("name", path.stem)
    _apply_profile(document, values)
    trainable, import_path = find(document, values, path)
    if trainable:
        check = _check_settings(document, values, trainable)
    elif isinstance(values.get("space"), dict):
        del values["space"]
    try:
        spec = Spec.model_validate({"trainable": ""} | values if values.get("command") else values)
    except ValidationError as errors:
        for error in errors.errors():
            unknown = error["type"] == "extra_forbidden"
            document.complain(error["loc"], _unknown_key(error["loc"], trainable) if unknown else explain(error))
    document.refuse_if_wrong()
    assert trainable
    traits = _traits(spec, trainable, check)
    if earlier := stored(spec.name):
        changes.keep_defaults(earlier, spec, traits, document)
    plan = Plan(
        spec=spec,
        traits=traits,
        conditions=check.conditions,
        import_path=import_path,
        workdir=str(Path.cwd()),
        python=sys.executable,
    )
    _check_required(document, plan, trainable)
    consistency.check(document, plan)
    document.refuse_if_wrong()
    plan.data = _inspect_data(document, plan, trainable)
    document.refuse_if_wrong()
    return plan, trainable


def _rehearsed_points(plan: Plan) -> list[Params]:
    """The middle of the space, then its two corners, where the models are likely to be smallest and largest."""
    dimensions = plan.space.dimensions.items()
    points = [{name: dimension.from_unit(unit) for name, dimension in dimensions} for unit in (0.5, 1 - 1e-12, 0)]
    return list({plan.pack_signature(point): plan.settings(point) for point in points[::-1]}.values())[::-1]


def _with_findings(document: Document, plan: Plan, facts: TaskFacts, found: Rehearsed, earlier: Plan | None) -> Plan:
    traits, goal = plan.traits, plan.spec.objective.goal
    metric = traits.objective or found.objective or (earlier.traits.objective if earlier else "accuracy")
    maximize = goal == "maximize" if goal else facts.maximizes(metric)
    if maximize is None and earlier and earlier.traits.objective == metric:
        maximize = earlier.traits.maximize
    if maximize is None:
        remedy = ", or set `maximize` in the class" if metric == facts.task.objective else ""
        document.complain(("objective", "goal"), f"is required for {metric}: give minimize or maximize{remedy}")
    spans_gpus = (plan.spec.resources.gpus or 0) > 1
    traits = dataclasses.replace(
        traits,
        objective=metric,
        maximize=bool(maximize),
        free=[name for name in traits.free if name not in found.read_settings],
        max_pack=1 if found.alone else facts.task.max_pack or (1 if spans_gpus else found.max_pack),
    )
    if found.alone and (plan.spec.pack or 1) > 1:
        document.complain(("pack",), f"cannot be above 1, since {found.alone}, which the trials of a pack would share")
    # A copy would keep what the plan has worked out from its first traits.
    return Plan.model_validate({name: getattr(plan, name) for name in Plan.model_fields} | {"traits": traits})


def _apply_profile(document: Document, values: dict[str, Any]) -> None:
    slurm = values.get("slurm")
    if not (isinstance(slurm, dict) and isinstance(slurm.get("profile"), str)):
        return
    path = Path(slurm["profile"]).expanduser()
    if not path.suffix:
        path = SITES.expanduser() / f"{path}.yaml"
    own_places = dict(document.places)
    values["slurm"] = _merged(document.read(path, ("slurm",)), slurm)
    document.places |= own_places


def _merged(base: Any, top: Any) -> Any:
    if isinstance(base, dict) and isinstance(top, dict):
        return base | {name: _merged(base.get(name), value) for name, value in top.items()}
    return top


def _check_settings(document: Document, values: dict[str, Any], trainable: Trainable) -> SettingsCheck:
    check: SettingsCheck
    if trainable.settings_type:
        check = DeclaredCheck(document, trainable.settings_type)
    else:
        parses = isinstance(trainable, Program) and trainable.kind == "script" and values.get("arguments") != "hydra"
        aliases = {values[key]: key[:-3] for key in ("seed_as", "epochs_as") if isinstance(values.get(key), str)}
        check = FreeCheck(document, trainable.source.options if parses else {}, aliases)  # type: ignore[attr-defined]
    if isinstance(values.get("settings"), dict):
        values["settings"] = check.point(values["settings"], ("settings",))
    if isinstance(values.get("space"), dict):
        values["space"] = check.space(values["space"])
        for name in values["space"]:
            if isinstance(values.get("settings"), dict) and name in values["settings"]:
                document.complain(("space", name), "is also fixed under settings: keep one of the two")
    for section, key in ((values, ("include",)), (values.get("confirm"), ("confirm", "controls"))):
        if isinstance(section, dict) and isinstance(points := section.get(key[-1]), list):
            section[key[-1]] = [
                check.point(point, (*key, index)) if isinstance(point, dict) else point
                for index, point in enumerate(points)
            ]
    return check


def _unknown_key(key: Key, trainable: Trainable | None) -> str:
    section: Any = Spec
    for name in key[:-1]:
        hint = section.model_fields[str(name)].annotation
        section = (typing.get_args(hint) or [hint])[0]
    if len(key) == 1 and trainable and trainable.settings_type and key[0] in Declared(trainable.settings_type).fields:
        return f"is a setting of the trainable: write it as settings.{key[0]}"
    flags = " Other sbatch flags go under slurm.flags." if key[0] == "slurm" else ""
    return f"is not a key: {nearest(key[-1], section.model_fields)}{flags}"


def _traits(spec: Spec, trainable: Trainable, check: SettingsCheck) -> Traits:
    traits, given = trainable.traits(), spec.objective
    metric = given.metric or traits.objective
    if traits.kind == "task":
        metric = metric.removeprefix("validation/")
        traits = dataclasses.replace(traits, **typing.cast("TaskFacts", trainable).task.packing(spec.settings))
    return dataclasses.replace(
        traits,
        objective=metric,
        maximize=given.goal == "maximize" if given.goal else traits.maximize,
        defaults=Declared(trainable.settings_type).defaults() if trainable.settings_type else {},
        integers=check.integers,
    )


def _check_required(document: Document, plan: Plan, trainable: Trainable) -> None:
    declared = Declared(trainable.settings_type).fields if trainable.settings_type else {}
    for name in declared.keys() - plan.fixed.keys():
        if name not in plan.spec.space or any(name not in point for point in plan.spec.include):
            document.complain(("settings", name), "is required")


def _inspect_data(document: Document, plan: Plan, trainable: Trainable) -> dict[str, Any]:
    """Check the data under the fixed settings, each included point and the extremes of the space."""
    ends = {
        name: [dimension.from_unit(0), dimension.from_unit(1 - 1e-12)]
        if isinstance(dimension.given, Range)
        else dimension.given
        for name, dimension in plan.space.dimensions.items()
    }
    first = {name: values[0] for name, values in ends.items()}
    varied = ({name: value} for name, values in ends.items() for value in values[1:])
    points = {
        plan.pack_signature(first | point): first | point for point in itertools.chain([{}], varied, plan.spec.include)
    }
    found: dict[str, list[str]] = {}
    for point in itertools.islice(points.values(), _MOST_DATA_CHECKS):
        try:
            facts = trainable.inspect(plan.settings(point))
        except DataError as error:
            document.complain(("settings", "data"), str(error))
            break
        except (Exception, SystemExit) as error:
            raise Refusal(f"{document.places[()]}: {plan.spec.trainable} refuses its settings: {error}") from error
        for name, value in facts.items():
            found.setdefault(name, []).append(str(value))
    return {name: " | ".join(dict.fromkeys(values)) for name, values in found.items()}
