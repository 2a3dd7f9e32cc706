"""The labelled embeddings that the auto benchmarks read.

A folder holds files named SET.BACKBONE.npz, each with `images` [N, d], `labels` [N], `logit_scale`, and the
class embeddings [C, d] of one or both kinds of text: `names` and `described`.
"""

import dataclasses
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from metafood_nb import embed_dataset


@dataclasses.dataclass(frozen=True)
class LabelledSet:
    name: str
    backbone: str
    text: str
    images: Tensor
    labels: Tensor
    classes: Tensor
    logit_scale: float


def read_sets(folder: Path) -> list[LabelledSet]:
    """One entry for each file and kind of text."""
    sets = []
    for file in sorted(folder.glob("*.*.npz")):
        name, backbone = file.stem.rsplit(".", 1)
        with np.load(file) as data:
            images, labels = (
                F.normalize(torch.tensor(data["images"]).float()),
                torch.tensor(data["labels"]).long(),
            )
            for text in ("names", "described"):
                if text in data:
                    classes, scale = F.normalize(torch.tensor(data[text]).float()), float(data["logit_scale"])
                    sets.append(LabelledSet(name, backbone, text, images, labels, classes, scale))
    if not sets:
        raise SystemExit(f"{folder} holds no SET.BACKBONE.npz file")
    return sets


def embed_set(dataset: Path) -> LabelledSet:
    """Anything that `metafood evaluate` takes, with the default backbone and text."""
    data = embed_dataset(dataset, device="cpu")
    return LabelledSet(
        dataset.stem, "default", "default", data.images, data.labels, data.classes, data.logit_scale
    )
