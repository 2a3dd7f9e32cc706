"""A study from start to finish: correct, keep, count and export. The backbone is tiny and random."""

import csv
import io
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from metafood_nb import MetaFoodError, Recognizer, summary
from metafood_nb.encoders.files import read_embeddings

TINTS = {"borscht": "yellow", "çorba": "green", "pesto": "red"}  # not what this backbone guesses
MENU = "label,code,kcal\nborscht,007,60\nçorba,012,90\npesto,A3,400\n"


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def read(path):
    return rows_of(Path(path).read_text(encoding="utf-8-sig"))


def correct(path, corrections, to=None, **columns):
    frame = pd.read_csv(path, dtype=str, keep_default_na=False).assign(**columns)
    for photo, cell in corrections.items():
        [row] = frame.index[frame["path"].str.endswith(photo)]
        frame.loc[row, "correct_label"] = cell
    frame.to_csv(to or path, index=False)


@pytest.fixture
def add_days(tmp_path, monkeypatch, make_picture):
    """Each day, two participants photograph three dishes. Every phone numbers its photos alike."""
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    Path("menu.csv").write_text(MENU, encoding="utf-8")

    def add(days, root="diary"):
        for day in days:
            for person in (1, 2):
                (folder := Path(f"{root}/P{person}/day{day:02}")).mkdir(parents=True)
                for meal, tint in enumerate(TINTS.values()):
                    make_picture(100 * day + 10 * person + meal, tint=tint).save(folder / f"IMG_{meal}.jpg")

    return add


@pytest.fixture
def classify(metafood, tiny_backbone, tmp_path):
    def run(*arguments, code=0):
        menu = [] if "--labels" in arguments else ["--labels", next(tmp_path.rglob("menu.csv"))]
        result = metafood("classify", *arguments, *menu, "--backbone", tiny_backbone, "--unknown-above", 1)
        assert result[0] == code, result[2]
        return rows_of(result[1]), result[2]

    return run


@pytest.fixture
def first_day(add_days, classify):
    add_days([1])
    classify("diary", "--out", "answers.csv")


def test_a_two_week_diary(add_days, classify, metafood, make_picture):
    add_days(range(1, 8))
    make_picture(tint="blue").save("diary/P1/day03/IMG_2.jpg")  # a dish that the menu lacks
    classify("diary", "--out", "week1.csv", "--out", "week1.xlsx", "--out", "week1.html")
    assert Path("week1.html").stat().st_size

    # The researcher corrects the workbook, and Excel makes a number of one code.
    book = openpyxl.load_workbook("week1.xlsx")
    sheet = book["answers"]
    header = [cell.value for cell in sheet[1]]
    typed = [7, "012", "a3", "Borscht", "corba", "PESTO", "none", "Not food", "künefe"]
    meant = [*TINTS, *TINTS, None, None, "künefe"]
    for row, cell in enumerate(typed, 2):
        sheet.cell(row, header.index("correct_label") + 1, cell)
    for row, cell in enumerate(["grams", 1234567.25, "half,\nthe rest later"], 1):
        sheet.cell(row, len(header) + 1, cell)
    book.save("week1.xlsx")
    before = list(openpyxl.load_workbook("week1.xlsx")["answers"].values)

    add_days(range(8, 15))
    classify("diary", "--keep", "week1.xlsx", "--out", "week2.xlsx", "--out", "week2.csv")
    book = openpyxl.load_workbook("week2.xlsx")
    after, as_text = list(book["answers"].values), header.index("correct_label")
    before[1] = (*before[1][:as_text], "7", *before[1][as_text + 1 :])
    assert after[:43] == before
    rows = read("week2.csv")
    assert [row["grams"] for row in rows[:3]] == ["1234567.25", "half,\nthe rest later", ""]
    assert sorted(row["path"] for row in rows) == sorted(map(str, Path("diary").glob("*/*/*")))

    # Six corrections have taught a random backbone the dishes.
    def right(rows):
        return np.mean([row["label"] == list(TINTS)[int(row["path"][-5])] for row in rows])

    assert right(rows[42:]) > 0.8 > right(rows[:42])

    expected = Counter()
    for number, row in enumerate(rows):
        answer = (row["status"], row["label"] if row["status"] == "ok" else "")
        if number < len(meant):
            answer = ("ok", meant[number]) if meant[number] else (["unknown", "not food"][number - 6], "")
        expected[row["path"].split("/")[1], *answer] += 1
    for table in ("week2.xlsx", "week2.csv"):
        counts = rows_of(metafood("summary", table, "--depth", 1, "--labels", "menu.csv")[1])
        assert {
            (row["folder"], row["status"], row["label"]): int(row["photos"]) for row in counts
        } == expected
        assert {row["code"] for row in counts if row["label"] == "borscht"} == {"007"}
    in_book = pd.read_excel("week2.xlsx", sheet_name=None)
    assert in_book["counts"]["photos"].sum() == in_book["wide"].iloc[:, 1:].to_numpy().sum() == 84
    assert in_book["wide"]["künefe"].sum() == sum(n for key, n in expected.items() if key[2] == "künefe")

    # With nothing new, the table is its own next version.
    earlier = Path("week2.csv").read_bytes()
    classify("diary", "--keep", "week2.csv", "--out", "week2.csv", "--overwrite")
    assert Path("week2.csv").read_bytes() == earlier


