"""What does the lexicon do for zero-shot accuracy and for unknown photos?

    python benchmarks/lexicon.py PHOTOS [--backbone NAME]... [--constants]

PHOTOS holds datasets, each with a folder per class. `caltech101`, if it is there, supplies the photos that
are not food; every other dataset is a cuisine. No cuisine is named to the product. Figures are percentages.

Unlisted dishes are measured on random halves of each label list, and on their complements.
"""

import argparse
import random
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from metafood_nb.auto.unknown import unknown_odds
from metafood_nb.classes.background import UnknownSettings, load_background
from metafood_nb.classes.classes import Classes
from metafood_nb.classes.descriptions import describe_labels
from metafood_nb.encoders.encoder import Encoder
from metafood_nb.inputs.class_folders import subfolders
from metafood_nb.inputs.labelled import read_labelled
from metafood_nb.inputs.labels import Label, class_indices
from metafood_nb.settings import Settings

NOT_FOOD = "caltech101"
EDIBLE = ("crab", "crayfish", "lobster", "pizza", "strawberry")  # its classes with photos of food
SPLITS = 3
FALSE_ALARMS = 3  # the most that a margin may raise, in percent
CANDIDATES = {
    ("describing", "name_gain"): (0.5, 0.7, 1, 1.4, 2),
    ("describing", "relative_weight"): (0, 0.3, 0.6, 1),
    ("relatives", "min_similarity"): (0.4, 0.5, 0.6, 0.7),
}
MARGINS = (3, 4, 4.5, 5, 5.5, 6, 7)


@dataclass(frozen=True)
class Dataset:
    encoder: Encoder
    names: list[str]
    images: Tensor
    labels: Tensor

    def describe(
        self, rows: list[int] | None = None, settings: Settings | None = None, lexicon: bool = True
    ) -> Classes:
        labels = [Label(name) for row, name in enumerate(self.names) if rows is None or row in rows]
        return describe_labels(
            labels,
            self.encoder.encode_prompts,
            settings or self.encoder.settings,
            lexicon=lexicon,
            model=self.encoder.fingerprint,
        )

    def top1(self, text: Classes) -> float:
        return percent((self.images @ text.embeddings.T).argmax(dim=1) == self.labels)

    def scores(self, images: Tensor, text: Classes, settings: Settings | None = None) -> Tensor:
        encoder = self.encoder
        background = load_background(
            encoder.fingerprint, encoder.encode_prompts, settings or encoder.settings, text
        )
        odds, _ = unknown_odds(
            images, text.embeddings, background, encoder.card.logit_scale, encoder.settings
        )
        return odds.sigmoid()

    def rejected(self, scores: Tensor) -> float:
        return percent(scores > self.encoder.settings.read(UnknownSettings).threshold)

    def among(self, rows: list[int]) -> Tensor:
        return torch.isin(self.labels, torch.tensor(rows))


def percent(mask: Tensor) -> float:
    return 100 * float(mask.float().mean())


def auroc(positive: Tensor, negative: Tensor) -> float:
    return 50 + 50 * float((positive[:, None] - negative).sign().mean())


def read_dataset(folder: Path, encoder: Encoder) -> Dataset:
    source = read_labelled(folder)
    photos = encoder.encode_photos(source.photos)
    labels = torch.tensor(class_indices(source.labels, source.class_names, folder))
    return Dataset(encoder, source.class_names, photos.images[photos.readable], labels[photos.readable])


def halves(data: Dataset) -> dict[str, float]:
    results = []
    for seed in range(SPLITS):
        order = random.Random(seed).sample(range(len(data.names)), len(data.names))
        for rows in (order[::2], order[1::2]):
            scores, listed = data.scores(data.images, data.describe(rows)), data.among(rows)
            results.append(
                (
                    data.rejected(scores[listed]),
                    data.rejected(scores[~listed]),
                    auroc(scores[~listed], scores[listed]),
                )
            )
    columns = ["half list: listed unknown", "half list: unlisted unknown", "half list: AUROC"]
    return pd.DataFrame(results, columns=columns).mean().to_dict()


def measure(data: Dataset, things: Tensor | None) -> dict[str, float]:
    text = data.describe()
    figures = {
        "labels matched": percent(torch.tensor([match.entry is not None for match in text.matches])),
        "top-1, no lexicon": data.top1(data.describe(lexicon=False)),
        "top-1": data.top1(text),
        "listed unknown": data.rejected(data.scores(data.images, text)),
    }
    if things is not None:
        figures["not food unknown"] = data.rejected(data.scores(things, text))
    return figures | halves(data)


def leave_one_out(runs: list[dict[str, Dataset]]) -> None:
    """Choose each constant on all cuisines but one, over all backbones, and score it on that one."""
    settings = next(iter(runs[0].values())).encoder.settings
    for (section, key), values in CANDIDATES.items():
        trials = {value: settings.updated({section: {key: value}}) for value in values}
        table = pd.DataFrame(
            {
                name: {
                    value: sum(run[name].top1(run[name].describe(settings=trial)) for run in runs) / len(runs)
                    for value, trial in trials.items()
                }
                for name in runs[0]
            }
        )
        chosen = {name: table.drop(columns=name).mean(axis=1).idxmax() for name in table}
        held_out = sum(table.loc[value, name] for name, value in chosen.items()) / len(chosen)
        print(f"\n{key}: chose {list(map(float, chosen.values()))}, held-out top-1 {held_out:.1f}")
        print(table.mean(axis=1).round(1).to_dict())
    trials = {margin: settings.updated({"unknown": {"listed_margin": margin}}) for margin in MARGINS}
    table = pd.DataFrame(
        {
            name: {
                margin: data.rejected(data.scores(data.images, data.describe(), trial))
                for margin, trial in trials.items()
            }
            for name, data in runs[0].items()
        }
    )
    chosen = {name: (table.drop(columns=name).mean(axis=1) <= FALSE_ALARMS).idxmax() for name in table}
    held_out = sum(table.loc[margin, name] for name, margin in chosen.items()) / len(chosen)
    print(
        f"\nlisted_margin: chose {list(map(float, chosen.values()))}, held-out listed unknown {held_out:.1f}"
    )
    print(table.mean(axis=1).round(1).to_dict())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("--backbone", action="append", help="by default siglip2-b16 and clip-b32")
    parser.add_argument(
        "--constants", action="store_true", help="also choose the constants, leaving one cuisine out"
    )
    arguments = parser.parse_args()
    runs = []
    for encoder in map(Encoder, arguments.backbone or ["siglip2-b16", "clip-b32"]):
        cuisines = {
            name: read_dataset(folder, encoder) for name, folder in subfolders(arguments.photos).items()
        }
        other, things = cuisines.pop(NOT_FOOD, None), None
        if other:
            things = other.images[
                other.among([row for row, name in enumerate(other.names) if name not in EDIBLE])
            ]
        table = pd.DataFrame({name: measure(data, things) for name, data in cuisines.items()})
        print(f"\n{encoder.backbone}\n{table.assign(mean=table.mean(axis=1)).round(1).to_string()}")
        if other:
            text = other.describe()
            rejected = other.rejected(other.scores(other.images, text))
            print(f"{NOT_FOOD} with its own labels: top-1 {other.top1(text):.1f}, unknown {rejected:.1f}")
        runs.append(cuisines)
    if arguments.constants:
        leave_one_out(runs)


if __name__ == "__main__":
    main()
