"""Few-shot accuracy by the nearest class mean, over fixed seeded episodes."""

import itertools
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from trainables.errors import DataError
from trainables.runtime import seeds
from trainables.settings import Settings, setting

WAYS = 20
#: The ways of an episode where `ways` is null, if the held-out classes allow.
USUAL_WAYS = 5
MOST_WAYS, MOST_SHOTS = 1000, 100
Distance = Literal["l2", "cosine"]
# The numbers that are gathered for one piece of the episodes.
_PIECE = 2**21
# Up to this many examples, all their inner products take less work than copying them into each episode.
_FEW_EXAMPLES = 512


class Shape(NamedTuple):
    ways: int
    shots: int

    def __str__(self) -> str:
        return f"{self.ways}-way {self.shots}-shot"


@dataclass(frozen=True, kw_only=True)
class OneShotSettings(Settings):
    ways: int | list[int] | None = setting(
        WAYS, "Classes in an episode. Each of a list is reported, and the first is the objective. Null: 5 at most"
    )
    shots: int | list[int] = setting(1, "Examples of each class in an episode; or a list, as for `ways`")
    episodes: int = setting(1000, "Episodes per evaluation, with one query of each class", ge=2, le=100_000)
    distance: Distance = setting("l2", "Distance between embeddings")
    split_seed: int = setting(0, "Seeds the choice of held-out classes", ge=0)

    def __post_init__(self) -> None:
        for name, least, most in (("ways", 2, MOST_WAYS), ("shots", 1, MOST_SHOTS)):
            given = getattr(self, name)
            if given is not None and not (_listed(given) and all(least <= one <= most for one in _listed(given))):
                raise ValueError(f"settings.{name} is a number from {least} to {most}, or a list of them, not {given}")

    def shapes(self, classes: int = USUAL_WAYS) -> list[Shape]:
        """Each kind of episode, the objective's first. `classes` is how many the smaller held-out split has."""
        ways = _listed(self.ways or max(2, min(USUAL_WAYS, classes)))
        return list(itertools.starmap(Shape, itertools.product(ways, _listed(self.shots))))


def _listed(given: int | list[int]) -> list[int]:
    return [given] if isinstance(given, int) else list(dict.fromkeys(given))


def require(sizes: list[int], shapes: list[Shape], split: str, more_classes: str) -> None:
    """Refuse a split whose classes, of these sizes, cannot fill each kind of episode. `more_classes` is a remedy."""
    for shape in shapes:
        if len(sizes) < shape.ways:
            raise DataError(
                f"the {split} split has {len(sizes)} classes, and an episode needs {shape.ways}: "
                f"lower settings.ways, or {more_classes}"
            )
        if (usable := sum(size > shape.shots for size in sizes)) < shape.ways:
            most = sorted(sizes)[-shape.ways] - 1
            raise DataError(
                f"a {shape} episode needs {shape.ways} classes with {shape.shots + 1} images or more, and the {split} "
                f"split has {usable}: " + (f"lower settings.shots to {most}, or add images" if most else "add images")
            )


class Episodes(NamedTuple):
    """Example indices. `query[e, w]` has the class of `support[e, w]`, which is one index or a row of shots."""

    support: Tensor
    query: Tensor


def draw(labels: Tensor, count: int, groups: Tensor | None = None, ways: int = WAYS, shots: int = 1) -> Episodes:
    """Draw episodes. With `groups`, one per example, each episode stays within one group."""
    random = seeds.generator("episodes")
    order = labels.argsort(stable=True)
    sizes = labels.unique(return_counts=True)[1]
    require(sizes.tolist(), [Shape(ways, shots)], "scored", "hold more classes out")
    starts = sizes.cumsum(0) - sizes
    allowed = (sizes > shots).expand(count, -1)
    if groups is not None:
        group_of_class = groups[order[starts]]
        names, members = group_of_class[allowed[0]].unique(return_counts=True)
        large = names[members >= ways]
        allowed = allowed & (group_of_class == large[torch.arange(count) % len(large), None])
    classes = torch.multinomial(allowed.float(), ways, generator=random)
    size = sizes[classes, None]
    first, gap = torch.randint(2**62, (2, count, ways, 1), generator=random)
    places = torch.cat([first % size + 1 + gap % (size - 1), first], -1) % size
    for taken in range(2, shots + 1):
        # The nth free place lies beyond each taken one that has at most n free places before it.
        nth = torch.randint(2**62, size.shape, generator=random) % (size - taken)
        passed = (places.sort().values - torch.arange(taken) <= nth).sum(-1, keepdim=True)
        places = torch.cat([places, nth + passed], -1)
    chosen = order[starts[classes, None] + places]
    return Episodes(chosen[..., 1:].squeeze(-1), chosen[..., 0])


