"""From windows to dishes: the maths against plain loops, and the product on made-up and real features."""

import io
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import ndimage
from torch.nn.functional import normalize

from metafood_nb import Embeddings, MetaFoodError, Recognizer, evaluate, export
from metafood_nb.classes.background import Background
from metafood_nb.classes.classes import Classes
from metafood_nb.classes.scenery import Scenery
from metafood_nb.encoders.towers import Towers
from metafood_nb.encoders.windows import pack_windows, window_masks
from metafood_nb.inputs.labels import Label
from metafood_nb.inputs.meals import read_meals
from metafood_nb.meals.maps import Examples, MapSettings, Menu, learn_lesson, look_evidence, stand_out
from metafood_nb.meals.regions import boxes_of, main_part
from metafood_nb.methods import find_method
from metafood_nb.recognition.answering import Classifier
from metafood_nb.recognition.meals import MealClassifier
from metafood_nb.settings import load_settings

SETTINGS, BOX, CPU = load_settings(), ["x0", "y0", "x1", "y1"], torch.device("cpu")
MAPPING = SETTINGS.read(MapSettings)

# A made-up world. Each food has a direction, of which its text sees a little, as with a real backbone.
AXES = dict(
    zip(
        ["rice", "dal", "egg", "okra", "corn", "table", "food", "meal", "photo", "text"],
        torch.eye(32),
        strict=False,
    )
)
LOOKS = {name: AXES[name] + 0.5 * AXES["food"] for name in ("rice", "dal", "egg", "okra", "corn")} | {
    "table": AXES["table"]
}
NAMES, LEFT, RIGHT = ["rice", "dal", "egg", "okra"], (1, 3, 6, 11), (8, 2, 13, 8)


def words(*names):
    return normalize(torch.stack([0.15 * AXES[name] + AXES["text"] for name in names]))


SCENERY = Scenery(words("table"), words("food"), words("food"), words("meal"))


def photograph(*meals):
    """Each meal gives its foods a box on the 14 by 14 grid."""
    random, windows = torch.Generator().manual_seed(0), []
    for meal in meals:
        grid = LOOKS["table"].repeat(14, 14, 1)
        for name, (x0, y0, x1, y1) in meal.items():
            grid[y0:y1, x0:x1] = LOOKS[name]
        noise = 0.06 * torch.randn(32, generator=random) + 0.05 * torch.randn(196, 32, generator=random)
        noise[:, 9] = 0
        parts = normalize(
            normalize(window_masks(14, 14), p=1) @ (grid.flatten(0, 1) + noise) + 0.5 * AXES["photo"]
        )
        whole = (
            sum(LOOKS[name] for name in meal or ["table"])
            + 1.5 * (len(meal) > 1) * AXES["meal"]
            + 2 * noise[0]
        )
        windows.append(torch.cat([normalize(whole[None] + 0.5 * AXES["photo"]), parts]))
    windows = torch.stack(windows)
    return Embeddings(
        windows[:, 0], [f"{row}.jpg" for row in range(len(meals))], windows=pack_windows(windows[:, 1:])
    )


def answer(photos, method="auto", examples=None, log_priors=None):
    classes = Classes(words(*NAMES), [Label(name) for name in NAMES], log_priors)
    others, food = words("table", "corn", *["text"] * 3), torch.arange(5) == 1
    background = Background(others, torch.zeros(5), torch.zeros(5).bool(), food)
    classifier = Classifier(classes, background, 100.0, find_method(method, SETTINGS), SETTINGS)
    return MealClassifier(classifier, SCENERY, CPU, examples).answer(photos)


def found(frame, row, status="ok"):
    return sorted(frame.query(f"path == '{row}.jpg' and status == '{status}'")["label"])


@pytest.mark.parametrize("log_priors", [None, torch.zeros(4)], ids=["list", "no list"])
@pytest.mark.parametrize("method", ["auto", "zero-shot"])
def test_each_dish_gets_a_row_and_its_box(method, log_priors):
    photos = photograph({"rice": LEFT, "dal": RIGHT}, {"egg": (3, 3, 11, 11)}, {})
    frame = answer(photos, method=method, log_priors=log_priors)[0]
    assert frame["path"].tolist() == ["0.jpg", "0.jpg", "1.jpg", "2.jpg"]
    assert [found(frame, row) for row in range(3)] == [["dal", "rice"], ["egg"], []]
    boxes = frame[:3].set_index("label").loc[["rice", "dal", "egg"], BOX]
    np.testing.assert_allclose(14 * boxes, [LEFT, RIGHT, (3, 3, 11, 11)], atol=1.2)
    assert frame["status"][3] == "unknown"


