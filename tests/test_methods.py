"""One contract for every method, through `adapt` and `evaluate`."""

import json
import shutil

import numpy as np
import pytest
import torch
from scipy.special import softmax

from metafood_nb import MetaFoodError, adapt, embed_dataset, evaluate
from metafood_nb.encoders.sample import load_sample
from metafood_nb.methods import method_table
from metafood_nb.settings import load_settings

TABLE = method_table(load_settings())
ADAPTABLE = [name for name, method in TABLE.items() if method.transductive or not method.banks]
SAMPLE = load_sample("clip-b32")
IMAGES, CLASSES, LABELS = SAMPLE.images[::5].numpy(), SAMPLE.classes.numpy(), SAMPLE.labels[::5].numpy()


def plain_softmax(images, classes, logit_scale):
    return softmax(logit_scale * images @ classes.T, axis=1)


def test_the_table_is_the_papers():
    inductive = {
        "zs_minimal",
        "zs_base",
        "zs_plate",
        "zs_plate_variants_lse",
        "zs_plate_kb_alias",
        "MetaFood_pure",
    }
    transductive = {"prior_corr", "knn_smooth", "proto_refine", "gauss_align", "MetaFood"}
    assert {name for name, method in TABLE.items() if not method.transductive} == inductive | {"zero-shot"}
    assert TABLE.keys() - inductive - transductive == {"auto", "zero-shot", "iota", "iota-empirical"}


def test_zero_shot_is_the_softmax():
    assert np.allclose(adapt(IMAGES, CLASSES, 50, "zero-shot"), plain_softmax(IMAGES, CLASSES, 50), atol=1e-5)


@pytest.mark.parametrize("method", ADAPTABLE)
def test_probabilities_whatever_the_order_kind_or_length(method):
    images, order = IMAGES.copy(), np.random.default_rng(0).permutation(len(IMAGES))
    probabilities = adapt(images, CLASSES, method=method)
    assert isinstance(probabilities, np.ndarray)
    assert np.array_equal(images, IMAGES)
    assert np.allclose(probabilities.sum(1), 1, atol=1e-4)
    assert (probabilities.argmax(1) == LABELS).mean() > 0.7
    other = adapt(torch.tensor(3 * IMAGES[order]).double(), torch.tensor(CLASSES) / 7, method=method)
    assert np.abs(other.numpy() - probabilities[order]).max() < 0.03


@pytest.mark.filterwarnings("ignore::metafood_nb.errors.MetaFoodWarning")
@pytest.mark.parametrize("method", ADAPTABLE)
def test_one_photo_one_class_and_half_precision(method):
    expected = plain_softmax(IMAGES[:1], CLASSES, 100).argmax()
    assert adapt(IMAGES[:1], CLASSES, method=method).argmax() == expected
    assert np.allclose(adapt(IMAGES[:9], CLASSES[:1], method=method), 1)
    assert (
        adapt(torch.tensor(IMAGES[:30]).bfloat16(), CLASSES.astype(np.float16), method=method)
        .isfinite()
        .all()
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": np.vstack([IMAGES[:2], np.full((1, 512), np.nan)])}, "row 2 of images"),
        ({"classes": np.zeros((3, 512))}, "row 0 of classes"),
        ({"classes": CLASSES[:, :100]}, "100 dimensions, not 512"),
        ({"images": IMAGES[0]}, "shape"),
        ({"images": IMAGES[:0]}, "empty"),
        ({"images": [["a"]]}, "real numbers"),
        ({"logit_scale": -1}, "positive"),
        ({"method": "zs_plate"}, "no text"),
        ({"method": "best"}, "unknown method"),
        ({"method": "no_such_module:adapt"}, "cannot load"),
        ({"method": lambda images, classes, logit_scale: images @ classes.T}, "probabilities"),
        ({"support": (IMAGES[:2], [0, 10])}, "between 0 and 9"),
        ({"support": (IMAGES[:2], [0.5, 1])}, "whole numbers"),
        ({"support": (IMAGES[:2], [0, 1]), "method": "zero-shot"}, "cannot learn"),
    ],
)
def test_bad_arrays_are_refused(changes, message):
    with pytest.raises(MetaFoodError, match=message):
        adapt(**{"images": IMAGES, "classes": CLASSES} | changes)


