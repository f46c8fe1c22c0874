"""Decide which pack trains next, and record what comes of it."""

import logging
import math
import random
import sys
from collections.abc import Sequence

from orchestrator.errors import Halt
from orchestrator.search import longer, progress
from orchestrator.search.budget import Budget
from orchestrator.search.confirm import Confirmation
from orchestrator.search.faults import RULES, Faults
from orchestrator.search.halving import Halving
from orchestrator.search.model import Model
from orchestrator.search.pruning import AutoPruner
from orchestrator.search.queue import Pack, PackKey, Queue
from orchestrator.search.sampler import Sampler
from orchestrator.search.shortlist import Shortlist
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import ADAPTIVE, MAX_TRIALS
from orchestrator.store import events
from orchestrator.store.checkpoints import Checkpoints, latest
from orchestrator.store.journal import Writer
from orchestrator.store.state import UNFINISHED, Trial, is_waiting
from orchestrator.store.verdict import Verdict
from trainables.engine.integrity import DamagedCheckpoint, verified
from trainables.errors import StorageError
from trainables.protocol import Failure, Params, Place, Report

# Packs are kept small enough that each slot trains this many in turn, for the sampler to learn in between.
ROUNDS = 4
# With this many failures and no sign of life, no new trial is drawn: for a task, and for other code.
HOPELESS_TASK, HOPELESS_CODE = 8, 4
# The sweep stops at a run of failures that is less likely than this, given the share that failed before it.
IMPROBABLE = 1e-4
# Trainables that allow packs this large train them as one model.
STACK = 16
HERE = Place("local")
log = logging.getLogger(__name__)


