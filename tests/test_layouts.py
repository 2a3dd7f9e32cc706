"""Datasets as they are downloaded."""

import json

import pytest

from metafood_nb import MetaFoodError, Recognizer
from metafood_nb.inputs.class_folders import labels_of_paths
from metafood_nb.inputs.datasets import open_dataset
from metafood_nb.inputs.labelled import read_support
from metafood_nb.inputs.options import Options

# In every layout the photos to score are 1.jpg, a plov, and 2.jpg, a soup; 8.jpg and 9.jpg are for training.
RIGHT = {"1.jpg": "plov", "2.jpg": "soup"}
TRAINING = {"8.jpg": "plov", "9.jpg": "soup"}
BOX = " 0.5 0.5 0.2 0.2\n"


def classes(folder, photos=RIGHT):
    return {f"{folder}/{dish}/{name}": "" for name, dish in photos.items()}


def flat(folder, photos=RIGHT):
    return {f"{folder}/{name}": "" for name in photos}


def table(header, row, photos=RIGHT):
    return "\n".join([header, *(row.format(name, dish, name[0]) for name, dish in photos.items())])


def yolo(images, labels, photos=RIGHT):
    boxes = {f"{labels}/{name[0]}.txt": f"{number}{BOX}" * 2 for number, name in enumerate(photos)}
    return flat(images, photos) | boxes


def food101(meta):
    lists = {f"{meta}/test.txt": table("", "{1}/{2}"), f"{meta}/train.txt": table("", "{1}/{2}", TRAINING)}
    return (
        classes("images", RIGHT | TRAINING)
        | lists
        | {f"{meta}/classes.txt": "plov\nsoup", "README.txt": "Hi"}
    )


YAML = "train: ../train/images\ntest: ../test/images\nnames: [plov, soup]"
COCO = {
    "images": [{"id": name, "file_name": name, "width": 9, "height": 9} for name in RIGHT],
    "categories": [{"id": dish, "name": dish} for dish in RIGHT.values()],
    "annotations": [
        {"image_id": name, "category_id": dish, "bbox": [1, 1, 5, 5]} for name, dish in RIGHT.items()
    ],
}
SPLIT = {
    "Food-101": food101("meta"),
    "Food-101 from Kaggle": food101("meta/meta"),
    "train_set": classes("train_set", TRAINING) | classes("test_set"),
    "TrainingData": classes("TrainingData", TRAINING) | classes("Validation Data"),
    "doubled": classes("seg_train/seg_train", TRAINING) | classes("seg_test/seg_test") | flat("seg_pred"),
    "YOLO": {"data.yaml": YAML}
    | yolo("test/images", "test/labels")
    | yolo("train/images", "train/labels", TRAINING),
    "YOLO by kind": {
        "data.yaml": "train: images/train\nval: images/val\ntest: images/test\nnames: {0: plov, 1: soup}"
    }
    | yolo("images/val/day", "labels/val/day")
    | yolo("images/train", "labels/train", TRAINING)
    | flat("images/test", ["5.jpg"]),
    "metadata in splits": flat("test")
    | flat("train", TRAINING)
    | {"test/metadata.csv": table("file_name,label", "{},{}")}
    | {"train/metadata.csv": table("file_name,label", "{},{}", TRAINING)},
    "metadata above splits": flat("test")
    | flat("train", TRAINING)
    | {"metadata.csv": table("file_name,label", "test/{},{}") + table("", "train/{},{}", TRAINING)},
    "a table for each split": flat("images", RIGHT | TRAINING)
    | {"test.csv": table("image,label", "{},{}"), "train.csv": table("image,label", "{},{}", TRAINING)},
}
WHOLE = {
    "classes": classes(".") | {"dishes.csv": "dish\nplov", "notes.csv": "\0", "meta/about.txt": ""},
    "classes and numbers": classes(".") | {"metadata.csv": table("file_name,label", "{1}/{0},{2}")},
    "a split column": flat(".")
    | {"all.csv": "path,label,split\n1.jpg,plov,Test.\n2.jpg,soup,test\n3.jpg,,dev"},
    "metadata.csv": flat(".") | {"metadata.csv": table("file_name,label", "{},{}")},
    "metadata.jsonl": {"monday/1.jpg": "", "friday/2.jpg": ""}
    | {
        "metadata.jsonl": '{"file_name": "monday/1.jpg", "dish": "plov"}\n'
        '{"file_name": "friday/2.jpg", "dish": "soup"}'
    },
    "unlabelled test": classes("train") | flat("test", TRAINING),
    "test/unknown": classes("train") | flat("test/unknown", TRAINING),
    "a competition": flat("train_images")
    | flat("test_images", ["1.jpg", "7.jpg"])
    | {"train.csv": table("image_id,label", "{2},{1}"), "test.csv": "image_id\n1\n7"}
    | {"sample_submission.csv": "image_id,label\n1,soup"},
    "labels.csv": flat("train") | flat("test", TRAINING) | {"labels.csv": table("id,class", "{2},{1}")},
    "annotations apart": flat("Food Images") | {"annotations/all.csv": table("filename,category", "{},{}")},
    "COCO": flat("valid") | {"valid/_annotations.coco.json": json.dumps(COCO)},
}


