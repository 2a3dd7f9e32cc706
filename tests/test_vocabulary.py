"""The shipped embeddings, and answers with no label list."""

import dataclasses
import json
import random

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize

from metafood_nb import Recognizer, load_sample
from metafood_nb.auto.cuisines import cuisine_offsets
from metafood_nb.classes.dishes import dish_key, dish_prompts, embed_dishes, prompts_read, shipped_file
from metafood_nb.classes.hierarchy import Hierarchy
from metafood_nb.classes.vocabulary import ONLY_A_KIND, load_vocabulary
from metafood_nb.encoders.encoder import Encoder
from metafood_nb.inputs.labels import label_key
from metafood_nb.knowledge.graph import load_graph
from metafood_nb.knowledge.lexicon import dishes_of, load_lexicon
from metafood_nb.settings import load_settings

SETTINGS, DEFAULT, GRAPH, SAMPLE = load_settings(), "siglip2-b16", load_graph(), load_sample()
TRUTH = np.array(SAMPLE.class_names)[SAMPLE.labels]


def never(prompts, *, skip_long=False):
    raise AssertionError(f"{len(prompts)} prompts are not shipped: run `make vocabulary`")


@pytest.fixture(scope="module")
def vocabulary():
    return load_vocabulary(DEFAULT, never, SETTINGS)


def test_the_shipped_file_matches_the_lexicon():
    with np.load(shipped_file(DEFAULT)) as stored:
        is_current = stored["keys"].tolist() == [dish_key(dish) for dish in load_lexicon()]
    assert is_current, "run `make vocabulary`"


@pytest.mark.weights
def test_shipped_rows_are_what_the_model_gives():
    dishes, encode = random.Random(0).sample(load_lexicon(), 8), Encoder(precision="exact").encode_prompts
    fresh, stored = (embed_dishes(dishes, torch.eye(4), model, encode) for model in ("", DEFAULT))
    cosines = torch.cosine_similarity(fresh, stored, dim=2)
    assert cosines.mean() > 0.9995 and cosines.min() > 0.998
    assert all(prompts_read(dish, DEFAULT, never) == prompts_read(dish, "", encode) for dish in dishes)


def test_only_an_edited_entry_is_encoded():
    (first, second, third), seen = load_lexicon()[:3], []

    def encode(prompts, *, skip_long=False):
        seen.extend(prompts)
        return normalize(torch.ones(len(prompts), 768))

    edited = dataclasses.replace(second, look="a new look")
    rows = embed_dishes([first, edited, third], torch.eye(4), DEFAULT, encode)
    assert seen == [wordings[0] for wordings in dish_prompts(edited)]
    torch.testing.assert_close(rows[[0, 2]], embed_dishes([first, third], torch.eye(4), DEFAULT, never))


@pytest.mark.weights
def test_the_same_weights_in_a_folder_give_the_same_answers_without_a_text_tower():
    folder, photos = Encoder().weights.checkpoint.parent, SAMPLE.subset(range(0, 557, 20))
    photos = dataclasses.replace(photos, origin=Encoder().origin)
    for labels in (None, ["Lahmacun", "Menemen", "mantı"]):
        moved = Recognizer(labels, backbone=str(folder))
        pd.testing.assert_frame_equal(
            moved.predict(photos).to_frame(), Recognizer(labels).predict(photos).to_frame()
        )
        assert "towers" not in vars(moved._encoder_for([]))


def test_each_dish_is_one_class_with_a_name_of_its_own(vocabulary):
    assert [label.extra["dish_id"] for label in vocabulary.labels if label.name == "Baklava"] == [
        "turkish/baklava"
    ]
    assert len({label_key(label.name) for label in vocabulary.labels}) == len(GRAPH.entries)
    torch.testing.assert_close(vocabulary.embeddings.norm(dim=1), torch.ones(len(GRAPH.entries)))
    torch.testing.assert_close(vocabulary.cuisines.sum(1), torch.ones(len(GRAPH.entries)))


def test_a_famous_dish_has_the_higher_prior(vocabulary):
    prior = {
        label.extra["dish_id"]: value
        for label, value in zip(vocabulary.labels, vocabulary.log_priors, strict=True)
    }
    assert prior["chinese/baozi"] > prior["uyghur/hoshan"] + 2


