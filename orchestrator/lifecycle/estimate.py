"""The whole sweep's cost, from a probe's timings and a forecast of what the planner will ask for."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean, median
from typing import Any, NamedTuple

from orchestrator.errors import Refusal
from orchestrator.lifecycle import probe
from orchestrator.lifecycle.probe import Finding, Findings
from orchestrator.search.forecast import Forecast, Stint, forecast, revised
from orchestrator.search.made_up import MadeUpCurves
from orchestrator.spec.plan import Plan
from orchestrator.store.folder import Folder
from trainables.engine.stopwatch import Timing
from trainables.engine.telemetry import STARVED_WAIT

# From a clear winner to a close race, which pruning and confirmation take longer over.
_NOISES = (0.3, 0.03, 1.0, 0.1, 0.5, 0.2)
# After the fewest forecasts, more are made while they have taken no longer than this.
_FEWEST_FORECASTS, _MOST_FORECASTS, _PLANNING_SECONDS = 3, 24, 5
# A longer search is forecast by its start.
_FEWEST_SIMULATED, _MOST_SIMULATED = 128, 256
# Starting and ending are mostly imports, whose pace varies tenfold between file systems. So these are measured in imports
# of Ray Tune: for the driver to start Ray; for a worker job to join it; for a slot to start; and for the outputs.
_HEAD_IMPORTS, _JOIN_IMPORTS, _SLOT_IMPORTS, _OUTPUT_IMPORTS = 3.0, 2.5, 2.0, 1.5
# Measured: seconds for an idle SLURM to start a job, and for the outputs and MLflow to take a trial.
_SCHEDULING_SECONDS, _TRIAL_SECONDS = 1.0, 0.002
# Measured: bytes in the journal, the tables and MLflow for each sweep, each trial and each value of a metric.
_SWEEP_BYTES, _TRIAL_BYTES, _VALUE_BYTES = 12e6, 8e3, 250
# The winner's weights are also in the model's folder and among MLflow's artifacts.
_COPIES_OF_WINNER = 2


class Costs:
    """The mean over the probed points, each of which is taken to cost a fixed part and a part for each member."""

    def __init__(self, points: list[list[Timing]]) -> None:
        self.points = [sorted(timings, key=lambda timing: timing.members) for timings in points]
        self.largest = [timings[-1] for timings in self.points]
        lengths = [timing.length for timing in self.largest if timing.length]
        self.length = round(fmean(lengths)) if lengths else None

    def loading(self, first: bool) -> float:
        if first:
            return max(timing.loading for timing in self.largest)
        return median(timing.reloading for timing in self.largest)

    def seconds(self, part: str, members: int) -> float:
        return fmean(_on_line(timings[0], timings[-1], part, members) for timings in self.points)

    def saved(self, final: bool) -> float:
        return fmean(timing.final if final else timing.saved for timing in self.largest)


def _on_line(small: Timing, large: Timing, part: str, members: int) -> float:
    """A forecast may form a larger pack than any that was timed."""
    low, high = getattr(small, part), getattr(large, part)
    each = max(0.0, high - low) / (large.members - small.members) if small is not large else high / large.members
    return high + each * (members - large.members)


def estimate(plan: Plan, folder: Folder, say: Callable[[str], None]) -> dict[str, Any]:
    """What `--estimate --json` prints."""
    if plan.placement.mode == "attached":
        raise Refusal("--estimate cannot probe a Ray cluster: run it on one of its nodes, with ray_address=null")
    placement = plan.placement
    # A first forecast, with no timings yet, shows which packs to time.
    guess = Timing(1, epoch=1e-3, length=None if "epochs" in plan.fixed | plan.spec.space else 1)
    outline = forecast(_shortened(plan), Costs([[guess]]), MadeUpCurves(plan, _NOISES[0], 0)).stints
    slots = min(placement.node.holds(placement.slot), len({stint.slot for stint in outline}))
    pack = max(stint.members for stint in outline)
    found = probe.run(plan, folder, pack, slots, say)
    points = [point for slot in found for point in slot.points]
    problems = {str(point.params): point for point in points if point.problem}.values()
    timed = [point for point in points if point.typical and point.timings]
    return {
        "name": plan.spec.name,
        "problems": [{"params": one.params, "fits": not one.too_large, "message": one.problem} for one in problems],
        "probe": _measured(found, timed, pack) if timed else None,
        "sweep": _projected(plan, found, timed, pack) if timed else None,
    }


def _shortened(plan: Plan) -> Plan:
    slots = plan.placement.slots
    most = max(
        _FEWEST_SIMULATED, 4 * slots, min(_MOST_SIMULATED, 16 * slots * (plan.spec.pack or plan.traits.max_pack))
    )
    return plan if plan.total and plan.total <= most else revised(plan, trials=most)


def _measured(found: list[Findings], timed: list[Finding], pack: int) -> dict[str, Any]:
    largest = [point.timings[0] for point in timed]
    readings = [timing.reading for timing in largest if timing.reading]
    every = [one.reading for slot in found for point in slot.points for one in point.timings if one.reading]

    def mean(name: str) -> float | None:
        return fmean(known) if (known := [v for one in readings if (v := getattr(one, name)) is not None]) else None

    wait, starved = mean("data_wait"), any(reading.starved for reading in readings)
    gpu_use = mean("gpu_use")
    return {
        "node": found[0].node,
        "device": readings[0].device,
        "slots": len(found),
        "configurations": len({str(point.params) for point in timed}),
        "pack": min(timing.members for timing in largest),
        "planned_pack": pack,
        "seconds_per_epoch": fmean(timing.epoch for timing in largest),
        "examples_per_second": mean("examples_per_second"),
        "data_wait": wait,
        "loading_is_the_limit": starved if gpu_use is not None else None if wait is None else wait > STARVED_WAIT,
        "cpu_use": mean("cpu_use"),
        "gpu_use": gpu_use,
        "memory": max(reading.memory or 0 for reading in every),
        "memory_limit": found[0].memory_limit,
        "gpu_memory": max(reading.gpu_memory or 0 for reading in every) or None,
        "gpu_capacity": largest[0].gpu_capacity,
    }


def _projected(plan: Plan, found: list[Findings], timed: list[Finding], pack: int) -> dict[str, Any]:
    costs, fitted = Costs([point.timings for point in timed]), min(point.timings[0].members for point in timed)
    short = _shortened(revised(plan, pack=fitted) if fitted < pack else plan)
    forecasts: list[Forecast] = []
    for seed, noise in zip(range(_MOST_FORECASTS), itertools.cycle(_NOISES)):
        if seed < _FEWEST_FORECASTS or sum(one.planning for one in forecasts) < _PLANNING_SECONDS:
            forecasts.append(forecast(short, costs, MadeUpCurves(plan, noise, seed)))
    runs = [_totals(plan, short, one, costs, _overheads(plan, found)) for one in forecasts]
    ranged = "seconds", "gpu_hours", "disk"
    ranges = {f"{name}_range": [f(run[name] for run in runs) for f in (min, max)] for name in ranged}
    means = {name: fmean(run[name] for run in runs) for name in runs[0]}
    return means | ranges | {"peak_disk": max(run["peak_disk"] for run in runs), "slots": plan.placement.slots}


class Overheads(NamedTuple):
    """Seconds: from the start to the first pack; the part of that for which a worker is held; and after the last pack."""

    start: float
    joining: float
    end: float


def _overheads(plan: Plan, found: list[Findings]) -> Overheads:
    imports, ready = fmean(slot.imports for slot in found), fmean(slot.ready for slot in found)
    has_workers = plan.placement.mode != "local"
    joining = (_JOIN_IMPORTS * has_workers + _SLOT_IMPORTS) * imports + ready
    start = _HEAD_IMPORTS * imports + _SCHEDULING_SECONDS * has_workers + joining
    return Overheads(start, joining, _OUTPUT_IMPORTS * imports)


def _totals(plan: Plan, short: Plan, run: Forecast, costs: Costs, overheads: Overheads) -> dict[str, float]:
    search = [stint for stint in run.stints if stint.stage == "search"]
    searching, training = max(stint.end for stint in search), max(stint.end for stint in run.stints)
    epochs = {stage: sum(one.epochs for one in run.stints if one.stage == stage) for stage in ("search", "confirm")}
    scale = 1.0
    if run.trials == short.total != plan.total:
        limits = (
            (plan.total or math.inf) / run.trials,
            (plan.spec.time_budget or math.inf) * 60 / searching,
            (plan.budget_epochs - epochs["confirm"]) / epochs["search"],
        )
        scale = max(1.0, min(limits))
    trials, longer = run.trials * scale + run.confirmations, (scale - 1) * searching
    # The slots wait while the planner thinks.
    longer += run.planning * scale
    seconds = overheads.start + training + longer + overheads.end + _TRIAL_SECONDS * trials
    values = (epochs["search"] * scale + epochs["confirm"]) * costs.largest[0].metrics
    records = _SWEEP_BYTES + _TRIAL_BYTES * trials + _VALUE_BYTES * values
    kept = run.kept + _COPIES_OF_WINNER * costs.saved(True) if plan.traits.pauses else trials * costs.saved(True)
    return {
        "trials": run.trials * scale,
        "confirmations": run.confirmations,
        "search_epochs": epochs["search"] * scale,
        "confirm_epochs": epochs["confirm"],
        "start_seconds": overheads.start,
        "training_seconds": training + longer,
        "seconds": seconds,
        "gpu_hours": gpu_seconds(plan, run.stints, seconds, longer, overheads.joining) / 3600,
        "disk": records + kept,
        "peak_disk": records + max(kept, run.peak),
    }


def gpu_seconds(plan: Plan, stints: list[Stint], seconds: float, longer: float, joining: float) -> float:
    """As they are held, and so billed: with the start, and with the waits."""
    placement, slurm = plan.placement, plan.spec.slurm
    if placement.mode != "jobs" or not slurm:
        return placement.nodes * placement.node.gpus * seconds
    by_node, end, held = defaultdict(list), max(stint.end for stint in stints), 0.0
    for stint in stints:
        by_node[stint.slot // placement.node.holds(placement.slot)].append(stint)
    for own in by_node.values():
        # A worker leaves when it has been idle for long enough, and another comes if work does.
        leaves = -math.inf
        for stint in own:
            stays_until = max(leaves, min(end, stint.end + slurm.idle * 60))
            held += stays_until - leaves if stint.start <= leaves else joining + stays_until - stint.start
            leaves = stays_until
        held += longer
    return held * placement.node.gpus + seconds * (slurm.head.gpus or 0)
