"""The rules are tested on a small lexicon of their own, so that correcting a real entry cannot break them."""

import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metafood_nb.inputs.labels import Label
from metafood_nb.knowledge.lexicon import LEXICON_HEADER, dishes_of, load_lexicon
from metafood_nb.knowledge.matching import ground
from metafood_nb.knowledge.names import normalise
from metafood_nb.knowledge.words import DishWords
from metafood_nb.settings import load_settings
from metafood_nb.textbank import prompt_names

ENGLISH = "muffin tin carrot toast pancake ring"
LEXICON = {
    "turkish": [
        "Mantı||||tiny dumplings with yogurt|small parcels under white sauce",
        "Lahmacun||turkish pizza||thin meat flatbread|",
        "Döner||||spit-roasted meat|",
        "Mercimek çorbası||mercimek||red lentil soup|",
        "Baklava||||layered nut pastry|",
        "Simit||turkish bagel||sesame bread ring|",
    ],
    "greek": ["Baklava||||layered nut pastry||||turkish/baklava", "Horiatiki||mixed salad||village salad|"],
    "uzbek": [
        "Manti|манты|||steamed lamb buns|large pleated",
        "Plov||||pilaf|",
        "Somsa||||pastry|",
        "Norin||||noodles|",
        "Norin soup||norin with chicken broth||soup|",
    ],
    "iraqi": ["Iraqi dolma||||stuffed onions|"],
    "algerian": ["Dolma||||courgettes in sauce|"],
    "korean": [
        "Gimbap|김밥|||seaweed rice rolls|",
        "Bibimbap|비빔밥|||mixed bowl|",
        "Mandu|만두|||dumplings|",
    ],
    "chinese": ["Gongbao jiding|宫保鸡丁|||diced chicken|", "Jiaozi|饺子|||dumplings|", "Baozi|包子|||buns|"],
    "thai": [
        "Pad thai|ผัดไทย|||noodles|",
        "Khao man gai|ข้าวมันไก่|||chicken rice|",
        "Hoy kraeng luak||||cockles|",
    ],
    "vietnamese": [
        "Bánh cam||||sesame balls|",
        "Bánh xèo||||crepe|",
        "Bánh giò||||parcel|",
        "Bánh mì||||roll|",
        "Chuối||||banana|",
    ],
    "indian": [
        "Biryani||mutton biryani||spiced rice|",
        "Idli||||cakes|",
        "Sambar||||stew|",
        "Chicken 65||||bites|",
    ],
    "international": [
        f"{name}||||{name.lower()}|" for name in ["Crab", "Cake", "Muffin", "Pizza", "Pancake", "Taco"]
    ],
}


