import dataclasses
import itertools
from collections import Counter

import pytest

from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.labels import Label
from metafood_nb.knowledge.foodkb import FoodKB, KBDish
from metafood_nb.knowledge.variants import (
    REWRITES,
    VariantSettings,
    candidates,
    lexical_variants,
    variant_score,
)
from metafood_nb.settings import load_settings
from metafood_nb.textbank import Suites, TextBank, build_bank, template_bank

BUDGET = load_settings().read(VariantSettings)
SUITES = load_settings().read(Suites)


def test_candidates_are_every_short_composition():
    label, expected = "Çıtır spring-rolls (veg)", set()
    for rewrites in itertools.product([str, *REWRITES.values()], repeat=2):
        expected.add(" ".join(rewrites[1](" ".join(rewrites[0](label).split())).split()))
    assert candidates(label, 2) == expected and candidates(label, 0) == {label}


def test_the_score_is_equation_53():
    weights = VariantSettings(0, 0, overlap_weight=3, edit_weight=5, length_weight=7)
    assert variant_score("egg roll", "egg-rolls", weights) == pytest.approx(3 * (1 / 3) - 5 * 2 - 7 * 1)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_variants_keep_the_label_first_and_the_budget(count):
    names = lexical_variants("Spring-Rolls", dataclasses.replace(BUDGET, max_variants=count))
    assert names[0] == "Spring-Rolls" and len({name.lower() for name in names}) == len(names) == count + 1


def test_only_plain_plurals_are_made_singular():
    singular = REWRITES["singular"]
    assert [singular(name) for name in ["rolls", "sandwiches", "noodles"]] == ["roll", "sandwich", "noodle"]
    assert all(singular(name) == name for name in ["hummus", "couscous", "haggis", "fries", "sea bass"])


@pytest.mark.parametrize("suite", ["minimal", "base", "plate"])
def test_a_bank_is_templates_times_names(suite):
    bank = build_bank([Label("01_Çorba"), Label("gyoza", ("jiaozi",))], suite, cuisine="Thai")
    templates = getattr(SUITES, suite)
    assert bank.prompts == [
        template.format(name) for name in ["Çorba", "gyoza", "jiaozi"] for template in templates
    ]
    assert Counter(bank.class_index) == {0: len(templates), 1: 2 * len(templates)}


@pytest.mark.parametrize(
    ("cuisine", "start"),
    [("turkey", "a Turkish"), ("india", "an Indian"), ("Uganda", "a Ugandan"), ("Mars {}", "a Mars {}")],
)
def test_the_cuisine_hint(cuisine, start):
    assert build_bank([Label("x")], "cuisine", cuisine=cuisine).prompts[0] == f"{start} dish called x"


def test_users_text_stays_text():
    assert template_bank([Label("{0} {cuisine}")], "{x} {} {{}").prompts == [
        "{x} {0} {cuisine} {{0} {cuisine}"
    ]
    assert build_bank([Label("{cuisine}")], "cuisine", cuisine="Thai").prompts[0].endswith("called {cuisine}")


def test_a_description_is_one_more_prompt():
    assert build_bank([Label("bun", description="pale")], "minimal") == TextBank(["bun", "bun, pale"], [0, 0])


def test_no_two_classes_share_a_prompt():
    labels = [
        Label(name) for name in ["pho (beef)", "pho (chicken)", "pizza_300g", "pizza_600g", "rolls", "roll"]
    ]
    generous = load_settings().updated({"variants": {"max_variants": 50}})
    bank = build_bank(labels, "minimal", variants=True, settings=generous)
    assert len(set(bank.prompts)) == len(bank.prompts) > len(labels)


def test_foodkb_aliases_join_only_the_matched_class():
    kb = FoodKB((KBDish("Moon bun", ("lunar roll",)),))
    bank = build_bank([Label("moon_bun"), Label("comet stew")], "minimal", kb=kb)
    assert bank == TextBank(["moon bun", "lunar roll", "comet stew"], [0, 0, 1])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: template_bank([Label("x")], "a photo of {name}"), "has no {}"),
        (lambda: build_bank([], "base"), "no labels"),
        (lambda: build_bank([Label("x")], "bowl"), "unknown prompt suite"),
        (lambda: build_bank([Label("x")], "cuisine", cuisine=" "), "`cuisine=`"),
        (
            lambda: build_bank(
                [Label("x")], "base", settings=load_settings().updated({"suites": {"base": "a"}})
            ),
            "base",
        ),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(MetaFoodError, match=message):
        build()
