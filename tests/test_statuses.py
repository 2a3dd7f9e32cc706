"""Statuses and reasons on real embeddings, through the path that `Recognizer` takes."""

import dataclasses
import functools

import pytest
import torch
from torch.nn.functional import normalize

from metafood_nb import evaluate
from metafood_nb.classes.background import load_background
from metafood_nb.classes.descriptions import describe_labels
from metafood_nb.classes.dishes import embed_things, not_food_prompts
from metafood_nb.encoders.embeddings import Embeddings
from metafood_nb.encoders.sample import load_sample, sample_encoder, sample_file
from metafood_nb.inputs.labels import Label
from metafood_nb.methods import adapt, find_method
from metafood_nb.metrics.regimes import draw_batch, draw_support
from metafood_nb.recognition.answering import Classifier
from metafood_nb.recognition.saving import read_saved, write_saved
from metafood_nb.recognition.table import answer_table
from metafood_nb.settings import load_settings

SAMPLE, SETTINGS = load_sample(), load_settings()
NAMES = tuple(SAMPLE.class_names)
LAHMACUN = NAMES.index("Lahmacun")
BICYCLE = embed_things(SAMPLE.backbone, sample_encoder())[[not_food_prompts().index("a photo of a bicycle.")]]
WITHOUT_LAHMACUN = NAMES[:LAHMACUN] + NAMES[LAHMACUN + 1 :]


@functools.cache
def listing(names, method="auto"):
    classes = describe_labels([Label(name) for name in names], sample_encoder(), SETTINGS, cuisine="Turkish")
    background = load_background(SAMPLE.backbone, sample_encoder(), SETTINGS, classes)
    return Classifier(classes, background, SAMPLE.logit_scale, find_method(method, SETTINGS), SETTINGS)


def answered(classifier, images):
    photos = Embeddings(images, [f"{row}.jpg" for row in range(len(images))])
    answers = classifier.answer(photos, torch.device("cpu"))
    return answer_table(photos, answers, classifier), dataclasses.replace(classifier, state=answers.state)


def table(classifier, images):
    return answered(classifier, images)[0]


def test_one_photo_alone_gets_zero_shots_row():
    for row in range(0, len(SAMPLE.images), 40):
        ours, plain = (
            table(listing(WITHOUT_LAHMACUN, method), SAMPLE.images[[row]]).iloc[0]
            for method in ("auto", "zero-shot")
        )
        assert ours.to_dict() == pytest.approx(plain.to_dict(), abs=1e-4)


def test_a_group_of_an_unlisted_dish_is_condemned_and_named():
    ours, plain = (table(listing(NAMES[1::2], method), SAMPLE.images) for method in ("auto", "zero-shot"))
    listed = (SAMPLE.labels % 2 == 1).numpy()
    assert (ours.status[~listed] == "ok").mean() < (plain.status[~listed] == "ok").mean()
    assert (ours.status[listed] == "ok").mean() > 0.9
    reasons = table(listing(WITHOUT_LAHMACUN), SAMPLE.images).reason[(SAMPLE.labels == LAHMACUN).numpy()]
    assert reasons.mode()[0].casefold().startswith("not on the list; perhaps lahmacun")


def test_nothing_vouches_for_a_photo_that_is_not_food():
    mixed = table(listing(NAMES), torch.cat([BICYCLE, SAMPLE.images[::4]]))
    assert mixed.loc[0, ["status", "reason"]].tolist() == ["unknown", "not food"]
    assert mixed.confidence[1:].tolist() == table(listing(NAMES), SAMPLE.images[::4]).confidence.tolist()


@pytest.mark.parametrize("fitted_first", [False, True])
def test_dishes_taught_by_examples_are_known_whatever_their_names(fitted_first):
    usual, (given, rest) = listing(NAMES[:1]), draw_support(SAMPLE.labels, 5, seed=0)
    rows = normalize(BICYCLE + 1e-3 * torch.eye(10, BICYCLE.shape[1]))
    menu = dataclasses.replace(usual.classes, embeddings=rows, labels=[Label(f"Menu {n}") for n in range(10)])
    classifier = dataclasses.replace(usual, classes=menu, support=SAMPLE.subset(given.tolist()))
    if fitted_first:
        classifier = answered(classifier, SAMPLE.images[given])[1]
    answers = table(classifier, SAMPLE.images[rest])
    assert (answers.label == [f"Menu {n}" for n in SAMPLE.labels[rest].tolist()]).mean() > 0.9
    assert (answers.status == "unknown").mean() < 0.03


def test_a_label_that_rests_on_frequency_is_unsure_until_the_threshold_is_zero():
    classifier = listing(NAMES)
    classes = classifier.classes.embeddings
    staples = SAMPLE.images[SAMPLE.labels == LAHMACUN]
    # Move one photo towards another dish's text, until the text just prefers that dish.
    towards = classes[LAHMACUN - 1] - classes[LAHMACUN]
    images = torch.cat(
        [normalize(staples[:1] - 1.02 * (staples[0] @ towards) * towards / (towards @ towards)), staples[1:]]
    )
    assert table(listing(NAMES, "zero-shot"), images).label[0] != "Lahmacun"
    row = table(classifier, images).iloc[0]
    assert (
        (row.label, row.status) == ("Lahmacun", "unsure") and row.confidence > 0.6 and "common" in row.reason
    )
    lenient = SETTINGS.updated({"answers": {"unsure_below": 0}, "unknown": {"threshold": 1}})
    assert set(table(dataclasses.replace(classifier, settings=lenient), images).status) == {"ok"}


def test_a_saved_fit_repeats_its_statuses_and_reasons(tmp_path):
    then, fitted = answered(listing(WITHOUT_LAHMACUN), SAMPLE.images[::2])
    write_saved(tmp_path, fitted, {"origin": {"logit_scale": SAMPLE.logit_scale}})
    now = table(read_saved(tmp_path)[0], SAMPLE.images[::2])
    assert "unknown" in set(then.status) and now.equals(then)


def test_evaluate_scores_the_rare_dishes_apart(metafood):
    data, hits = load_sample("clip-b32"), []
    for seed in range(5):
        rows = draw_batch(data.labels, 10, "rare", seed)
        truth, guesses = data.labels[rows], adapt(data.images[rows], data.classes, data.logit_scale).argmax(1)
        hits += (guesses == truth)[truth.bincount()[truth] == 2].tolist()
    result = evaluate(data, regime="rare", seeds=5)["methods"]["auto"]
    assert (result["rare_photos"], result["rare_top1"]) == (20, sum(hits) / 20)
    assert evaluate(data, "zero-shot")["methods"]["zero-shot"]["rare_top1"] is None
    assert "rare_top1" in metafood("evaluate", sample_file("clip-b32"), "--regime", "stray")[1]
