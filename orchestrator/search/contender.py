"""A configuration that is trained again on fresh seeds."""

from dataclasses import dataclass, field

from orchestrator.search import intervals
from orchestrator.store.state import Trial
from orchestrator.store.verdict import Candidate, Interval
from trainables.protocol import Params


@dataclass(eq=False)
class Contender:
    source: Trial
    params: Params
    #: The name of the control that it is an instance of.
    control: str | None
    #: By seed, those that the race has come to.
    runs: dict[int, Trial] = field(default_factory=dict)

    def complete(self) -> dict[int, Trial]:
        return {seed: run for seed, run in self.runs.items() if run.state == "complete"}

    @property
    def finished(self) -> bool:
        """Whether no seed has made it fail or diverge."""
        return bool(self.runs) and len(self.complete()) == len(self.runs)

    def scores(self, sign: int, test: str | None = None) -> dict[int, float]:
        """By seed, with higher for better: on validation, or by the `test` metric."""
        found = {seed: (run.test or {}).get(test) if test else run.score for seed, run in self.complete().items()}
        return {seed: sign * score for seed, score in found.items() if score is not None}

    def summary(self, most: int) -> Candidate:
        """`most` is the number of seeds that the winner had."""
        scores = list(self.scores(1).values())
        return Candidate(
            source=self.source.id,
            params=self.params,
            control=self.control,
            seeds=len(scores),
            validation=intervals.interval(scores) if len(scores) > 1 else None,
            dropped=self.finished and len(self.runs) < most,
        )

    def test_means(self) -> dict[str, Interval]:
        """Each metric's mean over the seeds on which it is a number."""
        tests = [run.test for run in self.complete().values() if run.test]
        names = {name: None for test in tests for name in test if not name.endswith("_margin")}
        return {name: intervals.interval([test[name] for test in tests if name in test]) for name in names}
