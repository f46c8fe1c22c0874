"""The points that a spec's `space` holds."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

from orchestrator.spec.schema import Range
from trainables.protocol import Conditions, Params


class Dimension:
    def __init__(self, given: Range | list[Any], integer: bool) -> None:
        self.given = given
        self.integer = integer

    @cached_property
    def size(self) -> int | None:
        """The number of values, or None if it is continuous."""
        given = self.given
        if isinstance(given, list) or given.points or given.low == given.high:
            return len(self._listed)
        if step := given.step or self.integer:
            return math.floor((given.high - given.low) / step + 1e-9) + 1
        return None

    @cached_property
    def _listed(self) -> Sequence[Any]:
        if isinstance(self.given, list):
            return self.given
        points = self.given.points or 2
        return list(dict.fromkeys(self._round(self._along(index / (points - 1))) for index in range(points)))

    def at(self, index: int) -> Any:
        if isinstance(self.given, list) or self.given.points:
            return self._listed[index]
        return self._round(self.given.low + index * (self.given.step or 1))

    def index(self, value: Any) -> int | None:
        """The inverse of `at`."""
        if isinstance(self.given, list) or self.given.points:
            return self._listed.index(value) if value in self._listed else None
        if value is None:
            return None
        index = round((value - self.given.low) / (self.given.step or 1))
        return index if 0 <= index < (self.size or 0) and self.at(index) == value else None

    @property
    def log_integer(self) -> bool:
        return self.integer and isinstance(self.given, Range) and self.given.log and not self.given.points

    def from_unit(self, unit: float) -> Any:
        """The value at a quantile in [0, 1]."""
        if isinstance(self.given, Range) and self.log_integer:
            low, high = self.given.low, self.given.high
            return int(min(high, low * ((high + 1) / low) ** unit))
        return self.at(min(int(unit * self.size), self.size - 1)) if self.size else self._along(unit)

    @property
    def ordered(self) -> bool:
        """Whether neighbouring values are alike."""
        if isinstance(self.given, Range):
            return True
        return all(type(value) in (int, float) for value in self.given) and self.given == sorted(self.given)

    @cached_property
    def ends(self) -> list[Any]:
        """The least and the greatest value of a dimension of numbers."""
        return (
            [min(self.given), max(self.given)]
            if isinstance(self.given, list)
            else [self.from_unit(0), self.from_unit(1)]
        )

    def holds(self, value: Any) -> bool:
        """An included point, or a trial from before the space was narrowed, may lie outside."""
        if isinstance(self.given, list) or self.size:
            return self.index(value) is not None
        return value is not None and self.given.low <= value <= self.given.high

    def to_unit(self, value: Any) -> float | None:
        """The inverse of `from_unit`. A number beyond a range is beyond [0, 1]; a value with no place is None."""
        given = self.given
        if isinstance(given, list):
            return (given.index(value) + 0.5) / len(given) if value in given else None
        if value is None or (given.log and value <= 0):
            return None
        if self.log_integer:
            return math.log(math.sqrt(value * (value + 1)) / given.low) / math.log((given.high + 1) / given.low)
        low, high, value = (math.log(one) if given.log else one for one in (*self.ends, value))
        share = (value - low) / (high - low) if high > low else value - low
        return (share * (self.size - 1) + 0.5) / self.size if self.size and self.size > 1 else share

    def _along(self, share: float) -> float:
        assert isinstance(self.given, Range)
        low, high = self.given.low, self.given.high
        value = low * (high / low) ** share if self.given.log else low + (high - low) * share
        return min(high, max(low, value))

    def _round(self, value: float) -> float:
        return round(value) if self.integer else float(f"{value:.12g}")


class Space:
    """A setting belongs to a point only where its conditions hold."""

    def __init__(self, dimensions: dict[str, Dimension], conditions: Conditions, fixed: Params) -> None:
        """`fixed` has the values that conditions may refer to besides the searched ones."""
        self.conditions, self.fixed = conditions, fixed
        needs = {name: [one for one in conditions.get(name, {}) if one in dimensions] for name in sorted(dimensions)}
        #: The dimensions on which others depend, each after those on which it depends itself.
        self.parents = [
            name for name in TopologicalSorter(needs).static_order() if any(name in found for found in needs.values())
        ]
        self.dimensions = {name: dimensions[name] for name in (*self.parents, *needs)}

    def applies(self, name: str, point: Params) -> bool:
        return holds(self.conditions.get(name, {}), self._constants | point)

    @cached_property
    def _constants(self) -> Params:
        return {name: value for name, value in self.fixed.items() if name not in self.dimensions}

    def point(self, choose: Callable[[str, Dimension], Any]) -> Params:
        point: Params = {}
        for name, dimension in self.dimensions.items():
            if self.applies(name, point):
                point[name] = choose(name, dimension)
        return point

    @cached_property
    def branches(self) -> list[tuple[Params, list[str]]]:
        """Each choice of values for the parents, with the other dimensions that apply under it."""
        choices: list[Params] = [{}]
        for name in self.parents:
            values = [{name: self.dimensions[name].at(index)} for index in range(self.dimensions[name].size or 0)]
            choices = [one | value for one in choices for value in (values if self.applies(name, one) else [{}])]
        others = [name for name in self.dimensions if name not in self.parents]
        return [(choice, [name for name in others if self.applies(name, choice)]) for choice in choices]

    @cached_property
    def _sizes(self) -> list[int]:
        """The number of points of each branch; 0 stands for infinitely many."""
        return [math.prod(self.dimensions[name].size or 0 for name in names) for _, names in self.branches]

    @property
    def size(self) -> int | None:
        return sum(self._sizes) if all(self._sizes) else None

    def at(self, index: int) -> Params:
        """A point of a finite space, by number."""
        for (choice, names), size in zip(self.branches, self._sizes, strict=True):
            if index < size:
                point = dict(choice)
                for name in names:
                    index, place = divmod(index, self.dimensions[name].size or 1)
                    point[name] = self.dimensions[name].at(place)
                return point
            index -= size
        raise IndexError(index)


def holds(condition: dict[str, list[Any]], values: Params) -> bool:
    return all(name in values and values[name] in allowed for name, allowed in condition.items())
