import math

import pytest
import torch
from torch.nn.functional import normalize

from metafood_nb.auto.unknown import unknown_odds
from metafood_nb.classes.background import Background, UnknownSettings, load_background
from metafood_nb.classes.classes import Classes
from metafood_nb.classes.descriptions import describe_labels
from metafood_nb.classes.dishes import dish_directions, embed_things, not_food_prompts
from metafood_nb.classes.vocabulary import load_vocabulary
from metafood_nb.encoders.sample import load_sample, sample_encoder
from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.labels import Label
from metafood_nb.knowledge.lexicon import load_lexicon
from metafood_nb.settings import load_settings

SETTINGS, DEFAULT = load_settings(), "siglip2-b16"
THRESHOLD = SETTINGS.read(UnknownSettings).threshold


def unknown_scores(*arguments):
    return unknown_odds(*arguments)[0].sigmoid()


def never(prompts, *, skip_long=False):
    raise AssertionError(f"{len(prompts)} prompts are not shipped")


def random_rows(seen):
    generator = torch.Generator().manual_seed(0)

    def encode(prompts, *, skip_long=False):
        seen.update(prompts)
        return normalize(torch.randn(len(prompts), 768, generator=generator))

    return encode


def shipped(prompts):
    return embed_things(DEFAULT, never)[[not_food_prompts().index(prompt) for prompt in prompts]]


def rejected(images, names, encode=None, **options):
    text = describe_labels([Label(name) for name in names], encode or sample_encoder(), SETTINGS, **options)
    scores = unknown_scores(
        images,
        text.embeddings,
        load_background(DEFAULT, never, SETTINGS, text),
        load_sample().logit_scale,
        SETTINGS,
    )
    return (scores > THRESHOLD).float()


def test_the_score_is_bayes_rule():
    generator = torch.Generator().manual_seed(0)
    images, classes, rows = (normalize(torch.randn(count, 8, generator=generator)) for count in (1030, 2, 4))
    priors, listed = [0.0, -2.0, 1.0, 0.5], [False, False, True, False]
    scores = unknown_scores(
        images,
        classes,
        Background(rows, torch.tensor(priors), torch.tensor(listed), torch.arange(4) > 0),
        5.0,
        SETTINGS,
    )
    for photo in (0, 1029):
        mass = [math.exp(5 * images[photo] @ row + prior) for row, prior in zip(rows, priors, strict=True)]
        total = sum(mass) + sum(math.exp(5 * images[photo] @ row) for row in classes)
        assert scores[photo] == pytest.approx((sum(mass) - mass[2]) / total, abs=1e-5)


def test_listed_dishes_pass_and_unlisted_ones_do_not():
    sample = load_sample()
    assert rejected(sample.images, sample.class_names).mean() < 0.04
    assert rejected(sample.images, sample.class_names, lexicon=False).mean() < 0.04
    unknown, is_menemen = (
        rejected(sample.images, ["Menemen"]),
        sample.labels == sample.class_names.index("Menemen"),
    )
    assert unknown[is_menemen].mean() < 0.1 and unknown[~is_menemen].mean() > 0.7


def test_with_no_list_only_other_things_are_unknown():
    sample, classes = load_sample(), load_vocabulary(DEFAULT, never, SETTINGS).embeddings
    background = load_background(DEFAULT, never, SETTINGS, Classes(classes))
    assert (
        unknown_scores(sample.images, classes, background, sample.logit_scale, SETTINGS) > THRESHOLD
    ).float().mean() < 0.02
    assert (
        unknown_scores(shipped(["a photo of a bicycle."]), classes, background, sample.logit_scale, SETTINGS)
        > THRESHOLD
    )


@pytest.mark.parametrize(("label", "variety"), [("dosa", "Masala dosa"), ("soup", "Mercimek çorbası")])
def test_a_variety_is_not_held_against_its_label(label, variety):
    row = dish_directions([dish for dish in load_lexicon() if dish.name == variety], DEFAULT, never)[0]

    def is_rival(label):
        background = load_background(
            DEFAULT, never, SETTINGS, describe_labels([Label(label)], random_rows(set()), SETTINGS)
        )
        return (background.embeddings[~background.listed] @ row).max() > 0.9999

    assert is_rival("bibimbap") and not is_rival(label)


def test_a_list_that_is_not_food_keeps_its_own_things():
    def encode(prompts, *, skip_long=False):
        return shipped(prompts)

    images = encode(["a photo of a dog.", "a photo of a bicycle.", "a photo of a temple."])
    assert rejected(images, ["dog", "bicycle"], encode).tolist() == [0, 0, 1]


@pytest.mark.parametrize("lexicon", [True, False])
def test_another_backbone_keeps_to_its_budget(lexicon):
    seen = set()
    labels = [Label(dish.name) for dish in load_lexicon() if dish.cuisines[0] == "korean"][:30]
    text = describe_labels(labels, random_rows(seen), SETTINGS, lexicon=lexicon)
    before = len(seen)
    load_background("clip-b32", random_rows(seen), SETTINGS, text)
    assert len(not_food_prompts()) + 200 < len(seen) - before <= 500


def test_a_threshold_outside_zero_to_one_is_refused():
    with pytest.raises(MetaFoodError, match="threshold"):
        load_background(
            DEFAULT, never, SETTINGS.updated({"unknown": {"threshold": 50}}), Classes(torch.eye(2))
        )