def test_an_unlisted_food_is_unknown_and_the_table_is_nothing():
    frame = answer(photograph({"rice": LEFT, "corn": RIGHT}))[0]
    assert frame["status"].tolist() == ["ok", "unknown"] and frame["label"][0] == "rice"
    np.testing.assert_allclose(14 * frame.loc[1, BOX].astype(float), RIGHT, atol=1.2)


def test_a_batch_does_not_swallow_a_rare_dish():
    frame = answer(photograph(*[{"rice": LEFT, "dal": RIGHT}] * 40, {"rice": LEFT, "okra": RIGHT}))[0]
    assert found(frame, 40) == ["okra", "rice"] and found(frame, 7) == ["dal", "rice"]


def test_an_example_teaches_a_dish_whose_name_says_little():
    photos = photograph({"rice": LEFT, "corn": RIGHT}, {"corn": LEFT, "dal": RIGHT})  # this okra looks odd
    boxes = torch.tensor([[math.nan] * 4, [side / 14 for side in RIGHT]])
    examples = Examples(
        photos.images[:1], photos.windows[:1], torch.tensor([0, 0]), torch.tensor([0, 3]), boxes
    )
    before, after = (answer(photos, examples=each)[0].query("label == 'okra'") for each in (None, examples))
    assert after["correct_label"].tolist() == ["okra", ""] and after["confidence"].iloc[0] == 1
    np.testing.assert_allclose(after[BOX].iloc[0], boxes[1], atol=1e-4)
    assert found(after, 1) == ["okra"] and not found(before, 1)


def test_order_and_copies_change_nothing_and_a_fitted_classifier_agrees():
    meals = [{first: LEFT, second: RIGHT} for first in NAMES for second in NAMES if first != second]
    photos = photograph(*meals)
    frame, fitted = answer(photos)
    mixed = photos.subset([*range(11, -1, -1), 3, 3])
    again = answer(mixed)[0].drop_duplicates(["path", "label"]).set_index(["path", "label"])
    np.testing.assert_allclose(
        again.loc[frame.set_index(["path", "label"]).index, "confidence"], frame["confidence"], atol=0.01
    )
    alone = MealClassifier(fitted, SCENERY, CPU).answer(photos.subset([5]))[0]
    pd.testing.assert_frame_equal(alone, frame.query("path == '5.jpg'").reset_index(drop=True), atol=1e-3)


def test_look_evidence_is_a_gaussian_log_likelihood_ratio_without_the_photo_itself():
    photos = photograph(*[{"rice": LEFT, "dal": RIGHT}] * 3, {"egg": LEFT, "dal": RIGHT})
    lesson = learn_lesson(photos.images, photos.windows, None, Menu(words(*NAMES), SCENERY, 100.0), MAPPING)
    looks, twins = (
        stand_out(photos.windows, MAPPING).less(lesson.centre).unit(),
        photos.images @ lesson.photos.T > 0.9999,
    )
    evidence, vectors = look_evidence(looks, twins, lesson, MAPPING), looks.weights @ looks.basis
    for row, dish in np.ndindex(4, 4):
        others = (lesson.dishes == dish) & ~twins[row, lesson.owners]
        mean = lesson.sums[others].sum(0) / (lesson.masses[others].sum() + MAPPING.look_prior)
        normal = torch.distributions.Normal
        expected = (normal(mean, 1).log_prob(vectors[row]) - normal(0, 1).log_prob(vectors[row])).sum(1)
        torch.testing.assert_close(evidence[row, :, dish], expected, atol=1e-4, rtol=0)
    assert evidence[3, :, 2].eq(0).all() and evidence[0, :, 0].max() > 0.1


def test_the_main_part_is_a_connected_component():
    maps = torch.rand(30, 196, generator=torch.Generator().manual_seed(0)) ** 3
    for whole, part in zip(maps.view(-1, 14, 14), main_part(maps, 0.35).view(-1, 14, 14), strict=True):
        components = torch.tensor(ndimage.label(whole >= 0.35 * whole.max(), np.ones((3, 3)))[0])
        assert part.equal(whole * (components == components[part > 0][0]))


@pytest.mark.parametrize("box", [LEFT, (0, 0, 14, 14), (5, 6, 6, 7)])
def test_a_rectangle_is_its_own_box(box):
    part = torch.zeros(14, 14)
    part[box[1] : box[3], box[0] : box[2]] = 0.7
    np.testing.assert_allclose(14 * boxes_of(part.view(1, -1))[0], box, atol=1e-3)


DISHES = ["borscht", "çorba", "pesto"]
# Random weights name nothing, so these thresholds let rows through.
LENIENT = {"unknown": {"threshold": 1, "max_prompts": 0}, "meals": {"mention_above": 0, "several_offset": 50}}


@pytest.fixture
def options(tiny_siglip):
    return {"backbone": tiny_siglip, "multi": True, "settings": LENIENT}


