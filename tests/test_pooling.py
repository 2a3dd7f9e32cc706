"""Scoring, pooling and ensembles against dense float64 formulas."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from metafood_nb.ensembles import EnsembleSettings, ensemble
from metafood_nb.errors import MetaFoodError
from metafood_nb.pooling import (
    PoolingSettings,
    mean_class_embeddings,
    pool_scores,
    pooling_bytes,
    prompt_weights,
)
from metafood_nb.scoring import best_guess, cosine_logits, entropy, log_probabilities

RULES = ["lse", "normalised-lse", "mean", "max"]
LSE = PoolingSettings("lse", 1.0, 4, 3)


def bank(seed=0):
    """Photos, and a shuffled bank with uneven classes. No row has unit length."""
    rng = np.random.default_rng(seed)
    owners = rng.permutation(np.repeat(np.arange(4), [1, 2, 5, 3]))
    return torch.tensor(rng.normal(size=(9, 6))), torch.tensor(rng.normal(size=(11, 6))), torch.tensor(owners)


def dense_pool(logits, owners, rule, sharpness):
    def pool(own):
        if rule in ("mean", "max"):
            return own.mean(1) if rule == "mean" else own.amax(1)
        total = (sharpness * own).exp().sum(1)
        return (total if rule == "lse" else total / own.shape[1]).log() / sharpness

    return torch.stack([pool(logits[:, owners == c]) for c in range(4)], dim=1)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 99), st.sampled_from(RULES), st.floats(0.05, 5), st.integers(1, 10), st.integers(1, 12))
def test_any_blocks_give_the_dense_result(seed, rule, sharpness, photo_block, prompt_block):
    images, prompts, owners = bank(seed)
    expected = dense_pool(100 * F.normalize(images) @ F.normalize(prompts).T, owners, rule, sharpness)
    found = pool_scores(
        images, prompts, owners, 4, 100, PoolingSettings(rule, sharpness, photo_block, prompt_block)
    )
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize("rule", RULES)
def test_prompt_weights_are_the_gradient(rule):
    images, prompts, owners = bank()
    logits = (5 * F.normalize(images) @ F.normalize(prompts).T).requires_grad_()
    dense_pool(logits, owners, rule, 0.7).sum().backward()
    found = prompt_weights(images, prompts, owners, 4, 5, replace(LSE, rule=rule, sharpness=0.7))
    np.testing.assert_allclose(found, logits.grad, atol=1e-5)


def test_limits_of_sharpness():
    def pooled(rule, sharpness):
        return pool_scores(*bank(), 4, 100, replace(LSE, rule=rule, sharpness=sharpness))

    assert pooled("normalised-lse", 0).equal(pooled("mean", 1))
    assert pooled("lse", 1e9).allclose(pooled("max", 1))
    with pytest.raises(MetaFoodError, match="sharpness"):
        pooled("lse", 0)


def test_half_precision_photos_meet_float32_prompts():
    images, prompts, owners = bank()
    found = pool_scores(images.half(), prompts.float(), owners, 4, 100, LSE)
    assert found.dtype == torch.float32
    assert found.allclose(pool_scores(images, prompts, owners, 4, 100, LSE), atol=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": torch.empty(0, 6)}, "empty"),
        ({"prompts": torch.empty(0, 6)}, "empty"),
        ({"images": torch.zeros(2, 6)}, "zero or not finite"),
        ({"images": torch.full((2, 6), torch.nan)}, "zero or not finite"),
        ({"images": torch.ones(2, 5)}, "dimensions"),
        ({"class_count": 0}, "number of classes"),
        ({"class_count": 3}, "between 0 and 2"),
        ({"class_count": 5}, "class 4 has no prompt"),
        ({"logit_scale": 0}, "logit scale"),
    ],
)
def test_bad_banks_are_refused(change, message):
    good = dict(
        zip(["images", "prompts", "class_index"], bank(), strict=True), class_count=4, logit_scale=100
    )
    with pytest.raises(MetaFoodError, match=message):
        pool_scores(**good | change, settings=LSE)


def test_class_means_weigh_directions_not_lengths():
    prompts, owners = torch.tensor([[10.0, 0], [0, -1], [0, 2]]), torch.tensor([0, 1, 0])
    found = mean_class_embeddings(prompts, owners, 2, torch.tensor([3.0, 1, 4]))
    np.testing.assert_allclose(found, [[0.6, 0.8], [0, -1]], atol=1e-6)
    np.testing.assert_allclose(mean_class_embeddings(prompts, owners, 2)[0], [0.5**0.5] * 2, atol=1e-6)
    for weights in ([1.0, 0, 1], [1.0, -1, 1], [1.0]):
        with pytest.raises(MetaFoodError):
            mean_class_embeddings(prompts, owners, 2, torch.tensor(weights))


def test_memory_estimate_counts_the_tensors():
    tensors = [torch.empty(shape, dtype=torch.float16) for shape in [(9, 6), (11, 6), (4, 3), (9, 5)]]
    assert pooling_bytes(9, 11, 5, 6, LSE, torch.float16) == sum(each.nbytes for each in tensors)


def test_scoring_handles_ties_and_excluded_classes():
    log_probs = log_probabilities(torch.tensor([[-torch.inf, 500, 500]]))
    guess, confidence = best_guess(log_probs)
    assert (guess.item(), confidence.item(), entropy(log_probs).item()) == pytest.approx((1, 0.5, np.log(2)))
    assert cosine_logits(torch.tensor([[3.0, 4]]), torch.tensor([[2.0, 0]]), 10).item() == pytest.approx(6)
    for row in ([0, torch.nan], [0, torch.inf], [-torch.inf] * 2, []):
        with pytest.raises(MetaFoodError):
            log_probabilities(torch.tensor([row]))


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("rule", ["mean", "log-mean-exp", "entropy-weighted", "max-confidence"])
def test_ensembles_follow_their_equations(rule, normalise):
    scores = 3 * np.random.default_rng(0).normal(size=(3, 8, 5))
    found = ensemble(torch.tensor(scores), EnsembleSettings(rule, 2.0, normalise))
    for photo, suites in enumerate(scores.transpose(1, 0, 2)):
        probs = special.softmax(suites, axis=1)
        logits, weights = np.log(probs) if normalise else suites, np.exp(2 * (probs * np.log(probs)).sum(1))
        expected = {
            "mean": logits.mean(0),
            "log-mean-exp": np.log(np.exp(logits).mean(0)),
            "entropy-weighted": np.average(logits, axis=0, weights=weights),
            "max-confidence": logits[probs.max(1).argmax()],
        }
        np.testing.assert_allclose(found[photo], expected[rule], atol=1e-9)


@pytest.mark.parametrize("scores", [torch.empty(0, 2, 2), torch.ones(2, 2), torch.full((1, 2, 2), torch.nan)])
def test_bad_ensembles_are_refused(scores):
    with pytest.raises(MetaFoodError, match="ensemble"):
        ensemble(scores, EnsembleSettings("mean", 1, True))