def test_a_rerun_shows_every_kind_of_correction_and_can_go_round_again(first_day, classify):
    typed = {"P1/day01/IMG_0.jpg": "7", "P1/day01/IMG_1.jpg": "none", "P1/day01/IMG_2.jpg": "not food"}
    correct("answers.csv", typed | {"P2/day01/IMG_0.jpg": "new: pasto", "P2/day01/IMG_1.jpg": "yes"})
    confirmed = read("answers.csv")[4]["label"]
    _, notices = classify("diary", "--support", "answers.csv", "--out", "second.csv")
    assert "Added to the list: pasto" in notices
    second = read("second.csv")
    assert [(row["label"], row["status"], row["correct_label"]) for row in second[:5]] == [
        ("borscht", "ok", "borscht"),
        ("", "unknown", "none"),
        ("", "unknown", "not food"),
        ("pasto", "ok", "pasto"),
        (confirmed, "ok", confirmed),
    ]
    assert [row["code"] for row in second[:4]] == ["007", "", "", ""]
    assert classify("diary", "--support", "second.csv")[0] == second


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("pseto", "write 'pesto'"),
        ("B99", "no dish's code"),
        ("13", "no dish's code"),
        ("?", "names no dish"),
        ("wrong", "names no dish"),
        ("#N/A", "names no dish"),
        ("not fod", "write 'not food'"),
        ("pesto; borscht", "several dishes"),
    ],
)
def test_a_bad_cell_is_named_by_its_row(cell, message, first_day, classify, metafood):
    correct("answers.csv", {"P2/day01/IMG_0.jpg": cell})
    Path("answers.csv").write_text(
        "Week 1\n\n" + Path("answers.csv").read_text(encoding="utf-8"), encoding="utf-8"
    )
    for errors in (
        classify("diary", "--support", "answers.csv", code=2)[1],
        classify("diary", "--keep", "answers.csv", code=2)[1],
        metafood("summary", "answers.csv")[2],
    ):
        assert "answers.csv, row 7: " in errors and message in errors and errors.count("\n") == 1


