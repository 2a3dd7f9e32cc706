"""Metrics and intervals against scikit-learn, SciPy and resampling photo by photo."""

import json
import math
from dataclasses import astuple

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import calibration, metrics

from metafood_nb.errors import MetaFoodError, MetaFoodWarning
from metafood_nb.metrics.accuracy import is_correct, knowledge_gap, per_class_accuracy
from metafood_nb.metrics.calibration import reliability_bins
from metafood_nb.metrics.intervals import (
    BootstrapSettings,
    accuracy_interval,
    paired_interval,
    wilson_interval,
)
from metafood_nb.metrics.selective import risk_at_coverage, risk_coverage
from metafood_nb.metrics.summary import summarise
from metafood_nb.settings import load_settings

SETTINGS = load_settings()
PERCENTILE = BootstrapSettings("percentile", 0.95, 20_000)


def answers(seed=0, photos=203):
    rng = np.random.default_rng(seed)
    labels = rng.integers(8, size=photos)
    return torch.tensor(2 * rng.normal(size=(photos, 8)) + 3 * np.eye(8)[labels]).log_softmax(
        1
    ), torch.tensor(labels)


def outcomes(hits, photos):
    return torch.arange(photos) < hits


@pytest.mark.parametrize("seed", range(3))
def test_summary_matches_scikit_learn(seed):
    log_probs, labels = answers(seed)
    probs, truth = log_probs.exp().numpy(), labels.numpy()
    right, confidence = probs.argmax(1) == truth, probs.max(1)
    accuracy, claimed = calibration.calibration_curve(right, confidence, n_bins=15)
    counts = np.histogram(confidence, 15, (0, 1))[0]
    expected = {
        "top1": metrics.accuracy_score(truth, probs.argmax(1)),
        "top5": metrics.top_k_accuracy_score(truth, probs, k=5),
        "nll": metrics.log_loss(truth, probs),
        "brier": metrics.brier_score_loss(truth, probs),
        "ece": np.average(abs(accuracy - claimed), weights=counts[counts > 0]),
        "entropy": stats.entropy(probs, axis=1).mean(),
        "risk80": 1 - right[np.argsort(-confidence)[:163]].mean(),
        "coverage80": 163 / 203,
    }
    found = summarise(log_probs, labels, SETTINGS)
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert not found["top5_trivial"] and found == summarise(log_probs, labels, SETTINGS)
    assert per_class_accuracy(log_probs, labels) == pytest.approx(
        metrics.recall_score(truth, probs.argmax(1), average=None)
    )


def test_ties_rank_in_one_order():
    flat, labels = torch.full((8, 8), 1 / 8).log(), torch.arange(8)
    for k in (1, 5, 9):
        assert is_correct(flat, labels, k).equal(labels < k)


@pytest.mark.parametrize(
    ("probs", "labels", "top1"), [([[1.0]], [0], 1), ([[1.0, 0]], [1], 0), ([[1.0, 0], [0, 1]], [0, 0], 0.5)]
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_degenerate_answers_stay_valid_json(probs, labels, top1, dtype):
    found = summarise(torch.tensor(probs, dtype=dtype).log(), torch.tensor(labels), SETTINGS)
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    assert (found["top1"], found["ece"], found["brier"], found["entropy"]) == (
        top1,
        1 - top1,
        2 - 2 * top1,
        0,
    )
    assert found["top5_trivial"] and found["top5"] == found["coverage80"] == 1


def test_bins_hold_their_lower_edge_and_the_last_holds_one():
    log_probs = torch.tensor([[0.5, 0.5], [1, 0]], dtype=torch.float64).log()
    found = reliability_bins(log_probs, torch.tensor([1, 0]), 4)
    assert [astuple(each) for each in found] == [(0.5, 0.75, 1, 0.5, 0), (0.75, 1, 1, 1, 1)]


def test_classes_without_photos_are_left_out_of_the_gap():
    log_probs, labels = torch.eye(4)[[0, 1, 0, 0]].log(), torch.tensor([0, 1, 1, 2])
    assert per_class_accuracy(log_probs, labels) == [1, 0.5, 0, None]
    assert astuple(knowledge_gap(log_probs, labels, [True, False, False, True])) == (1, 0.25, 0.75)
    assert astuple(knowledge_gap(log_probs, labels, torch.arange(4) == 3)) == (None, 0.5, None)
    with pytest.raises(MetaFoodError, match="match flags"):
        knowledge_gap(log_probs, labels, [True])


def test_risk_curve_matches_thresholding_under_ties():
    log_probs, labels = answers()
    log_probs = log_probs.round(decimals=1)
    curve, confidence = risk_coverage(log_probs, labels), log_probs.amax(1).exp()
    assert len(curve.threshold) == len(confidence.unique()) < len(labels)
    for threshold, coverage, risk in torch.stack(astuple(curve), dim=1).tolist():
        kept = confidence >= threshold - 1e-12
        assert coverage == pytest.approx(kept.double().mean().item())
        assert risk == pytest.approx((log_probs.argmax(1) != labels)[kept].double().mean().item())


def test_exact_coverage_is_the_ceiling_at_every_size():
    for photos in range(1, 120):
        kept, labels = (4 * photos + 4) // 5, (torch.arange(photos) == 0).long()
        found = risk_at_coverage(torch.full((photos, 2), 0.5).log(), labels, 0.8, keep_ties=False)
        assert (found.coverage, found.risk) == (kept / photos, 1 / kept)


@pytest.mark.parametrize("labels", [[0], [0, 2], [0, -1], [0.5, 1]])
def test_bad_labels_are_refused(labels):
    with pytest.raises(MetaFoodError, match="labels"):
        summarise(torch.full((2, 2), 0.5).log(), torch.tensor(labels), SETTINGS)


@pytest.mark.parametrize("log_probs", [torch.empty(0, 2), torch.empty(2, 0), torch.full((2, 2), torch.nan)])
def test_bad_answers_are_refused(log_probs):
    with pytest.raises(MetaFoodError):
        summarise(log_probs, torch.zeros(len(log_probs), dtype=torch.long), SETTINGS)


@pytest.mark.parametrize("method", ["percentile", "bca"])
@pytest.mark.parametrize(("hits", "photos"), [(10, 20), (57, 60), (3, 50)])
def test_intervals_match_scipy(method, hits, photos):
    correct = outcomes(hits, photos)
    found = accuracy_interval(correct, BootstrapSettings(method, 0.95, 40_000))
    expected = stats.bootstrap([correct.double().numpy()], np.mean, n_resamples=40_000, method=method, rng=0)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval))
    assert found.standard_error == pytest.approx(expected.standard_error, rel=0.02)
    assert (found.estimate, found.method) == (hits / photos, method)


