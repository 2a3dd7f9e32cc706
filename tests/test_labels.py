import json
import unicodedata

import openpyxl
import pytest

from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.labels import Label, read_labels
from metafood_nb.settings import load_settings

NAMES = ["çiğ köfte", "nan", "NA", "ผัดไทย"]
TABLE = [
    Label("mantı", ("manti", "mantu"), "small, boiled", {"Code": "007"}),
    Label("nan", extra={"Code": ""}),
]


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(tmp_path / name, load_settings())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\n".join(NAMES)),
        ("a.TXT", "\ufeff" + " \r\n\r\n ".join(NAMES) + "\r\n"),
        ("a.txt", "\r".join(NAMES)),
        ("a.txt", "Our menu\nLabel\n" + "\n".join(NAMES)),
        ("a.csv", "\n".join(NAMES)),
        ("a.csv", "\n".join(["```csv", *NAMES, "```"])),
        ("a.csv", "Dish\n" + "\n".join(f'"{name}"' for name in NAMES)),
        ("a.csv", ";;\n".join(NAMES) + ";;\n;;\n"),
        ("a.csv", "Menu, May\n\n LABEL \n" + "\n".join(NAMES)),
        ("a.txt", "Dishes\n" + "\n".join(NAMES)),
        ("a.json", json.dumps(NAMES)),
        ("a.json", json.dumps({"labels": NAMES})),
        ("a.json", json.dumps(dict(enumerate(NAMES)))),
        ("a.jsonl", "\n".join(json.dumps({"Label": name}) for name in NAMES)),
    ],
)
def test_lists_as_people_save_them(tmp_path, name, content):
    assert read(tmp_path, name, content) == [Label(name) for name in NAMES]


@pytest.mark.parametrize(
    "content",
    [
        'label,aliases,description,Code\nmantı,manti;mantu,"small, boiled",007\nnan,,,\n',
        '\ufeffLabel;Aliases;Description;Code\r\nmantı;"manti; mantu";small, boiled;007\r\n;;;\r\nnan\r\n',
        "Menu\t\n\n LABEL \taliases\tdescription\tCode\n mantı \tmanti|mantu\tsmall, boiled\t007\nnan\t\n",
        "sep=;\nlabel;alias;description;Code\nmantı;manti, mantu;small, boiled;007\nnan;;;\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert read(tmp_path, "a.csv", content) == TABLE


def test_a_workbook_with_a_title_and_a_cover_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (
        ["Menu"],
        [],
        ["Label", "Aliases", "Description", "Code"],
        ["mantı", "manti;mantu", "small, boiled", "007"],
        ["nan"],
    ):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read_labels(tmp_path / "a.xlsx", load_settings()) == TABLE


def test_a_line_of_text_keeps_its_comma_and_a_dish_may_be_called_dish(tmp_path):
    assert [label.name for label in read(tmp_path, "a.txt", "rice, fried\ndish\nsoup")] == [
        "rice, fried",
        "dish",
        "soup",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "çiğ köfte".encode("cp1254"), "not UTF-8"),
        ("a.txt", "soup".encode("utf-16"), "not UTF-8"),
        ("a.txt", "soup".encode("utf-16-le"), "garbled"),
        ("a.txt", "köfte".encode().decode("cp1252"), "garbled"),
        ("a.txt", "soup\nmant?", "lost its letters"),
        *(
            ("a.txt", name.encode().decode("cp1252", "ignore"), "garbled")
            for name in ("包子", "борщ", "김치", "منسف")
        ),
        ("a.txt", "\n\n", "0 labels"),
        ("a.txt", "Pad Thai\npad_thai", "repeats"),
        ("a.txt", "köfte\n" + unicodedata.normalize("NFD", "köfte"), "repeats"),
        ("a.txt", "soup, rice, bread", "one name on each line"),
        ("a.txt", "x" * 501, "over 500 characters"),
        ("a.csv", "label,description\n,thin\n", "label 1 is empty"),
        ("a.csv", "label,description\nsoup,thin, hot\n", "more cells"),
        ("a.csv", "1,soup\n2,rice\n", "no `label` column"),
        ("a.csv", "label,Label\na,b\n", "two columns"),
        ("a.json", "[", "cannot read"),
        ("a.xlsx", "text", "cannot read"),
    ],
)
def test_faulty_lists_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(MetaFoodError, match=message):
        read(tmp_path, name, content)


def test_accents_and_quotes_are_not_taken_for_garbling(tmp_path):
    names = ["PÃO DE QUEIJO", "«\xa0café\xa0»", "“tiramisù”", "bánh mì", "Äpfel", "ÑOQUIS"]
    assert [label.name for label in read(tmp_path, "a.txt", "\n".join(names))] == names


def test_a_numbered_class_map_and_a_sheet_of_notes(tmp_path):
    assert [label.name for label in read(tmp_path, "a.csv", "label,name\n0,pizza\n1,plov")] == [
        "pizza",
        "plov",
    ]
    book = openpyxl.Workbook()
    for name in NAMES:
        book.active.append([name])
    book.create_sheet("Notes").append(["ok"])
    book.save(tmp_path / "a.xlsx")
    assert [label.name for label in read_labels(tmp_path / "a.xlsx", load_settings())] == NAMES


def test_too_many_labels():
    with pytest.raises(MetaFoodError, match="50,000"):
        read_labels(map(str, range(50_001)), load_settings())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[nope]\na = 1", "unknown settings section"),
        ("[limits]\nmax_lables = 1", "unknown setting"),
        ("a = 1", "cannot read"),
        ("[limits]\nmax_labels = many", "not valid"),
    ],
)
def test_faulty_settings_name_the_cause(tmp_path, content, message):
    (tmp_path / "mine.ini").write_text(content)
    with pytest.raises(MetaFoodError, match=message):
        read_labels(["soup"], load_settings(tmp_path / "mine.ini"))
