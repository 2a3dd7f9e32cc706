import dataclasses
import random

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from metafood_nb.classes.vocabulary import (
    caption,
    embed_prompts,
    encode_wordings,
    group_dishes,
    load_vocabulary,
    prompt_keys,
    shipped_file,
    shipped_prompts,
)
from metafood_nb.encoders.encoder import Encoder
from metafood_nb.encoders.sample import load_sample
from metafood_nb.inputs.labels import label_key
from metafood_nb.knowledge.lexicon import Dish, dishes_of, load_lexicon
from metafood_nb.knowledge.matching import ground
from metafood_nb.settings import load_settings

SETTINGS, DEFAULT = load_settings(), "siglip2-b16"


def never(prompts, *, skip_long=False):
    raise AssertionError(
        f"{len(prompts)} prompts are not shipped: run `python benchmarks/rebuild.py vocabulary`"
    )


def recording(seen):
    def encode(prompts, *, skip_long=False):
        seen.extend(prompts)
        return normalize(torch.ones(len(prompts), 768))

    return encode


def test_the_shipped_file_matches_the_lexicon():
    with np.load(shipped_file(DEFAULT)) as stored:
        is_current = stored["keys"].tolist() == prompt_keys(shipped_prompts(), DEFAULT, SETTINGS)
    assert is_current, "run `python benchmarks/rebuild.py vocabulary`"
    assert shipped_file(DEFAULT).stat().st_size <= 2000 * len(load_lexicon())


@pytest.mark.weights
def test_fifty_shipped_rows_are_what_the_model_gives():
    prompts = random.Random(0).sample(shipped_prompts(), 50)
    _, fresh = encode_wordings(prompts, Encoder(DEFAULT, precision="exact").encode_prompts)
    assert (fresh * embed_prompts(prompts, DEFAULT, never, SETTINGS)).sum(1).min() > 0.999


def test_the_whole_lexicon_names_the_sample_without_a_model():
    vocabulary, sample = load_vocabulary(DEFAULT, never, SETTINGS), load_sample()
    assert len({label_key(label.name) for label in vocabulary.labels}) == len(vocabulary.embeddings)
    torch.testing.assert_close(vocabulary.embeddings.norm(dim=1), torch.ones(len(vocabulary.labels)))
    class_of = {match.entry: row for row, match in enumerate(vocabulary.matches)}
    truth = torch.tensor([class_of.get(match.entry, -1) for match in ground(sample.class_names).matches])[
        sample.labels
    ]
    assert ((sample.images @ vocabulary.embeddings.T).topk(5).indices == truth[:, None]).any(
        1
    ).float().mean() > 0.6


def test_a_widely_eaten_dish_has_the_higher_prior():
    vocabulary = load_vocabulary(DEFAULT, never, SETTINGS)
    prior = dict(
        zip([match.entry for match in vocabulary.matches], vocabulary.log_priors.tolist(), strict=True)
    )
    widest = max(prior, key=lambda dish: len(dish.cuisines))
    rare = next(dish for dish in prior if not dish.aliases and len(dish.cuisines) == 1)
    assert prior[widest] > 0 > prior[rare]


def test_one_cuisine_keeps_its_own_names():
    vocabulary = load_vocabulary(DEFAULT, never, SETTINGS, "Korea")
    assert {match.entry for match in vocabulary.matches} <= set(dishes_of("Korean"))
    assert "Bibimbap" in [label.name for label in vocabulary.labels]


def test_only_an_edited_entry_is_encoded():
    first, second, third = load_lexicon()[:3]
    edited, seen = dataclasses.replace(second, look="something else"), []
    rows = embed_prompts(
        [caption(first), caption(edited), caption(third)], DEFAULT, recording(seen), SETTINGS
    )
    assert seen == [caption(edited)[0]] and rows[1].unique().numel() == 1
    assert rows[[0, 2]].equal(embed_prompts([caption(first), caption(third)], DEFAULT, never, SETTINGS))


def test_other_weights_under_the_default_name_do_not_get_the_shipped_rows():
    seen, changed = [], SETTINGS.updated({f"backbone.{DEFAULT}": {"repository": "someone/else"}})
    embed_prompts(shipped_prompts()[:2], DEFAULT, recording(seen), changed)
    assert len(seen) == 2


def test_one_dish_is_one_class_but_namesakes_are_not():
    def dish(home, name, english, look, aliases=()):
        return Dish(f"{home}/{name}", name, "", aliases, (home,), english, look)

    pastry = "nut pastry", "golden flaky diamonds with pistachio in syrup"
    dishes = [
        dish("turkish", "Baklava", *pastry),
        dish("greek", "baklava", *pastry),
        dish("armenian", "Pakhlava", *pastry, aliases=("baklava",)),
        dish("iranian", "Baklava", "lentil soup", "thin brown broth"),
        dish("syrian", "Warbat", *pastry),
    ]
    assert group_dishes(dishes, SETTINGS) == [tuple(dishes[:3]), (dishes[3],), (dishes[4],)]
