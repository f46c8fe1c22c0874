import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainables import oneshot


@given(st.lists(st.integers(2, 6), min_size=40, max_size=60), st.booleans())
def test_an_episode_pairs_two_different_examples_of_each_of_twenty_classes(sizes, within):
    labels = torch.arange(len(sizes) + 1).repeat_interleave(torch.tensor([*sizes, 1]))
    labels = labels[torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))]
    support, query = oneshot.draw(labels, 10, labels % 2 if within else None)
    assert (labels[support] == labels[query]).all()
    assert (support != query).all()
    assert {len(set(row)) for row in labels[support].tolist()} == {20}
    assert not within or all(len(set(row)) == 1 for row in (labels[support] % 2).tolist())


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_accuracy_is_that_of_a_plain_nearest_neighbour(scale):
    torch.manual_seed(0)
    labels = torch.arange(30).repeat(4)
    embeddings = scale * (torch.randn(30, 8)[labels] + 0.7 * torch.randn(120, 8) + 100)
    episodes = oneshot.draw(labels, 50)
    hits = [
        min(support, key=lambda one: (embeddings[one] - embeddings[query]).double().norm()) == truth
        for support, queries in zip(*(part.tolist() for part in episodes), strict=True)
        for query, truth in zip(queries, support, strict=True)
    ]
    assert oneshot.score(embeddings, episodes, "l2")["accuracy"] == pytest.approx(sum(hits) / len(hits))


def test_collapsed_features_score_chance():
    episodes = oneshot.draw(torch.arange(30).repeat(4), 50)
    assert oneshot.score(torch.zeros(120, 8), episodes, "l2")["accuracy"] == pytest.approx(0.05)