def test_the_command_writes_boxes_and_reads_its_own_embeddings(
    tiny_siglip, dish_folders, tmp_path, metafood, monkeypatch
):
    (dish_folders / "broken.jpg").write_text("not a photo")
    (menu := tmp_path / "menu.txt").write_text("\n".join(DISHES), encoding="utf-8")
    stored, tables = tmp_path / "stored.parquet", []
    assert metafood("embed", dish_folders, "--multi", "--backbone", tiny_siglip, "--out", stored)[0] == 0
    monkeypatch.setattr(Towers, "encode_windows", None)
    for number, photos in enumerate([dish_folders, stored]):
        out = ["--out", tmp_path / f"{number}.csv", "--out", tmp_path / f"{number}.html"]
        assert (
            metafood("classify", photos, "--multi", "--labels", menu, "--backbone", tiny_siglip, *out)[0] == 0
        )
        tables.append(pd.read_csv(out[1]).drop(columns="checksum"))
    pd.testing.assert_frame_equal(*tables, atol=1e-3)
    frame, readable = tables[0], tables[0].query("status != 'unreadable'")
    assert frame["path"].nunique() == 13 and frame.drop(readable.index)[BOX].isna().to_numpy().tolist() == [
        [True] * 4
    ]
    assert readable.eval("0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1").all()


def test_a_saved_or_pickled_recognizer_answers_as_it_did(options, dish_folders, tmp_path):
    (examples := tmp_path / "dishes.csv").write_text(
        "path,label\ndishes/pesto/0.jpg,pesto\ndishes/pesto/0.jpg,borscht"
    )
    recognizer = Recognizer(DISHES, **options)
    first = recognizer.fit_predict(dish_folders, examples).to_frame()
    assert sorted(first["correct_label"][first["correct_label"] != ""]) == ["borscht", "pesto"]
    recognizer.save(tmp_path / "saved")
    for later in (Recognizer.load(tmp_path / "saved"), pickle.loads(pickle.dumps(recognizer))):
        pd.testing.assert_frame_equal(later.predict(dish_folders).to_frame(), first, atol=1e-3)
    strict = Recognizer.load(tmp_path / "saved", unsure_below=1).predict(dish_folders).to_frame()
    assert strict.query("status == 'ok'")["correct_label"].ne("").all()


def test_examples_alone_can_be_fitted(options, dish_folders):
    frame = (
        Recognizer(**options).fit(support=dish_folders).predict(dish_folders / "pesto" / "1.jpg").to_frame()
    )
    assert frame[["label", "status", "confidence"]].to_numpy().tolist() == [["pesto", "ok", 1]]


def test_corrections_add_and_remove_dishes_and_teach(options, dish_folders):
    recognizer = Recognizer(DISHES, unsure_below=0, **options)
    before = recognizer.predict(dish_folders).to_frame()
    path, table = before["path"][0], before.copy()
    table.loc[0, "correct_label"] = "none"
    table = pd.concat([table, pd.DataFrame([{"path": path, "correct_label": "kimchi"}])], ignore_index=True)
    result = recognizer.predict(dish_folders, table)
    dishes = set(result.to_frame().query("path == @path and status == 'ok'")["label"])
    assert dishes == {*DISHES, "kimchi"} - {before["label"][0]}
    assert result.summary()["dishes"].sum() > result.to_frame()["path"].nunique()
    assert "meals.examples.dishes" in recognizer.fit(dish_folders, table)._fitted.state
    kept = Recognizer(DISHES, **options).predict(dish_folders, keep=before).to_frame()
    assert kept["label"].tolist() == before["label"].tolist()


@pytest.fixture
def dataset(dish_folders):
    rows = [
        f"dishes/{dish}/{copy}.jpg,{name},0.1,0.1,0.9,0.8"
        for dish in DISHES
        for copy in range(4)
        for name in {dish, DISHES[copy % 3]}
    ]
    (table := dish_folders.parent / "meals.csv").write_text(
        "\n".join(["path,label,x0,y0,x1,y1", *rows, "gone.jpg,pesto,,,,"]), encoding="utf-8"
    )
    return table


def test_evaluate_scores_the_ok_rows_of_classify(options, dataset, dish_folders):
    table = Recognizer(sorted(DISHES), **options).predict(dish_folders).to_frame()
    threshold = table["confidence"].quantile(0.4)
    options["settings"] = LENIENT | {"meals": LENIENT["meals"] | {"unsure_below": threshold}}
    result, truth = evaluate(dataset, **options), pd.read_csv(dataset)[:-1]
    ours = {(row.path, row.label) for row in table.query("confidence >= @threshold").itertuples()}
    true = {(str(dataset.parent / row.path), row.label) for row in truth.itertuples()}
    assert (result["photos"], result["dishes"], result["unreadable"]) == (12, len(true), 1)
    scores = result["methods"]["auto"]
    assert 0 < scores["recall"] == len(ours & true) / len(true) and scores["precision"] == len(
        ours & true
    ) / len(ours)
    assert scores["f1_interval"][0] < scores["f1"] < scores["f1_interval"][1] and 0 < scores["iou"] <= 1


