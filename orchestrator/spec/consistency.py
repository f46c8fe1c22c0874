"""Check that the parts of a spec fit each other, and fit its kind of trainable."""

import graphlib
import inspect
import math
import re
import warnings

from orchestrator.spec.document import Document, nearest
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import MAX_TRIALS, OPTUNA_SAMPLERS
from trainables.scripts.arguments import placeholders

MAX_BRANCHES = 10_000
_OBJECTS = re.compile("Callable|Sampler|Trial|dict")


def check(document: Document, plan: Plan) -> None:
    _check_kind(document, plan)
    _check_conditions(document, plan)
    # The space cannot be built from conditions that make no sense.
    document.refuse_if_wrong()
    spec, space = plan.spec, plan.space
    used = {name for choice, names in space.branches for name in (*choice, *names)}
    if spec.sampler == "grid":
        for name in used:
            if space.dimensions[name].size is None:
                document.complain(("space", name), "a grid needs a list, or a range with `points` or `step`")
        if (space.size or 0) > MAX_TRIALS:
            document.complain(("space",), f"a grid of {space.size:,} points is over the limit of {MAX_TRIALS:,}")
    elif spec.trials is None and spec.time_budget is None and spec.budget is None and space.size != 1:
        document.complain(("trials",), "is required, unless there is a budget or a time_budget, or the sampler is grid")
    _check_budget(document, plan)
    _check_sampler(document, plan)
    if spec.slurm and spec.ray_address:
        document.complain(("ray_address",), "cannot go with a slurm section: remove one of the two")
    if plan.traits.stacked and (spec.resources.gpus or 0) > 1:
        document.complain(("resources", "gpus"), f"{spec.trainable} is too small to span GPUs: give 1 or less")


def _check_budget(document: Document, plan: Plan) -> None:
    lengths = {plan.identity(point): plan.epochs(point) or 1 for point in plan.spec.include}
    if (needed := sum(lengths.values())) > plan.budget_epochs:
        document.complain(
            ("budget",), f"cannot pay for the included points: give at least {needed / plan.full_length:g}"
        )


def _check_sampler(document: Document, plan: Plan) -> None:
    name, options = plan.spec.sampler, plan.spec.sampler_options
    if options and name not in OPTUNA_SAMPLERS:
        document.complain(("sampler",), f"{name} has no options: those are for {', '.join(OPTUNA_SAMPLERS)}")
    elif options:
        # It takes a while to import, and only a spec with options needs it here.
        import optuna

        sampler = getattr(optuna.samplers, OPTUNA_SAMPLERS[name])
        parameters = inspect.signature(sampler).parameters
        # The others take functions or objects, which YAML cannot give; and the seed is the spec's.
        known = [one for one in parameters if one != "seed" and not _OBJECTS.search(str(parameters[one].annotation))]
        for option, value in options.items():
            if option not in known:
                document.complain(("sampler", option), f"is not an option of {name}: {nearest(option, known)}")
            elif isinstance(value, str) and "str" not in str(parameters[option].annotation):
                document.complain(("sampler", option), f"should be {parameters[option].annotation}, not {value!r}")
        document.refuse_if_wrong()
        try:
            with warnings.catch_warnings(action="ignore"):
                sampler(**options)
        except (TypeError, ValueError) as error:
            document.complain(("sampler",), f"Optuna refuses these options: {error}")


def _check_kind(document: Document, plan: Plan) -> None:
    spec, kind = plan.spec, plan.traits.kind
    given = spec.model_dump(exclude_defaults=True)
    unfit = {
        "task": ("arguments", "python", "seed_as", "epochs_as"),
        "function": ("arguments", "pack"),
        "script": ("pack",),
    }
    for key in unfit[kind]:
        if key in given and given[key] != 1:
            document.complain((key,), f"does not apply to a {kind}")
    for key in {"task": ("test", "line"), "function": ("line",), "script": ()}[kind]:
        if getattr(spec.objective, key):
            document.complain(("objective", key), f"does not apply to a {kind}")
    if kind == "task":
        return
    if not (spec.objective.metric and spec.objective.goal):
        document.complain(
            ("objective",), f"a {kind} needs a metric and a goal, like {{metric: val_loss, goal: minimize}}"
        )
    if spec.test == "all" and not spec.objective.test:
        document.complain(("test",), "needs objective.test, the metric that is reported for the test split")
    if spec.confirm and "seed" not in plan.fixed | spec.space:
        document.complain(("confirm",), "needs seed_as, the option through which the script takes a seed")
    names = [*plan.fixed, *spec.space]
    for name in names:
        if inner := next((other for other in names if other.startswith(f"{name}.")), None):
            document.complain(("settings", name), f"has a value, so it cannot also hold {inner}")
    if spec.command:
        _check_placeholders(document, plan, placeholders(spec.command))


def _check_placeholders(document: Document, plan: Plan, named: set[str]) -> None:
    spec = plan.spec
    points = [*spec.include, *(control.settings for control in plan.controls)]
    renames = plan.renames
    known = {
        renames.get(name, name) for name in (*plan.fixed, *spec.space, *(name for point in points for name in point))
    }
    for name in sorted(named - known - {"args"}):
        hint = "give seed_as" if name == "seed" else nearest(name, known | {"args"})
        document.complain(("command",), f"{{{name}}} is not a setting: {hint}")
    for name in sorted(known - named - {"epochs"}) if named and "args" not in named else ():
        document.complain(
            ("command",), f"would never be given {name}: add {{{name}}} to it, or {{args}} for all the rest"
        )


def _check_conditions(document: Document, plan: Plan) -> None:
    space = plan.spec.space
    for name, condition in plan.conditions.items():
        for parent, allowed in condition.items():
            key, choices = ("space", name, "when"), space.get(parent)
            if parent not in space and parent not in plan.fixed:
                document.complain(key, f"{parent} is not a setting: {nearest(parent, [*space, *plan.fixed])}")
            elif parent in space and not isinstance(choices, list):
                document.complain(key, f"{parent} is a range: a condition needs a setting with a list of choices")
            elif isinstance(choices, list) and not any(value in choices for value in allowed):
                document.complain(key, f"never holds, since {parent} is one of {', '.join(map(str, choices))}")
    try:
        graphlib.TopologicalSorter(plan.conditions).prepare()
    except graphlib.CycleError as error:
        document.complain(("space",), f"these settings depend on each other: {', '.join(error.args[1][1:])}")
    parents = {parent for condition in plan.conditions.values() for parent in condition}
    if math.prod(len(choices) for parent in parents if isinstance(choices := space.get(parent), list)) > MAX_BRANCHES:
        document.complain(("space",), f"the settings that `when` names have over {MAX_BRANCHES:,} combinations")