@pytest.mark.parametrize("checksums", [True, False])  # release 0.1 wrote none
@pytest.mark.parametrize("change", ["working folder", "study moved", "study copied", "table downloaded"])
def test_rows_find_their_photos(change, checksums, first_day, add_days, classify, monkeypatch, tmp_path):
    correct("answers.csv", {"P2/day01/IMG_1.jpg": "pesto"})
    if not checksums:
        pd.read_csv("answers.csv", dtype=str).drop(columns="checksum").to_csv("answers.csv", index=False)
    add_days([2])
    study = tmp_path / "study"
    table, earlier = study / "answers.csv", read("answers.csv")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    if change == "table downloaded":
        table = shutil.move(table, "corrections.csv")
    elif change != "working folder":
        study = (shutil.move if change == "study moved" else shutil.copytree)(study, tmp_path / "2027")
        table = study / "answers.csv"
    rows, _ = classify(study / "diary", "--support", table)
    assert [row["path"] for row in rows if row["correct_label"]] == [f"{study}/diary/P2/day01/IMG_1.jpg"]
    for photos in ([study / "diary"], sorted(study.glob("diary/*/day02"))):
        rows, notices = classify(*photos, "--keep", table)
        assert [{name: row[name] for name in earlier[0]} for row in rows[:6]] == earlier
        assert [row["path"] for row in rows[6:]] == [
            f"diary/P{p}/day02/IMG_{n}.jpg" for p in "12" for n in "012"
        ]
        assert "teach nothing" not in notices


def test_a_renamed_folder_is_not_answered_twice(first_day, add_days, classify):
    correct("answers.csv", {"P2/day01/IMG_1.jpg": "pesto"})
    shutil.move("diary", "archive")
    Path("archive/P2/day01/IMG_1.jpg").rename("archive/P2/day01/lunch.jpg")
    add_days([2], "archive")
    assert len(classify("archive", "--keep", "answers.csv")[0]) == 12
    rows, _ = classify("archive", "--support", "answers.csv")
    assert [row["path"] for row in rows if row["correct_label"]] == ["archive/P2/day01/lunch.jpg"]


def test_a_new_photo_under_an_old_name_is_new(first_day, classify, make_picture):
    correct("answers.csv", {"P1/day01/IMG_0.jpg": "pesto"})
    make_picture(5).save("diary/P1/day01/IMG_0.jpg")
    rows, notices = classify("diary", "--keep", "answers.csv")
    assert [(row["path"], row["correct_label"]) for row in rows[6:]] == [("diary/P1/day01/IMG_0.jpg", "")]
    assert "IMG_0.jpg of row 2" in notices
    assert "of row 2" in classify("diary", "--support", "answers.csv", code=2)[1]


def test_embedding_files_of_two_weeks_with_the_same_names(add_days, metafood, tiny_backbone):
    for week in (1, 2):
        add_days([week], "new")
        for person in (1, 2):
            shutil.move(f"new/P{person}/day0{week}", f"week{week}/P{person}")
        metafood("embed", f"week{week}", "--backbone", tiny_backbone, "--out", f"week{week}.parquet")
        shutil.rmtree(f"week{week}")
    dishes = Recognizer("menu.csv", unknown_above=1)
    first = dishes.predict("week1.parquet").to_frame().assign(correct_label=[*TINTS, "none", "", ""])
    for photos in (["week2.parquet"], ["week1.parquet", "week2.parquet"]):
        both = dishes.predict(photos, keep=first).to_frame()
        pd.testing.assert_frame_equal(both[:6], first)
        assert both["path"][6:].tolist() == read_embeddings("week2.parquet").paths
    assert both["label"][6:].tolist() == [*TINTS] * 2


def test_pictures_in_memory_are_told_apart_by_content(add_days, tiny_backbone, make_picture):
    dishes = Recognizer(list(TINTS), backbone=tiny_backbone, method="zero-shot")
    first = dishes.predict([make_picture(1), make_picture(2)])
    assert len(dishes.predict([make_picture(3), make_picture(1)], keep=first)) == 3


def test_a_workbook_with_more_in_it_is_not_replaced(first_day, classify):
    classify("diary", "--out", "answers.xlsx")
    again = ("diary", "--keep", "answers.xlsx", "--out", "answers.xlsx", "--overwrite")
    classify(*again)
    book = openpyxl.load_workbook("answers.xlsx")
    book.create_sheet("notes")
    book.save("answers.xlsx")
    assert "of your own" in classify(*again, code=2)[1]


