"""Multi-dish datasets in each format, and the metrics on them."""

import json

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics
from torchvision.ops import box_iou

from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.meals import read_meals
from metafood_nb.metrics.meals import box_scores, f1_interval, summarise_meals

EXPECTED = {"a.jpg": [("no", 0.1, 0.2, 0.5, 0.8), ("çorba", 0.5, 0, 1, 1)], "b.jpg": []}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def contents(meals):
    assert all(photo.source.exists() for photo in meals.servings)
    return {
        photo.source.name: [(label, *np.round(box, 6)) for label, box in own]
        for photo, own in meals.servings.items()
    }


def coco(bbox=(20, 20, 80, 60)):
    names = ["food", "no", "çorba", "tea"]
    return json.dumps(
        {
            "images": [
                {"id": 7 + at, "file_name": name, "width": 200, "height": 100}
                for at, name in enumerate(EXPECTED)
            ],
            "categories": [
                {"id": at, "name": name, "supercategory": "food"} for at, name in enumerate(names)
            ],
            "annotations": [
                {"image_id": 7, "category_id": 1, "bbox": bbox},
                {"image_id": 7, "category_id": 2, "bbox": [100, 0, 101, 100]},
            ],
        }
    )


YOLO_LINES = "0 0.3 0.5 0.4 0.6\n1 0.5 0 1 0.5 0.7 1\n"
TABLE = "Path;Label;X0;Y0;X1;Y1\np/a.jpg;no;0,1;0,2;0,5;0,8\np/a.jpg;çorba;0.5;0;1;1\np/b.jpg;None;;;;\n"
LAYOUTS = {
    "table": ("p", "", {"dishes.csv": TABLE, "labels.txt": "no\nçorba\ntea"}),
    "ultralytics": (
        "d/images/val",
        "set.yaml",
        {
            "set.yaml": "path: d\nval: images/val\ntest:\nnames: {0: no, 1: çorba, 2: tea}",
            "d/labels/val/a.txt": YOLO_LINES,
        },
    ),
    "roboflow yolo": (
        "test/images",
        "",
        {
            "data.yaml": "train: ../train/images\ntest: ../test/images\nnames: [no, çorba, tea]",
            "test/labels/a.txt": YOLO_LINES,
        },
    ),
    "listed photos": (
        "images",
        "",
        {
            "data.yaml": "val: val.txt\nnames: [no, çorba, tea]",
            "val.txt": "./images/a.jpg\nimages/b.jpg",
            "labels/a.txt": YOLO_LINES,
        },
    ),
    "coco": ("val2017", "annotations/instances_val2017.json", {"annotations/instances_val2017.json": coco()}),
    "roboflow coco": (
        "valid",
        "",
        {"valid/_annotations.coco.json": coco(), "train/_annotations.coco.json": "{}"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_format_gives_the_same_meals(layout, tmp_path):
    photos, named, files = LAYOUTS[layout]
    write(tmp_path, files | {f"{photos}/{name}": "" for name in EXPECTED})
    meals = read_meals(tmp_path / named)
    assert contents(meals) == EXPECTED and meals.class_names == ["no", "çorba", "tea"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"dishes.csv": "path,label,x0,y0,x1,y1\na.jpg,rice,10,20,200,300"}, "as fractions"),
        ({"dishes.csv": "path,label,x0,y0,x1,y1\na.jpg,rice,0.1,0.2,,"}, "all four empty"),
        ({"dishes.csv": "path,label,x0,y0,x1,y1\na.jpg,rice,0.6,0.2,0.3,0.4"}, "as fractions"),
        ({"data.yaml": "val: images"}, "lacks 'names'"),
        ({"data.yaml": "val: images\nnames: [rice]"}, "has a label file"),
        ({"data.yaml": "val: images\nnames: [rice]", "labels/a.txt": "1 .5 .5 .1 .1"}, "a listed class"),
        ({"annotations.json": coco([20, 20, 800, 60])}, "not a box inside"),
    ],
)
def test_a_faulty_dataset_is_refused(files, message, tmp_path):
    write(tmp_path, files | {"images/a.jpg": ""})
    with pytest.raises(MetaFoodError, match=message):
        read_meals(tmp_path)


def test_corrections_change_add_and_remove_dishes(tmp_path):
    rows = [
        "path,label,confidence,status,correct_label",
        *("a.jpg,rice,0.9,ok,", "a.jpg,dal,0.5,ok,sambar", "a.jpg,egg,0.4,ok,none", "a.jpg,tea,0.2,unsure,"),
        *("b.jpg,rice,0.9,ok,", "b.jpg,pickle,,,"),
        "c.jpg,rice,0.9,ok,",
        "d.jpg,rice,0.9,ok,none",
    ]
    write(tmp_path, {"answers.csv": "\n".join(rows)} | dict.fromkeys(["a.jpg", "b.jpg", "d.jpg"], ""))
    found = contents(read_meals(tmp_path / "answers.csv"))
    dishes = {photo: [serving[0] for serving in own] for photo, own in found.items()}
    assert dishes == {"a.jpg": ["rice", "sambar"], "b.jpg": ["rice", "pickle"], "d.jpg": []}


def random_boxes(*shape):
    return torch.rand(*shape, 2, 2).sort(dim=-2).values.flatten(-2)


@pytest.mark.parametrize("seed", range(5))
def test_metrics_agree_with_scikit_learn_and_torchvision(seed):
    torch.manual_seed(seed)
    confidences, boxes = torch.randint(6, (30, 5)) / 5, random_boxes(30, 5)  # with many ties
    pairs, true_boxes = torch.stack([torch.randint(30, (70,)), torch.randint(4, (70,))], 1), random_boxes(70)
    true_boxes[::7], found, true = torch.nan, confidences > 0.5, np.zeros((30, 5), bool)
    true[pairs[:, 0], pairs[:, 1]] = True
    ours = summarise_meals(confidences, found, boxes, pairs, true_boxes)
    expected = metrics.precision_recall_fscore_support(true, found, average="micro")[:3]
    assert [ours[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected)
    assert ours["map"] == pytest.approx(metrics.average_precision_score(true[:, :4], confidences[:, :4]))
    overlaps = {}
    for (photo, dish), box in zip(pairs.tolist(), true_boxes, strict=True):
        if found[photo, dish] and box.isfinite().all():
            overlaps.setdefault((photo, dish), []).append(float(box_iou(boxes[photo, dish][None], box[None])))
    assert ours["iou"] == pytest.approx(np.mean([max(each) for each in overlaps.values()]))


def test_the_interval_of_f1_agrees_with_scipy():
    found, true = torch.rand(2, 200, 4, generator=torch.Generator().manual_seed(0)) > 0.5

    def f1(rows):
        return 2 * int((found & true)[rows].sum()) / int(found[rows].sum() + true[rows].sum())

    expected = stats.bootstrap([np.arange(200)], f1, n_resamples=2000, method="percentile", rng=0)
    assert f1_interval(found, true) == pytest.approx(expected.confidence_interval, abs=0.006)


def test_a_box_is_placed_by_its_centre():
    boxes, true = torch.tensor([[0, 0, 1, 1], [0, 0, 0.5, 0.5]]), torch.tensor([[0.4, 0.4, 0.6, 0.6]] * 2)
    assert box_scores(boxes, true)[:, 0].tolist() == [1, 0]