@pytest.fixture
def lay_out(tmp_path):
    def lay_out(files, wrapper="."):
        for name, content in files.items():
            (path := tmp_path / "set" / wrapper / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        return tmp_path / "set"

    return lay_out


def contents(found):
    assert all(photo.source.is_file() for photo in found.photos) and found.class_names == ["plov", "soup"]
    return {photo.source.name: label for photo, label in zip(found.photos, found.labels, strict=True)}


@pytest.mark.parametrize("wrapper", [".", "archive (1)/food"])
@pytest.mark.parametrize("layout", SPLIT | WHOLE)
def test_each_layout_gives_its_dishes(lay_out, layout, wrapper):
    root = lay_out((SPLIT | WHOLE)[layout], wrapper)
    lay_out({"__MACOSX/._1.jpg": ""})
    assert contents(open_dataset(root, Options())) == RIGHT
    assert contents(read_support(root)) == (TRAINING if layout in SPLIT else RIGHT)


@pytest.mark.parametrize("layout", [name for name in SPLIT if name != "TrainingData"])
def test_a_split_can_be_named(lay_out, layout):
    assert contents(open_dataset(lay_out(SPLIT[layout]), Options(split="train"))) == TRAINING


def test_passing_over_an_unlabelled_split_is_said_and_never_done_against_the_option(lay_out, caplog):
    open_dataset(root := lay_out(WHOLE["unlabelled test"]), Options())
    assert "as test has no labels" in caplog.text
    with pytest.raises(MetaFoodError, match=r"split test .* has no labels"):
        open_dataset(root, Options(split="test"))


def test_a_table_of_bare_names_with_columns_of_its_own(lay_out):
    file = lay_out(flat("images") | {"train.csv": table("Foto,Gericht", "{},{}")}) / "train.csv"
    with pytest.raises(MetaFoodError, match="'Foto', 'Gericht', or name them with `image_column=`"):
        open_dataset(file, Options())
    assert contents(open_dataset(file, Options(image_column="foto", label_column="Gericht"))) == RIGHT


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (flat("images") | flat("masks"), "no folders of photos named after dishes"),
        (yolo("test/images", "test/labels"), "no folders of photos named after dishes"),
        (classes("test1") | classes("test2"), "`split=`; it has test1, test2"),
        (
            flat("images") | dict.fromkeys(["a.csv", "b.csv"], table("path,label", "{},{}")),
            "'a.csv', 'b.csv'",
        ),
        (flat("images") | flat("photos") | {"a.csv": table("path,label", "{},{}")}, "could be"),
        (flat(".") | {"a.csv": table("path,label,dish", "{0},A{2},{1}")}, "`label_column=`"),
        (flat(".") | {"a.csv": table("path,class,dish", "{},main,{}")}, "`label_column=`"),
        (classes("images") | {"meta/test.txt": "other/5"}, "lists none of the photos"),
        (SPLIT["YOLO"] | {"test/labels/1.txt": f"0{BOX}1{BOX}"}, "several dishes; use `multi=True`"),
    ],
)
def test_a_layout_in_doubt_is_refused(lay_out, files, message):
    with pytest.raises(MetaFoodError, match=message):
        open_dataset(lay_out(files), Options())


def test_a_dish_may_sound_like_a_split(lay_out):
    found = open_dataset(lay_out(flat("test kitchen pie") | flat("train smash")), Options())
    assert found.class_names == ["test kitchen pie", "train smash"]


def test_a_listed_dish_is_no_wrapper(tmp_path, make_picture, tiny_backbone):
    (tmp_path / "examples/plov/monday").mkdir(parents=True)
    make_picture().save(photo := tmp_path / "examples/plov/monday/1.jpg")
    answers = Recognizer(["soup", "plov"], backbone=tiny_backbone).predict(photo, tmp_path / "examples")
    assert answers.to_frame()["label"].tolist() == ["plov"]


@pytest.mark.parametrize("layout", ["train_set", "doubled", "unlabelled test", "test/unknown"])
def test_the_paths_of_an_embedding_file_follow_the_same_rules(layout):
    paths = list((SPLIT | WHOLE)[layout])
    assert {paths[row][-5:]: label for row, label in labels_of_paths(paths, None, "it").items()} == RIGHT
    with pytest.raises(MetaFoodError, match="no labels"):
        labels_of_paths([*flat("test/images"), *flat("train/images")], None, "it")
