"""The steps of IOTA against POT, SciPy and autograd."""

import dataclasses
import math

import numpy as np
import ot
import pytest
import scipy.optimize
import scipy.special
import torch
import torch.nn.functional as F

from metafood_nb.errors import MetaFoodError
from metafood_nb.settings import load_settings
from metafood_nb.transport import fitting, inverse, sinkhorn, thresholds

FIT = load_settings().read(fitting.FitSettings)
SEEDS = range(3)


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def solve(logits, marginal, strength, iterations=5000, tolerance=1e-10):
    return sinkhorn.unbalanced_sinkhorn(logits, marginal, strength, iterations, tolerance)


def pot_plan(cost, marginal, smoothing, weight, **options):
    rows = np.full(len(cost), 1 / len(cost))
    with pytest.warns(UserWarning, match="reg_type"):
        plan = ot.unbalanced.sinkhorn_knopp_unbalanced(
            rows, marginal.numpy(), cost.numpy(), smoothing, (np.inf, weight), reg_type="entropy", **options
        )
    return F.normalize(torch.tensor(plan), p=1, eps=0)


def problem(seed, photos=60, classes=4, width=6):
    """Overlapping clusters about a shared direction, with soft targets of uneven weight."""
    looks, labels = noise(seed, classes, width), torch.arange(photos) % classes
    images = F.normalize(3 + looks[labels] + noise(seed + 1, photos, width))
    targets = (4 * F.one_hot(labels) + noise(seed + 2, photos, classes)).softmax(1)
    return images, targets * (torch.arange(photos) % 3)[:, None], F.normalize(noise(seed + 3, classes, width))


def cross_entropy(images, targets, prototypes, offsets=0):
    logits = images @ prototypes.T / FIT.temperature + offsets
    return -(targets * logits.log_softmax(1)).sum() / targets.sum()


@pytest.mark.parametrize("seed", SEEDS)
def test_info_nce_is_half_the_bilevel_loss(seed):
    logits = 5 * noise(seed, 7, 7)
    expected = -sum(np.trace(scipy.special.log_softmax(logits.numpy(), axis)) for axis in (0, 1)) / 14
    assert inverse.info_nce(logits).item() == pytest.approx(expected)
    assert inverse.bilevel_loss(logits).item() == pytest.approx(2 * expected)


def test_row_plan_minimises_the_entropic_cost():
    cost = noise(0, 3, 4).abs()
    best = scipy.optimize.minimize(
        lambda flat: inverse.entropic_cost(torch.tensor(flat).view(3, 4), cost, 0.7).item(),
        np.full(12, 1 / 12),
        bounds=[(1e-9, 1)] * 12,
        constraints={"type": "eq", "fun": lambda flat: flat.reshape(3, 4).sum(1) - 1 / 3},
        tol=1e-12,
    )
    np.testing.assert_allclose(inverse.row_plan(-cost / 0.7).exp().flatten(), best.x, atol=1e-5)


def test_hard_labels_are_the_closest_one_hot_rows():
    plan = noise(0, 20, 5).softmax(1)
    divergences = scipy.special.rel_entr(np.eye(5)[None], plan.numpy()[:, None]).sum(2)
    assert torch.equal(inverse.hard_labels(plan), torch.eye(5).double()[divergences.argmin(1)])
    assert inverse.hard_labels(torch.ones(1, 3)).tolist() == [[1, 0, 0]]


def test_divergence_ignores_masked_entries():
    assert inverse.plan_divergence(torch.eye(2), torch.eye(2).log()) == 0