class Planner:
    def __init__(self, plan: Plan, journal: Writer) -> None:
        self.plan = plan
        self.journal = journal
        self.state = state = journal.state
        self.model, self.budget = Model(plan, state), Budget(plan, state)
        self.sampler = Sampler(plan, state, self.model)
        self.auto = AutoPruner(self.model, self.budget)
        self.pruner = self.auto if plan.prunes_by_model else Halving(plan, state.search)
        self.shortlist: Shortlist | None = None
        self.slots = plan.placement.slots
        self.checkpoints = Checkpoints(journal.folder, state)
        self.faults = Faults(journal)
        self.queue = Queue()
        #: Trials that have failed, and wait to be tried again alone.
        self.retries: dict[Trial, PackKey] = {}
        self.running: set[Pack] = set()
        #: The trials that have been blamed since a pack last reached its end.
        self.failed_in_a_row: list[Trial] = []
        #: Why each trial that could not be scored on test could not.
        self.unscorable: dict[Trial, str] = {}
        self.exhausted = self.concluded = False
        self.clear_strays()
        for trial in state.trials.values():
            if is_waiting(plan, trial):
                self.auto.waiting[trial] = None
            elif trial.state in UNFINISHED:
                self._enqueue(trial)
        self._prune([trial for trial in self.auto.waiting if not trial.rival])
        self._create("include", [one for one in longer.leaders(plan, state) if self.sampler.admit(one[1])])
        points = filter(self.sampler.admit, map(plan.completed, plan.spec.include))
        self._create("include", [(None, point) for point in points])
        self._settle()

    def clear_strays(self) -> None:
        self.checkpoints.clear_strays(in_doubt=bool(self.journal.reader.damage))

    @property
    def waiting(self) -> int:
        return self.queue.size + len(self.retries)

    def _out_of_time(self) -> bool:
        return self.plan.spec.time_budget is not None and self.state.seconds >= self.plan.spec.time_budget * 60

    def _hopeless(self) -> bool:
        if self.plan.traits.pauses:
            return len(self.faults.blamed) >= HOPELESS_TASK and not self.state.advances
        return len(self.faults.blamed) >= HOPELESS_CODE and not self.checkpoints.best

    def undrawn(self) -> int:
        """How many more search trials may be drawn."""
        if self.exhausted or self._out_of_time() or self._hopeless():
            return 0
        return int(max(0, min((self.plan.total or MAX_TRIALS) - len(self.state.search), self.budget.new_trials())))

    def pack_size(self, slots: int) -> int:
        if self.plan.spec.pack:
            return self.plan.spec.pack
        size: float = self.plan.traits.max_pack
        left = self.undrawn() + self.queue.size + sum(len(pack.trials) for pack in self.running)
        size = min(size, left / slots)
        if self.plan.spec.sampler in ADAPTIVE and self.undrawn():
            # Without a number of trials, packs grow with the history.
            horizon = min(
                self.plan.spec.trials or max(64, len(self.state.search)), 8 * (self.plan.spec.budget or math.inf)
            )
            size = min(size, horizon / (slots * ROUNDS))
        return max(1, math.ceil(size))

    def demand(self, slots: int) -> int:
        """How many of `slots` there is work for."""
        packs = math.ceil((self.undrawn() + self.queue.size) / self.pack_size(slots))
        return min(slots, len(self.running) + len(self.retries) + max(packs, len(self.queue.groups)))

    def next_pack(self, slots: int, place: Place = HERE) -> Pack | None:
        """The work for an idle slot at `place`, in a cluster that should come to have `slots`."""
        self.faults.join(place)
        self.slots = slots
        self._discard_if_out_of_time()
        pack = (self._retry(place) or self._take(slots, place)) if self.faults.is_open(place) else None
        if pack is None:
            self._settle()
            return None
        self.running.add(pack)
        if not pack.key.test:
            self.journal.record(events.Start([trial.id for trial in pack.trials]))
        return pack

    def _retry(self, place: Place) -> Pack | None:
        trial = next((trial for trial in self.retries if self.faults.may_retry(trial, place)), None)
        return Pack(self.retries.pop(trial), [trial], place) if trial else None

    def _take(self, slots: int, place: Place) -> Pack | None:
        if self.faults.is_quarantined(place):
            return None
        size = self.pack_size(slots)
        # A few survivors wait for those of the next pack, rather than take a slot to themselves.
        drew = self.queue.size < size / 2 and self._draw(size - self.queue.unstarted())
        self._settle()
        return self.queue.take(size, drew, place) if self.queue.size else None

    def _discard_if_out_of_time(self) -> None:
        if self._out_of_time() and self.queue.unstarted():
            late = [trial for trial in self.state.search if trial.kind == "search" and not trial.started]
            self.queue.remove(set(late))
            self.journal.record_all(events.Discard(trial.id) for trial in late)
            self.budget.note(late)

    def _draw(self, wanted: int) -> bool:
        count = min(wanted, self.undrawn())
        points = self.sampler.draw(count) if count else []
        self.exhausted |= len(points) < count
        self._create("search", [(None, point) for point in points])
        return bool(points)

    def _create(self, kind: events.TrialKind, points: Sequence[tuple[Trial | None, Params]]) -> None:
        prefix = "confirm" if kind == "confirm" else "trial"
        names, happened = [], list[events.Event]()
        for number, (source, params) in enumerate(points, self.state.numbers[prefix]):
            names.append(name := f"{prefix}-{number:04}")
            happened.append(created := events.Create(name, number, kind, params, source.id if source else None))
            if kind == "search" and self.plan.own_seed:
                created.seeds = {
                    self.plan.own_seed: random.Random(f"{self.plan.spec.seed}/own/{number}").getrandbits(31)
                }
            elif kind == "include" and source:
                created.seeds = source.seeds
                happened += longer.inheritance(self.plan, self.journal.folder, source, name)
        self.journal.record_all(happened)
        trials = [self.state.trials[name] for name in names]
        self.checkpoints.update(trial for trial in trials if trial.checkpoints)
        self.budget.note(trials)
        for trial in trials:
            self._enqueue(trial)

    def _note(self, trials: list[Trial], written: str | None = None) -> None:
        """Bring all that follows these trials up to date with the journal."""
        self.checkpoints.update(trials, written)
        self.model.note(trials)
        self.budget.note(trials)
        self.shortlist = self.shortlist if all(trial.kind == "confirm" or trial.test for trial in trials) else None

    def _prune(self, trials: list[Trial]) -> None:
        self.journal.record_all(progress.pruning_events(trials))
        for trial in trials:
            self.auto.waiting.pop(trial, None)
        self._note(trials)

    def cancel(self, trial: Trial) -> None:
        """End an unfinished trial. A pack that is left with no other is over, and no report of it may follow."""
        self.journal.record(events.Cancel(trial.id), progress.creation(trial))
        self.queue.remove({trial})
        for held in (self.retries, self.faults.cases, self.auto.waiting):
            held.pop(trial, None)
        self.running -= {
            pack for pack in self.running if trial in pack.trials and all(one.state != "running" for one in pack.trials)
        }
        self._note([trial])
        self._settle()

    def rungs(self, trial: Trial) -> tuple[int, ...]:
        return () if trial.kind == "confirm" else self.plan.rungs(trial.params)

    def _enqueue(self, trial: Trial, limit: int = sys.maxsize) -> None:
        epoch, step = trial.position
        until = self.plan.epochs(trial.params) or sys.maxsize
        if self.plan.traits.pauses:
            until = next((rung for rung in self.rungs(trial) if rung > epoch), until)
        key = PackKey(epoch, step, until, trial.state == "complete", self.plan.pack_signature(trial.params), limit)
        if trial in self.faults.cases:
            self.retries[trial] = key._replace(limit=1)
        else:
            self.queue.put(trial, key)

    def _settle(self) -> None:
        """When nothing is left to train, move on: to confirmation, to the test, to the verdict."""
        while self.faults.pardoned:
            self._run_again(self.faults.pardoned.pop())
        self._promote()
        if self.concluded or self.running or self.waiting or self.undrawn():
            return
        self._prune(list(self.auto.waiting))
        if self.undrawn():
            return
        if self.state.ranked():
            verdict = self._standing_verdict() or self._confirm()
            if verdict is None or not self._has_whole_weights(self.state.trials[verdict.weights]):
                return
            if verdict != self.state.verdict:
                self.journal.record(events.Conclude(verdict))
            self.checkpoints.release_all_but_winner()
        self.concluded = True

    def _promote(self) -> None:
        spec, traits = self.plan.spec, self.plan.traits
        # A stack takes little longer than one trial. Other trials go on one to a slot, so that each result can spare the next.
        room = self.slots * (spec.pack or (traits.max_pack if traits.max_pack >= STACK else 1))
        busy = self.waiting + sum(len(pack.trials) for pack in self.running)
        promoted, lost = self.auto.review(not self.undrawn(), room - busy)
        for trial in promoted:
            self._enqueue(trial)
        if lost:
            self._prune(lost)

    def _standing_verdict(self) -> Verdict | None:
        """The verdict that the sweep has, unless the spec now asks for another. Any new trial has ended it."""
        before, asked = self.state.verdict_plan, {"confirm", "test", "budget"}
        same = before and before.spec.model_dump(include=asked) == self.plan.spec.model_dump(include=asked)
        return self.state.verdict if same else None

    def _confirm(self) -> Verdict | None:
        """Queue whatever the verdict still needs, or return it."""
        self.shortlist = self.shortlist or Shortlist(self.plan, self.state, self.checkpoints.with_weights())
        confirmation = Confirmation(self.shortlist, self.budget.left)
        self._create("confirm", confirmation.missing)
        for trial in [] if confirmation.missing else confirmation.untested():
            if trial in self.unscorable:
                raise Halt(f"there is no verdict, since {trial.id} cannot be scored on test: {self.unscorable[trial]}")
            # Scored alone, a large model ends in a file of its own, ready to be published.
            self._enqueue(trial, sys.maxsize if self.plan.traits.stacked else 1)
        return None if self.waiting else confirmation.verdict()

    def _has_whole_weights(self, trial: Trial) -> bool:
        """If they are damaged, the trial is trained again, rather than publish them."""
        path = latest(self.journal.folder, trial)
        # The checkpoints of a finished sweep may have been deleted to save space.
        if path is None or (self.state.verdict and not path.exists()):
            return True
        try:
            verified(path)
        except StorageError as error:
            raise Halt(str(error)) from error
        except DamagedCheckpoint:
            self._rewind([trial], path.name, "")
            self._enqueue(trial)
            return False
        return True

    def _run_again(self, trial: Trial) -> None:
        if self.unscorable.pop(trial, None) is None and trial.state == "failed":
            self.journal.record(events.Retry(trial.id))
            self._note([trial])
            self._enqueue(trial)

    def report(self, pack: Pack, report: Report) -> bool:
        """Record a report, and return whether the pack is over."""
        trials = [trial for trial in pack.trials if trial.id in report.outcomes and trial.state != "cancelled"]
        judged = {} if pack.key.test else progress.at_rung(self.plan, trials, report)
        if pack.key.test:
            self.journal.record_all(progress.test_events(report))
        else:
            fates = self.pruner.fates(report.epoch, judged) if judged else {}
            self.journal.record_all(progress.training_events(trials, report, fates))
        self._note(trials, report.checkpoint)
        self.auto.waiting |= {trial: None for trial in judged if trial.state == "pending"}
        if self.plan.prunes_by_model and not self.plan.traits.pauses:
            drawn = [trial for trial in judged if trial.kind == "search" and trial.state == "running"]
            self._prune([trial for trial in drawn if not self.auto.goes_on(trial, not self.undrawn())])
        ended = all(trial.state != "running" for trial in trials)
        finished = ended or (report.done and report.epoch == pack.key.until)
        self.faults.progress(trials, pack.place, finished)
        if finished:
            self.failed_in_a_row = []
        # The others are packed again, so that a cancelled trial costs no more.
        over = report.done or ended or any(trial.state == "cancelled" for trial in pack.trials)
        if over:
            self.running.remove(pack)
            for trial in trials:
                if trial.state == "running":
                    self._enqueue(trial, pack.key.limit)
        self._settle()
        return over

    def failure(self, pack: Pack, failure: Failure, stopping: bool = False) -> None:
        """`stopping`: the sweep has itself asked its slots to stop, so that a preemption is no incident."""
        self.running.remove(pack)
        trials = [trial for trial in pack.trials if pack.key.test or trial.state == "running"]
        limit, place, owner = pack.key.limit, pack.place, RULES[failure.cause].owner
        log.warning(
            "%s on %s: %s: %s", ", ".join(trial.id for trial in trials), place.node, failure.cause, failure.message
        )
        if failure.cause == "damaged":
            self._rewind(trials, failure.message, place.node)
        elif owner == "storage":
            self.faults.wait_for_storage(trials, place, failure.message)
        elif owner == "node":
            self.faults.drop(place.node, failure.message)
        elif owner == "scheduler":
            if not stopping:
                self.faults.note(owner, place.node, failure.message)
        elif len(trials) > 1:
            # Halving a pack finds the member at fault, and cures a pack that was too large for memory.
            limit = 1 if failure.cause == "hung" else len(trials) // 2
        elif trials and self.faults.blames_trial(trials[0], place, failure):
            self._give_up(trials.pop(), pack.key.test, failure)
        for trial in trials:
            self._enqueue(trial, limit)
        self._settle()

    def _rewind(self, trials: list[Trial], name: str, node: str) -> None:
        moved = self.checkpoints.set_aside(name)
        lost = [trial for trial in trials if trial.checkpoints and trial.checkpoints[-1].name == name]
        fate = f"is damaged, and was moved to {moved.parent}" if moved else "is missing"
        self.faults.note("storage", node, f"checkpoint {name} {fate}. Its trials went back to an earlier state")
        self.journal.record_all(events.Rewind(trial.id) for trial in lost)
        self._note(lost)

    def _give_up(self, trial: Trial, test: bool, failure: Failure) -> None:
        if test:
            log.error("%s cannot be scored on test:\n%s", trial.id, failure.traceback)
            self.unscorable[trial] = failure.message
            return
        self.journal.record(events.Fail(trial.id, failure.message, failure.traceback), progress.creation(trial))
        self._note([trial])
        self.failed_in_a_row.append(trial)
        self._stop_if_all_fail(failure)

    def _stop_if_all_fail(self, failure: Failure) -> None:
        """Where trials trained before and now all fail, the machine or the data has changed, and no trial is at fault."""
        run, states = self.failed_in_a_row, [trial.state for trial in self.state.trials.values()]
        failed, good = states.count("failed") - len(run), states.count("complete") + states.count("pruned")
        share = (failed + 1) / (failed + good + 2)
        others_train = any(trial.furthest > (0, 0) for pack in self.running for trial in pack.trials)
        unlikely = len(run) >= HOPELESS_TASK and (not good or share ** len(run) < IMPROBABLE)
        if self.state.advances and unlikely and not others_train:
            # Those that have had a second chance stay failed, so that the same command always gets further.
            self.journal.record_all(events.Retry(trial.id) for trial in run if not trial.retried)
            raise Halt(
                f"{len(run)} trials in a row failed where earlier ones had trained, so the cause may not be their own. "
                f"The last failed with {failure.message}"
            )
