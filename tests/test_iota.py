"""IOTA as a whole, on the sample and on degenerate batches."""

import dataclasses
import math

import pytest
import torch
import torch.nn.functional as F

from metafood_nb.encoders.sample import load_sample
from metafood_nb.errors import MetaFoodError, MetaFoodWarning
from metafood_nb.settings import load_settings
from metafood_nb.transport.iota import ABLATIONS, IotaSettings, fit_iota, predict_iota

pytestmark = pytest.mark.filterwarnings("error::metafood_nb.errors.MetaFoodWarning")

SETTINGS = load_settings().read(IotaSettings)
MARGINALS = ["uniform", "empirical"]

_random = torch.Generator().manual_seed(0)
_looks = F.normalize(torch.randn(4, 16, generator=_random))
LABELS = torch.arange(80) % 4
IMAGES = F.normalize(0.5 + _looks[LABELS] + 0.3 * torch.randn(80, 16, generator=_random))
CLASSES = F.normalize(torch.randn(16, generator=_random) + _looks)
SUPPORT = IMAGES[:8], LABELS[:8]
ZERO_SHOT = (30 * IMAGES @ CLASSES.T).log_softmax(1)


def run(images=IMAGES, classes=CLASSES, changes=(), scale=30.0, **options):
    fit = fit_iota(images, classes, scale, dataclasses.replace(SETTINGS, **dict(changes)), **options)
    torch.testing.assert_close(fit.log_probabilities.exp().sum(1), torch.ones(len(images)))
    torch.testing.assert_close(fit.prototypes.norm(dim=1), torch.ones(len(classes)))
    return fit


def top1(scores, labels=LABELS):
    return (scores.argmax(1) == labels).float().mean().item()


@pytest.mark.parametrize("marginal", MARGINALS)
def test_the_fast_solver_labels_the_sample_as_the_slow_one_does(marginal):
    sample = load_sample("clip-b32", "names")
    fast, slow = (
        run(sample.images, sample.classes, {"solver": solver}, sample.logit_scale, marginal=marginal)
        for solver in ("quasi-newton", "projected-gradient")
    )
    assert fast.fitting.passes <= 30 and fast.fitting.loss < slow.fitting.loss + 1e-3
    assert top1(fast.log_probabilities, slow.log_probabilities.argmax(1)) > 0.96
    gain = top1(fast.log_probabilities, sample.labels) - top1(sample.images @ sample.classes.T, sample.labels)
    assert gain > {"uniform": 0.02, "empirical": -0.06}[marginal]


@pytest.mark.parametrize("marginal", MARGINALS)
def test_prototypes_repeat_the_batchs_answers(marginal):
    fit = run(marginal=marginal, support=SUPPORT)
    assert fit.plan.shape == (88, 4)
    torch.testing.assert_close(
        predict_iota(IMAGES, fit.prototypes, fit.scale, fit.offsets), fit.log_probabilities
    )


@pytest.mark.parametrize("marginal", MARGINALS)
def test_the_order_of_photos_and_classes_does_not_matter(marginal):
    flipped = run(IMAGES.flip(0), CLASSES.flip(0), marginal=marginal).log_probabilities.flip(0, 1)
    expected = run(marginal=marginal).log_probabilities
    torch.testing.assert_close(flipped.exp(), expected.exp(), atol=0.02, rtol=0)


def test_inputs_are_left_alone_and_need_no_gradient():
    logits, images = ZERO_SHOT.clone(), IMAGES.clone().requires_grad_()
    assert not run(images, logits=logits, support=SUPPORT).log_probabilities.requires_grad
    assert torch.equal(logits, ZERO_SHOT) and torch.equal(images, IMAGES)


def test_each_row_of_the_ablation_is_a_different_method():
    answers = [
        run(changes=row.changes, support=SUPPORT if row.uses_support else None).log_probabilities
        for row in ABLATIONS.values()
    ]
    assert len(answers) == 6 and torch.pdist(torch.stack(answers).flatten(1)).min() > 0.1


@pytest.mark.parametrize("off", [{"transport": False}, {"marginal_weight": 0}])
def test_without_transport_or_fitting_it_is_zero_shot(off):
    torch.testing.assert_close(run(changes={**off, "adapt": False}).log_probabilities, ZERO_SHOT)


def test_the_double_constraint_meets_the_shares():
    fit = run(changes={"constraint": "double", "threshold": False})
    torch.testing.assert_close(fit.log_probabilities.exp().mean(0), fit.plan.mean(0), atol=1e-3, rtol=0)
    assert fit.fitting.offsets.any()


def test_given_shares_apply_to_the_queries_however_uneven_the_support():
    support = IMAGES[LABELS == 0], LABELS[LABELS == 0]
    fit = run(changes={"marginal_weight": math.inf}, marginal=torch.tensor([2, 1, 1, 0]), support=support)
    assert fit.plan[:80].mean(0).tolist() == pytest.approx([0.5, 0.25, 0.25, 0], abs=0.01)
    assert (fit.plan[80:, 0] == 1).all()


def test_another_classifiers_logits_lead():
    shifted = (LABELS + 1) % 4
    assert top1(run(logits=10 * F.one_hot(shifted).double()).log_probabilities, shifted) > 0.9


