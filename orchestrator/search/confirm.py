"""After the search: a race of the leaders and the controls on fresh seeds, a choice on validation, then the test.

The race is run again from its start each time, on the runs that the journal holds, until it comes to one that is missing.
"""

import math
import random
import statistics
from contextlib import suppress

from orchestrator.search import race
from orchestrator.search.contender import Contender
from orchestrator.search.race import FEWEST_SEEDS
from orchestrator.search.shortlist import Shortlist, without_seeds
from orchestrator.store.state import Trial
from orchestrator.store.verdict import Comparison, Difference, Interval, Verdict
from trainables.protocol import Control, Params


class _Untrained(Exception):
    """The race has come to runs that have yet to be made."""


class Confirmation:
    def __init__(self, shortlist: Shortlist, epochs_left: float = math.inf) -> None:
        self.shortlist, self.plan, self.state = shortlist, shortlist.plan, shortlist.state
        self.controls, self.sign = self.plan.controls, self.state.sign
        repeats = [run for run in self.state.trials.values() if run.kind == "confirm" and run.rival]
        #: By configuration, and then by seed.
        self._repeats: dict[str, dict[int, Trial]] = {}
        for run in repeats:
            self._repeats.setdefault(self.plan.identity(run.params | {"seed": 0}), {})[run.params["seed"]] = run
        self._contenders: dict[str, Contender] = {}
        #: The source and the parameters of each run that has yet to be made.
        self.missing: list[tuple[Trial, Params]] = []
        self.winner: Contender | None = None
        #: In full trainings.
        self._left = epochs_left / self.plan.full_length
        self.short = False
        if confirm := self.plan.spec.confirm:
            allowance = self._left + sum(run.epoch for run in repeats) / self.plan.full_length
            top, seeds = self._affordable(confirm.top, confirm.seeds, allowance)
            self.seeds = self._fresh_seeds(seeds)
            with suppress(_Untrained):
                self._run(top)

    @property
    def contenders(self) -> list[Contender]:
        return [contender for contender in self._contenders.values() if contender.runs]

    def _affordable(self, top: int, seeds: int, allowance: float) -> tuple[int, int]:
        """The nominees and the seeds that a budget allows. Half of what the least race leaves over goes to each."""
        compared = 1 + max(1, len(self.controls))
        if (spare := allowance - compared * FEWEST_SEEDS) == math.inf:
            return top, seeds
        nominees = min(top, 1 + int(spare // (2 * FEWEST_SEEDS))) if spare >= 0 else 0
        most = min(seeds, FEWEST_SEEDS + int(max(0, spare - (nominees - 1) * FEWEST_SEEDS) // compared))
        self.short = (nominees, most) != (top, seeds)
        return nominees + (0 < nominees < top and not self.controls), most

    def _fresh_seeds(self, count: int) -> list[int]:
        used = {self.plan.fixed.get("seed")}
        used |= {seed for trial in self.state.search for seed in (trial.params.get("seed"), *trial.seeds.values())}
        source = random.Random(f"{self.plan.spec.seed}/confirm")
        seeds: list[int] = []
        while len(seeds) < count:
            if (seed := source.getrandbits(31)) not in used:
                seeds.append(seed)
                used.add(seed)
        return seeds

    def _run(self, top: int) -> None:
        if not top:
            return
        nominees = self.shortlist.nominees[:top]
        for trial in filter(None, (nominees[0], *map(self.shortlist.instance, self.controls), *nominees[1:])):
            self._add(trial, trial.params)
        everyone = list(self._contenders.values())
        self._train(everyone, race.looks(len(self.seeds))[0])
        # A sampler that has left a control alone has not tuned it. So the leader on fresh seeds is also trained with
        # each control's settings in place of its own; and so is a later winner, with those that are not optional.
        if leader := self._best(everyone):
            self._add_controls(
                leader, [one for one in self.controls if not one.optional or self._suits(one, leader.params)]
            )
        self.winner = self._race()
        if self.winner and self._add_controls(self.winner, [one for one in self.controls if not one.optional]):
            self.winner = self._race()

    def _add_controls(self, leader: Contender, controls: list[Control]) -> bool:
        known = len(self._contenders)
        for control in controls:
            self._add(leader.source, leader.params | control.settings)
        return len(self._contenders) > known

    def _suits(self, control: Control, leader: Params) -> bool:
        plan, dimensions = self.plan, self.plan.space.dimensions
        searched = all(
            name in dimensions and dimensions[name].index(value) is not None for name, value in control.settings.items()
        )
        return searched and plan.settings(leader | control.settings).keys() <= plan.settings(leader).keys()

    def _add(self, source: Trial, params: Params) -> None:
        params = without_seeds(self.plan, params)
        control = next((control.name for control in self.controls if self.plan.is_instance(params, control)), None)
        self._contenders.setdefault(self.plan.identity(params), Contender(source, params, control))

    def _runs(self, contender: Contender, count: int) -> dict[int, Trial | None]:
        made = self._repeats.get(self.plan.identity(contender.params | {"seed": 0}), {})
        return {seed: made.get(seed) for seed in self.seeds[:count]}

    def _train(self, contenders: list[Contender], count: int, needed: int = 0) -> list[Contender]:
        """Bring them to `count` seeds, in turn while the budget lasts, and return those that it could pay for.

        The first `needed` of them keep enough of it to reach the last look.
        """
        left, trained = self._left, []
        for place, contender in enumerate(contenders):
            runs = self._runs(contender, count)
            absent = [seed for seed, run in runs.items() if run is None]
            if absent and len(absent) > left:
                self.short = True
                continue
            left -= list(self._runs(contender, len(self.seeds)).values()).count(None) if place < needed else len(absent)
            self.missing += [(contender.source, contender.params | {"seed": seed}) for seed in absent]
            contender.runs = {seed: run for seed, run in runs.items() if run}
            trained.append(contender)
        if self.missing:
            raise _Untrained
        return trained

    def _race(self) -> Contender | None:
        """Return the winner, which has finished on every seed that it was given."""
        running, needed, leader, seeds = list(self._contenders.values()), 0, None, len(self.seeds)
        for contender in running:
            contender.runs = {}
        for count in race.looks(seeds):
            running = self._train(running, count, needed)
            # If all that are left have failed, those that were dropped for them come back.
            while not (leader := self._best(running)) and (dropped := self._best(self.contenders)):
                if not self._train([dropped], count):
                    return dropped
                running = [*running, dropped]
            if not leader:
                return None
            noise, lead, field = self._noise(), leader.scores(self.sign), len(self.contenders)
            rivals = [
                rival
                for rival in self._rivals(leader)
                if race.is_open(lead, rival.scores(self.sign), noise, seeds, self._choices(rival))
            ]
            challengers = [
                one
                for one in sorted(running, key=self._strength, reverse=True)
                if one is not leader and one.finished
                if race.could_overtake(one.scores(self.sign), lead, noise, seeds, field)
            ]
            running, needed = list(dict.fromkeys([leader, *rivals, *challengers])), 1 + len(rivals)
            if len(running) == 1:
                break
        return leader

    def _noise(self, test: str | None = None) -> race.Noise:
        return race.pooled(contender.scores(self.sign, test) for contender in self.contenders)

    def _strength(self, contender: Contender) -> tuple[int, float]:
        """One that has been dropped is behind those that went on, whatever the mean of its fewer seeds."""
        return len(contender.runs), statistics.fmean(contender.scores(self.sign).values() or [-math.inf])

    def _best(self, contenders: list[Contender]) -> Contender | None:
        return max((contender for contender in contenders if contender.finished), key=self._strength, default=None)

    def _rivals(self, winner: Contender) -> list[Contender]:
        """The best instance of each control that the winner has to beat; with no control, the runner-up."""
        names: list[str | None] = [control.name for control in self.controls]
        names = names[: names.index(winner.control)] if winner.control else names or [None]
        lead = winner.scores(self.sign)
        behind = {one: race.differences(lead, one.scores(self.sign)) for one in self.contenders if one is not winner}
        alike = ([one for one in behind if one.control == name and len(behind[one]) >= FEWEST_SEEDS] for name in names)
        return [min(found, key=lambda one: statistics.fmean(behind[one])) for found in alike if found]

    def _choices(self, rival: Contender) -> int:
        """How many pairs could have been chosen. To take a control's best instance flatters no winner."""
        count = len(self.contenders)
        return (
            count - sum(one.control == rival.control for one in self.contenders)
            if rival.control
            else count * (count - 1)
        )

    def untested(self) -> list[Trial]:
        if winner := self.winner:
            runs = [run for one in (winner, *self._rivals(winner)) for run in one.complete().values()]
        else:
            runs = [self.shortlist.unconfirmed[0]]
        runs += self.shortlist.ranked if self.plan.spec.test == "all" else []
        # Other code reports its test score as it trains, or has none.
        return [run for run in dict.fromkeys(runs) if run.test is None] if self.plan.traits.pauses else []

    def _difference(self, winner: Contender, rival: Contender) -> Difference | None:
        """On test; or on validation, for code that has no test metric.

        A lucky seed is lucky on both, so the interval allows for the choice of a winner and of when to stop.
        """
        found, seen = (
            race.differences(winner.scores(self.sign, metric), rival.scores(self.sign, metric))
            for metric in (self.plan.objective.test, None)
        )
        if len(found) < FEWEST_SEEDS:
            return None
        # Only this pair is scored on test. Its deviation there is raised as far as the field raises it on validation.
        noise, own = race.noise_of(seen, self._noise()), race.deviation(seen)
        noise = noise._replace(deviation=race.deviation(found) * (noise.deviation / own if own else 1))
        seeds, choices, mean = len(self.seeds), self._choices(rival), statistics.fmean(found)
        margin = race.margin(noise, len(found), seeds, choices)
        return Difference(
            mean=self.sign * mean,
            low=self.sign * mean - margin,
            high=self.sign * mean + margin,
            seeds=len(found),
            choices=choices,
            looks=len(race.looks(seeds)),
            gain=mean > margin,
        )

    def verdict(self) -> Verdict:
        winner = self.winner
        most = len(winner.runs) if winner else 0
        candidates = [contender.summary(most) for contender in self.contenders]
        if winner is None:
            best, estimate = self.shortlist.unconfirmed
            return Verdict(
                trial=best.id,
                weights=best.id,
                params=best.params,
                test={name: Interval(mean=value) for name, value in (best.test or {}).items()},
                candidates=candidates,
                estimate=estimate,
                short=self.short,
            )
        weights = max(winner.complete().values(), key=lambda run: self.sign * (run.score or 0.0))
        source = winner.source
        unchanged = self.plan.identity(source.params | winner.params) == self.plan.identity(source.params)
        return Verdict(
            trial=source.id if unchanged and source.state == "complete" else weights.id,
            weights=weights.id,
            params=winner.params,
            test=winner.test_means(),
            confirmed=winner.summary(most),
            candidates=candidates,
            comparisons=[
                Comparison(
                    **dict(rival.summary(most)), test=rival.test_means(), difference=self._difference(winner, rival)
                )
                for rival in self._rivals(winner)
            ],
            short=self.short,
        )
