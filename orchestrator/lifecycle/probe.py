"""Run a short probe on one node's slots: here, or in a job like a worker's."""

import math
import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from pydantic import BaseModel

from orchestrator.errors import Halt, Refusal
from orchestrator.slurm import queue, site, submit
from orchestrator.spec.plan import Plan
from orchestrator.store import snapshot
from orchestrator.store.folder import Folder
from orchestrator.system import machine, processes
from trainables.engine.stopwatch import Timing
from trainables.protocol import Params

JOB_MINUTES = 30
_SAMPLED_POINTS = 4
# What Ray and our own processes take of a node that trains.
_RESERVED_BYTES = 2**29
_LONGEST_POLL_SECONDS = 10


class Request(BaseModel):
    plan: Plan
    #: The largest pack of the sweep, and the slots of a node that it has work for.
    pack: int
    slots: int
    seconds: float


class Finding(BaseModel):
    params: Params
    #: Whether it stands for the space, or is an extreme that only has to fit.
    typical: bool
    #: The largest pack that fits first. There are none if it could not be timed.
    timings: list[Timing] = []
    problem: str = ""
    too_large: bool = False


class Findings(BaseModel):
    """One slot's."""

    node: str
    #: Seconds for a new Python to import Ray Tune; and then for the slot to be able to take its first pack.
    imports: float
    ready: float
    memory_limit: int
    points: list[Finding] = []


def points(plan: Plan) -> list[tuple[Params, bool]]:
    """An even sample of the space, its two far corners and the included points: one for each kind of pack."""
    source, strata = random.Random(0), [(stratum + 0.5) / _SAMPLED_POINTS for stratum in range(_SAMPLED_POINTS)]
    orders = {name: source.sample(strata, len(strata)) for name in plan.space.dimensions}

    def at(unit: Callable[[str], float]) -> Params:
        # Settings that do not change the cost stay in the middle, where a trial is least likely to diverge.
        same_cost = {*plan.traits.free, "seed", "epochs"}
        return plan.space.point(lambda name, one: one.from_unit(0.5 if name in same_cost else unit(name)))

    sampled = [at(lambda name, row=row: orders[name][row]) for row in range(len(strata))]  # type: ignore[misc]
    extremes = [at(lambda _: 1 - 1e-9), at(lambda _: 0), *plan.spec.include[:_SAMPLED_POINTS]]
    typical = sampled if plan.spec.space else plan.spec.include[:_SAMPLED_POINTS] or [{}]
    chosen: dict[str, tuple[Params, bool]] = {}
    for point in [*typical, *(extremes if plan.spec.space else [])]:
        costly = {name: value for name, value in point.items() if name not in ("seed", "epochs")}
        chosen.setdefault(plan.pack_signature(costly), (point, point in typical))
    first, *others = chosen.values()
    # Should the time run out, to know that the extremes fit matters more than a larger sample.
    return [first, *sorted(others, key=lambda point: point[1])]


def request_path(folder: Folder) -> Path:
    return folder.private / "probe.json"


def findings_path(folder: Folder, slot: int) -> Path:
    return folder.run / f"findings-{slot}.json"


@contextmanager
def _scratch(beside: Folder) -> Iterator[Folder]:
    """On the disk that the sweep would write to, which its nodes share."""
    parent = next(parent for parent in beside.path.parents if parent.is_dir())
    try:
        folder = Folder(Path(tempfile.mkdtemp(prefix=".estimate-", dir=parent)))
    except OSError as error:
        raise Refusal(f"cannot write to {parent}: {error.strerror}") from error
    try:
        folder.create()
        yield folder
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)


def run(plan: Plan, beside: Folder, pack: int, slots: int, say: Callable[[str], None]) -> list[Findings]:
    """Whatever happens, it leaves no job and no file."""
    plan = plan.model_copy(deep=True)
    slurm = plan.spec.slurm if plan.placement.submitted else None
    minutes = min(JOB_MINUTES, (slurm and slurm.time) or JOB_MINUTES)
    with _scratch(beside) as folder, processes.catching_signals() as signals:
        if slurm:
            submit.check(plan, folder)
            slurm.time = minutes
            site.hide_setup(plan, folder)
            snapshot.take(plan, folder, "probe")
        request = Request(plan=plan, pack=pack, slots=slots, seconds=minutes * 60 * 0.8)
        request_path(folder).write_text(request.model_dump_json(), encoding="utf-8")
        if slurm:
            _run_job(plan, folder, signals, say)
        else:
            say("Probing on this machine.")
            run_slots(folder, request, signals)
        if signals:
            raise KeyboardInterrupt
        # A listing, unlike a look-up, makes NFS refresh its view of the folder.
        if len(found := list(folder.run.glob("findings-*.json"))) < slots:
            raise Halt(f"the probe ended without a result:\n{queue.log_tail(folder, 'probe')}")
        return [Findings.model_validate_json(path.read_bytes()) for path in sorted(found)]


def _run_job(plan: Plan, folder: Folder, signals: processes.Signals, say: Callable[[str], None]) -> None:
    jobs, name = queue.Jobs(folder, plan), submit.submit(plan, folder, "probe")
    say(f"Probing in job {name}.")
    told, started, gone = "", time.monotonic(), False
    try:
        while not (signals or gone):
            with suppress(queue.Unanswered):
                gone = not (listed := jobs.listed())
                for job in listed:
                    if job.never_starts or job.is_held_by_fault:
                        raise Refusal(f"the probe's job cannot start {job.where}: change its options under slurm")
                    if job.state in ("PENDING", "RUNNING") and job.where not in (told, "(None)"):
                        say(f"Job {job.id} is {job.state.lower()}: {(told := job.where)}")
            signals.sleep(0 if gone else min(_LONGEST_POLL_SECONDS, 1 + (time.monotonic() - started) / 30))
    finally:
        if not gone:
            jobs.cancel([queue.Job(name, "probe", "", "")])


def run_slots(folder: Folder, request: Request, signals: processes.Signals) -> None:
    """All at once, since they share the node's memory, its disk and perhaps a GPU."""
    placement, share = request.plan.placement, request.plan.placement.slot.gpus
    memory = (
        machine.memory() if "SLURM_JOB_ID" in os.environ else min(machine.memory(), psutil.virtual_memory().available)
    )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = visible.split(",") if visible else list(map(str, range(max(1, int(placement.node.gpus)))))
    children = []
    with (folder.logs / "probe-slots.log").open("a") as log:
        for slot in range(request.slots):
            first = slot // int(1 / share + 1e-6) if 0 < share < 1 else slot * int(share)
            own = ",".join(devices[first : first + math.ceil(share)])
            arguments = folder.path, slot, own, (memory - _RESERVED_BYTES) // request.slots
            children.append(processes.spawn("orchestrator.programs.probe_slot", *arguments, stdout=log, stderr=log))
    while not signals and any(child.poll() is None for child in children):
        signals.sleep(0.1)
    for child in children:
        # Closing its input ends it.
        child.communicate()
