"""`classify`, `Recognizer`, `evaluate` and `report` give the same answers."""

import dataclasses
import io

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize

from metafood_nb import MetaFoodError, Recognizer, adapt, evaluate, load_sample
from metafood_nb.classes.dishes import embed_things
from metafood_nb.reports.parameters import Job
from metafood_nb.reports.record import predictions
from metafood_nb.reports.study import Study

pytestmark = [pytest.mark.weights, pytest.mark.filterwarnings("ignore::metafood_nb.errors.MetaFoodWarning")]
SAMPLE = load_sample()
NAMES, CAPPED = SAMPLE.class_names, {"answers": {"max_batch_cells": 900}}


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    """A third of the sample, in which every tenth photo is not food. It holds no class embeddings."""
    data = SAMPLE.subset(range(0, 557, 3))
    things = embed_things("siglip2-b16", None)
    data.images[::10] = normalize(data.images[::10] + things[:19])
    file = tmp_path_factory.mktemp("untidy") / "untidy.npz"
    dataclasses.replace(data, classes=torch.zeros(0)).save(file)
    return file


@pytest.fixture(scope="module")
def reported(untidy):
    given = {"dataset": untidy, "out": untidy.with_suffix(".html"), "overwrite": False, "kb": "none"}
    return predictions(Study(Job.checked(given | {"settings": CAPPED})))


@pytest.mark.parametrize("method", ["auto", "zero-shot", "iota", "knn_smooth"])
def test_every_front_end_gives_the_same_answers(method, untidy, reported):
    rows = Recognizer(NAMES, method=method, settings=CAPPED).predict(untidy).to_frame()
    assert (rows["status"] == "unknown").sum() >= 15
    assert reported[method].tolist() == rows["label"].tolist()
    np.testing.assert_allclose(reported[f"{method} confidence"], rows["confidence"], atol=1e-5)
    result = evaluate(untidy, method, settings=CAPPED)["methods"][method]
    assert result["top1"] == pytest.approx((rows["label"] == reported["label"]).mean())


def test_the_command_line_gives_them_too(untidy, metafood, tmp_path):
    (tmp_path / "dishes.txt").write_text("\n".join(NAMES))
    printed = pd.read_csv(io.StringIO(metafood("classify", untidy, "--labels", tmp_path / "dishes.txt")[1]))
    rows = Recognizer(NAMES).predict(untidy).to_frame()
    assert printed["label"].tolist() == rows["label"].tolist()
    np.testing.assert_allclose(printed["confidence"], rows["confidence"], atol=1e-5)


def test_the_papers_methods_see_the_whole_batch_or_refuse_it(untidy):
    recognizer = Recognizer(NAMES, method="iota", settings=CAPPED)
    rows, [classifier] = recognizer.predict(untidy).to_frame(), recognizer._unfitted.values()
    whole = adapt(np.load(untidy)["images"], classifier.classes.embeddings, SAMPLE.logit_scale, "iota")
    np.testing.assert_allclose(rows["confidence"], whole.max(1), atol=1e-4)
    with pytest.raises(MetaFoodError, match="186 photos by 10 classes"):
        evaluate(untidy, "iota", settings={"answers": {"max_whole_batch_cells": 1000}})


@pytest.mark.parametrize("method", ["iota", "iota-empirical"])
@pytest.mark.parametrize("options", [{"labels": NAMES}, {"cuisine": "Turkish"}])
def test_iota_fitted_on_one_photo_is_zero_shot(method, options, tmp_path):
    photo, others = SAMPLE.subset([7]), SAMPLE.subset(range(7, 557, 25))
    fitted = Recognizer(**options, method=method)
    first = fitted.fit_predict(photo).to_frame()
    later = Recognizer.load(fitted.save(tmp_path / "kept") and tmp_path / "kept").predict(others).to_frame()
    expected = Recognizer(**options, method="zero-shot").predict(others).to_frame()
    assert later["label"].tolist() == expected["label"].tolist()
    np.testing.assert_allclose(later["confidence"], expected["confidence"], atol=1e-4)
    assert first["confidence"][0] == pytest.approx(expected["confidence"][0], abs=1e-4)


@pytest.mark.parametrize("change", [{"constraint": "double"}, {"adapt": False}])
def test_a_saved_iota_fit_repeats_its_own_answers(change, tmp_path):
    photos = SAMPLE.subset(range(0, 400, 2))
    recognizer = Recognizer(NAMES, method="iota", settings={"iota": change})
    first = recognizer.fit_predict(photos).to_frame()
    recognizer.save(tmp_path / "kept")
    again = Recognizer.load(tmp_path / "kept").predict(photos).to_frame()
    assert again["label"].tolist() == first["label"].tolist()
    np.testing.assert_allclose(again["confidence"], first["confidence"], atol=1e-4)
