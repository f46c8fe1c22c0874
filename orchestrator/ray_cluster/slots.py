"""Keep a Ray Tune trial running for each slot, and hand the planner's packs to them.

Tune's own state is disposable: the journal holds the sweep.
"""

import functools
import itertools
import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.search import Searcher

from orchestrator.errors import Halt
from orchestrator.ray_cluster import ray_private
from orchestrator.search.planner import Planner
from orchestrator.search.queue import Pack
from orchestrator.store import events
from orchestrator.store.telemetry import Worker
from trainables.engine.telemetry import Reading
from trainables.engine.tune import SlotTrainable
from trainables.protocol import Assignment, Failure, Place, Reply, Report, SlotSetup

# A slot answers every few seconds, or within minutes while it proves a GPU.
_SILENCE_SECONDS = 600
# On someone else's cluster, an idle slot gives its resources back after this long.
_IDLE_SECONDS = 30
# A trial that takes its slot down with it this often, getting no further, stops the sweep.
MAX_LOSSES = 25
log = logging.getLogger(__name__)


class _Leave(BaseException):
    """Unwinds Tune without its snapshot and its wait for actors, neither of which is of use here."""


class Host(Protocol):
    """What the slots need of the driver."""

    #: Seconds, less any for which the driver was suspended.
    clock: float
    stop: threading.Event

    def capacity(self) -> tuple[int, int]:
        """The slots that the cluster holds now, and once all workers have joined."""

    def assignment(self, pack: Pack) -> Assignment: ...

    def tick(self, slots: Slots) -> bool:
        """Called several times a second. Training ends when it returns False."""


@dataclass
class _Slot:
    #: Known from its first answer on.
    place: Place | None = None
    actor: Any = None
    pack: Pack | None = None
    heard: float = 0.0
    worked: float = 0.0
    #: Whether it last asked for work and got none.
    unfed: bool = False
    worker: Worker | None = None


