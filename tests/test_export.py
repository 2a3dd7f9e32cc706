"""Exported datasets, read back by the libraries that they are for."""

import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pillow_heif
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from metafood_nb import MetaFoodError, export
from metafood_nb.views.export import safe_name


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def table(tmp_path, monkeypatch, make_picture):
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    rows = [
        ("P1/test_1.jpg", "çorba", "ok", ""),
        ("P2/test_1.jpg", "çorba", "ok", ""),
        ("P1/2.heic", "çorba", "unsure", "val"),
        ("P1/3.png", "../../up", "ok", ""),
        ("P1/4.jpg", "..\\..\\up", "ok", ""),
        ("P1/5.jpg", "çorba", "unsure", ""),
        ("P1/6.jpg", "çorba", "ok", "not food"),
        ("P1/7.jpg", "çorba", "unknown", ""),
    ]
    pillow_heif.register_heif_opener()
    for seed, (path, *_) in enumerate(rows):
        Path(path).parent.mkdir(exist_ok=True)
        make_picture(seed).save(path)
    pd.DataFrame(rows, columns=["path", "label", "status", "correct_label"]).to_csv("a.csv", index=False)
    return "a.csv"


def test_datasets_loads_an_imagefolder(table, metafood, tmp_path):
    before = contents(tmp_path)
    assert metafood("export", table, "--to", "imagefolder", "--out", "out/set")[0] == 0
    outside = {path: data for path, data in contents(tmp_path).items() if "out/set" not in path.as_posix()}
    assert outside == before
    loaded = datasets.load_dataset("imagefolder", data_dir="out/set", cache_dir=tmp_path / "cache")
    assert list(loaded) == ["train"]
    names = [loaded["train"].features["label"].int2str(row["label"]) for row in loaded["train"]]
    assert sorted(names) == ["(val)", "up", "up-2", "çorba", "çorba"]
    manifest = pd.read_csv("out/set/exported.csv").set_index("path")
    assert manifest["label"].tolist() == ["çorba", "çorba", "val", "../../up", "..\\..\\up"]
    assert (
        Path("out/set", manifest["file"]["P2/test_1.jpg"]).read_bytes() == Path("P2/test_1.jpg").read_bytes()
    )
    assert len(pd.read_csv(export(table, "imagefolder", "sure", confirmed=True) / "exported.csv")) == 1


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.text("./\\ aA:\x00é-2", max_size=5) | st.sampled_from(["..", "CON", "é" * 300]), max_size=6)
)
def test_no_label_escapes_or_collides(labels):
    taken = set()
    names = [safe_name(label, taken) for label in labels]
    assert len({name.casefold() for name in names}) == len(labels)
    for name in names:
        assert Path("/out", name).resolve().parent == Path("/out") and len(name.encode()) < 255
        assert not set(name) & set("\\:\x00") and name[0] != "." and name != "CON"


def test_only_an_earlier_export_is_replaced(table):
    export(table, "imagefolder", "set")
    with pytest.raises(MetaFoodError, match="`overwrite=True`"):
        export(table, "imagefolder", "set")
    export(table, "imagefolder", "set", confirmed=True, overwrite=True)
    assert len(contents("set")) == 2
    Path("set/notes.txt").write_text("mine")
    before = contents(".")
    for folder in ("set", "P1", ".", "a.csv"):
        with pytest.raises(MetaFoodError, match="files of your own"):
            export(table, "imagefolder", folder, overwrite=True)
    assert contents(".") == before


def test_photos_that_are_far_away_can_be_named(table, tmp_path):
    for folder in ("P1", "P2"):
        shutil.move(folder, tmp_path / "far/away" / folder)
    with pytest.raises(MetaFoodError, match="`photos=`"):
        export(table, "imagefolder", "set")
    assert len(contents(export(table, "imagefolder", "set", photos=tmp_path / "far"))) == 6


@pytest.fixture
def tray(table):
    """Upright, it is 100 wide and 200 high, and red in the box of the soup. It is stored on its side."""
    pixels, tags = np.zeros((200, 100, 3), np.uint8), Image.Exif()
    pixels[20:100, 50:90, 0], tags[ExifTags.Base.Orientation] = 255, 6
    Image.fromarray(pixels).rotate(90, expand=True).save("tray.jpg", exif=tags, quality=95)
    rows = [
        ("tray.jpg", "rice", "unsure", "soup: no", 0.5, 0.1, 0.9, 0.5),
        ("tray.jpg", "rice", "ok", "", 0, 0.5, 1, 1),
        ("tray.jpg", "rice", "ok", "none", 0, 0, 0.2, 0.2),
        ("tray.jpg", "", "", "salad", None, None, None, None),
    ]
    return pd.DataFrame(rows, columns=["path", "label", "status", "correct_label", "x0", "y0", "x1", "y1"])


def is_red(file, box=None):
    return np.asarray(Image.open(file).crop(box))[..., 0].mean() > 240


def test_boxes_land_on_their_dishes(tray, caplog):
    coco = json.loads((export(tray, "coco", "coco") / "annotations.json").read_text())
    assert "no box" in caplog.text
    assert coco["images"] == [{"id": 1, "file_name": "tray.jpg", "width": 100, "height": 200}]
    names = {category["id"]: category["name"] for category in coco["categories"]}
    boxes = {names[each["category_id"]]: each["bbox"] for each in coco["annotations"]}
    assert boxes == {"soup: no": [50, 20, 40, 80], "rice": [0, 100, 100, 100]}
    assert is_red("coco/images/tray.jpg", (50, 20, 90, 100))

    names = yaml.safe_load((export(tray, "yolo", "yolo") / "data.yaml").read_text(encoding="utf-8"))["names"]
    boxes = {names[int(number)]: box for number, *box in np.loadtxt("yolo/labels/train/tray.txt").tolist()}
    assert boxes == {"soup: no": [0.7, 0.3, 0.4, 0.4], "rice": [0.5, 0.75, 1, 0.5]}
    assert is_red("yolo/images/train/tray.jpg", (50, 20, 90, 100))
    export(tray, "yolo", "yolo", overwrite=True)

    [crop] = export(tray, "imagefolder", "crops").glob("soup*/*")
    assert Image.open(crop).size == (40, 80) and is_red(crop)


def test_missing_and_wrong_boxes_are_refused(table, tray):
    with pytest.raises(MetaFoodError, match="no boxes"):
        export(table, "yolo", "set")
    with pytest.raises(MetaFoodError, match="row 1: a box needs"):
        export(tray.assign(x1=[0.9, 640, 0.2, None]), "coco", "set")
    assert not Path("set").exists()
