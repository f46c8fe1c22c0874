"""What `--dry-run` prints."""

import json
import shlex

from orchestrator.slurm import queue, scripts, submit
from orchestrator.spec.plan import Plan, describe
from orchestrator.store.folder import Folder
from orchestrator.tracking import address
from trainables.runtime.dotted import nested
from trainables.scripts.arguments import command_line
from trainables.scripts.program import Program


def as_json(plan: Plan) -> str:
    spec = plan.spec.model_dump(mode="json", exclude_none=True)
    spec |= {name: None for name in ("pruner", "confirm") if name not in spec}
    if spec["pruner"]:
        spec["pruner"]["grace"] = plan.grace
    if plan.spec.slurm:
        spec["slurm"]["time"] = plan.spec.slurm.time
    settings = {name: value for name, value in plan.fixed.items() if name not in plan.spec.space}
    tracking = spec["tracking"] | {"uri": address.redacted(plan.spec.tracking.uri)}
    resolved = {"trials": plan.total, "settings": settings, "resources": plan.placement.slot.model_dump()}
    goal = {"metric": plan.traits.objective, "goal": "maximize" if plan.traits.maximize else "minimize"}
    resolved |= {"objective": spec["objective"] | goal, "when": plan.space.conditions}
    return json.dumps(spec | resolved | {"tracking": tracking}, indent=2)


def as_text(plan: Plan, folder: Folder) -> str:
    spec, placement = plan.spec, plan.placement
    pruning = f"first rung after epoch {plan.grace}" if plan.prunes else f"no pruning, since {plan.why_no_pruning}"
    extreme = "highest" if plan.traits.maximize else "lowest"
    lines = [
        f"{spec.name}: {plan.total or 'as the budget allows,'} trials of {spec.trainable}, {spec.sampler} sampler, {pruning}",
        f"Objective: the {extreme} {plan.objective.metric}, at a trial's {spec.objective.at} epoch",
        _recipe(plan),
        f"Folder: {folder.path}",
        *(f"Data {name}: {value}" for name, value in plan.provenance.items()),
        f"Tracking: {address.describe(plan, folder)}",
        f"Slots: {placement.slots}, each of {placement.slot.cpus} CPUs and {placement.slot.gpus:g} GPUs",
    ]
    if placement.submitted:
        if queue.available():
            submit.check(plan, folder)
        else:
            lines.append("There is no sbatch here, so SLURM has not checked these scripts.")
        for role in scripts.roles(plan):
            lines += ["", f"# The {role} job", scripts.script(plan, folder, role)]
        lines.append(_gpu_hours(plan))
    return "\n".join(lines)


def _recipe(plan: Plan) -> str:
    """A task's optimiser, rate and schedule; or how a trial in the middle of the space would be called."""
    if plan.traits.kind == "task":
        shown = {name: "searched" if name in plan.spec.space else plan.fixed[name] for name in plan.traits.recipe}
        return f"Recipe: {describe(shown)}"
    middle = plan.settings(plan.space.point(lambda _, dimension: dimension.from_unit(0.5)))
    settings, spec = {plan.renames.get(name, name): value for name, value in middle.items()}, plan.spec
    if plan.traits.kind == "function":
        return f"A trial: {spec.trainable}({nested(settings)})"
    program = Program("script", spec.trainable, plan.workdir, spec.command, spec.python)
    return f"A trial: {shlex.join(command_line(program.command, settings, spec.arguments, program.source.options))}"


def _gpu_hours(plan: Plan) -> str:
    slurm = plan.spec.slurm
    assert slurm
    gpus = plan.placement.nodes * plan.placement.node.gpus
    at_once = f"{gpus:g} GPUs for the partition's default time"
    if slurm.time:
        at_once = f"at most {gpus * slurm.time / 60:g} GPU-hours ({gpus:g} GPUs for {slurm.time / 60:g} h)"
    if slurm.max_gpu_hours:
        return f"A round of jobs asks for {at_once}. The sweep stops at {slurm.max_gpu_hours:g} GPU-hours in all."
    renewal = "Jobs are renewed while there is progress; slurm.max_gpu_hours caps the total."
    return f"A round of jobs asks for {at_once}. {renewal}"