def test_own_methods_see_the_same_draws_and_no_query_labels():
    seen = []

    def spy(images, classes, logit_scale, support=None):
        seen.append((images.copy(), support))
        answer = plain_softmax(images, classes, logit_scale)
        images[:] = 0  # must not reach the next method
        return answer

    result = evaluate(SAMPLE, [spy, "zero-shot"], shots=2, regime="long-tail", seeds=2)
    ours, plain = result["methods"]["spy"], result["methods"]["zero-shot"]
    assert [run["top1"] for run in ours["runs"]] == [run["top1"] for run in plain["runs"]]
    assert ours["top1_std"] == pytest.approx(np.std([run["top1"] for run in ours["runs"]], ddof=1))
    assert (ours["used_support"], plain["used_support"]) == (True, False)
    for queries, (examples, classes) in seen:
        assert np.bincount(classes).tolist() == [2] * 10
        assert (queries @ examples.T).max() < 0.9999
    assert not np.array_equal(seen[0][1][0], seen[1][1][0])


def test_a_file_from_any_encoder(tmp_path, metafood, monkeypatch):
    np.savez(tmp_path / "mine.npz", images=5 * IMAGES, classes=CLASSES, labels=LABELS, logit_scale=100)
    (tmp_path / "my_own.py").write_text(
        "def flat(images, classes, logit_scale):\n return images @ classes.T * 0 + 0.1"
    )
    monkeypatch.chdir(tmp_path)
    code, out, _ = metafood(
        "evaluate",
        "mine.npz",
        "--method",
        "zero-shot",
        "--method",
        "my_own:flat",
        "--method",
        "knn_smooth",
        "--json",
    )
    methods = json.loads(out)["methods"]
    assert code == 0
    assert methods["zero-shot"]["top1"] == pytest.approx(((IMAGES @ CLASSES.T).argmax(1) == LABELS).mean())
    assert methods["my_own:flat"]["nll"] == pytest.approx(np.log(10))
    code, _, errors = metafood("evaluate", "mine.npz", "--method", "zs_plate")
    assert code == 2
    assert "--backbone" in errors


def test_what_would_give_a_meaningless_score_is_refused(dish_folders, tiny_backbone, tmp_path):
    np.savez(tmp_path / "unnamed.npz", images=IMAGES, classes=CLASSES, labels=LABELS, logit_scale=100)
    with pytest.raises(MetaFoodError, match="class_names"):
        evaluate(tmp_path / "unnamed.npz", "zs_plate", backbone=tiny_backbone)
    shutil.copytree(dish_folders / "pesto", tmp_path / "single/pesto")
    with pytest.raises(MetaFoodError, match="one class 'pesto'"):
        evaluate(tmp_path / "single", backbone=tiny_backbone)
    with pytest.raises(MetaFoodError, match="`regime=`"):
        evaluate(SAMPLE, seeds=3)


def test_photos_and_their_embeddings_score_alike(dish_folders, tiny_backbone, tmp_path, metafood):
    (dish_folders / "pesto/damaged.jpg").touch()
    options = {"backbone": tiny_backbone, "kb": "none"}
    # IOTA's thresholds can turn a rounding error into another label on these random embeddings.
    offline = [name for name, method in TABLE.items() if not method.needs_kb and "iota" not in name]
    direct = evaluate(dish_folders, offline, **options)
    embedded = evaluate(embed_dataset(dish_folders, **options), "zero-shot")["methods"]["zero-shot"]
    assert embedded["nll"] == pytest.approx(direct["methods"]["zero-shot"]["nll"], abs=1e-3)
    assert (direct["photos"], direct["unreadable"]) == (12, 1)
    embed_dataset(dish_folders, **options).save(tmp_path / "all.npz")
    assert (
        metafood("embed", dish_folders, "--backbone", tiny_backbone, "--out", tmp_path / "photos.parquet")[0]
        == 0
    )
    # Given labels, the model encodes them again; the file's own class embeddings would bring no background.
    for file in ("all.npz", "photos.parquet"):
        stored = evaluate(tmp_path / file, offline, labels=["borscht", "pesto", "çorba"])["methods"]
        assert [row["nll"] for row in stored.values()] == pytest.approx(
            [row["nll"] for row in direct["methods"].values()], abs=1e-3
        )


def test_a_method_never_runs_without_its_foodkb(dish_folders, tiny_backbone, tmp_path):
    for method in ("zs_plate_kb_alias", "MetaFood_pure", "MetaFood"):
        with pytest.raises(MetaFoodError, match="FoodKB"):
            evaluate(dish_folders, method, backbone=tiny_backbone, kb="none")
    (tmp_path / "kb.csv").write_text('Name,Alias\nBorscht,"{""en - English"": ""beet soup""}"\n')
    methods = evaluate(dish_folders, "all", backbone=tiny_backbone, kb=tmp_path / "kb.csv")["methods"]
    assert methods.keys() == TABLE.keys()
    assert methods["zs_plate_kb_alias"]["nll"] != methods["zs_plate_variants_lse"]["nll"]