@pytest.mark.parametrize("weight", [0.005, 0.05, 0.5, math.inf])
@pytest.mark.parametrize("seed", SEEDS)
def test_sinkhorn_reaches_pots_plan(seed, weight):
    cost, marginal = 0.8 + 0.03 * noise(seed, 40, 5), noise(seed + 1, 5).softmax(0)
    transport = solve(-cost / 0.01, marginal, weight / 0.01)
    expected = pot_plan(cost, marginal, 0.01, weight, numItermax=5000, stopThr=1e-13)
    assert transport.converged
    torch.testing.assert_close(transport.log_plan.exp(), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("iterations", [1, 3, 12])
def test_sinkhorn_iterates_are_those_of_equation_9(iterations):
    cost, marginal = 0.05 * noise(0, 30, 4).abs(), noise(1, 4).softmax(0)
    transport = solve(-cost / 0.01, marginal, 50, iterations)
    assert (transport.iterations, transport.converged) == (iterations, False)
    expected = pot_plan(cost, marginal, 0.01, 0.5, numItermax=iterations, stopThr=0)
    torch.testing.assert_close(transport.log_plan.exp(), expected)


def test_masked_sinkhorn_reaches_pots_plan():
    cost, marginal, labels = 0.05 * noise(0, 30, 4).abs(), torch.full((4,), 0.25).double(), [3, 0, 0]
    plan = solve(sinkhorn.mask_support(-cost / 0.01, torch.tensor(labels)), marginal, 50).log_plan.exp()
    cost[-3:] += 1e3 * (1 - torch.eye(4)[labels])
    torch.testing.assert_close(plan, pot_plan(cost, marginal, 0.01, 0.5, stopThr=1e-13), atol=1e-6, rtol=0)
    assert torch.equal(plan[-3:], torch.eye(4).double()[labels])


@pytest.mark.parametrize("strength", [0.1, 50, math.inf])
def test_sinkhorn_survives_a_column_that_underflows(strength):
    logits, marginal = noise(0, 50, 3) - torch.tensor([100, 100, 500]), torch.full((3,), 1 / 3)
    transport = solve(logits.float(), marginal, strength, tolerance=1e-4)
    log_mass = (logits + transport.offsets).log_softmax(1).logsumexp(0) - math.log(50)
    imbalance = log_mass + transport.offsets / strength  # level across the classes at the optimum
    assert transport.converged and transport.log_plan.isfinite().all()
    assert (imbalance[0] - imbalance[1]).abs() < 1e-2
    assert strength < 1 or (imbalance[0] - imbalance[2]).abs() < 1e-2


def test_zero_strength_is_the_masked_softmax():
    logits = sinkhorn.mask_support(noise(0, 5, 3), torch.tensor([1]))
    assert torch.equal(solve(logits, torch.full((3,), 1 / 3), 0).log_plan, logits.log_softmax(1))


def test_a_class_that_no_photo_may_take_is_refused():
    with pytest.raises(MetaFoodError, match="no plan"):
        solve(sinkhorn.mask_support(torch.zeros(2, 2), torch.tensor([0, 0])), torch.full((2,), 0.5), 1)


@pytest.mark.parametrize("strength", [0.3, 5, math.inf])
@pytest.mark.parametrize("seed", SEEDS)
def test_true_shares_bring_the_plan_closer_to_the_truth(seed, strength):
    truth = F.one_hot(torch.arange(40).square() % 7 % 4).double()
    logits = 2 * truth + noise(seed, 40, 3) + noise(seed + 1, 3)
    plan = solve(logits, truth.mean(0), strength).log_plan
    assert inverse.plan_divergence(truth, plan) < inverse.plan_divergence(truth, logits.log_softmax(1))


def test_marginals():
    logits = torch.tensor([[2.0, 1, 0], [2, 0, 1], [0, 2, 1]])
    assert sinkhorn.expected_counts(logits, "counts").tolist() == [2, 1, 0]
    assert sinkhorn.expected_counts(logits, "uniform").tolist() == [1, 1, 1]
    assert sinkhorn.expected_counts(logits, torch.tensor([3e38, 3e38, 0])).tolist() == [1.5, 1.5, 0]
    assert sinkhorn.class_marginal(torch.tensor([2.0, 1, 0])).tolist() == pytest.approx([0.6, 0.3, 0.1])


def test_class_coupling():
    plan = torch.tensor([[1, 0], [0.5, 0.5], [0, 1], [0, 1]])
    assert sinkhorn.class_coupling(plan, torch.tensor([0, 0, 0, 1])).tolist() == [[0.375, 0.375], [0, 0.25]]


@pytest.mark.parametrize("seed", SEEDS)
def test_thresholds_follow_their_equations_entry_by_entry(seed):
    plan = (2 * noise(seed, 40, 4) + torch.arange(4)).softmax(1)
    rows, limits = plan.tolist(), thresholds.class_thresholds(plan)
    mass = [sum(column) for column in zip(*rows, strict=True)]
    assert limits.tolist() == pytest.approx([m / max(mass) * sum(map(max, rows)) / 40 for m in mass])
    hardened = thresholds.harden_confident(plan, limits)
    kept = {
        rule: thresholds.keep_confident(plan, limits, rule) for rule in ("literal", "guarded", "normalised")
    }
    for i, row in enumerate(rows):
        passed = [bool(value > limit) for value, limit in zip(row, limits, strict=True)]
        best = [ok and value == max(row) for ok, value in zip(passed, row, strict=True)]
        assert hardened[i].tolist() == (best if any(best) else row)
        assert (kept["literal"][i].tolist(), kept["guarded"][i].tolist()) == (passed, best)
        assert kept["normalised"][i].tolist() == [ok / max(1, sum(passed)) for ok in passed]


@pytest.mark.parametrize("rule", ["literal", "guarded", "normalised"])
@pytest.mark.parametrize("plan", [torch.eye(3), torch.tensor([[0.5, 0.5]])])
def test_the_plan_stands_when_no_entry_passes(plan, rule):
    assert torch.equal(thresholds.keep_confident(plan, thresholds.class_thresholds(plan), rule), plan)


@pytest.mark.parametrize("block", [12, fitting.BLOCK_ENTRIES])
def test_loss_and_gradient_match_autograd(block, monkeypatch):
    monkeypatch.setattr(fitting, "BLOCK_ENTRIES", block)
    images, targets, text = problem(0)
    point = fitting.PrototypeLoss(images, targets, FIT)(text)
    expected = cross_entropy(images, targets, text.requires_grad_())
    torch.testing.assert_close(point.loss, expected)
    torch.testing.assert_close(point.gradient, torch.autograd.grad(expected, text)[0])


@pytest.mark.parametrize("constraint", ["single", "double"])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_fit_reaches_scipys_minimum(seed, constraint):
    images, targets, text = problem(seed)
    fit = fitting.fit_prototypes(
        images, targets, text, dataclasses.replace(FIT, constraint=constraint, passes=80)
    )

    def objective(flat):
        flat = torch.tensor(flat, requires_grad=True)
        offsets = flat[24:] * (constraint == "double")
        loss = cross_entropy(images, targets, F.normalize(flat[:24].view(4, 6)), offsets)
        return loss.item(), torch.autograd.grad(loss, flat)[0].numpy()

    best = scipy.optimize.minimize(objective, np.r_[text.flatten().numpy(), np.zeros(4)], jac=True, tol=1e-5)
    assert fit.loss == pytest.approx(best.fun, abs=1e-3)
    assert fit.loss == pytest.approx(cross_entropy(images, targets, fit.prototypes, fit.offsets).item())
    torch.testing.assert_close(fit.prototypes.norm(dim=1), torch.ones(4).double())


def test_the_slow_solver_is_the_published_recipe():
    images, targets, text = problem(0)
    prototypes, rate, previous = text, 10, math.inf
    for _ in range(15):
        gradient = torch.func.grad(lambda w: cross_entropy(images, targets, w))(prototypes)
        rate, previous = (rate / 2 if gradient.norm() > previous else rate), gradient.norm()
        prototypes = F.normalize(prototypes - rate * gradient)
    slow = dataclasses.replace(FIT, solver="projected-gradient", gradient_steps=15)
    assert rate < 10
    torch.testing.assert_close(fitting.fit_prototypes(images, targets, text, slow).prototypes, prototypes)


def test_more_passes_never_raise_the_loss():
    fits = [fitting.fit_prototypes(*problem(1), dataclasses.replace(FIT, passes=n)) for n in range(1, 16)]
    assert [fit.passes for fit in fits] == list(range(1, 16))
    assert (np.diff([fit.loss for fit in fits]) <= 0).all() and fits[-1].gradient_norm < fits[0].gradient_norm


@pytest.mark.parametrize("constraint", ["single", "double"])
@pytest.mark.parametrize("solver", ["quasi-newton", "projected-gradient"])
def test_a_class_without_labels_keeps_its_text(solver, constraint):
    images, _, text = (part.float() for part in problem(0))
    settings = dataclasses.replace(FIT, solver=solver, constraint=constraint, gradient_steps=10, passes=10)
    fit = fitting.linear_probe(images, torch.arange(60) % 4 % 3, text, settings)
    assert fit.fitted.tolist() == [True, True, True, False]
    assert torch.equal(fit.prototypes[3], text[3]) and fit.prototypes.isfinite().all()


def test_empty_targets_are_refused():
    images, targets, text = problem(0)
    with pytest.raises(MetaFoodError, match="nothing to fit"):
        fitting.fit_prototypes(images, 0 * targets, text, FIT)