def test_unmasked_support_ignores_its_labels():
    fits = [run(changes={"mask": False}, support=(IMAGES[:8], y)) for y in (LABELS[:8], 0 * LABELS[:8])]
    assert torch.equal(fits[0].log_probabilities, fits[1].log_probabilities)


@pytest.mark.parametrize("marginal", MARGINALS)
def test_support_alone_fits_prototypes(marginal):
    shifted = (LABELS + 1) % 4
    fit = run(IMAGES[:0], marginal=marginal, support=(IMAGES, shifted))
    assert fit.log_probabilities.shape == (0, 4)
    assert top1(predict_iota(IMAGES, fit.prototypes, fit.scale, fit.offsets), shifted) > 0.9


def test_support_labels_survive_a_threshold_of_one():
    logits = 200 * torch.eye(4)[[0, 0, 1]] + torch.tensor([0, 0, 0, -1.0])
    support = IMAGES[[1, 2, 2, 2, 3]], torch.tensor([1, 2, 2, 2, 3])
    assert run(IMAGES[[0, 4, 1]], marginal="empirical", logits=logits, support=support).fitting.fitted.all()


def test_support_that_misses_a_class_warns():
    with pytest.warns(MetaFoodWarning, match="no example"):
        fit = run(IMAGES[:0], support=(IMAGES[:3], LABELS[:3]))
    assert torch.equal(fit.prototypes[3], CLASSES[3])


@pytest.mark.parametrize("copies", [1, 5])
@pytest.mark.parametrize("marginal", MARGINALS)
def test_one_photo_gets_the_zero_shot_answer(marginal, copies):
    with pytest.warns(MetaFoodWarning, match="photos that differ"):
        fit = run(IMAGES[[0] * copies], marginal=marginal)
    torch.testing.assert_close(fit.log_probabilities, ZERO_SHOT[[0] * copies])
    assert fit.fitting is None


def test_one_photo_with_support_is_not_balanced():
    with pytest.warns(MetaFoodWarning, match="photos that differ"):
        fit = run(IMAGES[9:10], support=SUPPORT)
    torch.testing.assert_close(fit.plan[0], ZERO_SHOT[9].exp())
    assert fit.fitting.fitted.all()


@pytest.mark.parametrize("marginal", MARGINALS)
def test_one_class_is_certain(marginal):
    assert (run(classes=CLASSES[:1], marginal=marginal).log_probabilities == 0).all()


@pytest.mark.parametrize("rows", [slice(3), LABELS == 0], ids=["fewer than classes", "one dish"])
def test_only_prescribed_shares_warn_of_skew(rows):
    images, logits = IMAGES[rows], 5 * F.one_hot(LABELS)[rows]
    with pytest.warns(MetaFoodWarning, match="balancing forces wrong labels"):
        run(images, logits=logits)
    run(images, logits=logits, marginal="empirical")


@pytest.mark.parametrize("constraint", ["single", "double"])
@pytest.mark.parametrize("marginal", MARGINALS)
def test_duplicates_flat_dimensions_and_a_cold_fit_stay_finite(marginal, constraint):
    images, classes = F.pad(IMAGES[:8].repeat(3, 1), (0, 20)), F.pad(CLASSES[[0, 1, 2, 3, 3]], (0, 20))
    changes = {"constraint": constraint, "temperature": 0.002, "passes": 8, "sinkhorn_iterations": 1000}
    assert run(images, classes, changes, marginal=marginal).log_probabilities.isfinite().all()


def test_an_unconverged_plan_warns():
    with pytest.warns(MetaFoodWarning, match="sinkhorn_iterations"):
        assert not run(changes={"sinkhorn_iterations": 1}).transport.converged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": IMAGES[:0]}, "at least one"),
        ({"classes": CLASSES[:0]}, "at least one"),
        ({"scale": 0.0}, "logit_scale"),
        ({"scale": math.nan}, "logit_scale"),
        ({"marginal": "balanced"}, "marginal must be"),
        ({"marginal": [1, 1, 1, 1]}, "marginal must be"),
        ({"marginal": torch.ones(3)}, "4 weights"),
        ({"marginal": torch.zeros(4)}, "not all zero"),
        ({"marginal": torch.tensor([1, 1, 1, -1])}, "negative"),
        ({"marginal": torch.tensor([1, 1, 1, math.inf])}, "finite"),
        ({"support": (IMAGES[:2], torch.tensor([0, 4]))}, "between 0 and 3"),
        ({"support": (IMAGES[:2], torch.tensor([0, -1]))}, "between 0 and 3"),
        ({"support": (IMAGES[:2], torch.tensor([0, 0.5]))}, "whole numbers"),
        ({"support": (IMAGES[:2], torch.tensor([0]))}, "one for each row"),
        ({"logits": ZERO_SHOT[1:]}, "shape"),
        ({"logits": ZERO_SHOT * math.nan}, "finite"),
        ({"changes": {"temperature": 0}}, "temperature"),
        ({"changes": {"passes": 0}}, "passes"),
        ({"changes": {"marginal_weight": -1}}, "marginal_weight"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(MetaFoodError, match=message):
        run(**arguments)
