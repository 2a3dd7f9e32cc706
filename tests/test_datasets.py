import shutil
import unicodedata

import datasets
import pytest

from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.datasets import open_dataset
from metafood_nb.inputs.labelled import read_support
from metafood_nb.inputs.options import Options
from metafood_nb.settings import load_settings

DISHES = ["borscht", "pesto", "çorba"]


def opened(source, settings=None, **selection):
    return open_dataset(source, Options(**selection, settings=settings))


def hugging_face(folder, image="image", label="label"):
    files = sorted(folder.glob("*/*.jpg"))
    columns = {
        image: [{"bytes": file.read_bytes(), "path": file.name} for file in files],
        label: [DISHES.index(file.parent.name) for file in files],
    }
    features = datasets.Features({image: datasets.Image(), label: datasets.ClassLabel(names=DISHES)})
    return datasets.Dataset.from_dict(columns, features)


def test_class_folders_and_split_folders(dish_folders, tmp_path):
    (dish_folders / "__MACOSX").mkdir()
    plain = opened(dish_folders)
    assert plain.class_names == DISHES
    assert plain.labels == [photo.source.parent.name for photo in plain.photos]
    for split in ("Train", "Test"):
        shutil.copytree(dish_folders, tmp_path / "split" / split)
    assert all("/Test/" in photo.name for photo in opened(tmp_path / "split").photos)
    assert all("/Train/" in photo.name for photo in opened(tmp_path / "split", split="train").photos)
    assert all("/Train/" in photo.name for photo in read_support(tmp_path / "split").photos)
    with pytest.raises(MetaFoodError, match="it has Test, Train"):
        opened(tmp_path / "split", split="val")


def test_a_table_from_windows(dish_folders):
    decomposed = unicodedata.normalize("NFD", "çorba")
    rows = "\ufeffMy photos;\r\n File ;LABEL\r\n\r\n"
    rows += f"pesto\\0.jpg; NA \r\n{decomposed}\\1.jpg;soup\r\npesto/1.jpg;na\r\n"
    (dish_folders / "table.csv").write_bytes(rows.encode())
    table = opened(dish_folders / "table.csv")
    assert table.labels == ["NA", "soup", "NA"]
    assert all(photo.source.is_file() for photo in table.photos)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("path,label\na.jpg,\n", "lacks a path or a label"),
        ("path,label\na.jpg,soup\na.jpg,rice\n", "two labels"),
        ("a.jpg,soup\n", "needs the columns"),
        ("path,label,confidence,status,correct_label\na.jpg,soup,1,ok,\n", "no corrections"),
    ],
)
def test_faulty_tables(tmp_path, rows, message):
    (tmp_path / "table.csv").write_text(rows)
    with pytest.raises(MetaFoodError, match=message):
        opened(tmp_path / "table.csv")


def test_a_path_that_fits_two_photos_is_refused(dish_folders, monkeypatch):
    (dish_folders / "pesto/table.csv").write_text("path,correct_label\n0.jpg,pesto")
    monkeypatch.chdir(dish_folders / "borscht")
    with pytest.raises(MetaFoodError, match="could be"):
        read_support("../pesto/table.csv")


def test_both_unicode_forms_of_a_folder_are_one_class(dish_folders):
    shutil.copytree(dish_folders / "pesto", dish_folders / unicodedata.normalize("NFD", "çorba"))
    assert opened(dish_folders).labels.count("çorba") == 8


def test_subsets_are_seeded(dish_folders):
    first, again, other = (opened(dish_folders, limit=5, seed=seed).photos for seed in (0, 0, 1))
    assert len(first) == 5
    assert first == again != other


def test_parquet_in_the_hubs_layout_and_a_preset(dish_folders, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    whole = hugging_face(dish_folders, "photo", "dish_id")
    whole.to_parquet(tmp_path / "hub/data/train-00000-of-00001.parquet")
    whole.select([11, 0]).to_parquet(tmp_path / "hub/data/test-00000-of-00001.parquet")
    test = opened(tmp_path / "hub")
    assert (test.labels, test.class_names) == (["çorba", "borscht"], DISHES)
    assert test.photos[0].source() == (dish_folders / "çorba/3.jpg").read_bytes()
    settings = load_settings().updated({"dataset.cafd": {"repository": tmp_path / "hub", "limit": 7}})
    assert len(opened("cafd", settings, split="train").photos) == 7
    assert "published figures are for 42 and 1000" in caplog.text


def test_a_saved_dataset_keeps_its_order_and_loses_its_litter(dish_folders, tmp_path):
    (dish_folders / "pesto/._0.jpg").write_bytes(b"junk")
    whole = hugging_face(dish_folders)
    shuffled = whole.shuffle(0)
    shuffled.save_to_disk(tmp_path / "saved")
    for source in (shuffled, tmp_path / "saved"):
        found = opened(source)
        assert len(found.photos) == 12
        for photo, label in zip(found.photos, found.labels, strict=True):
            assert photo.source() == (dish_folders / label / photo.name.split("/")[1]).read_bytes()
    with pytest.raises(MetaFoodError, match="`label_column=`"):
        opened(whole.rename_column("label", "kind").cast_column("kind", datasets.Value("int64")))


def test_a_mistyped_path_is_not_sent_to_the_hub(dish_folders, monkeypatch):
    monkeypatch.chdir(dish_folders.parent)
    with pytest.raises(MetaFoodError, match="does not exist"):
        opened("dishes/typo")
