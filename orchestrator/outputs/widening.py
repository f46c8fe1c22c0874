"""Whether a range should be wider, and the overrides that widen it."""

import itertools
import json
import math
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import MAX_TRIALS, Range
from orchestrator.store.state import State, Trial

# A value in this outer share of its range is at the edge.
EDGE = 0.1


class Span(NamedTuple):
    low: float
    high: float
    log: bool

    def place(self, value: float) -> float:
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def at(self, place: float) -> float:
        return self.low * (self.high / self.low) ** place if self.log else self.low + (self.high - self.low) * place


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def span_of(given: Range | list[Any]) -> Span | None:
    """None for a single value, or for choices that are not numbers."""
    if isinstance(given, Range):
        return Span(given.low, given.high, given.log) if given.low < given.high else None
    if not all(map(is_number, given)) or min(given) == max(given):
        return None
    low, high, middle = min(given), max(given), statistics.median(given)
    return Span(low, high, low > 0 and middle < (low + high) / 2 - (high - low) / 20)


def ranks(state: State, trials: list[Trial]) -> dict[Trial, float]:
    """From the worst up. Trials that tie share a rank, and a pruned one ranks by how far it got."""

    def merit(trial: Trial) -> tuple[float, ...]:
        return state.merit(trial)[:-1]

    found: dict[Trial, float] = {}
    for _, group in itertools.groupby(sorted(trials, key=merit), merit):
        tied = list(group)
        found |= dict.fromkeys(tied, len(found) + (len(tied) - 1) / 2)
    return found


def _improves_towards(state: State, winner: Trial, name: str, span: Span, upwards: bool) -> bool:
    """Whether the outer third of the range does better than the next. On a plateau the best trial is anywhere."""
    group = state.plan.traits.group or ""
    alike = [
        trial
        for trial in state.search
        if trial.state in ("complete", "pruned", "diverged")
        and trial.params.get(group) == winner.params.get(group)
        and is_number(trial.params.get(name))
        and span.low <= trial.params[name] <= span.high
    ]
    thirds: list[list[float]] = [[], [], []]
    for trial, rank in ranks(state, alike).items():
        inwards = abs(upwards - span.place(trial.params[name]))
        thirds[min(2, int(3 * inwards + 1e-9))].append(rank)
    outer, inner = thirds[0], thirds[1] or thirds[2]
    return not outer or not inner or statistics.fmean(outer) > statistics.fmean(inner)


def at_edge(state: State, winner: Trial, name: str) -> Iterator[tuple[str, list[str]]]:
    given, value = state.plan.spec.space[name], winner.params.get(name, "")
    span = span_of(given)
    if name == "seed" or not span or not is_number(value) or (isinstance(given, list) and len(given) < 3):
        return
    if not span.low <= value <= span.high or EDGE < (place := span.place(value)) < 1 - EDGE:
        return
    upwards = place > 0.5
    if isinstance(given, list) and value != span[upwards]:
        return
    if (overrides := _extended(state.plan, name, span, upwards)) and _improves_towards(
        state, winner, name, span, upwards
    ):
        edge = f"{'high' if upwards else 'low'} edge of its range ({span.low:g} to {span.high:g})"
        yield f"The best {name}, {value:.3g}, is at the {edge}, so a better value may lie outside it.", overrides


def _extended(plan: Plan, name: str, span: Span, upwards: bool) -> list[str]:
    """Move one end out by half of the range. Empty where the range seems to end for a reason."""
    given, integer = plan.spec.space[name], name in plan.traits.integers
    size = plan.space.dimensions[name].size if isinstance(given, list) or given.points or given.step else None
    # A list such as [0, 0.001, 0.01, 0.1] goes on by factors.
    if isinstance(given, list) and upwards and span.low == 0 and (rest := span_of([one for one in given if one])):
        span, size = rest, len(given) - 1
    # Whole steps, so that the values that were tried stay among the new ones.
    steps = math.ceil((size - 1) / 2) if size and size > 1 else 1
    reach = steps / (size - 1) if size and size > 1 else 0.5
    values = [span.at(1 + reach * step / steps if upwards else -reach * step / steps) for step in range(1, steps + 1)]
    # A share, such as a momentum or a rate of dropout, stays below 1, and a size stays positive.
    bound = 1 if upwards and not integer and 0.5 <= span.high < 1 + (not span.log) * 1e-9 else None
    bound = 0 if not upwards and span.low >= 0 else bound
    cut = bound is not None and (values[-1] >= bound if upwards else values[-1] <= bound)
    values = [(span[upwards] + (bound or 0)) / 2] if cut else values
    digits = 12 if isinstance(given, Range) and size else 3 if cut else 2
    values = [round(value) if integer else float(f"{value:.{digits}g}") for value in values]
    if not (values := [value for value in values if not span.low <= value <= span.high and value != bound]):
        return []
    if isinstance(given, list):
        return [_choices(plan, name, [*given, *values])]
    if cut and given.step:
        return []
    end = f"space.{name}.{'high' if upwards else 'low'}={values[-1]:.12g}"
    return [end, f"space.{name}.points={given.points + len(values)}"] if given.points else [end]


def _choices(plan: Plan, name: str, values: list[float]) -> str:
    # A bare list would take the place of the setting's `when` too.
    key = f"space.{name}.values" if plan.conditions.get(name) else f"space.{name}"
    return f"{key}={json.dumps(sorted(set(values)), separators=(',', ':'))}"


def lowered(state: State, names: tuple[str, ...]) -> list[str]:
    """Let the search try these settings at up to a thousandth of the least that it has."""
    plan, overrides = state.plan, []
    for name in names:
        given = plan.spec.space.get(name)
        tried = {plan.settings(trial.params).get(name) for trial in state.search}
        if not (positive := [value for value in tried if value and is_number(value)]):
            continue
        least = min(positive)
        if not isinstance(given, Range):
            smaller = [float(f"{least / 10**power:.2g}") for power in (1, 2, 3)]
            overrides.append(_choices(plan, name, [*(given or positive), *smaller]))
        elif given.log:
            overrides.append(f"space.{name}.low={given.low / 1000:.2g}")
        else:
            # An even spread would still put nearly every trial among the large values.
            overrides += [f"space.{name}.low={least / 1000:.2g}", f"space.{name}.log=true"]
            overrides += [f"space.{name}.step=null"] * bool(given.step)
    return overrides


def longer(plan: Plan) -> list[str]:
    epochs = None if "epochs" in plan.spec.space else plan.epochs({})
    return [f"settings.epochs={2 * epochs}"] if epochs else []


def with_more_trials(state: State, overrides: list[str]) -> tuple[str, ...]:
    """A sweep that has spent its allowance would accept a wider range and train nothing."""
    spec = state.plan.spec
    if not overrides:
        return ()
    more = [f"trials={min(MAX_TRIALS, spec.trials + max(8, spec.trials // 2))}"] if spec.trials else []
    more += [f"budget={math.ceil(1.5 * spec.budget)}"] if spec.budget else []
    more += [f"time_budget={math.ceil(1.5 * spec.time_budget)}m"] if spec.time_budget else []
    return *overrides, *more
