"""Menus as kitchens write them: each is read rightly, or refused with the way out."""

import logging

import openpyxl
import pytest

from metafood_nb import MetaFoodError, Recognizer, evaluate
from metafood_nb.inputs.labels import class_indices
from metafood_nb.inputs.options import Options
from metafood_nb.inputs.tables import TableChoice
from metafood_nb.recognition.label_list import read_label_list

DISHES = ["Borscht", "Solyanka", "Pelmeni", "Vareniki"]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **choices):
        if isinstance(content, dict):
            book = openpyxl.Workbook()
            book.remove(book.active)
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row.split(","))
            book.save(tmp_path / name)
        else:
            (tmp_path / name).write_text(content.format(*DISHES), encoding="utf-8")
        labels = read_label_list(tmp_path / name, Options(), choice := TableChoice(**choices))
        choice.check_used()
        return labels

    return read


def names(labels):
    return [label.name for label in labels]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Olga's Dinner Menu\n\nFirst:\n* {}\n* {}\n\nSecond：\n(1) {}\n2. {}\n=====\n"),
        ("a.md", "# Olga's\n## First\n- **{}**\n- [x] {}\n**Second**\n+ {}\n+ {}\n"),
        ("a.txt", "--- First ---\n•{}\n• {}\n[Second]\n– {}\n-{}\nTotal: 4"),
        ("a.txt", "1. First:\n{}\n{}\n2. Second:\n{}\n{}"),
        ("a.txt", "**{}**\n**{}**\n**{}**\n**{}**"),
        ("a.csv", "# exported in May\nDish\n{}\n{}\n{}\n{}"),
        ("a.txt", "a) {},\nb) {},\nc) {},\nd) {}"),
        ("a.txt", "{}\n\n{}\n{}\n{}"),
        ("a.txt", "{}\n{}\n\n{}\n{}"),
        ("a.txt", "{}\n\n{}\n\n{}\n\n{}"),
        *(("a.csv", heading + "\n{}\n{}\n{}\n{}") for heading in ("Menu item", "FOOD NAME", "Блюдо", "菜名")),
        ("a.csv", "Food,Price\nFirst:,\n{},5\n{},6\nSecond:,\n{},7\n{},8\nSUBTOTAL,26"),
        ("a.csv", "Dish,Price\n{},\n{},6\n{},\n{},8"),
        ("a.csv", "Class,Dish\n0,{}\n1,{}\n2,{}\n3,{}"),
    ],
)
def test_what_is_plainly_no_dish_is_left_out(read, name, content):
    assert names(read(name, content)) == DISHES


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.txt", "Olga's Place\n- {}\n- {}", 1),
        ("a.txt", "Olga's Place\n\n{}\n{}\n{}", 1),
        ("a.txt", "Olga's Place\n------\n{}\n{}", 1),
        ("a.txt", "Olga's menu\n{}\n{}", 1),
        ("a.txt", "- {}\n- {}\nFrom the oven\n- {}", 3),
        ("a.txt", "In a bowl\n    {}\n    {}", 1),
        ("a.txt", "IN A BOWL\n{}\n{}\nON A PLATE\n{}\n{}", 1),
        ("a.txt", "To begin\n{}\n{}\n\nTo follow\n{}\n{}", 1),
        ("a.txt", "Starters\n{}\n{}\nMains\n{}", 1),
        ("a.txt", "{}\n**{}**\n{}", 2),
        ("a.txt", "{}\n{}\n* ask us about nuts", 3),
        ("a.csv", "Ruokalaji\n{}\n{}", 1),
        ("a.txt", "{}\n{}\n\nDesserts\n{}", 4),
        ("a.csv", "Dish,Price\n\nTo begin,\n{},5\nTo follow,\n{},6", 3),
        ("a.csv", "label;kcal\n{};200\nDUMPLINGS;\n{};300", 3),
        ("a.csv", "Dish,Price\n{},5\n{},6\n,\nService not included,", 5),
    ],
)
def test_what_may_be_a_heading_is_refused_by_its_line(read, name, content, line):
    with pytest.raises(MetaFoodError, match=f"line {line}, .* looks like a title or a heading"):
        read(name, content)


def test_the_heading_label_vouches_for_the_lines_below_it(read):
    assert names(read("a.txt", "label\nStarters\n{}\n{}")) == ["Starters", *DISHES[:2]]
    assert names(read("a.txt", "label\nrice, fried")) == ["rice, fried"]


@pytest.mark.parametrize(
    "listed",
    [
        ["soups", "salads", "desserts", "bread"],
        ["food", "not food"],
        ["Chef's whim", "Borscht", "Pelmeni"],
        ["BORSCHT", "PELMENI", "PLOV"],
        ["BLT", "club sandwich", "kids menu", "#1 combo", "7-layer dip", "3 cup chicken", "🍕"],
        ["beans, baked", "egg, boiled", "rice, white"],
        ["„Lečo“", "Perkeltáš“", "“MAÇÃ”", "Why not both?", "Soup (hot?)"],
    ],
)
def test_dishes_that_only_resemble_something_else(read, listed):
    assert names(read("a.txt", "\n".join(listed))) == listed


