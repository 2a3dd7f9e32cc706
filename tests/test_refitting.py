"""A fitted recognizer with further support, a shorter menu or a new dish."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from metafood_nb import Label, MetaFoodError, Recognizer, load_sample

DISHES = ["borscht", "çorba", "pesto"]


def labels_of(recognizer, photos, *support):
    return recognizer.predict(photos, *support).to_frame()["label"].tolist()


@pytest.fixture
def canteen(tiny_backbone, dish_folders, tmp_path, make_picture, monkeypatch):
    """Saved from examples of three dishes. `more/` has examples of a fourth, and `new/` a photo of each."""
    monkeypatch.chdir(tmp_path)
    menu = [Label(name, extra={"code": name[0]}) for name in DISHES]
    Recognizer(menu, backbone=tiny_backbone).fit(support=dish_folders).save("canteen")
    shutil.rmtree(dish_folders)
    for folder in ("more/Menu 7", "new"):
        Path(folder).mkdir(parents=True)
    for seed, tint in enumerate(["red", "yellow", "green", "blue"]):
        make_picture(50 + seed, tint="blue").save(f"more/Menu 7/{seed}.jpg")
        make_picture(60 + seed, tint=tint).save(f"new/{seed}.jpg")
    return Recognizer.load("canteen")


def test_examples_add_a_dish_for_one_run_or_for_good(canteen, metafood):
    before = canteen.predict("new").to_frame()
    assert labels_of(canteen, "new", "more") == [*DISHES, "Menu 7"]
    pd.testing.assert_frame_equal(canteen.predict("new").to_frame(), before)
    assert metafood("classify", "--load", "canteen", "--support", "more", "--save", "canteen")[0] == 2
    assert (
        metafood("classify", "--load", "canteen", "--support", "more", "--save", "canteen", "--overwrite")[0]
        == 0
    )
    shutil.rmtree("more")
    frame = Recognizer.load("canteen").predict("new").to_frame()
    assert (frame["label"].tolist(), frame["code"].tolist()) == ([*DISHES, "Menu 7"], ["b", "ç", "p", ""])


def test_a_later_label_replaces_an_earlier_one(canteen):
    for label in ("pesto", "çorba"):
        canteen.fit(support=pd.DataFrame({"path": ["new/3.jpg"], "correct_label": [label]}), add=True)
        assert labels_of(canteen, Path("new/3.jpg").read_bytes()) == [label]
    assert len(canteen._fitted.support.images) == 13


def test_todays_menu_stays_closed_and_keeps_its_codes(canteen, metafood):
    Path("today.txt").write_text("Pesto\nborscht\n")
    table = canteen.predict("new/1.jpg").to_frame().assign(correct_label="çorba")
    table.to_csv("monday.csv", index=False)
    run = ("classify", "new", "--load", "canteen", "--labels", "today.txt", "--keep", "monday.csv")
    assert metafood(*run, "--out", "a.csv")[0] == 0
    rows = pd.read_csv("a.csv")
    assert rows[["label", "code"]][:3].to_numpy().tolist() == [
        ["çorba", "ç"],
        ["borscht", "b"],
        ["Pesto", "p"],
    ]
    assert set(rows[1:].filter(regex="^label").stack().dropna()) == {"Pesto", "borscht"}
    assert metafood("classify", "--load", "canteen", "--labels", "today.txt", "--save", "today")[0] == 0
    assert labels_of(Recognizer.load("today"), ["new/0.jpg", "new/2.jpg"]) == ["borscht", "Pesto"]
    assert labels_of(Recognizer.load("today", labels=DISHES), "new")[:3] == DISHES
    assert labels_of(canteen.with_labels(["kimchi"]), "new") == ["kimchi"] * 4
    assert labels_of(canteen, "new")[:3] == DISHES


def test_an_iota_fit_can_only_lose_dishes(tiny_backbone, dish_folders):
    fitted = Recognizer(DISHES, method="iota", backbone=tiny_backbone).fit(dish_folders)
    whole, fewer = (
        each.predict(dish_folders).to_frame() for each in (fitted, fitted.with_labels(DISHES[:0:-1]))
    )
    ranked = whole[["label", "label_2", "label_3"]].to_numpy().tolist()
    assert fewer["label"].tolist() == [next(name for name in row if name != "borscht") for row in ranked]
    assert len(fitted.predict(dish_folders, keep=whole[:2].assign(correct_label="kimchi"))) == 12
    for attempt in (
        lambda: fitted.with_labels(["kimchi"]),
        lambda: fitted.predict(dish_folders, dish_folders),
    ):
        with pytest.raises(MetaFoodError, match="keeps no photos"):
            attempt()


@pytest.mark.weights
def test_on_real_photos_a_menu_shrinks_and_grows():
    sample = load_sample()
    names, truth = sample.class_names, np.array(sample.class_names)[sample.labels][1::2]
    seen, new = sample.subset(range(0, 557, 2)), sample.subset(range(1, 557, 2))
    served = np.isin(truth, names[:5])
    frame = Recognizer(names).fit(seen).with_labels(names[:5]).predict(new).to_frame()
    assert ((frame["label"] == truth) & (frame["status"] == "ok"))[served].mean() > 0.93
    assert (frame["status"] == "ok")[~served].mean() < 0.05
    assert (frame["reason"] == "not on the list; perhaps " + truth.astype(object))[~served].mean() > 0.8
    frame = Recognizer(names[:5]).fit(seen).with_labels(names).predict(new).to_frame()
    assert (frame["label"] == truth).mean() > 0.93