def test_totals_are_sums_over_the_graph(vocabulary):
    probabilities = torch.randn(
        3, len(vocabulary.labels), generator=torch.Generator().manual_seed(0)
    ).softmax(1)
    rows = {label.extra["dish_id"]: row for row, label in enumerate(vocabulary.labels)}
    totals = vocabulary.hierarchy.totals(probabilities)
    for dish in random.Random(0).sample([dish for dish in GRAPH.entries if not dish.home], 200):
        below = [rows[each.id] for each in GRAPH.varieties(dish)]
        expected = probabilities[:, [rows[dish.id], *(below if len(below) <= 200 else ())]].sum(1)
        torch.testing.assert_close(totals[:, rows[dish.id]], expected)


@pytest.mark.parametrize(
    ("least", "answer", "confidence"), [(0.3, 2, 0.4), (0.6, 1, 0.7), (0.8, 0, 0.9), (0.95, 2, 0.4)]
)
def test_the_answer_is_the_narrowest_that_is_sure_enough(least, answer, confidence):
    chain = Hierarchy(torch.tensor([1, 2, 3, 4, 2, 3]), torch.tensor([0, 0, 0, 0, 1, 1]))
    classes, totals = chain.guesses(torch.tensor([[0, 0, 0.4, 0.3, 0.2, 0.1]]), 3, least)
    assert (classes[0, 0], totals[0, 0]) == (answer, pytest.approx(confidence))
    assert len(set(classes[0].tolist())) == 3


def test_the_mixture_recovers_a_batchs_cuisines():
    # Four dishes, each of its own cuisine, and photos that leave no doubt: EM must return the frequencies.
    photos, priors = (
        torch.eye(4).repeat_interleave(torch.tensor([600, 300, 100, 0]), 0),
        torch.tensor([0.1, 0.2, 0.3, 0.4]),
    )
    fitted = (
        priors
        * cuisine_offsets(photos, priors.log(), torch.eye(4), {"cuisines": {"stray_share": 1e-6}}).exp()
    )
    torch.testing.assert_close(fitted, torch.tensor([0.6, 0.3, 0.1, 0]), atol=0.005, rtol=0)
    assert cuisine_offsets(photos[:0], priors.log(), torch.eye(4)).abs().max() < 1e-6


def test_several_cuisines_keep_their_own_entries():
    both = load_vocabulary(DEFAULT, never, SETTINGS, ["Korea", "Greek"])
    eaten = {
        label.extra["dish_id"]
        for label, prior in zip(both.labels, both.log_priors, strict=True)
        if prior > ONLY_A_KIND
    }
    assert eaten == {GRAPH.leader(dish).id for cuisine in ("Korean", "Greece") for dish in dishes_of(cuisine)}
    rice = next(label.extra for label in both.labels if label.extra["dish_id"] == "international/white-rice")
    assert rice["cuisine"] == "Korean" and not rice["native"].isascii()


@pytest.mark.weights
def test_no_list_names_dishes_in_english_and_a_save_keeps_them(tmp_path):
    photos, recognizer = SAMPLE.subset(range(0, 557, 4)), Recognizer()
    rows = recognizer.fit_predict(photos).to_frame()
    common = rows[TRUTH[::4] == "Manti"].mode().iloc[0]
    assert common[["dish_id", "native", "cuisine"]].tolist() == ["turkish/manti", "Mantı", "Turkish"]
    assert common["label"] == GRAPH.by_id["turkish/manti"].known and common["english"]
    recognizer.save(tmp_path / "kept")
    assert (
        Recognizer.load(tmp_path / "kept").predict(photos).to_frame()["label"].tolist()
        == rows["label"].tolist()
    )


@pytest.mark.weights
def test_a_foreign_dish_is_unknown_under_a_cuisine(metafood, tmp_path):
    SAMPLE.subset(np.flatnonzero(TRUTH == "Lahmacun")[:20]).save(photos := tmp_path / "photos.npz")
    abroad, at_home = (
        metafood("classify", photos, "--cuisine", "Thai", *more)[1] for more in ([], ["--cuisine", "Turkey"])
    )
    assert abroad.count(",unknown,") >= 18 and at_home.count(",ok,") >= 18


def test_lookup_gives_one_id_for_all_names_of_a_dish(metafood):
    names = ["künefe", "kunafa", "knafeh", "turkish/kunefe", "masala dosa", "dosa"]
    *same, masala, dosa = json.loads(metafood("lookup", *names, "--json")[1])
    assert {row["id"] for row in same} == {"palestinian/knafeh"}
    assert masala["kinds"] == [dosa["id"], *dosa["kinds"]] and dosa["varieties"] > masala["varieties"]