@pytest.mark.parametrize("name", ["ph? bo", "b?nh mi", "?? ??", "kuru fasuly??"])
def test_a_question_mark_for_a_letter_is_still_refused(read, name):
    with pytest.raises(MetaFoodError, match="lost its letters"):
        read("a.txt", name)


@pytest.mark.parametrize(
    "content",
    [
        "{}; {}",
        "{} / {}",
        "{} | {}",
        "红烧肉，小笼包",
        "{}, {}\n{}, {}",
        "寿司、天ぷら\nうどん",
        "1,{}\n2,{}",
    ],
)
def test_several_dishes_on_a_line_are_refused(read, content):
    with pytest.raises(MetaFoodError, match="one name on each line"):
        read("a.txt", content)


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("Name,Food\nAnna,{}\nIvan,{}", "food"),
        ("Name,Lunch\nQuentin,{}\nXavier,{}", "Lunch"),
        ("Class,Dish name\nred,{}\nsour,{}", "dish_name"),
        ("label,english\nS-1,{}\nS-2,{}", "English"),
        ("label,name\nBO,{}\nSO,{}", "name"),
        ("label,name\nredone,{}\nsourone,{}", "name"),
        ("Меню на май\nКод;Блюдо\n1;{}\n2;{}", "блюдо"),
        ("कीमत,कामत\n1,{}\n2,{}", "कामत"),
    ],
)
def test_a_column_in_doubt_is_refused_until_it_is_named(read, content, column):
    with pytest.raises(MetaFoodError, match="`label_column=`"):
        read("a.csv", content)
    assert names(read("a.csv", content, label_column=column)) == DISHES[:2]


def test_codes_chosen_as_labels_mean_the_names_beside_them(read):
    labels = read("a.csv", "label,name,price\nS1,{},4\nS2,{},5", label_column="label")
    assert [(label.name, label.description) for label in labels] == [("S1", "Borscht"), ("S2", "Solyanka")]
    assert names(read("a.csv", "label,description,shelf\nS1,red soup,top\nS2,sour soup,low")) == ["S1", "S2"]


@pytest.mark.parametrize(
    "sheets",
    [
        {"Monday": ["Dish", "Plov"], "Friday": ["Dish", *DISHES]},
        {"Rota": ["Name,Shift", "Anna,late"], "Friday": DISHES},
        {"Monday": ["Plov"], "Friday": DISHES},
    ],
)
def test_a_sheet_in_doubt_is_refused_until_it_is_named(read, sheets):
    with pytest.raises(MetaFoodError, match="'Friday'; name one with `sheet=`"):
        read("a.xlsx", sheets)
    assert names(read("a.xlsx", sheets, sheet="friday")) == DISHES


@pytest.mark.parametrize("choice", [{"sheet": "Sunday"}, {"label_column": "Sunday"}])
def test_a_name_that_no_table_has_is_refused(read, choice):
    with pytest.raises(MetaFoodError, match=r"'Sunday', which no table here has; .* has '(Friday|Dish)'"):
        read("a.xlsx", {"Friday": ["Dish,Price", "Plov,4"]}, **choice)


def test_folders_may_keep_the_numbers_of_the_list(read):
    assert class_indices(["2. Solyanka"], names(read("a.txt", "1. {}\n2. {}")), "the folders") == [1]


def test_a_run_says_what_it_read(read, tmp_path, metafood, dish_folders, tiny_backbone, caplog):
    rows = ["No,Gericht", ",Suppen:", "1,borscht", "2,çorba", "3,pesto", "4,Zxqv"]
    read("menu.xlsx", {"Rota": ["Name", "Anna"], "Friday": rows}, sheet="Friday", label_column="Gericht")
    (dish_folders / "examples.csv").write_text("path,label\npesto/0.jpg,pesto")
    options = ["--labels", tmp_path / "menu.xlsx", "--sheet", "Friday", "--label-column", "Gericht"]
    support = ["--support", dish_folders / "examples.csv"]
    code, _, notices = metafood("classify", dish_folders, "--backbone", tiny_backbone, *options, *support)
    line = (
        f"Read 4 labels from {tmp_path / 'menu.xlsx'}, sheet 'Friday', column 'Gericht', "
        "leaving out 'Suppen:'; the lexicon does not know "
    )
    (said,) = (notice for notice in notices.splitlines() if notice.startswith(line))
    assert code == 0 and "'Zxqv'" in said and "borscht" not in said
    with caplog.at_level(logging.INFO):
        evaluate(dish_folders, "zero-shot", backbone=tiny_backbone)
    assert f"Read 3 labels from {dish_folders}; the lexicon " in caplog.text
    with pytest.raises(MetaFoodError, match="`sheet=` names 'Friday'"):
        Recognizer(["pesto"], sheet="Friday", backbone=tiny_backbone).predict(dish_folders)