def _scaled(embeddings: Tensor, distance: Distance) -> Tensor:
    return normalize(embeddings, dim=-1) if distance == "cosine" else embeddings


def distances(queries: Tensor, examples: Tensor, labels: Tensor, distance: Distance) -> Tensor:
    """From each query to the mean of each class's examples. Labels count from 0."""
    queries, examples = _scaled(queries.double(), distance), _scaled(examples.double(), distance)
    means = torch.stack([examples[labels == label].mean(0) for label in range(int(labels.max()) + 1)])
    return torch.cdist(queries, _scaled(means, distance))


class _Nearest:
    """Finds the nearest class mean for the queries of episodes. Its work can be mapped over a stack of trials."""

    def __init__(self, embeddings: Tensor, distance: Distance) -> None:
        self.distance, self.products = distance, None
        if len(embeddings) <= _FEW_EXAMPLES:
            self.embeddings = _scaled(embeddings.double(), distance)
            self.products = self.embeddings @ self.embeddings.T
        else:
            self.embeddings = _scaled(embeddings, distance)

    def accuracies(self, episodes: Episodes) -> Tensor:
        query = episodes.query.to(self.embeddings.device)
        support = episodes.support.to(query.device).view(*query.shape, -1)
        count, ways, shots = support.shape
        find = self._by_means if self.products is None else self._by_products
        width = self.embeddings.shape[1] if self.products is None else ways + shots
        step, truth = max(1, _PIECE // (ways * shots * width)), torch.arange(ways, device=query.device)
        nearest = [find(support[at : at + step], query[at : at + step]) for at in range(0, count, step)]
        return (torch.cat(nearest) == truth).double().mean(-1)

    def _by_means(self, support: Tensor, query: Tensor) -> Tensor:
        means = _scaled(self.embeddings[support].mean(-2), self.distance)
        # Centring keeps the matrix product exact enough when features have nearly collapsed.
        centre = means.mean(-2, keepdim=True)
        means, queries = means - centre, self.embeddings[query] - centre
        return (means.square().sum(-1).unsqueeze(-2) - 2 * queries @ means.mT).argmin(-1)

    def _by_products(self, support: Tensor, query: Tensor) -> Tensor:
        assert self.products is not None
        with_means = self.products[query[:, :, None, None], support[:, None]].mean(-1)
        squares = self.products[support[..., None], support[..., None, :]].mean((-2, -1)).unsqueeze(-2)
        if self.distance == "cosine":
            return (with_means / squares.clamp(min=1e-24).sqrt()).argmax(-1)
        return (squares - 2 * with_means).argmin(-1)


def _with_margin(accuracies: Tensor, name: str) -> dict[str, Tensor]:
    return {name: accuracies.mean(), f"{name}_margin": 1.96 * accuracies.std() / len(accuracies) ** 0.5}


def score(embeddings: Tensor, episodes: Episodes, distance: Distance, name: str = "accuracy") -> dict[str, float]:
    """The accuracy, and the half-width of its 95% interval over episodes."""
    found = _with_margin(_Nearest(embeddings, distance).accuracies(episodes), name)
    return {metric: value.item() for metric, value in found.items()}


class Scorer:
    """The episodes of one split, in each shape that is reported."""

    def __init__(
        self, labels: Tensor, settings: OneShotSettings, shapes: list[Shape] | None = None, groups: Tensor | None = None
    ) -> None:
        self.distance, shapes = settings.distance, shapes or settings.shapes()
        self.episodes = {shape: draw(labels.cpu(), settings.episodes, groups, *shape) for shape in shapes}

    def __call__(self, embeddings: Tensor, name: str = "accuracy") -> dict[str, Tensor]:
        """`name` is the first shape's accuracy, and a name such as `accuracy_5way_5shot` that of each other."""
        nearest, metrics = _Nearest(embeddings, self.distance), {}  # type: ignore[var-annotated]
        for (ways, shots), episodes in self.episodes.items():
            metrics |= _with_margin(nearest.accuracies(episodes), f"{name}_{ways}way_{shots}shot" if metrics else name)
        return metrics
