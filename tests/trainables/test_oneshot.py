import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainables import oneshot
from trainables.errors import DataError


@given(st.lists(st.integers(0, 4), min_size=40, max_size=60), st.integers(2, 20), st.integers(1, 6), st.booleans())
def test_an_episode_has_different_examples_of_each_of_its_different_classes(spare, ways, shots, within):
    sizes = torch.tensor([*spare, -1]) + shots + 1
    labels = torch.arange(len(sizes)).repeat_interleave(sizes)
    labels = labels[torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))]
    support, query = oneshot.draw(labels, 10, labels % 2 if within else None, ways, shots)
    chosen = torch.cat([support.view(10, ways, shots), query[..., None]], -1)
    assert (labels[chosen] == labels[query, None]).all()
    assert {len(set(row)) for row in chosen.flatten(1).tolist()} == {ways * (shots + 1)}
    assert {len(set(row)) for row in labels[query].tolist()} == {ways}
    assert not within or all(len(set(row)) == 1 for row in (labels[query] % 2).tolist())


def test_every_example_is_as_likely_as_any_other_in_each_place():
    support, query = oneshot.draw(torch.arange(2).repeat_interleave(7), 7000, ways=2, shots=4)
    for place in (query, *support.unbind(-1)):
        assert (place.flatten().bincount() - 1000).abs().max() < 120


def test_one_shot_episodes_are_those_on_which_existing_sweeps_were_scored():
    support, query = oneshot.draw(torch.arange(30).repeat(4), 50)
    assert (support[7, :4].tolist(), query[7, :4].tolist()) == ([117, 118, 26, 17], [27, 28, 56, 47])


def plain_accuracy(embeddings, support, query, distance):
    def unit(vector):
        return vector / np.linalg.norm(vector) if distance == "cosine" else vector

    hits = []
    for classes, queries in zip(support, query, strict=True):
        means = [unit(np.mean([unit(embeddings[one]) for one in np.ravel(shots)], 0)) for shots in classes]
        for truth, one in enumerate(queries):
            hits.append(np.argmin([np.linalg.norm(unit(embeddings[one]) - mean) for mean in means]) == truth)
    return np.mean(hits)


@pytest.mark.parametrize("distance", ["l2", "cosine"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 100)])
@pytest.mark.parametrize("per_class", [6, 20], ids=["by products", "by means"])
def test_accuracy_is_that_of_a_plain_nearest_class_mean(distance, scale, offset, per_class):
    torch.manual_seed(0)
    labels = torch.arange(30).repeat(per_class)
    embeddings = scale * (torch.randn(30, 8)[labels] + torch.randn(len(labels), 8) + offset)
    scorer = oneshot.Scorer(labels, oneshot.OneShotSettings(ways=[20, 5], shots=[1, 5], episodes=12, distance=distance))
    found, names = scorer(embeddings), ["accuracy", *(f"accuracy_{n}way_{k}shot" for n, k in ((20, 5), (5, 1), (5, 5)))]
    for name, (support, query) in zip(names, scorer.episodes.values(), strict=True):
        expected = plain_accuracy(embeddings.double().numpy(), support.numpy(), query.numpy(), distance)
        assert 0.1 < found[name].item() == pytest.approx(expected) and expected < 1
    # What `classify` measures is the same rule.
    support, query = scorer.episodes[20, 5]
    known, classes = embeddings[support[0].flatten()], torch.arange(20).repeat_interleave(5)
    nearest = oneshot.distances(embeddings[query[0]], known, classes, distance).argmin(-1)
    expected = plain_accuracy(embeddings.double().numpy(), support[:1].numpy(), query[:1].numpy(), distance)
    assert (nearest == torch.arange(20)).double().mean().item() == pytest.approx(expected)


@pytest.mark.parametrize("distance", ["l2", "cosine"])
@pytest.mark.parametrize("per_class", [4, 20])
def test_collapsed_features_score_chance(distance, per_class):
    episodes = oneshot.draw(torch.arange(30).repeat(per_class), 50)
    assert oneshot.score(torch.zeros(30 * per_class, 8), episodes, distance)["accuracy"] == pytest.approx(0.05)


def test_episodes_that_cannot_be_filled_are_refused():
    with pytest.raises(DataError, match=r"3 classes with 5 images or more.* has 2: lower settings.shots to 2"):
        oneshot.draw(torch.arange(3).repeat_interleave(torch.tensor([9, 3, 5])), 10, ways=3, shots=4)
