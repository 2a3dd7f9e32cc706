"""What users stored with each release still opens. `stored/write.py` wrote the folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

from metafood_nb import Recognizer, evaluate, export, summary
from metafood_nb.auto.mixture import AutoSettings
from metafood_nb.auto.model import fit_auto, predict_auto
from metafood_nb.encoders.embeddings import Embeddings
from metafood_nb.encoders.encoder import Encoder
from metafood_nb.encoders.files import read_embeddings
from metafood_nb.inputs.photos import find_photos
from metafood_nb.recognition.saving import read_saved
from metafood_nb.settings import load_settings

STORED = Path(__file__).parent / "stored" / "0.1"
MODEL = {"backbone": "local-dir:backbone", "precision": "exact"}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    monkeypatch.setenv("METAFOOD_CACHE", str(tmp_path / "stored/cache"))


@pytest.mark.parametrize("name", [path.stem for path in sorted(STORED.glob("recognizers/*.csv"))])
def test_a_recognizer_answers_as_it_did_and_saves_again(name):
    then, loaded = (
        pd.read_csv(f"recognizers/{name}.csv", keep_default_na=False),
        Recognizer.load(f"recognizers/{name}"),
    )
    now = loaded.predict("photos").to_frame()
    assert now["label"].tolist() == then["label"].tolist()
    assert set(then.columns) <= set(now.columns)
    if name.startswith("iota") and name != "iota-one-photo":  # whose confidence was at the wrong temperature
        np.testing.assert_allclose(now["confidence"], pd.to_numeric(then["confidence"]), atol=1e-3)
    loaded.save("again")
    pd.testing.assert_frame_equal(Recognizer.load("again").predict("photos").to_frame(), now)


def test_an_auto_fit_answers_new_photos_as_todays_model_would_whatever_its_settings_were():
    file = Path("recognizers/auto/recognizer.json")
    record = json.loads(file.read_text(encoding="utf-8"))
    record["settings"]["auto"]["rounds"] = "1"
    file.write_text(json.dumps(record), encoding="utf-8")
    loaded, today = read_saved(file.parent)[0], load_settings().read(AutoSettings)
    assert loaded.settings.read(AutoSettings) == today

    photos, text = loaded.state["reference.photos"], (loaded.classes.embeddings, loaded.logit_scale)
    new = F.normalize(photos + 0.1 * torch.randn(photos.shape, generator=torch.Generator().manual_seed(0)))
    odds = loaded.own_odds(Embeddings(photos, []))[0]
    states = loaded.state, fit_auto(photos, *text, None, today, odds=odds)[1]
    migrated, fresh = (predict_auto(new, *text, state, today).probabilities for state in states)
    torch.testing.assert_close(migrated, fresh, atol=1e-3, rtol=0)


def test_an_iota_fit_on_one_photo_regains_zero_shots_confidence():
    loaded = Recognizer.load("recognizers/iota-one-photo")
    scale, classes = loaded._fitted.logit_scale, loaded._fitted.classes.embeddings
    expected = (scale * read_embeddings("dataset.npz").images @ classes.T).softmax(1).amax(1)
    np.testing.assert_allclose(loaded.predict("dataset.npz").to_frame()["confidence"], expected, atol=1e-4)


@pytest.mark.parametrize("file", ["photos.parquet", "shards", "dataset.npz"])
def test_an_embedding_file_stands_for_its_photos(file):
    stored, fresh = read_embeddings(file), Encoder(**MODEL).encode_photos(find_photos("photos"))
    rows = [fresh.paths.index(path) for path in stored.paths]
    np.testing.assert_allclose(stored.images, fresh.images[rows], atol=1e-3)
    assert len(rows) - len(stored.errors) == 15
    assert evaluate(file, "zero-shot", labels=["borscht", "corba", "pesto"], **MODEL)["methods"]["zero-shot"][
        "nll"
    ] == pytest.approx(evaluate("photos", "zero-shot", **MODEL)["methods"]["zero-shot"]["nll"], abs=1e-2)


def test_the_cache_still_spares_the_model():
    encoder = Encoder(**MODEL)
    assert encoder.encode_photos(find_photos("photos")).readable.sum() == 15
    assert encoder.encode_prompts(["a photo of pesto, a type of food."]).any()
    assert "towers" not in vars(encoder)


def test_an_answer_table_with_a_correction_is_support():
    table = pd.read_csv("recognizers/auto.csv", keep_default_na=False)
    table.loc[0, "correct_label"] = "corba"
    table.to_csv("corrected.csv", index=False)
    answers = Recognizer(["borscht", "corba", "pesto"], **MODEL).predict("photos", "corrected.csv").to_frame()
    assert answers.loc[0, ["label", "confidence"]].tolist() == ["corba", 1]


def test_an_answer_table_is_kept_counted_and_exported():
    table = pd.read_csv("recognizers/auto.csv", dtype=str, keep_default_na=False)
    table.loc[0, "correct_label"] = "corba"
    table[:10].to_csv("corrected.csv", index=False)
    result = Recognizer.load("recognizers/auto").predict("photos", keep="corrected.csv")
    now = pd.read_csv(result.save("kept.csv"), dtype=str, keep_default_na=False)
    pd.testing.assert_frame_equal(now.loc[:9, table.columns], table[:10])
    assert now["path"].tolist() == table["path"].tolist()
    assert summary("corrected.csv")["photos"].sum() == 10
    assert (export("corrected.csv", "imagefolder", "set", confirmed=True) / "corba/0.png").is_file()