@pytest.fixture(scope="module")
def match(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lexicon")
    for stem, lines in LEXICON.items():
        rows = [*lines, f"Filler {stem}||||filler|{ENGLISH}"]
        text = "\n".join([LEXICON_HEADER, *(row + "|" * (9 - row.count("|")) for row in rows)])
        (folder / f"{stem}.psv").write_text(text, encoding="utf-8")
    vocabulary = DishWords(tuple(load_lexicon(folder)))
    return lambda *names, **options: ground(names, vocabulary=vocabulary, **options).matches


def ids(matches):
    return [match.entry and match.entry.id for match in matches]


@pytest.mark.parametrize(
    ("label", "dish"),
    [
        ("MERCIMEK CORBASI", "turkish/mercimek-corbasi"),
        ("Doener", "turkish/doner"),
        ("lahmajun", "turkish/lahmacun"),
        ("бибимбап", "korean/bibimbap"),
        ("03_padthai", "thai/pad-thai"),
        ("KaoManGai 60 baht", "thai/khao-man-gai"),
        ("thai pad", "thai/pad-thai"),
        ("bibim-bap", "korean/bibimbap"),
        ("bibimbop", "korean/bibimbap"),
        ("宮保雞丁", "chinese/gongbao-jiding"),
        ("김밥 Gimbap", "korean/gimbap"),
        ("Armenian flatbread (lahmacun)", "turkish/lahmacun"),
        ("tacos", "international/taco"),
        ("07_chicken_65", "indian/chicken-65"),
        ("Uzbek manti", "uzbek/manti"),
        ("mantı", "turkish/manti"),
    ],
)
def test_names_as_people_type_them(match, label, dish):
    [found] = match(label)
    assert (found.query, ids([found]), found.qualifier) == (label, [dish], "") and found.reason


@pytest.mark.parametrize(
    ("label", "dish", "qualifier"),
    [
        ("plov-w-egg", "uzbek/plov", "with egg"),
        ("plov-wo-egg", "uzbek/plov", "without egg"),
        ("plov w/o raisins and quince", "uzbek/plov", "without raisins and quince"),
        ("mutton_biryani", "indian/biryani", "mutton"),
        ("norin-wo-chicken-broth", "uzbek/norin", "without chicken broth"),
        ("somsa-fried", "uzbek/somsa", "fried"),
        ("Somsa (beef)", "uzbek/somsa", "beef"),
        ("chicken biryani", "indian/biryani", "chicken"),
        ("mutton biryani", "indian/biryani", "mutton"),
        ("Ambur biryani", "indian/biryani", "Ambur"),
        ("carrot muffin", "international/muffin", "carrot"),
        ("pizza 2", "international/pizza", "2"),
        ("猪肉饺子", "chinese/jiaozi", "猪肉"),
        ("ผัดไทยกุ้ง", "thai/pad-thai", "กุ้ง"),
        ("Korean lahmacun", "turkish/lahmacun", "Korean"),
    ],
)
def test_extra_words_are_kept_as_a_qualifier(match, label, dish, qualifier):
    [found] = match(label)
    assert (ids([found]), found.qualifier) == ([dish], qualifier)


def test_two_dishes_are_both_kept(match):
    [found] = match("idli-sambar")
    assert (found.entry.name, found.qualifier, found.companion.name) == ("Idli", "sambar", "Sambar")


@pytest.mark.parametrize(
    ("label", "cuisine"),
    [
        ("crab cake", None),
        ("muffin tin", None),
        ("Korean pancake", None),
        ("biryani soup", None),
        ("mercimek köftesi", "Turkish"),
        ("bánh can", "Vietnamese"),
        ("bánh chuối", "Vietnamese"),
        ("bagel", "Turkish"),
        ("mixed salad", "Korean"),
        ("公报机顶", "Chinese"),
        ("ข้าวมันไข่", "Thai"),
        *[(label, None) for label in ["", " ", "?!", "123", "()", "with", "pad thai " * 40]],
    ],
)
def test_no_match_is_better_than_a_wrong_one(match, label, cuisine):
    [found] = match(label, cuisine=cuisine)
    assert found.entry is None and found.score == 0 and found.reason


@pytest.mark.parametrize(
    ("label", "cuisine", "dish"),
    [
        ("kimbap", "Korea", "korean/gimbap"),
        ("mandoo", "Korea", "korean/mandu"),
        ("seaweed rice roll", "Korea", "korean/gimbap"),
        ("hoi kraeng", "Thai", "thai/hoy-kraeng-luak"),
    ],
)
def test_loose_readings_need_the_cuisine(match, label, cuisine, dish):
    assert ids(match(label)) == [None] and ids(match(label, cuisine=cuisine)) == [dish]


def test_the_cuisine_settles_an_ambiguous_name(match):
    [alone] = match("manti")
    assert alone.entry is None and "Turkish" in alone.reason and "Uzbek" in alone.reason
    assert ids(match("manti", "simit", "lahmacun"))[0] == "turkish/manti"
    assert ids(match("manti", "plov", "somsa"))[0] == "uzbek/manti"
    assert ids(match("manti", "plov", "somsa", cuisine="turkey"))[0] == "turkish/manti"
    assert ids(match("manti", "plov", "somsa", cuisine="Martian"))[0] == "uzbek/manti"
    assert ids(match("manti", cuisine="Central Asia")) == ["uzbek/manti"]
    assert ids(match("dolma", cuisine="Iraq")) == ["iraqi/iraqi-dolma"]


def test_one_dish_in_two_files_is_not_ambiguous(match):
    assert match("baklava")[0].entry.name == "Baklava"
    assert ids(match("baklava", cuisine="Greek")) == ["greek/baklava"]


def test_ingredients_are_food_only_among_food(match):
    things = ["piano", "tractor", "giraffe", "violin", "bicycle"]
    assert ids(match("crab", "plov", "simit"))[0] == "international/crab"
    assert ids(match("crab", "lahmacun", *things))[:2] == [None, "turkish/lahmacun"]
    trusting = load_settings().updated({"matching": {"food_share": 0}})
    assert ids(match("crab", *things, settings=trusting))[0] == "international/crab"


def test_order_does_not_matter_and_an_empty_list_is_fine(match):
    names = ["manti", "plov", "somsa-fried", "baklava", "piano"]
    assert match(*names[::-1]) == match(*names)[::-1] and match() == []


PIECES = st.sampled_from(
    ["plov", "with", "w", "&", "(", ")", "/", "-", " ", "Thai", "饺子", "12", "crab", "and"]
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    label=st.lists(PIECES | st.text(max_size=4), max_size=8).map(" ".join),
    cuisine=st.sampled_from([None, "Thai"]),
)
def test_any_text_gets_a_decision(match, label, cuisine):
    [found] = match(label, cuisine=cuisine)
    assert found.query == label and found.reason and (found.score > 0) == (found.entry is not None)


@pytest.mark.parametrize("cuisine", ["Peruvian", "Korean", "Nigerian", "Polish", "Vietnamese"])
def test_shipped_dishes_are_found_as_folder_names(cuisine):
    dishes = random.Random(0).sample(
        [dish for dish in dishes_of(cuisine) if dish.cuisines[0] == cuisine.lower()], 20
    )
    labels = [f"{number:02}_{normalise(dish.name).replace(' ', '_')}" for number, dish in enumerate(dishes)]
    assert [found.entry for found in ground(labels).matches] == dishes


@pytest.mark.parametrize(
    ("label", "cuisine", "expected"),
    [
        ("Fish fry", "Indian", "international/fried-fish"),
        ("Prawn fry", "Indian", "international/fried-shrimp"),
        ("Egg roll", "Indian", None),
        ("Biscuit", "American", None),
        ("Biscuit", "British", "international/cookies"),
        ("fish crackers", None, None),
        ("broccoli rice", None, None),
        ("1000 layer cake", None, "international/thousand-layer-cake"),
        ("3 cup chicken", None, "taiwanese/san-bei-ji"),
        ("spring rolls", None, "international/spring-roll"),
        ("bread sticks", None, "international/breadsticks"),
        ("börekler", None, "turkish/borek"),
        ("arepitas", None, "colombian/arepa"),
        ("kroketjes", "Dutch", "dutch/kroket"),
        ("Chinese fried rice", None, "chinese/chaofan"),
        ("mutton curry", None, "international/lamb-curry"),
        ("prawn curry", None, "international/shrimp-curry"),
        ("mutton curry", "Indian", "indian/mutton-curry"),
        ("chips", "British", "international/french-fries"),
        ("crisps", "British", "international/potato-chips"),
        ("chips", "American", None),
        ("fries", "American", "international/french-fries"),
        ("flapjack", "American", None),
        ("flapjack", "British", "british/flapjack"),
        ("roll", "American", None),
        ("Buffalo wings", "British", "american/buffalo-wings"),
        ("carrot cake", "Singaporean", None),
        ("vegetable soup", "Nigerian", None),
        ("torta", "Brazilian", None),
        ("kofta", "Indian", None),
        ("lumpia", "Indonesian", "international/fried-spring-roll"),
        ("larb", "Thai", "lao/laap"),
        ("elma", "Turkish", "international/apple"),
        ("kunafa", "Egyptian", "egyptian/konafa"),
        ("groundnut soup", "Ghanaian", "ghanaian/nkatenkwan"),
        ("beef patty", "Jamaican", "jamaican/jamaican-patty"),
        ("dau hu sot", "Vietnamese", "vietnamese/dau-hu-sot-ca"),
        ("toast", "French", "international/toast"),
        ("red curry with tofu", None, "thai/gaeng-phed"),
        ("fried dumplings", None, None),
        ("fried dumplings", "Jamaican", "jamaican/fried-dumplings"),
        ("asinan jakarta", "Indonesian", "indonesian/asinan"),
        ("spaghetti meat sauce", None, "italian/spaghetti-bolognese"),
    ],
)
def test_ordinary_names_find_their_dish_or_nothing(label, cuisine, expected):
    [found] = ground([label], cuisine).matches
    assert (found.entry and found.entry.id) == expected


def test_a_general_name_means_the_cuisines_own_dish_unless_another_label_names_that():
    own, general = "colombian/empanadas-colombianas", "international/empanada"
    assert ids(ground(["empanadas", "bandeja paisa", "ajiaco", "changua"]).matches)[0] == own
    assert ids(ground(["empanadas", "Colombian empanadas"], "Colombian").matches) == [general, own]
    assert ids(ground([general], "Colombian").matches) == [general]


def test_part_of_a_name_in_another_script_is_not_one_of_two_dishes():
    [found] = ground(["kari pakora"], "Pakistani").matches
    assert found.companion is None and ids([found]) != ["indian/khari-biscuit"]


def test_a_short_family_name_is_no_dish_among_things():
    things = ["piano", "tractor", "giraffe", "violin", "bicycle", "lamp", "hammer", "kettle", "camera"]
    assert ids(ground(["mole", "jam", "pizza", *things]).matches)[:3] == [None, None, "international/pizza"]


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ("3 cup chicken,7-layer dip,pho", "3 cup chicken,7-layer dip,pho"),
        ("3 cup chicken,7 layer dip", "3 cup chicken,7 layer dip"),
        ("1 pho,2 3 cup chicken,3 laksa", "pho,3 cup chicken,laksa"),
        ("4_pho,17_laksa", "pho,laksa"),
        ("01 pho,5 spice duck,laksa", "pho,5 spice duck,laksa"),
        ("1. 3 cup chicken,2) pho", "3 cup chicken,pho"),
    ],
)
def test_a_leading_number_goes_only_if_the_list_is_numbered(labels, names):
    assert prompt_names([Label(name) for name in labels.split(",")]) == names.split(",")


def test_matching_and_prompts_import_nothing_heavy():
    code = "import sys, metafood_nb.textbank, metafood_nb.knowledge.matching; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "numpy", "pandas", "pooch", "huggingface_hub", "pyarrow"} & set(loaded.split())
