"""What `--estimate` prints."""

import json
import sys
from typing import Any

from orchestrator.cli.exits import say
from orchestrator.cli.text import size
from orchestrator.lifecycle.estimate import estimate
from orchestrator.spec.plan import Plan, describe
from orchestrator.spec.units import clock
from orchestrator.store.folder import Folder


def run(plan: Plan, folder: Folder, as_json: bool) -> int:
    found = estimate(plan, folder, lambda line: print(line, file=sys.stderr))
    if as_json:
        say(json.dumps(found, indent=2))
    elif found["sweep"]:
        say(*_probe_lines(found["probe"]), "", *_sweep_lines(found["sweep"], plan))
    for problem in found["problems"]:
        print(_problem(problem), file=sys.stderr)
    if not (found["sweep"] or found["problems"]):
        print("Every trial of the probe diverged, so none could be timed. Lower the learning rate.", file=sys.stderr)
    return int(bool(found["problems"]) or not found["sweep"])


def _problem(problem: dict[str, Any]) -> str:
    trial = f"The trial with {describe(problem['params'])}"
    if problem["fits"]:
        return f"{trial} could not be timed:\n{problem['message']}"
    return (
        f"{trial} does not fit: {problem['message']}\n"
        "Make its batch or its model smaller, or give it more memory: with slurm.mem, or with more resources for a slot."
    )


def _counted(count: float, thing: str) -> str:
    return f"{count:,.0f} {thing}{'' if round(count) == 1 else 's'}"


def _probe_lines(probe: dict[str, Any]) -> list[str]:
    speed = f"{probe['seconds_per_epoch']:.3g} s an epoch"
    if probe["examples_per_second"]:
        speed = f"{probe['examples_per_second']:,.0f} examples/s, {speed}"
    if probe["planned_pack"] > 1:
        speed += f", for a pack of {probe['pack']}"
        speed += f" ({probe['planned_pack']} do not fit: set pack={probe['pack']})" * (
            probe["pack"] < probe["planned_pack"]
        )
    shares = {"waiting for data": "data_wait", "CPUs busy": "cpu_use", "GPU busy": "gpu_use"}
    signs = ", ".join(f"{label} {probe[name]:.0%}" for label, name in shares.items() if probe[name] is not None)
    verdicts = {
        True: "is the limit: raise resources.cpus, or use a faster disk",
        False: "is not the limit",
        None: "cannot be told from computing",
    }
    memory = f"{size(probe['memory'])} of a slot's {size(probe['memory_limit'])}"
    if probe["gpu_memory"] and probe["gpu_capacity"]:
        memory += f"; {size(probe['gpu_memory'])} of the GPU's {size(probe['gpu_capacity'])}"
    return [
        f"The probe: {_counted(probe['configurations'], 'configuration')} on {_counted(probe['slots'], 'slot')} "
        f"of {probe['node']}, {probe['device']}",
        f"  A slot's speed  {speed}",
        f"  Loading         {verdicts[probe['loading_is_the_limit']]}" + f" ({signs})" * bool(signs),
        f"  Peak memory     {memory}",
    ]


def _sweep_lines(sweep: dict[str, Any], plan: Plan) -> list[str]:
    work = f"{_counted(sweep['trials'], 'trial')} ({_counted(sweep['search_epochs'], 'epoch')})"
    if sweep["confirmations"]:
        work += f" and {_counted(sweep['confirmations'], 'confirmation run')} ({_counted(sweep['confirm_epochs'], 'epoch')})"
    hours = "{:.3g} ({:.3g} to {:.3g})".format(sweep["gpu_hours"], *sweep["gpu_hours_range"])
    wall = "{} ({} to {})".format(*map(clock, [sweep["seconds"], *sweep["seconds_range"]]))
    disk = "{} ({} to {})".format(*map(size, [sweep["disk"], *sweep["disk_range"]]))
    lines = [
        f"The whole sweep: about {work}, on {_counted(sweep['slots'], 'slot')}",
        f"  Wall time       {wall}" + ", besides any wait in the queue" * plan.placement.submitted,
        *([f"  GPU-hours       {hours}"] if sweep["gpu_hours"] else []),
        f"  Disk            {disk} at the end, {size(sweep['peak_disk'])} at most",
    ]
    cap = plan.placement.submitted and plan.spec.slurm and plan.spec.slurm.max_gpu_hours
    if cap and sweep["gpu_hours_range"][1] > cap:
        lines.append(f"slurm.max_gpu_hours may stop it before its end, at {cap:g}.")
    return lines
