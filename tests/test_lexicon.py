import graphlib
import re
from collections import Counter, defaultdict

import pytest

from metafood_nb.errors import MetaFoodError, MetaFoodWarning
from metafood_nb.knowledge.graph import DishGraph
from metafood_nb.knowledge.lexicon import (
    LEXICON_FOLDER,
    LEXICON_HEADER,
    Cuisine,
    dishes_of,
    display_cuisine,
    load_lexicon,
    read_rows,
    resolve_cuisine,
    split_items,
    with_parents,
)
from metafood_nb.knowledge.names import normalise, spelling_key
from metafood_nb.settings import DATA

FILES = sorted(LEXICON_FOLDER.glob("*.psv"))


def test_every_file_has_the_header_and_ten_fields_a_line():
    for path in FILES:
        header, *lines = path.read_text(encoding="utf-8").splitlines()
        assert re.fullmatch("[a-z]+(-[a-z]+)*", path.stem) and header == LEXICON_HEADER, path.name
        assert [line for line in lines if line.count("|") != 9] == [], path.name


def test_the_lexicon_covers_the_world():
    sizes = Counter(dish.cuisines[0] for dish in load_lexicon())
    assert sizes.total() >= 6000 and len(sizes) == len(FILES) >= 120
    assert {stem: size for stem, size in sizes.items() if size < 20} == {}


def test_every_dish_is_named_and_described():
    dishes = load_lexicon()
    assert [
        dish.id for dish in dishes if not (dish.english and normalise(dish.name).isascii() and dish.name)
    ] == []
    assert [dish.id for dish in dishes if not 10 <= len(dish.look.split()) <= 20] == []


def test_ids_are_unique_and_no_look_is_copied_within_a_cuisine():
    for key in [lambda dish: dish.id, lambda dish: (dish.cuisines[0], dish.look)]:
        assert [value for value, count in Counter(map(key, load_lexicon())).items() if count > 1] == []


def test_no_name_belongs_to_two_dishes_of_one_file():
    owners = defaultdict(set)
    for dish in load_lexicon():
        for name in filter(None, (dish.name, dish.native, *dish.aliases)):
            owners[dish.cuisines[0], spelling_key(normalise(name))].add(dish.id)
    assert {name: ids for name, ids in owners.items() if len(ids) > 1} == {}


def test_the_graph_has_no_dangling_id_and_no_cycle():
    by_id = {dish.id: dish for dish in load_lexicon()}
    leaders = {dish.id for dish in load_lexicon() if not dish.same}
    assert {
        target for dish in by_id.values() for target in (*dish.kinds, dish.same) if target
    } - leaders == set()
    assert [dish.id for dish in by_id.values() if dish.same and dish.kinds] == []  # its leader has them
    graphlib.TopologicalSorter({dish.id: dish.kinds for dish in by_id.values()}).prepare()


@pytest.mark.parametrize("links", ["thai/gone|", "|thai/gone"])
def test_a_dangling_link_is_refused_by_its_entry(tmp_path, links):
    (tmp_path / "thai.psv").write_text(f"{LEXICON_HEADER}\nKhao||||rice|white||{links}|3\n", encoding="utf-8")
    with pytest.raises(MetaFoodError, match="thai/khao links to thai/gone"):
        DishGraph(load_lexicon(tmp_path))


def test_every_dish_has_a_fame_and_an_english_name_of_its_own():
    assert {row[-1] for path in FILES for row in read_rows(path)} == set("12345")
    uses = Counter(normalise(dish.known) for dish in load_lexicon() if not dish.same)
    assert [name for name, count in uses.items() if count > 1 or not name.isascii()] == []


def test_the_table_of_cuisines_is_complete_and_unambiguous():
    rows = list(read_rows(DATA / "cuisines.psv"))
    used = {stem for dish in load_lexicon() for stem in dish.cuisines}
    assert used.union(*(split_items(row[3]) for row in rows)) - {row[0] for row in rows} == set()
    for stem, _, names, _ in rows:
        for name in (stem, display_cuisine(stem), *split_items(names)):
            assert resolve_cuisine(name).name == display_cuisine(stem), name


@pytest.mark.parametrize(
    ("text", "name", "stem"),
    [
        ("TURKISH", "Turkish", "turkish"),
        (" türkiye ", "Turkish", "turkish"),
        ("Sri Lanka", "Sri Lankan", "sri-lankan"),
        ("viet nam", "Vietnamese", "vietnamese"),
        ("Persian cuisine", "Iranian", "iranian"),
        ("South-East Asia", "Southeast Asian", "lao"),
        ("central_asian", "Central Asian", "uzbek"),
        ("Chinese", "Chinese", "cantonese"),
        ("India", "Indian", "south-indian"),
        ("Asian", "Asian", "sichuan"),
    ],
)
def test_cuisines_resolve_as_people_name_them(text, name, stem):
    cuisine = resolve_cuisine(text)
    assert cuisine.name == name and stem in cuisine.stems


def test_a_regional_style_is_part_of_its_country_but_not_the_reverse():
    assert set(dishes_of("Sichuan")) < set(dishes_of("China"))
    assert with_parents(("sichuan",)) == {"sichuan", "chinese"} and with_parents(("thai",)) == {"thai"}


def test_a_cuisine_includes_dishes_whose_home_is_elsewhere():
    assert {dish.cuisines[0] for dish in dishes_of("Kyrgyzstan")} > {"kyrgyz"}


def test_an_unknown_cuisine_is_a_hint_but_has_no_dishes():
    assert resolve_cuisine(" Low  Martian") == Cuisine("Low Martian", frozenset())
    with pytest.raises(MetaFoodError, match="did you mean Turkish"):
        dishes_of("Turkishh")
    with pytest.raises(MetaFoodError, match="name a country or a region"):
        dishes_of("")


def test_a_broken_line_is_reported_and_the_rest_is_read(tmp_path):
    lines = [LEXICON_HEADER, "too|few", "", "Möon bun | | a; b; |x|bun|round||||3"]
    (tmp_path / "lunar.psv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    with pytest.warns(MetaFoodWarning, match="line 2"):
        [dish] = load_lexicon(tmp_path)
    assert (dish.id, dish.names, dish.cuisines) == ("lunar/moon-bun", ("Möon bun", "a", "b"), ("lunar", "x"))
