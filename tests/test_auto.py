import dataclasses
import itertools

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

from metafood_nb.auto.mixture import (
    AutoSettings,
    count_votes,
    evenness,
    mixture_logits,
    prototype_evidence,
    sum_features,
)
from metafood_nb.auto.model import fit_auto, predict_auto
from metafood_nb.auto.reference import BLOCK, choose_reference, find_neighbours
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
    return fit_auto(images, classes, SAMPLE.logit_scale, support, settings)[0]


def learned(images, support=None, classes=CLASSES):
    return fit_auto(images, classes, SAMPLE.logit_scale, support, SETTINGS)[1]


def predict(images, state):
    return predict_auto(images, CLASSES, SAMPLE.logit_scale, state, SETTINGS).probabilities


def accuracy(probabilities, rows=slice(None)):
    return (probabilities.argmax(1) == LABELS[rows]).float().mean()


def zero_shot_accuracy(rows=slice(None)):
    return (ZERO_SHOT[rows] == LABELS[rows]).float().mean()


def test_prototype_evidence_equals_refitting_without_each_photo():
    features, votes = F.normalize(torch.randn(6, 4)), torch.rand(6, 3).softmax(1)
    expected = torch.empty(6, 3)
    for photo, dish in itertools.product(range(6), range(3)):
        others = [other for other in range(6) if other != photo]
        shares = [votes[other, dish] * features[other] / (votes[others, dish].sum() + 2) for other in others]
        length = sum(first @ second for first, second in itertools.permutations(shares, 2))
        expected[photo, dish] = features[photo] @ sum(shares) - length / 2
    torch.testing.assert_close(
        prototype_evidence(features, votes, sum_features(features, votes), 2), expected
    )


def test_a_round_follows_the_books_equations():
    reference = choose_reference(torch.randn(9, 5), None, 100, 0.0, 6)[0]
    around, text, votes = find_neighbours(None, reference, 3), torch.randn(9, 4), torch.randn(9, 4).softmax(1)
    named = text.softmax(1)
    groups = count_votes(reference.features, votes, named, SETTINGS)
    logits = mixture_logits(text, around, groups, SETTINGS, votes, named)
    likeness = prototype_evidence(reference.features, votes, groups.prototypes, SETTINGS.neighbours)
    agreement = (0.5 + (votes * named).sum()) / 10
    for photo, dish in itertools.product(range(9), range(4)):
        others = [other for other in range(9) if other != photo]
        cosines = {other: reference.features[photo] @ reference.features[other] for other in others}
        near = sum(cosines[j].relu() * votes[j, dish] for j in sorted(others, key=cosines.get)[-3:])
        size, logit = votes[others, dish].sum(), text[photo, dish]
        prior = SETTINGS.join_weight * (1 - agreement) / agreement * size / 10
        joined = prior * (1 + SETTINGS.resemble_weight * near) * (SETTINGS.joined_text_weight * logit).exp()
        balance = SETTINGS.prototype_weight * likeness[photo, dish] - SETTINGS.quota_weight * (1 + size).log()
        expected = ((logit.exp() / (1 + size) + joined) / (2 + named[others, dish].sum())).log()
        assert abs(logits[photo, dish] - expected - groups.evenness * balance) < 1e-4


def test_evenness_is_the_share_of_the_list_in_use():
    for present in (1, 5, 20):
        beliefs = F.one_hot(torch.arange(present).repeat(200), 20).float()
        assert evenness(beliefs, 1).item() == pytest.approx(present / 20, abs=0.01)


def test_features_are_mahalanobis_cosines():
    reference = choose_reference(torch.randn(30, 5) * torch.arange(1, 6), None, 100, 0.0, 6)[0]
    centred = reference.photos - reference.photos.mean(0)
    scatter = centred.T @ centred
    products = centred @ torch.linalg.inv(scatter + 6 * scatter.trace() / 30 * torch.eye(5)) @ centred.T
    lengths = products.diag().sqrt()
    torch.testing.assert_close(reference.features @ reference.features.T, products / lengths.outer(lengths))


def test_near_duplicates_and_neighbours_are_found_across_blocks():
    photos = torch.randn(BLOCK + 50, 24)
    images = torch.cat([photos, photos + 1e-3 * torch.randn_like(photos)])
    reference, rows = choose_reference(images, None, 5000, 0.02, 6)
    assert len(rows) == len(photos) and images[rows].equal(reference.photos)
    expected = (reference.features @ reference.features.T).topk(4).values[:, 1:]
    torch.testing.assert_close(find_neighbours(None, reference, 3).weights, expected)


def test_a_lone_photo_beside_its_lookalike_is_not_confidently_renamed():
    scores = SAMPLE.logit_scale * IMAGES @ CLASSES.T
    renamed = []
    for stray in (ZERO_SHOT == LABELS).nonzero()[::12, 0]:
        lookalikes = (scores[stray].topk(2).indices[1] == LABELS).nonzero()[:30, 0]
        answers = fit(IMAGES[torch.cat([stray[None], lookalikes])])
        if answers.probabilities[0].argmax() != LABELS[stray]:
            renamed.append(float(answers.cautious[0]))
    assert 0 < len(renamed) < 14 and max(renamed) < 0.6


def test_dishes_that_the_batch_lacked_are_named_about_as_zero_shot_would():
    seen = LABELS < 3
    later = predict(IMAGES[~seen], learned(IMAGES[seen]))
    assert accuracy(later, ~seen) > zero_shot_accuracy(~seen) - 0.05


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
    assert predict(IMAGES, learned(IMAGES[:1])).argmax(1).equal(ZERO_SHOT)


@pytest.mark.parametrize("limit", [5000, 100])
def test_order_and_copies_change_nothing(limit):
    settings = dataclasses.replace(SETTINGS, reference_photos=limit)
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
    state = safetensors.torch.load(safetensors.torch.save(learned(IMAGES[::2])))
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
        accuracy(
            predict_auto(
                IMAGES[queries], classes, SAMPLE.logit_scale, learned(IMAGES[:0], examples, classes), SETTINGS
            ).probabilities,
            queries,
        )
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
