"""The batches on which auto is fitted and checked: the five regimes, and those in which it could do harm."""

import dataclasses
import random

import torch
from auto_sets import LabelledSet
from torch import Tensor

from metafood_nb.metrics.regimes import draw_batch

AVERAGED = ("balanced", "long-tail", "few-dishes", "one-dish", "small")
NONE = torch.zeros(0, dtype=torch.long)


@dataclasses.dataclass(frozen=True)
class Batch:
    """Rows of a set. Scored photos that are not in the batch are answered afterwards, each alone."""

    photos: Tensor
    scored: Tensor
    examples: Tensor = NONE
    nameless: Tensor = NONE  # dishes whose text is made useless


def draw(data: LabelledSet, kind: str, rng: random.Random) -> Batch:
    count = len(data.classes)
    dishes = rng.sample(range(count), count)

    def of(chosen: list[int], most: int | None = None, without: Tensor = NONE) -> Tensor:
        free = ~torch.isin(torch.arange(len(data.labels)), without)
        rows = [((data.labels == dish) & free).nonzero()[:, 0].tolist() for dish in chosen]
        return torch.tensor([row for own in rows for row in rng.sample(own, len(own))[:most]]).long()

    def rivals() -> Tensor:
        """The wrong dish that zero-shot finds likeliest for each photo."""
        return (data.images @ data.classes.T).scatter(1, data.labels[:, None], -1.0).argmax(1)

    if kind in AVERAGED:
        rows = draw_batch(data.labels, count, kind, rng.getrandbits(32))
        return Batch(rows, rows)
    if kind == "tiny":
        rows = torch.tensor(
            rng.sample(of(dishes[: rng.choice([1, 2, 4, count])]).tolist(), rng.randint(2, 8))
        )
        return Batch(rows, rows)
    if kind == "stray":  # one photo among thirty of another dish
        stray = of(dishes[:1], 1)
        return Batch(torch.cat([stray, of(dishes[1:2], 30)]), stray)
    if kind == "rival":  # the same, among thirty of its lookalike
        stray = of(dishes[:1], 1)
        return Batch(torch.cat([stray, of(rivals()[stray].tolist(), 30)]), stray)
    if kind == "later rival":  # every such photo of one lookalike, which makes a steadier loss
        common = int(rivals()[of(dishes[:1], 1)])
        return Batch(of([common], 30), (rivals() == common).nonzero()[:, 0])
    if kind == "rare":  # two photos each of two dishes, beside four staples
        rare = of(dishes[:2], 2)
        return Batch(torch.cat([rare, of(dishes[2:6])]), rare)
    if kind == "shifted":  # fitted on three dishes, and asked about the others
        return Batch(of(dishes[:3]), of(dishes[3:], 10))
    if kind == "few-shot":
        examples = of(dishes[: rng.choice([count, count, count // 2])], rng.choice([1, 1, 2, 4, 8]))
        rows = of(dishes, 20, examples)
        return Batch(NONE if rng.random() < 0.2 else rows, rows, examples)
    if kind == "untaught":  # examples of a dish's lookalike, and none of the dish
        rows = of(dishes[:1], 10)
        lookalike = [int(rivals()[rows].mode().values)]
        examples = of(lookalike, 3)
        return Batch(torch.cat([rows, of(lookalike, rng.choice([0, 10]), examples)]), rows, examples)
    if kind == "nameless":  # some dishes are known only by their examples
        nameless = dishes[: rng.choice([1, 2, 5, 9])]
        examples = of(nameless, rng.choice([3, 5, 15]))
        rows = of(dishes[:10], 10, examples)
        return Batch(rows, rows, examples, torch.tensor(nameless))
    raise ValueError(kind)