def test_the_commands_evaluate_and_report(tiny_siglip, dataset, metafood, tmp_path):
    flags, page = ["--multi", "--backbone", tiny_siglip], tmp_path / "out" / "meals.html"
    code, table, _ = metafood("evaluate", dataset, *flags)
    assert code == 0 and table.startswith("method,precision,recall,f1,")
    assert metafood("report", dataset, *flags, "--out", page)[0] == 0
    stored = json.loads((page.with_name("meals_files") / "metrics.json").read_text(encoding="utf-8"))
    assert stored["methods"]["auto"]["map"] == pytest.approx(
        pd.read_csv(io.StringIO(table))["map"][0], abs=1e-3
    )
    assert "The dishes with the most mistakes" in page.read_text(encoding="utf-8")
    for wrong in (["evaluate", dataset, "--shots", 1], ["report", dataset, tmp_path]):
        code, _, errors = metafood(*wrong, *flags)
        assert code == 2 and "--multi" in errors


def test_a_fitted_recognizer_takes_more_examples_and_another_menu(options, dish_folders, tmp_path):
    def given(recognizer, photo):
        frame = recognizer.predict(dish_folders / photo).to_frame()
        return sorted(frame["correct_label"][frame["correct_label"] != ""])

    def corrections(photo, dishes):
        rows = {"path": str(dish_folders / photo), "correct_label": dishes}
        return pd.DataFrame(rows).assign(**dict.fromkeys(BOX, np.nan))

    recognizer = Recognizer(DISHES, **options).fit(
        dish_folders, corrections("pesto/0.jpg", ["pesto", "çorba"])
    )
    recognizer.fit(support=corrections("pesto/1.jpg", ["borscht", "kimchi"]), add=True).save(
        tmp_path / "saved"
    )
    loaded = Recognizer.load(tmp_path / "saved")
    assert (given(loaded, "pesto/0.jpg"), given(loaded, "pesto/1.jpg")) == (
        ["pesto", "çorba"],
        ["borscht", "kimchi"],
    )
    today = loaded.with_labels(["kimchi", "borscht"])
    assert (given(today, "pesto/0.jpg"), given(today, "pesto/1.jpg")) == ([], ["borscht", "kimchi"])
    assert set(today.predict(dish_folders).to_frame()["label"]) <= {"kimchi", "borscht"}
    assert given(loaded.fit(support=corrections("pesto/1.jpg", ["pesto"]), add=True), "pesto/1.jpg") == [
        "pesto"
    ]


def test_meals_are_kept_counted_and_exported(options, dish_folders, tmp_path):
    recognizer = Recognizer(DISHES, unsure_below=0, **options)
    first = recognizer.predict(dish_folders / "pesto").to_frame()
    first.loc[0, "correct_label"] = "none"
    added = pd.DataFrame([{"path": first["path"][0], "correct_label": "kimchi"}])
    pd.concat([first, added]).to_csv(tmp_path / "first.csv", index=False)
    both = recognizer.predict(dish_folders, keep=tmp_path / "first.csv")
    frame = both.to_frame()
    pd.testing.assert_frame_equal(frame[: len(first)], first)
    assert frame["path"][len(first) + 1 :].nunique() == 8
    assert both.summary(depth=0)["dishes"].sum() == len(frame) - 1
    boxed = frame.query("status == 'ok' and correct_label != 'none'")
    for layout in ("yolo", "coco"):
        servings = [
            each
            for own in read_meals(export(both, layout, tmp_path / layout)).servings.values()
            for each in own
        ]
        assert sorted(each.label for each in servings) == sorted(boxed["label"])
        assert np.sum([each.box for each in servings], 0) == pytest.approx(
            boxed[BOX].sum().tolist(), abs=0.02
        )


def test_what_cannot_be_done_is_refused(options, tiny_backbone, dish_folders):
    with pytest.raises(MetaFoodError, match="needs a SigLIP backbone"):
        Recognizer(DISHES, multi=True, backbone=tiny_backbone).predict(dish_folders)
    with pytest.raises(MetaFoodError, match="use auto or zero-shot"):
        Recognizer(DISHES, method="iota", **options)
    with pytest.raises(MetaFoodError, match="of whole photos"):
        Recognizer(DISHES, **options).predict(Embeddings(torch.eye(32), list("a" * 32)))