def test_studentized_matches_the_exact_binomial_pivot():
    # The pivot rises with the replicate, so its quantiles are those of the binomial.
    ends = stats.binom.ppf([0.975, 0.025], 100, 0.8) / 100
    expected = 0.8 - (ends - 0.8) / np.sqrt(ends * (1 - ends)) * math.sqrt(0.8 * 0.2)
    found = accuracy_interval(outcomes(80, 100), BootstrapSettings("studentized", 0.95, 400_000))
    assert (found.low, found.high) == pytest.approx(expected) and found.method == "studentized"


def test_paired_interval_matches_scipy():
    first, second = outcomes(150, 200), outcomes(135, 200).roll(25)
    found = paired_interval(first, second, PERCENTILE)
    pair = [first.double().numpy(), second.double().numpy()]
    expected = stats.bootstrap(
        pair, lambda a, b, axis: (a - b).mean(axis), paired=True, method="percentile", rng=0
    )
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval), abs=0.006)
    assert found.estimate == 0.075 and found.standard_error == pytest.approx(
        expected.standard_error, rel=0.03
    )


@pytest.mark.parametrize("hits", [0, 7, 30])
def test_wilson_matches_scipy(hits):
    assert wilson_interval(hits, 30, 0.9) == pytest.approx(
        tuple(stats.binomtest(hits, 30).proportion_ci(0.9, "wilson"))
    )


@pytest.mark.parametrize("method", ["percentile", "bca", "studentized"])
@pytest.mark.parametrize("hits", [0, 30])
def test_unanimous_outcomes_do_not_claim_certainty(method, hits):
    correct, settings = outcomes(hits, 30), BootstrapSettings(method, 0.95, 100)
    paired = [paired_interval(correct, other, settings) for other in (correct, ~correct)]
    for found in [accuracy_interval(correct, settings), *paired]:
        assert found.method == "wilson" and found.high - found.low > 0.1
        assert -1 <= found.low <= found.estimate <= found.high <= 1


def test_undefined_corrections_fall_back_and_say_so():
    with pytest.warns(MetaFoodWarning, match="studentized"):
        found = accuracy_interval(outcomes(9, 10), BootstrapSettings("studentized", 0.95, 20_000))
    assert found == accuracy_interval(outcomes(9, 10), PERCENTILE)
    with pytest.warns(MetaFoodWarning, match="bca"):  # two replicates often fall on one side
        found = [
            accuracy_interval(outcomes(50, 100), BootstrapSettings("bca", 0.95, 2), seed)
            for seed in range(20)
        ]
    assert {each.method for each in found} == {"bca", "percentile"}


@pytest.mark.parametrize(
    "call",
    [
        lambda: BootstrapSettings("percentile", 0.95, 1),
        lambda: BootstrapSettings("percentile", 95, 100),
        lambda: accuracy_interval(outcomes(1, 1), BootstrapSettings("bca", 0.95, 100)),
        lambda: accuracy_interval(outcomes(0, 0), PERCENTILE),
        lambda: accuracy_interval(torch.tensor([0.5, 1]), PERCENTILE),
        lambda: accuracy_interval(outcomes(1, 2), PERCENTILE, seed=-1),
        lambda: paired_interval(outcomes(1, 2), outcomes(1, 3), PERCENTILE),
        lambda: risk_at_coverage(*answers(), 0),
    ],
)
def test_undefined_requests_are_refused(call):
    with pytest.raises(MetaFoodError):
        call()
