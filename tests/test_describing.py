import hashlib

import pytest
import torch
from torch.nn.functional import normalize

from metafood_nb.classes.descriptions import describe_labels
from metafood_nb.classes.dishes import dish_prompts
from metafood_nb.encoders.sample import load_sample, sample_encoder
from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.labels import Label
from metafood_nb.knowledge.graph import load_graph
from metafood_nb.knowledge.lexicon import dishes_of
from metafood_nb.knowledge.relatives import RelativeSettings, find_relatives
from metafood_nb.settings import load_settings

SETTINGS = load_settings()


def hashed(fits=lambda prompt: len(prompt) < 300):
    """A text tower that gives each prompt a direction of its own, and has a context length."""

    def row(prompt):
        seed = int.from_bytes(hashlib.sha256(prompt.encode()).digest()[:4])
        return torch.randn(64, generator=torch.Generator().manual_seed(seed)) * fits(prompt)

    def encode(prompts, *, skip_long=False):
        if not skip_long and not all(map(fits, prompts)):
            raise MetaFoodError("too long")
        return normalize(torch.stack([row(prompt) for prompt in prompts]))

    return encode


def describe(*labels, encode=None, **options):
    labels = [Label(label) if isinstance(label, str) else label for label in labels]
    return describe_labels(labels, encode or hashed(), SETTINGS, **options)


def prompts_of(text, row):
    return [
        prompt
        for prompt, owner in zip(text.banks[0].prompts, text.banks[0].class_index, strict=True)
        if owner == row
    ]


def test_a_class_is_its_weighted_name_plus_its_meaning():
    text = describe("hor mok", "çiğ köfte", Label("house special", ("chef's plate",)), "teapot")
    for row in (0, 1):
        dish = text.matches[row].entry
        if not load_graph().varieties(dish):
            name, known, *meanings = hashed()([wordings[0] for wordings in dish_prompts(dish)])
            expected = text.name_weights[row] * name + (known + sum(meanings)) / 5
            torch.testing.assert_close(text.embeddings[row], normalize(expected, dim=0))
            break
    else:
        pytest.fail("choose a dish without varieties")
    torch.testing.assert_close(text.embeddings[3], normalize(hashed()(prompts_of(text, 3)).sum(0), dim=0))
    assert any("chef's plate" in prompt for prompt in prompts_of(text, 2))


def test_a_general_label_stands_for_the_varieties_that_no_label_claims():
    masala = load_graph().by_id["south-indian/masala-dosa"].look
    assert masala in " ".join(prompts_of(describe("dosa", "idli"), 0))
    assert masala not in " ".join(prompts_of(describe("dosa", "masala dosa"), 0))


def test_familiar_names_outweigh_their_descriptions():
    options = {"encode": None, "settings": SETTINGS, "model": "siglip2-b16"}  # and no text tower is needed
    familiar, local = (
        describe_labels([Label(name) for name in names.split(",")], **options).name_weights[0]
        for names in (
            "pizza,sushi,hamburger,waffles,tiramisu",
            "hor mok,kai palo,foi thong,bua loi,khanom krok",
        )
    )
    assert familiar > 5 > 1 > local


def test_a_users_description_replaces_the_lexicons():
    dish = describe("pad thai").matches[0].entry
    text = describe(Label("pad thai", description="noodles in an egg net"), "som tam")
    said = " ".join(prompts_of(text, 0))
    assert "egg net" in said and dish.look not in said and dish.english not in said
    assert text.matches[0].entry is None and dish in text.grounding.kin


def test_without_the_lexicon_only_the_users_words_are_used():
    text = describe("pad thai", "som tam", Label("larb", description="minced pork"), lexicon=False)
    assert prompts_of(text, 1) == ["som tam", "a photo of som tam, a type of food."]
    assert "a photo of minced pork" in prompts_of(text, 2)
    assert not any(match.entry for match in text.matches)


def test_labels_of_one_dish_stay_apart():
    text = describe("ramen-w-egg", "ramen-wo-egg", "udon", "gyoza")
    assert text.matches[0].entry is text.matches[1].entry is not None
    assert any("without egg" in prompt for prompt in prompts_of(text, 1))
    assert text.embeddings[0] @ text.embeddings[1] < 0.8


def test_a_list_that_is_not_food_gets_no_food_words():
    text = describe("accordion", "crab", "grand_piano", "bicycle")
    assert text.banks[0].prompts == [
        f"a photo of a {name}." for name in ("accordion", "crab", "grand piano", "bicycle")
    ]


def test_the_cuisine_is_given_or_implied():
    assert "a plate of zzz, Martian food" in describe("zzz", cuisine="Martian").banks[0].prompts
    assert (
        "a plate of zzz, Korean food" in describe("bibimbap", "japchae", "tteokbokki", "zzz").banks[0].prompts
    )


def test_an_unreadable_native_spelling_is_dropped_but_a_long_label_is_refused():
    text = describe("pad thai", "som tam", encode=hashed(str.isascii))
    assert all(map(str.isascii, text.banks[0].prompts))
    assert any(
        "Pad thai" in prompt and text.matches[0].entry.look in prompt for prompt in text.banks[0].prompts
    )
    for label in (Label("soup " * 80), Label("soup", description="very " * 80)):
        with pytest.raises(MetaFoodError, match="too long"):
            describe(label)


def test_braces_in_labels_are_text():
    assert any(
        "{cuisine} {0}" in prompt for prompt in describe("x {cuisine} {0}", cuisine="Thai").banks[0].prompts
    )


def test_relatives_share_telling_words_and_are_never_another_labels_dish():
    options = SETTINGS.read(RelativeSettings)
    soup, nothing, empty = find_relatives(
        ["mercimek corbasi zzz", "teapot", "?"], dishes_of("Turkish"), options
    )
    assert soup[0][0].name == "Mercimek çorbası" and 0.5 <= soup[0][1] < 1 and nothing == empty == []
    alone = describe("çorbası zzz yyy mercimek", cuisine="Turkish")
    beside = describe("çorbası zzz yyy mercimek", "mercimek çorbası", cuisine="Turkish")
    assert alone.matches[0].entry is None and soup[0][0] in dict(alone.grounding.relatives[0])
    assert soup[0][0] not in dict(beside.grounding.relatives[0])


def test_a_template_without_a_place_for_the_name_is_refused():
    with pytest.raises(MetaFoodError, match="food_templates"):
        describe_labels(
            [Label("pho")], hashed(), SETTINGS.updated({"describing": {"food_templates": "food"}})
        )


def test_descriptions_rescue_a_backbone_that_lacks_the_names():
    sample = load_sample("clip-b32")

    def accuracy(lexicon):
        text = describe(*sample.class_names, encode=sample_encoder("clip-b32"), lexicon=lexicon)
        return ((sample.images @ text.embeddings.T).argmax(1) == sample.labels).float().mean()

    assert accuracy(True) > accuracy(False) + 0.25
