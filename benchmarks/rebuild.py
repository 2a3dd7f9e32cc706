"""Rebuild the embeddings that ship in the package. Only what is not cached is encoded."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from metafood_nb import embed_dataset
from metafood_nb.classes.dishes import (
    VOCABULARY_FOLDER,
    dish_key,
    dish_prompts,
    embed_dishes,
    embed_things,
    not_food_prompts,
    prompts_read,
    shipped_file,
    text_key,
)
from metafood_nb.classes.maker import BankRecipe, ClassMaker
from metafood_nb.classes.scenery import load_scenery
from metafood_nb.encoders.encoder import Encoder
from metafood_nb.encoders.sample import MEAL_SAMPLE, SAMPLE_CUISINE, SampleBackbone, prompts_file, sample_file
from metafood_nb.inputs.labels import Label
from metafood_nb.inputs.options import Options
from metafood_nb.knowledge.lexicon import load_lexicon
from metafood_nb.recognition.meal_experiment import MealExperiment


def sample_photos(backbone: SampleBackbone, photos: Path | None) -> dict[str, np.ndarray]:
    if photos is None:
        return dict(np.load(sample_file(backbone)))
    dataset = embed_dataset(photos, backbone=backbone)
    return {
        "format": np.array(1),
        "backbone": np.array(backbone),
        "images": dataset.images.cpu().half().numpy(),
        "labels": dataset.labels.cpu().numpy(),
        "class_names": np.array(dataset.class_names),
        "paths": np.array([Path(path).relative_to(photos).as_posix() for path in dataset.paths]),
        "logit_scale": np.array(dataset.logit_scale),
    }


def write_sample(backbone: SampleBackbone, photos: Path | None) -> None:
    encoder, arrays = Encoder(backbone), sample_photos(backbone, photos)
    used: dict[str, Tensor] = {}

    def encode(prompts: Sequence[str], *, skip_long: bool = False) -> Tensor:
        rows = encoder.encode_prompts(prompts, skip_long=skip_long)
        used.update(zip(prompts, rows, strict=True))
        return rows

    labels = [Label(name) for name in arrays["class_names"].tolist()]
    for cuisine in (SAMPLE_CUISINE, None):  # the class embeddings that stay are the last: the defaults'
        for key, lexicon in (("classes", True), ("classes_from_names", False)):
            maker = ClassMaker(labels, "", encode, Options(cuisine=cuisine, lexicon=lexicon))
            arrays[key] = maker.classes().embeddings.numpy()
        maker.classes(
            tuple(BankRecipe(suite, variants=True) for suite in ("minimal", "base", "plate", "cuisine"))
        )
    np.savez(sample_file(backbone), **arrays)
    embeddings = np.stack([row.half().numpy() for row in used.values()])
    np.savez_compressed(prompts_file(backbone), prompts=np.array(list(used)), embeddings=embeddings)


def write_vocabulary(encoder: Encoder) -> None:
    dishes, path = load_lexicon(), VOCABULARY_FOLDER / f"{encoder.backbone}.npz"
    vectors = embed_dishes(dishes, torch.eye(4), encoder.fingerprint, encoder.encode_prompts)
    things = embed_things(encoder.fingerprint, encoder.encode_prompts)
    # With the earlier centre, an unchanged entry keeps its codes, and rounding errors do not add up.
    centre = np.load(path)["centre"] if shipped_file(encoder.fingerprint) else vectors.mean((0, 1)).numpy()
    offsets = vectors.numpy() - centre
    steps = np.abs(offsets).max(axis=2) / 63
    wordings = [
        list(
            map(
                tuple.index,
                dish_prompts(dish),
                prompts_read(dish, encoder.fingerprint, encoder.encode_prompts),
            )
        )
        for dish in dishes
    ]
    np.savez(
        path,
        wordings=np.array(wordings, dtype=np.int8),
        fingerprint=encoder.fingerprint,
        keys=np.array([dish_key(dish) for dish in dishes], dtype=np.uint64),
        codes=(offsets / steps[..., None]).round().astype(np.int8),
        steps=steps,
        centre=centre,
        things=things.half().numpy(),
        things_key=np.uint64(text_key(*not_food_prompts())),
    )


def write_meal_sample(dataset: Path) -> None:
    run = MealExperiment(dataset, Options(multi=True))
    rows = np.linspace(0, len(run.photos) - 1, 24).astype(int)
    shown = np.zeros((len(run.photos), len(run.labels)), bool)
    shown[run.truth["row"], run.truth["dish"]] = True
    encode, classes = run.encoder.encode_prompts, run.maker.classes().embeddings
    tensors = {"images": run.data.images[rows], "windows": run.data.windows[rows], "classes": classes}
    arrays = {name: each.half().numpy() for name, each in (tensors | vars(load_scenery(encode))).items()}
    facts = {"format": 2, "backbone": run.encoder.backbone, "logit_scale": run.data.logit_scale}
    np.savez_compressed(MEAL_SAMPLE, **arrays, **facts, shown=shown[rows], class_names=run.class_names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["vocabulary", "sample", "meals"])
    parser.add_argument("photos", nargs="?", type=Path, help="the sample's photos, a folder for each dish")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    if arguments.what == "vocabulary":
        write_vocabulary(Encoder())
    elif arguments.what == "meals":
        write_meal_sample(arguments.photos)
    else:
        for backbone in get_args(SampleBackbone):
            write_sample(backbone, arguments.photos)


if __name__ == "__main__":
    main()
