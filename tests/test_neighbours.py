"""Neighbour search against scikit-learn and a full stable sort."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from metafood_nb import _search
from metafood_nb.errors import MetaFoodError, MetaFoodWarning
from metafood_nb.refine import neighbours
from metafood_nb.refine.neighbours import NeighbourSettings, nearest_neighbours
from metafood_nb.settings import load_settings

SEARCH = load_settings().read(NeighbourSettings)


with_faiss = pytest.mark.skipif(sys.platform == "darwin", reason="on macOS the search is always exact")


@pytest.fixture(params=["FAISS", "macOS"])
def engine(request, monkeypatch):
    """Small blocks, where FAISS may load and then with FAISS made unimportable."""
    monkeypatch.setattr(_search, "BLOCK_NUMBERS", 20_000)
    if request.param == "macOS":
        monkeypatch.setattr(neighbours, "sys", type("Mac", (), {"platform": "darwin"}))
        monkeypatch.setitem(sys.modules, "faiss", None)


def clustered(photos, clusters, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(clusters, 24))
    return torch.tensor(centres[np.arange(photos) % clusters] + 0.7 * rng.normal(size=(photos, 24)) + 1)


def recall(found, truth):
    return (found[:, :, None] == truth[:, None]).any(dim=2).float().mean().item()


def test_exact_search_matches_scikit_learn(engine):
    images = clustered(300, 5)
    distances, expected = NearestNeighbors(n_neighbors=7, metric="cosine").fit(images.numpy()).kneighbors()
    similarities, indices = nearest_neighbours(images, 7, SEARCH)
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_allclose(similarities, 1 - distances, atol=1e-5)


@pytest.mark.parametrize("k", [1, 3, 20, 120])
def test_ties_go_to_the_lower_index_and_self_is_excluded(engine, k):
    # Entries of ±1/2 make every cosine exact, so duplicates and ties abound.
    images = torch.tensor(np.random.default_rng(k).choice([-0.5, 0.5], size=(200, 4)))
    expected = (images @ images.T).fill_diagonal_(-9).sort(dim=1, descending=True, stable=True)
    similarities, indices = nearest_neighbours(images, k, SEARCH)
    assert indices.equal(expected.indices[:, :k])
    assert similarities.double().equal(expected.values[:, :k])


@pytest.mark.parametrize("photos", [1, 2, 5])
@pytest.mark.parametrize("limit", [1, 100])
def test_small_batches_get_all_other_photos(engine, photos, limit):
    _, indices = nearest_neighbours(clustered(photos, 2), 20, replace(SEARCH, exact_limit=limit))
    others = [[other for other in range(photos) if other != photo] for photo in range(photos)]
    assert indices.sort(dim=1).values.tolist() == others


@with_faiss
def test_approximate_search_keeps_its_recall_and_its_budget():
    import faiss

    images = clustered(4000, 40)
    _, truth = nearest_neighbours(images, 10)
    faiss.cvar.indexIVF_stats.reset()
    similarities, indices = nearest_neighbours(images, 10, replace(SEARCH, exact_limit=800, cell_size=40))
    assert recall(indices, truth) >= 0.95
    assert 0 < faiss.cvar.indexIVF_stats.ndis <= 4000 * 800
    assert (indices != torch.arange(4000)[:, None]).all()
    np.testing.assert_allclose(
        similarities, torch.cosine_similarity(images[:, None], images[indices], 2), atol=1e-5
    )


@with_faiss
def test_noise_warns_with_its_true_recall():
    noise = torch.tensor(np.random.default_rng(0).normal(size=(1000, 64)))
    with pytest.warns(MetaFoodWarning, match="exact_limit") as caught:
        _, indices = nearest_neighbours(noise, 10, replace(SEARCH, exact_limit=200))
    claimed = int(str(caught[0].message).split("%")[0].split()[-1]) / 100
    assert claimed == pytest.approx(recall(indices, nearest_neighbours(noise, 10, SEARCH)[1]), abs=0.03)


def test_identical_photos_above_the_limit(engine):
    _, indices = nearest_neighbours(torch.ones(300, 4), 2, replace(SEARCH, exact_limit=50))
    assert all(
        len({photo, *others}) == 3 and min(others) >= 0 for photo, others in enumerate(indices.tolist())
    )


def test_bad_input_is_refused():
    for images, k in [(torch.empty(0, 4), 1), (torch.zeros(3, 4), 1), (torch.ones(3, 4), -1)]:
        with pytest.raises(MetaFoodError):
            nearest_neighbours(images, k, SEARCH)