def test_text_stays_text_in_a_workbook(add_days, classify, make_picture):
    Path("odd.csv").write_text("label,code\n=1+1,007\n", encoding="utf-8")
    make_picture().save("=cmd\x1b.jpg")
    classify("=cmd\x1b.jpg", "--labels", "odd.csv", "--out", "a.xlsx")
    book = openpyxl.load_workbook("a.xlsx")
    row = dict(zip(*book["answers"].values, strict=True))
    assert [row[name] for name in ("path", "label", "code", "confidence")] == [
        "=cmd\\x1b.jpg",
        "=1+1",
        "007",
        1,
    ]
    assert all(cell.data_type != "f" for sheet in book for cells in sheet for cell in cells)
    assert len(classify("=cmd\x1b.jpg", "--labels", "odd.csv", "--keep", "a.xlsx")[0]) == 1


def test_summary_with_out_writes_the_counts_too(first_day, classify):
    printed, _ = classify("diary", "--summary", "--out", "a.csv", "--out", "a.jsonl")
    assert read("a.summary.csv") == printed and sum(int(row["photos"]) for row in printed) == 6
    lines = Path("a.jsonl").read_text(encoding="utf-8").splitlines()
    assert [json.loads(line)["path"] for line in lines] == [row["path"] for row in read("a.csv")]


def test_saving_from_examples_alone_and_a_failed_save(
    metafood, dish_folders, tiny_backbone, add_days, monkeypatch
):
    model = ("--backbone", tiny_backbone)
    assert metafood("classify", "--support", dish_folders, "--save", "canteen", *model)[:2] == (0, "")
    assert Recognizer.load("canteen").predict(dish_folders / "pesto").to_frame()["label"].eq("pesto").all()
    run = ("classify", dish_folders, "--labels", "menu.csv", *model, "--save", "next")
    code, _, errors = metafood(*run, "--unknown-above", 0, "--out", "a.csv")
    assert (code, len(read("a.csv"))) == (2, 12) and "nothing to learn" in errors

    def full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr("metafood_nb.recognition.recognizer.write_saved", full)
    assert (metafood(*run, "--unknown-above", 1, "--out", "b.csv")[0], len(read("b.csv"))) == (2, 12)


PATHS = [f"d/week{week}/P{person}/{n}.jpg" for week in (1, 2) for person in (1, 2) for n in range(person)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"d/week1/P1": 1, "d/week1/P2": 2, "d/week2/P1": 1, "d/week2/P2": 2}),
        ({"depth": 0}, {"all": 6}),
        ({"depth": 1}, {"week1": 3, "week2": 3}),
        ({"depth": 9}, {"week1/P1": 1, "week1/P2": 2, "week2/P1": 1, "week2/P2": 2}),
        ({"level": 2}, {"P1": 2, "P2": 4}),
        ({"level": -1}, {"P1": 2, "P2": 4}),
        ({"by": "site"}, {"north": 5, "south": 1}),
    ],
)
@pytest.mark.parametrize("slash", "/\\")
def test_counts_at_any_level(options, expected, slash):
    paths = [path.replace("/", slash) for path in PATHS]
    table = pd.DataFrame({"path": paths, "label": "soup", "status": "ok", "Site": ["north"] * 5 + ["south"]})
    counts = summary(table, **options)
    assert dict(zip(counts.iloc[:, 0], counts["photos"], strict=True)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [({"level": 3}, "no level"), ({"by": "x"}, "no column"), ({"depth": 1, "level": 1}, "one of")],
)
def test_counts_refuse_a_group_that_is_not_there(options, message):
    with pytest.raises(MetaFoodError, match=message):
        summary(pd.DataFrame({"path": PATHS, "label": "soup", "status": "ok"}), **options)