def _leaving_on_error(method: Callable[..., Any]) -> Callable[..., Any]:
    """Tune would blame a trial for our exception, and carry on."""

    @functools.wraps(method)
    def guarded(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except Exception as error:
            raise _Leave from error

    return guarded


class Slots:
    def __init__(self, planner: Planner, host: Host) -> None:
        self.planner, self.host = planner, host
        self.slots: dict[str, _Slot] = {}
        #: The jobs in which a slot has been given a pack.
        self.employed: set[str] = set()
        self.losses: Counter[tuple[str, tuple[int, int]]] = Counter()
        self.stillborn = 0
        self.checked = 0.0

    @property
    def stuck(self) -> bool:
        """Whether trials wait that no slot here may take."""
        all_unfed = self.slots and self._unfed() == len(self.slots)
        return bool(all_unfed and self.planner.retries and not self.planner.faults.troubles)

    def _unfed(self) -> int:
        idle = (slot for slot in self.slots.values() if not slot.pack)
        return sum(slot.unfed or slot.place.node in self.planner.state.excluded for slot in idle if slot.place)

    def wants_another(self) -> bool:
        present, expected = self.host.capacity()
        # While there is work that idle slots may not take, another slot might be allowed it.
        refused = self._unfed() if self.planner.waiting or self.planner.undrawn() else 0
        return len(self.slots) < min(present, self.planner.demand(expected) + refused)

    def workers(self) -> list[Worker]:
        return sorted((slot.worker for slot in self.slots.values() if slot.worker), key=lambda worker: worker.slot)

    def _free_name(self, node: str) -> str:
        taken = {worker.slot for worker in self.workers()}
        return next(name for number in itertools.count() if (name := f"{node}/{number}") not in taken)

    def on_reply(self, name: str, actor: Any, place: Place, reply: Reply, reading: Reading) -> None:
        slot, planner = self.slots[name], self.planner
        label = slot.worker.slot if slot.worker else self._free_name(place.node)
        slot.worker = Worker(**vars(reading), slot=label, node=place.node)
        slot.place, slot.actor, slot.heard, self.stillborn = place, actor, self.host.clock, 0
        slot.worked = slot.worked or slot.heard
        planner.faults.join(place)
        if slot.pack and slot.pack not in planner.running:
            # Its trials have been cancelled.
            slot.pack = None
            actor.assign.remote(None)
        elif reply == "idle" and slot.pack is None:
            present, expected = self.host.capacity()
            slot.pack = planner.next_pack(expected, place) if present else None
            slot.unfed = slot.pack is None
            if slot.pack:
                self.employed.add(place.job)
                actor.assign.remote(self.host.assignment(slot.pack))
        elif isinstance(reply, Failure) and slot.pack is None:
            planner.faults.drop(place.node, reply.message)
        elif slot.pack:
            slot.worked = slot.heard
            if isinstance(reply, Failure):
                pack, slot.pack = slot.pack, None
                self._fail(pack, reply)
            elif isinstance(reply, Report) and planner.report(slot.pack, reply):
                slot.pack = None
                if not reply.done:
                    actor.assign.remote(None)

    def _fail(self, pack: Pack, failure: Failure) -> None:
        stopping = self.host.stop.is_set()
        if not (stopping and failure.cause == "preempted"):
            trials = [trial.id for trial in pack.trials]
            self.planner.journal.record(events.Setback(trials, pack.place.node, failure.cause, failure.message))
        self.planner.failure(pack, failure, stopping)

    def on_loss(self, name: str, error: str) -> None:
        """Users' code runs in a slot's children, so the loss of the slot itself is never a trial's fault."""
        slot = self.slots.pop(name)
        log.warning("lost the slot at %s: %s", slot.place, error)
        if slot.place is None:
            self.stillborn += 1
            if self.stillborn > 5 + 2 * self.host.capacity()[1]:
                raise Halt(f"no slot can start:\n{error}")
            return
        self.planner.faults.leave(slot.place)
        if slot.pack and slot.pack in self.planner.running:
            first = slot.pack.trials[0]
            self.losses[first.id, first.furthest] += 1
            if self.losses[first.id, first.furthest] == MAX_LOSSES:
                raise Halt(
                    f"{first.id} lost its slot {MAX_LOSSES} times and got no further: is the node out of memory?"
                )
            self._fail(slot.pack, Failure("preempted", "a slot was lost, with its job or its node"))

    def tick(self) -> None:
        if not self.host.tick(self):
            raise _Leave
        if (now := self.host.clock) - self.checked < 1:
            return
        self.checked, borrowed = now, self.planner.plan.placement.mode == "attached"
        for slot in self.slots.values():
            spare = borrowed and slot.unfed and now - slot.worked > _IDLE_SECONDS and not self.planner.waiting
            if slot.actor and (spare or now - slot.heard > _SILENCE_SECONDS):
                ray.kill(slot.actor)


class _SlotSearcher(Searcher):
    def __init__(self, slots: Slots, setup: SlotSetup) -> None:
        super().__init__()
        self.slots, self.setup = slots, setup

    @_leaving_on_error
    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        self.slots.tick()
        if not self.slots.wants_another():
            return None
        self.slots.slots[trial_id] = _Slot()
        return {"setup": self.setup}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Results arrive through `_Listener`, which is also told why a trial died."""

    def save(self, checkpoint_path: str) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Listener(tune.Callback):
    def __init__(self, slots: Slots) -> None:
        self.slots = slots

    @_leaving_on_error
    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **_: Any) -> None:
        news = map(result.pop, ("place", "reply", "reading"))
        self.slots.on_reply(trial.trial_id, ray_private.actor_of(trial), *news)

    @_leaving_on_error
    def on_trial_error(self, iteration: int, trials: list, trial: Any, **_: Any) -> None:
        if trial.trial_id in self.slots.slots:
            # `get_error` reads Tune's storage, to which this file is copied only later.
            error = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
            self.slots.on_loss(trial.trial_id, error)

    @_leaving_on_error
    def on_step_end(self, iteration: int, trials: list, **_: Any) -> None:
        self.slots.tick()


def run(planner: Planner, host: Host, setup: SlotSetup, storage: Path) -> None:
    slots = Slots(planner, host)
    try:
        tune.run(
            SlotTrainable,
            search_alg=_SlotSearcher(slots, setup),
            num_samples=-1,
            resources_per_trial={"cpu": setup.cpus, "gpu": setup.gpus},
            callbacks=[_Listener(slots)],
            storage_path=str(storage),
            name="slots",
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )
    except _Leave as leave:
        if leave.__cause__:
            raise leave.__cause__ from None
