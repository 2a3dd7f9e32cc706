import dataclasses
import itertools

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

from metafood_nb.auto.model import (
    AutoSettings,
    collision_rate,
    evenness,
    fit_auto,
    look_evidence,
    predict_auto,
    summarise_looks,
    temper,
)
from metafood_nb.auto.reference import BLOCK, choose_teachers, nearest_teachers
from metafood_nb.encoders.sample import load_sample
from metafood_nb.errors import MetaFoodError
from metafood_nb.metrics.regimes import REGIMES, draw_batch, draw_support
from metafood_nb.settings import load_settings

SETTINGS = load_settings().read(AutoSettings)
SAMPLE = load_sample("clip-b32")
IMAGES, CLASSES, LABELS = map(torch.as_tensor, (SAMPLE.images, SAMPLE.classes, SAMPLE.labels))
ZERO_SHOT = (IMAGES @ CLASSES.T).argmax(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def fit(images, support=None, classes=CLASSES, settings=SETTINGS):
    return fit_auto(images, classes, SAMPLE.logit_scale, support, settings)


def predict(images, state):
    return predict_auto(images, CLASSES, SAMPLE.logit_scale, state, SETTINGS)


def accuracy(probabilities, rows=slice(None)):
    return (probabilities.argmax(1) == LABELS[rows]).float().mean()


def zero_shot_accuracy(rows=slice(None)):
    return (ZERO_SHOT[rows] == LABELS[rows]).float().mean()


def test_look_evidence_equals_refitting_without_each_photo():
    looks, votes = F.normalize(torch.randn(6, 4)), torch.rand(6, 3).softmax(1)
    expected = torch.empty(6, 3)
    for photo, dish in itertools.product(range(6), range(3)):
        others = [other for other in range(6) if other != photo]
        shares = [votes[other, dish] * looks[other] / (votes[others, dish].sum() + 2) for other in others]
        length = sum(first @ second for first, second in itertools.permutations(shares, 2))
        expected[photo, dish] = looks[photo] @ sum(shares) - length / 2
    torch.testing.assert_close(look_evidence(looks, votes, summarise_looks(looks, votes), 2), expected)


def test_collision_rate_counts_pairs_of_different_photos():
    beliefs = torch.rand(7, 4).softmax(1)
    pairs = [first @ second for first, second in itertools.permutations(beliefs, 2)]
    torch.testing.assert_close(collision_rate(beliefs), torch.tensor([*pairs, 1 / 4]).mean())


def test_evenness_is_the_share_of_the_list_in_use():
    plain = dataclasses.replace(SETTINGS, evenness_power=1)
    for present in (1, 5, 20):
        beliefs = F.one_hot(torch.arange(present).repeat(200), 20).float()
        assert evenness(beliefs, plain).item() == pytest.approx(present / 20, abs=0.01)


def test_looks_are_mahalanobis_cosines():
    teachers = choose_teachers(torch.randn(30, 5) * torch.arange(1, 6), None, 100, 0.0, 6)
    centred = teachers.photos - teachers.photos.mean(0)
    scatter = centred.T @ centred
    products = centred @ torch.linalg.inv(scatter + 6 * scatter.trace() / 30 * torch.eye(5)) @ centred.T
    lengths = products.diag().sqrt()
    torch.testing.assert_close(teachers.looks @ teachers.looks.T, products / lengths.outer(lengths))


def test_twins_and_neighbours_are_found_across_blocks():
    photos = torch.randn(BLOCK + 50, 24)
    teachers = choose_teachers(
        torch.cat([photos, photos + 1e-3 * torch.randn_like(photos)]), None, 5000, 0.02, 6
    )
    assert len(teachers.photos) == len(photos)
    found, _ = nearest_teachers(teachers.looks, teachers, 3, torch.arange(len(photos)))
    torch.testing.assert_close(found, (teachers.looks @ teachers.looks.T).topk(4).values[:, 1:])


@pytest.mark.parametrize("dishes", [2, 30, 7000])
def test_temper_reaches_the_odds_and_keeps_the_ranking(dishes):
    logits, odds = 4 * torch.randn(40, dishes), 6 * torch.rand(40)
    logits[:, 0] = logits.amax(1) + 0.5 + 3 * torch.rand(40)
    odds = odds.clamp(min=0.2)
    probabilities = temper(logits, odds)
    torch.testing.assert_close(probabilities[:, 0], odds.sigmoid(), atol=1e-3, rtol=0)
    assert (probabilities.gather(1, logits.argsort(1)).diff() >= 0).all()


@pytest.mark.parametrize("regime", REGIMES)
def test_every_regime_is_safe_and_no_batch_collapses(regime):
    batches = [
        draw_batch(LABELS, len(CLASSES), regime, seed) for seed in range(1 if regime == "balanced" else 8)
    ]
    gains = torch.stack(
        [accuracy(fit(IMAGES[rows]).probabilities, rows) - zero_shot_accuracy(rows) for rows in batches]
    )
    assert gains.mean() > (-0.02 if regime == "small" else 0)  # 32 photos have little to teach
    assert gains.min() > -0.1


def test_confidence_tracks_accuracy_even_when_the_text_is_poor():
    for text in ("described", "names"):
        probabilities = fit(
            IMAGES, classes=torch.as_tensor(load_sample("clip-b32", text).classes)
        ).probabilities
        assert abs(probabilities.amax(1).mean() - accuracy(probabilities)) < 0.15


def test_one_photo_gets_the_zero_shot_label():
    for row in (ZERO_SHOT != LABELS).nonzero()[:8, 0]:
        assert fit(IMAGES[row].expand(3, -1)).probabilities.argmax(1).tolist() == [ZERO_SHOT[row]] * 3
    assert predict(IMAGES, fit(IMAGES[:1]).state).argmax(1).equal(ZERO_SHOT)


@pytest.mark.parametrize("teachers", [5000, 100])
def test_order_and_copies_change_nothing(teachers):
    settings = dataclasses.replace(SETTINGS, teachers=teachers)
    rows = torch.cat([torch.arange(len(IMAGES)), torch.zeros(700, dtype=torch.long)])
    rows = rows[torch.randperm(len(rows))]
    plain = fit(IMAGES, settings=settings).probabilities
    torch.testing.assert_close(
        fit(IMAGES[rows], settings=settings).probabilities, plain[rows], atol=1e-4, rtol=0
    )
    assert accuracy(plain) > zero_shot_accuracy()


def test_the_order_of_classes_and_of_support_changes_nothing():
    support, queries = draw_support(LABELS, 2, seed=0)
    order = torch.randperm(len(CLASSES))
    plain = fit(IMAGES[queries], (IMAGES[support], LABELS[support])).probabilities
    support = support.flip(0)
    moved = fit(
        IMAGES[queries], (IMAGES[support], order.argsort()[LABELS[support]]), CLASSES[order]
    ).probabilities
    torch.testing.assert_close(moved, plain[:, order], atol=1e-3, rtol=0)


def test_a_saved_state_repeats_its_batch_and_helps_new_photos():
    fitted = fit(IMAGES[::2])
    state = safetensors.torch.load(safetensors.torch.save(fitted.state))
    assert predict(IMAGES[::2], state).equal(fitted.probabilities)
    new = predict(IMAGES[1::2], state)
    assert accuracy(new, slice(1, None, 2)) > zero_shot_accuracy(slice(1, None, 2))
    torch.testing.assert_close(predict(IMAGES[1:2], state), new[:1], atol=1e-4, rtol=0)


def test_support_rescues_useless_text_with_or_without_a_batch():
    classes = F.normalize(CLASSES.mean(0) + 1e-3 * torch.randn_like(CLASSES))
    support, queries = draw_support(LABELS, 8, seed=0)
    examples = IMAGES[support], LABELS[support]
    assert accuracy(fit(IMAGES[queries], examples, classes).probabilities, queries) > 0.8
    alone = fit(IMAGES[:0], examples, classes)
    assert alone.probabilities.shape == (0, len(CLASSES))
    assert (
        accuracy(predict_auto(IMAGES[queries], classes, SAMPLE.logit_scale, alone.state, SETTINGS), queries)
        > 0.7
    )


def test_a_correction_is_never_overridden_and_spares_other_dishes():
    wrong = (LABELS[:1] + 1) % len(CLASSES)
    probabilities = fit(IMAGES, (IMAGES[:1], wrong)).probabilities
    assert probabilities[0, wrong] == 1
    assert accuracy(probabilities) > accuracy(fit(IMAGES).probabilities) - 0.03


def test_thousands_of_absent_dishes_do_no_harm():
    classes = torch.cat([CLASSES, F.normalize(CLASSES.mean(0) + 0.02 * torch.randn(7000, CLASSES.shape[1]))])
    rows = draw_batch(LABELS, len(CLASSES), "long-tail", seed=0)
    probabilities = fit(IMAGES[rows], classes=classes).probabilities
    assert accuracy(probabilities, rows) >= accuracy(IMAGES[rows] @ classes.T, rows)


@pytest.mark.parametrize("photos", [1, 2, 3, 40])
@pytest.mark.parametrize("dishes", [[0], [0, 0], [0, 1, 1]])
def test_degenerate_input_gives_probabilities(photos, dishes):
    for images in (IMAGES[:photos], F.normalize(IMAGES[:1] + 1e-7 * torch.randn(photos, IMAGES.shape[1]))):
        probabilities = fit(images, classes=CLASSES[dishes]).probabilities
        torch.testing.assert_close(probabilities.sum(1), torch.ones(photos))


def test_mistakes_are_named():
    with pytest.raises(MetaFoodError, match="nothing to learn"):
        fit(IMAGES[:0])
    with pytest.raises(MetaFoodError, match="rounds"):
        dataclasses.replace(SETTINGS, rounds=0)
    with pytest.raises(MetaFoodError, match="fit it again"):
        predict(IMAGES, {})
