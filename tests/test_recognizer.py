"""The default backbone's real text tower, on the sample's embeddings."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from metafood_nb import MetaFoodError, Recognizer
from metafood_nb.classes.maker import ClassMaker
from metafood_nb.encoders.sample import load_sample, sample_encoder, sample_file
from metafood_nb.inputs.labels import Label
from metafood_nb.inputs.options import Options
from metafood_nb.settings import load_settings

pytestmark = pytest.mark.weights
SAMPLE = load_sample()
TRUTH = np.array(SAMPLE.class_names)[SAMPLE.labels]


@pytest.fixture(scope="module")
def dishes():
    return Recognizer(SAMPLE.class_names)


@pytest.fixture
def embedded(tmp_path):
    def write(rows, name="rows.npz", extra=None):
        images = SAMPLE.images[rows] if extra is None else torch.cat([SAMPLE.images[rows], extra])
        paths = [
            *np.array(SAMPLE.paths)[rows],
            *(f"extra/{n}" for n in range(len(images) - len(TRUTH[rows]))),
        ]
        np.savez(tmp_path / name, images=images.numpy(), paths=paths, backbone="siglip2-b16")
        return tmp_path / name

    return write


def test_the_sample_is_what_the_pipeline_makes(dishes):
    frame = dishes.predict(sample_file()).to_frame()
    assert (frame["label"] == TRUTH).mean() > 0.95
    assert (frame["status"] == "unknown").mean() < 0.05
    [classifier] = dishes._unfitted.values()
    assert torch.cosine_similarity(classifier.classes.embeddings, SAMPLE.classes).min() > 0.999
    offline = ClassMaker([Label(name) for name in SAMPLE.class_names], "", sample_encoder(), Options())
    assert torch.cosine_similarity(offline.classes().embeddings, SAMPLE.classes).min() > 0.999


def test_predict_leaves_no_trace_and_one_photo_is_zero_shot(dishes, embedded):
    before = dishes.predict(embedded([7])).to_frame()
    dishes.predict(sample_file())
    pd.testing.assert_frame_equal(dishes.predict(embedded([7])).to_frame(), before)
    assert before["label"][0] == SAMPLE.class_names[(SAMPLE.classes @ SAMPLE.images[7]).argmax()]


def test_without_a_list_the_lexicon_answers_and_no_model_loads(embedded):
    anything, plain = Recognizer(), Recognizer(method="zero-shot")
    frame = anything.predict(embedded(np.flatnonzero(TRUTH == "Lahmacun")[:20])).to_frame()
    assert frame["label"].mode()[0] == "Lahmacun"
    assert not any("towers" in vars(encoder) for encoder in anything._encoders.values())
    for row in range(0, 557, 140):  # both methods weigh dishes by the same prior
        alone = [each.predict(embedded([row])).to_frame()["label"][0] for each in (anything, plain)]
        assert alone[0] == alone[1]


def test_one_label_does_not_claim_every_photo(make_picture):
    lahmacun = Recognizer(["Lahmacun"])
    frame = lahmacun.predict(sample_file()).to_frame()
    own = frame["status"][TRUTH == "Lahmacun"]  # among so many strangers, some are only unsure
    assert (own == "ok").mean() > 0.7 and (own == "unknown").mean() < 0.1
    assert (frame["status"][TRUTH != "Lahmacun"] == "ok").mean() < 0.01
    assert (frame["status"][TRUTH != "Lahmacun"] == "unknown").mean() > 0.7
    assert lahmacun.predict(make_picture(size=(300, 300))).to_frame()["status"].tolist() == ["unknown"]


def test_unknown_photos_do_not_drag_the_others(dishes, embedded):
    rows = np.arange(0, 557, 6)
    noise = torch.randn(200, 768, generator=torch.Generator().manual_seed(0))
    not_food = dishes._classifier_for(dishes._encoder_for([])).background.embeddings[:1] + 0.005 * noise
    alone = dishes.predict(embedded(rows)).to_frame()
    mixed = dishes.predict(embedded(rows, extra=not_food)).to_frame()
    assert (mixed["status"][len(rows) :] == "unknown").all()
    assert np.allclose(mixed["confidence"][: len(rows)], alone["confidence"], atol=1e-4)


def test_a_batch_over_the_cap_is_answered_in_any_order(embedded):
    capped = Recognizer(
        SAMPLE.class_names, settings=load_settings().updated({"answers": {"max_batch_cells": 2000}})
    )
    forwards = capped.predict(embedded(np.arange(557))).to_frame()
    backwards = capped.predict(embedded(np.arange(557)[::-1].copy())).to_frame()[::-1]
    assert (forwards["label"] == TRUTH).mean() > 0.95
    assert np.allclose(forwards["confidence"], backwards["confidence"], atol=1e-3)


def test_corrections_are_never_overridden_and_carry_on(dishes, embedded, tmp_path):
    photos = embedded(np.arange(0, 557, 4))
    table = dishes.predict(photos).to_frame()
    table.loc[0, "correct_label"] = " MENEMEN"  # against all the evidence
    table.to_csv(tmp_path / "edited.csv", sep=";", index=False)
    second = dishes.predict(photos, support=tmp_path / "edited.csv")
    assert second.to_frame().loc[0, ["label", "confidence", "status"]].tolist() == ["Menemen", 1, "ok"]
    third = dishes.predict(photos, support=second.save(tmp_path / "second.csv"))
    pd.testing.assert_frame_equal(third.to_frame(), second.to_frame())


@pytest.mark.parametrize("method", ["auto", "iota"])
def test_a_saved_recognizer_answers_each_photo_alone(method, embedded, tmp_path):
    fitted = (
        Recognizer(SAMPLE.class_names, method=method)
        .fit(embedded(np.arange(0, 557, 2)))
        .save(tmp_path / "kept")
    )
    loaded, new = Recognizer.load(tmp_path / "kept"), np.arange(1, 557, 2)
    together = loaded.predict(embedded(new)).to_frame()
    pd.testing.assert_frame_equal(together, fitted.predict(embedded(new)).to_frame())
    assert (together["label"] == TRUTH[new]).mean() > 0.9
    assert loaded.predict(embedded(new[5:6])).to_frame()["confidence"][0] == pytest.approx(
        together["confidence"][5], abs=1e-4
    )
    assert "towers" not in vars(loaded._encoder_for([]))
    with pytest.raises(MetaFoodError, match="`overwrite=True`"):
        fitted.save(tmp_path / "kept")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "upgrade"),
        ({"method": "os:system"}, "damaged"),
        ({"labels": []}, "added to or removed"),
        ({"tensors": "0" * 64}, "cannot load"),
    ],
)
def test_a_changed_save_is_refused(change, message, embedded, tmp_path):
    Recognizer(SAMPLE.class_names).fit(embedded(np.arange(0, 557, 20))).save(tmp_path / "kept")
    record = tmp_path / "kept/recognizer.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(MetaFoodError, match=message):
        Recognizer.load(tmp_path / "kept")
