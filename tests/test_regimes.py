import pytest
import torch

from metafood_nb.errors import MetaFoodError
from metafood_nb.metrics.regimes import REGIMES, draw_batch, draw_support, rare_photos

LABELS = torch.arange(20).repeat(40)


def sizes(regime, labels=LABELS, class_count=20):
    counts = labels[draw_batch(labels, class_count, regime, seed=0)].bincount()
    return sorted(counts[counts > 0].tolist(), reverse=True)


def test_each_regime_has_its_shape():
    assert sizes("balanced") == [40] * 20
    assert sizes("long-tail") == [round(40 * 20 ** (-rank / 19)) for rank in range(20)]
    assert sizes("few-dishes") == [40] * 5
    assert sizes("one-dish") == [30]
    assert sum(sizes("small")) == 32
    assert sizes("stray") == [30, 1]
    assert sizes("rare") == [40] * 4 + [2] * 2
    assert sizes("rare", LABELS % 2) == [400, 2]


def test_a_dish_is_rare_beside_five_times_as_many():
    labels = torch.tensor([0] * 10 + [2] * 3 + [5] * 2 + [6])
    assert labels[rare_photos(labels)].tolist() == [5, 5, 6]


@pytest.mark.parametrize("regime", REGIMES[1:])
def test_the_seed_decides_the_draw(regime):
    first, again, other = (draw_batch(LABELS, 20, regime, seed).tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(first)) == len(first)


@pytest.mark.parametrize("regime", REGIMES)
def test_listed_dishes_without_photos_never_empty_a_batch(regime):
    assert sizes(regime, torch.tensor([7]), class_count=50) == [1]


def test_support_leaves_every_dish_a_query():
    labels = torch.tensor([0] * 10 + [2] * 3 + [5])
    support, queries = draw_support(labels, shots=4, seed=0)
    assert labels[support].tolist() == [0] * 4 + [2] * 2
    assert sorted(support.tolist() + queries.tolist()) == list(range(14))


def test_mistakes_are_named():
    with pytest.raises(MetaFoodError, match="long-tail"):
        draw_batch(LABELS, 20, "longtail", 0)
    with pytest.raises(MetaFoodError, match="no photos"):
        draw_batch(LABELS[:0], 20, "small", 0)
    with pytest.raises(MetaFoodError, match="shots"):
        draw_support(LABELS, -1, 0)
