"""A sweep's verdict, as the journal holds it."""

from pydantic import BaseModel, ConfigDict

from trainables.protocol import Params


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Interval(_Part):
    """A mean, with its 95% interval if it is over several seeds."""

    mean: float
    low: float | None = None
    high: float | None = None


class Difference(Interval):
    """The winner's scores less a rival's, paired by seed."""

    seeds: int
    #: The number of pairs that could have been chosen, for which the interval is widened.
    choices: int
    gain: bool
    #: The number of times at which the race could have stopped, for which it is widened too.
    looks: int = 1


class Candidate(_Part):
    """A configuration that was trained on fresh seeds."""

    #: The search trial that it comes from.
    source: str
    params: Params
    #: The name of the control that it is an instance of.
    control: str | None
    seeds: int
    validation: Interval | None
    #: Whether it got fewer seeds than the winner, since more could have changed nothing.
    dropped: bool = False


class Comparison(Candidate):
    """With a control; or where `control` is None, with the runner-up."""

    test: dict[str, Interval]
    difference: Difference | None


class Verdict(_Part):
    trial: str
    #: The trial whose weights are published.
    weights: str
    params: Params
    test: dict[str, Interval]
    confirmed: Candidate | None = None
    candidates: list[Candidate] = []
    comparisons: list[Comparison] = []
    #: The model's estimate of the mean of an unconfirmed winner, if it was chosen over the top single score.
    estimate: Interval | None = None
    #: Whether the budget allowed fewer seeds or candidates than were asked for, or none.
    short: bool = False
