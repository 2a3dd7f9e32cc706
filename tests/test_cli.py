"""The commands, on a tiny random backbone: files in and out, not accuracy."""

import csv
import errno
import io
import json
import os
import shutil
import subprocess
import sys

import datasets
import pandas as pd
import pytest
from PIL import Image

from metafood_nb import MetaFoodError, Recognizer
from metafood_nb.views.tables import write_table

DISHES = ["borscht", "çorba", "pesto"]


@pytest.fixture
def classify(metafood, dish_folders, tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dishes.txt").write_text("\n".join(DISHES), encoding="utf-8")

    def run(*arguments, photos="dishes"):
        usual = {"--labels": "dishes.txt", "--backbone": tiny_backbone}
        defaults = [word for pair in usual.items() if pair[0] not in arguments for word in pair]
        return metafood("classify", photos, *defaults, *arguments)

    return run


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_a_row_for_every_photo_and_a_reason_for_the_unreadable(classify, dish_folders):
    (dish_folders / "cut.jpg").write_bytes((dish_folders / "pesto/0.jpg").read_bytes()[:700])
    shutil.copy(dish_folders / "pesto/0.jpg", os.fsdecode(bytes(dish_folders) + b"/latin\xe9.jpg"))
    code, out, errors = classify()
    rows = {row["path"]: row for row in rows_of(out)}
    assert (code, len(rows)) == (0, 14)
    assert list(rows["dishes/cut.jpg"])[:5] == ["path", "label", "confidence", "status", "label_2"]
    cut = rows.pop("dishes/cut.jpg")
    assert (cut["label"], cut["confidence"], cut["status"]) == ("", "", "unreadable")
    assert "truncated" in cut["reason"].lower()
    assert {row["label"] for row in rows.values()} <= set(DISHES)
    assert "1 unreadable" in errors


def test_only_unreadable_photos_still_give_their_rows(classify, tmp_path):
    (tmp_path / "empty.jpg").touch()
    assert [row["status"] for row in rows_of(classify(photos="empty.jpg")[1])] == ["unreadable"]


def test_every_format_holds_the_same_rows_and_csv_is_safe_in_excel(classify, dish_folders, tmp_path):
    (tmp_path / "dishes.txt").write_text(
        "label;Food code;Status\n=ผัดไทย;007;new\n-soup;@8;old", encoding="utf-8"
    )
    shutil.copy(dish_folders / "pesto/0.jpg", tmp_path / "=1+1.jpg")
    for name in ("a.csv", "a.jsonl", "a.parquet"):
        assert classify("--out", name, photos="=1+1.jpg")[0] == 0
    [exact] = pd.read_parquet("a.parquet").to_dict("records")
    assert json.loads((tmp_path / "a.jsonl").read_text(encoding="utf-8")) == exact
    assert (exact["label"], exact["Food code"], exact["label_Status"]) in [
        ("=ผัดไทย", "007", "new"),
        ("-soup", "@8", "old"),
    ]
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbfpath,")
    [guarded] = rows_of((tmp_path / "a.csv").read_text(encoding="utf-8-sig"))
    assert (guarded["path"], guarded["label"]) == ("'=1+1.jpg", f"'{exact['label']}")
    (tmp_path / "fix.csv").write_text("path,correct_label\n'=1+1.jpg,'-soup")
    assert rows_of(classify("--support", "fix.csv", photos="=1+1.jpg")[1])[0]["correct_label"] == "'-soup"


def test_the_summary_counts_by_folder(classify):
    rows = rows_of(classify("--summary", "--unknown-above", "1", "--unsure-below", "1")[1])
    assert [(row["status"], row["label"], row["photos"]) for row in rows] == [("unsure", "", "4")] * 3


def test_examples_teach_and_a_saved_recognizer_serves_one_photo(
    classify, metafood, dish_folders, make_picture
):
    shutil.copytree(dish_folders, "examples")
    make_picture(99, tint="green").save("new.jpg")
    code, out, _ = classify("--support", "examples", "--save", "canteen")
    assert code == 0
    assert all(row["path"].split("/")[1] == row["label"] == row["correct_label"] for row in rows_of(out))
    assert rows_of(metafood("classify", "new.jpg", "--load", "canteen")[1])[0]["label"] == "pesto"
    assert metafood("classify", "new.jpg", "--load", "canteen", "--cuisine", "thai")[0] == 2


def test_examples_and_corrections_work_together(classify, dish_folders, tmp_path):
    shutil.copytree(dish_folders / "pesto", "examples/pesto")
    (tmp_path / "fix.csv").write_text("path,correct_label\ndishes/pesto/0.jpg,borscht")
    rows = rows_of(classify("--support", "examples", "--support", "fix.csv", photos="dishes/pesto")[1])
    assert [row["label"] for row in rows] == ["borscht", "pesto", "pesto", "pesto"]


def test_embeddings_kept_among_the_photos_do_not_replace_them(
    classify, metafood, tiny_backbone, make_picture
):
    assert metafood("embed", "dishes", "--backbone", tiny_backbone, "--out", "dishes/e.parquet")[0] == 0
    make_picture().save("dishes/pesto/new.jpg")
    assert len(rows_of(classify()[1])) == 13
    assert (
        json.loads(metafood("evaluate", "dishes", "--backbone", tiny_backbone, "--json")[1])["photos"] == 13
    )


def test_every_kind_of_input_gives_the_same_answers(
    classify, metafood, dish_folders, tiny_backbone, make_backbone
):
    dishes, files = (
        Recognizer(DISHES, backbone=tiny_backbone, method="zero-shot"),
        sorted(dish_folders.glob("*/*")),
    )
    assert metafood("embed", dish_folders, "--backbone", tiny_backbone, "--out", "photos.parquet")[0] == 0
    dataset = datasets.Dataset.from_dict({"picture": list(map(str, files))}).cast_column(
        "picture", datasets.Image()
    )
    expected = dishes.predict(dish_folders).to_frame()["confidence"].tolist()
    for photos in (files, map(Image.open, files), dataset, "photos.parquet"):
        assert dishes.predict(photos).to_frame()["confidence"].tolist() == pytest.approx(expected, abs=2e-2)
    recorded = Recognizer(DISHES, method="zero-shot").predict("photos.parquet")
    assert recorded.to_frame()["confidence"].tolist() == pytest.approx(expected, abs=1e-5)
    with pytest.raises(MetaFoodError, match="was made with"):
        Recognizer(DISHES, backbone=make_backbone(1)).predict("photos.parquet")


@pytest.mark.parametrize(
    ("arguments", "photos", "message"),
    [
        ((), "missing", "does not exist"),
        ((), "empty", "no photos"),
        ((), "typo.csv", "--keep"),
        (("--backbone", "resnet"), "dishes", "unknown backbone"),
        (("--backbone", "ViT-B-32:nobody"), "dishes", "open_clip has no"),
        (("--backbone", "empty"), "dishes", "not an open_clip model"),
        (("--labels", "twice.csv"), "dishes", "repeats"),
        (("--labels", "missing.txt"), "dishes", "not a file"),
        (("--method", "magic"), "dishes", "unknown method"),
        (("--template", "a photo"), "dishes", "{}"),
        (("--unsure-below", "60"), "dishes", "at most 1"),
        (("--support", "dishes", "--method", "zero-shot"), "dishes", "cannot learn"),
        (("--support", "typo.csv"), "dishes", "not a listed label"),
        (("--out", "answers.docx"), "dishes", ".csv"),
        (("--out", "twice.csv"), "dishes", "--overwrite"),
        (("--support", "typo.csv", "--out", "./typo.csv", "--overwrite"), "dishes", "also an input"),
        (("--out", "twice.csv/a.csv"), "dishes", "not a folder"),
        (("--load", "a", "--save", "a"), "dishes", "cannot load"),
        (("--labels", "soup " * 100), "dishes", "too long"),
        (("--colour",), "dishes", "--help"),
    ],
)
def test_a_mistake_is_one_line_and_exit_2(arguments, photos, message, classify, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "twice.csv").write_text("soup\nSoup")
    (tmp_path / "typo.csv").write_text("path,correct_label\ndishes/pesto/0.jpg,pseto")
    code, out, errors = classify(*arguments, photos=photos)
    assert (code, out, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert (tmp_path / "twice.csv").read_text() == "soup\nSoup"


def test_a_full_disk_keeps_the_earlier_table(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a.csv").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(MetaFoodError, match="No space left"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "a.csv")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.csv", "earlier")]


def test_a_terminal_gets_a_table_of_plain_text(classify, dish_folders, monkeypatch):
    shutil.copy(dish_folders / "pesto/0.jpg", "[red]\x1b[2J.jpg")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = classify(photos="[red]\x1b[2J.jpg")[1]
    assert "[red]\\x1b[2J.jpg" in out
    assert "," not in out


def test_lookup_and_help_import_no_torch():
    script = (
        "import sys; from metafood_nb.cli.commands import main, build_parser; build_parser().format_help()\n"
        "main(['lookup', '03_pad_thai', 'stapler', '--json']); sys.exit('torch' in sys.modules)"
    )
    found, missing = json.loads(
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    )
    assert (found["query"], found["match"].lower(), missing["match"]) == ("03_pad_thai", "pad thai", None)
    assert found["reason"]
    assert missing["reason"]


def test_the_cache_is_shown_and_cleared(classify, metafood, fresh_cache):
    classify()
    assert float(rows_of(metafood("cache")[1])[0]["megabytes"]) > 0
    assert metafood("cache", "clear")[0] == 0
    assert not list(fresh_cache.iterdir())