def test_a_table_that_was_rearranged_and_retyped_counts_the_same():
    table = pd.DataFrame(
        {"path": PATHS, "label": ["soup"] * 4 + ["rice"] * 2, "status": "ok", "checksum": ""}
    )
    table = table.assign(
        code=["01"] * 4 + ["02"] * 2, correct_label=["2"] + [""] * 5, note=[""] * 5 + ["cold"]
    )
    expected = [["all", "ok", "rice", "02", 3], ["all", "ok", "soup", "01", 3]]
    assert summary(table, depth=0).to_numpy().tolist() == expected
    table.loc[1, ["label", "status"]] = ["SOUP ", "OK"]
    assert summary(table.iloc[::-1, ::-1].rename(columns=str.title), depth=0).to_numpy().tolist() == expected


def test_without_a_list_a_correction_may_be_any_name_of_any_dish():
    from metafood_nb.knowledge.graph import dish_columns, load_graph

    shown, other = (load_graph().by_id[name] for name in ("thai/pad-thai", "turkish/cig-kofte"))
    cells = ["", "ผัดไทย", "thai/pad-thai", "Çiğ köfte", "cig kofte", "grandma's stew"]
    table = pd.DataFrame({"path": PATHS, "label": shown.known, "status": "ok", **dish_columns(shown)})
    counts = summary(table.assign(correct_label=cells), depth=0)
    assert {row.label: (row.dish_id, row.photos) for row in counts.itertuples()} == {
        shown.known: (shown.id, 3),
        other.known: (other.id, 2),
        "grandma's stew": ("", 1),
    }


def test_a_corrected_table_is_a_dataset(first_day, metafood, tiny_backbone):
    cells = {
        "P1/day01/IMG_0.jpg": "new: borscht",
        "P1/day01/IMG_1.jpg": "none",
        "P2/day01/IMG_0.jpg": "borscht",
    }
    correct("answers.csv", cells | {"P2/day01/IMG_2.jpg": "Pesto"})
    result = json.loads(metafood("evaluate", "answers.csv", "--backbone", tiny_backbone, "--json")[1])
    assert (result["photos"], result["classes"]) == (3, 2)


def test_a_sheet_and_a_column_of_ones_own_can_be_named(tmp_path, metafood):
    table = pd.DataFrame({"path": PATHS, "label": "soup", "status": "ok", "Checked as": ["rice"] + [""] * 5})
    with pd.ExcelWriter(book := tmp_path / "weeks.xlsx") as sheets:
        table[1:].to_excel(sheets, sheet_name="draft", index=False)
        table.to_excel(sheets, sheet_name="final", index=False)
    assert "--sheet" in metafood("summary", book)[2]
    out = metafood("summary", book, "--sheet", "final", "--label-column", "checked as", "--depth", 0)[1]
    assert [(row["label"], row["photos"]) for row in rows_of(out)] == [("rice", "1"), ("soup", "5")]


def test_with_boxes_dishes_are_counted_removed_and_added():
    rows = [
        ("a.jpg", "rice", "ok", "", 0.1),
        ("a.jpg", "rice", "ok", "", 0.5),
        ("a.jpg", "soup", "ok", "none", 0.3),
        ("a.jpg", "", "", "salad", None),
        ("b.jpg", "rice", "ok", "not food", 0.1),
        ("b.jpg", "soup", "unsure", "not food", 0.1),
        ("c.jpg", "soup", "unsure", "", 0.1),
    ]
    table = pd.DataFrame(rows, columns=["path", "label", "status", "correct_label", "x0"]).assign(
        y0=0, x1=1, y1=1
    )
    assert summary(table)[["status", "label", "dishes", "photos"]].to_numpy().tolist() == [
        ["ok", "rice", 2, 1],
        ["ok", "salad", 1, 1],
        ["unsure", "", 1, 1],
        ["not food", "", 1, 1],
    ]
