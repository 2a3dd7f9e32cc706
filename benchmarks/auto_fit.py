"""Fit the constants of auto, and check them on sets that were left out.

    python benchmarks/auto_fit.py FOLDER DATASET... [--steps 120] [--leave-out] [--ablate] [--workers 2]

Every fit descends through the rounds from the round numbers in START, never from the shipped values. The
first uses all the data, and its values are printed for settings.ini. --leave-out refits without each set,
and --ablate without each term. All are scored on batches drawn afresh; a cell pools the batches of one set,
backbone, text and kind. FOLDER holds other backbones and texts (see auto_sets.py). A DATASET is anything
that `metafood evaluate` takes, and is used with the default backbone and text.
"""

import argparse
import dataclasses
import multiprocessing
import random
from collections import defaultdict
from pathlib import Path
from statistics import mean

import torch
from auto_batches import AVERAGED, draw
from auto_sets import LabelledSet, embed_set, read_sets
from torch import Tensor

from metafood_nb.auto.mixture import AutoSettings
from metafood_nb.auto.model import answer_new, learn
from metafood_nb.auto.reference import Neighbourhood, choose_reference, find_neighbours
from metafood_nb.auto.unknown import LISTED
from metafood_nb.settings import load_settings

SHIPPED = load_settings().read(AutoSettings)
START = {
    "join_weight": 8,
    "resemble_weight": 10,
    "joined_text_weight": 0.7,
    "prototype_weight": 30,
    "quota_weight": 2,
    "evenness_power": 5,
    "example_weight": 50,
    "reliance_offset": 3,
    "reliance_weight": 4,
    "sharpness_offset": 0,
    "backing_weight": 0.1,
    "match_weight": 0.05,
    "crowding_weight": 0.3,
}
ABLATIONS: dict[str, dict[str, float]] = {
    "no neighbours": {"resemble_weight": 0},
    "no prototypes": {"prototype_weight": 0},
    "no quota": {"quota_weight": 0},
    "full reliance": {"reliance_offset": 100},
    "no temperature": {"sharpness_offset": 0, "backing_weight": 0, "match_weight": 0, "crowding_weight": 0},
}
BINS, FEWEST_PHOTOS = 15, 10  # a set with fewer photos of some dish is used only whole


@dataclasses.dataclass(frozen=True)
class Kind:
    """How one kind of batch counts in the loss, and how many are drawn from each source."""

    weight: float
    calibration: float  # the weight of the calibration error within it
    per_step: int
    drawn: int


FOR_GAIN = {
    "balanced": Kind(1, 2.5, 1, 1),
    "long-tail": Kind(1, 2.5, 2, 4),
    "few-dishes": Kind(1, 2.5, 2, 6),
    "one-dish": Kind(1, 2.5, 8, 20),
    "small": Kind(2, 2.5, 8, 16),
    "tiny": Kind(0.3, 0, 3, 6),
    "few-shot": Kind(1, 0.5, 1, 4),
}
FOR_SAFETY = {
    "balanced": Kind(1, 0, 1, 1),
    "later rival": Kind(1.1, 0, 5, 24),
    "rare": Kind(1.5, 0, 6, 36),
    "shifted": Kind(0.8, 0, 1, 5),
    "untaught": Kind(0.3, 0, 2, 12),
    "nameless": Kind(0.2, 0, 1, 8),
}


@dataclasses.dataclass(frozen=True)
class Episode:
    """One batch, with all the work done that no fitted constant affects."""

    text: Tensor
    around: Neighbourhood
    labels: Tensor
    scored: Tensor  # rows of the reference set
    later: tuple[Tensor, Neighbourhood] | None  # the photos to score instead, if they did not vote
    truth: Tensor
    zero_shot: Tensor


def prepare(data: LabelledSet, kind: str, seed: str) -> Episode:
    batch = draw(data, kind, random.Random(f"{data.name} {data.backbone} {data.text} {kind} {seed}"))
    classes = data.classes.index_put((batch.nameless,), 0.7 * data.classes.mean(0))
    reference, rows = choose_reference(
        data.images[batch.photos],
        (data.images[batch.examples], data.labels[batch.examples]),
        SHIPPED.reference_photos,
        SHIPPED.duplicate_share,
        SHIPPED.shrinkage,
    )
    voted = torch.isin(batch.photos[rows], batch.scored).nonzero()[:, 0]
    scored = batch.photos[rows[voted]] if len(voted) else batch.scored
    zero_shot, later = data.logit_scale * data.images[scored] @ classes.T, None
    if not len(voted):
        later = zero_shot, find_neighbours(data.images[scored], reference, SHIPPED.neighbours)
    text = data.logit_scale * reference.photos @ classes.T
    around, labels = find_neighbours(None, reference, SHIPPED.neighbours), reference.labels
    return Episode(text, around, labels, voted + len(labels), later, data.labels[scored], zero_shot)


@dataclasses.dataclass(frozen=True)
class Cell:
    """The batches of one source and kind."""

    name: str
    kind: str
    for_gain: bool
    episodes: list[Episode]


def draw_cells(others: list[LabelledSet], default: list[LabelledSet], purpose: str) -> list[Cell]:
    return [
        Cell(
            data.name,
            name,
            kinds is FOR_GAIN,
            [prepare(data, name, f"{purpose} {n}") for n in range(kind.drawn)],
        )
        for sets, kinds in ((others, FOR_GAIN), (default, FOR_SAFETY))
        for data in sets
        for name, kind in kinds.items()
        if name == "balanced" or data.labels.bincount().min() >= FEWEST_PHOTOS
    ]


def answer(episodes: list[Episode], settings: AutoSettings) -> tuple[Tensor, Tensor, Tensor]:
    """The scored photos' probabilities, zero-shot logits and true classes."""
    answers = []
    for each in episodes:
        fitted = learn(each.text, each.around, each.labels, torch.full((len(each.text),), LISTED), settings)
        if each.later:
            listed = torch.full((len(each.truth),), LISTED)
            answers.append(answer_new(*each.later, listed, fitted, settings).probabilities)
        else:
            answers.append(fitted.answers.probabilities[each.scored])
    zero_shot, truth = (
        torch.cat([getattr(each, part) for each in episodes]) for part in ("zero_shot", "truth")
    )
    return torch.cat(answers), zero_shot, truth


def calibration_error(confidence: Tensor, right: Tensor) -> Tensor:
    """The expected calibration error, with a gradient."""
    bins = (BINS * confidence.detach()).long().clamp(max=BINS - 1)
    return torch.zeros(BINS).scatter_add(0, bins, confidence - right).abs().sum() / len(right)


def loss(episodes: list[Episode], kind: Kind, for_gain: bool, settings: AutoSettings) -> Tensor:
    """A smooth error rate, a fine for doing worse than zero-shot, and the errors of the probabilities."""
    probabilities, zero_shot, truth = answer(episodes, settings)
    logits = (probabilities + 1e-20).log()
    # Each row is scaled to the same spread, so that no temperature can raise the smooth accuracy.
    spread = logits.topk(3).values[:, ::2].diff().abs().clamp(min=1e-3)
    logits = logits * spread.detach() / spread
    accuracy, plain = ((5 * each).softmax(1).gather(1, truth[:, None]).mean() for each in (logits, zero_shot))
    surprise = -(probabilities.gather(1, truth[:, None]) + 0.02 / logits.shape[1]).log().mean()  # labels err
    confidence, right = probabilities.amax(1), (probabilities.argmax(1) == truth).float()
    miscalibration = calibration_error(confidence, right) + 0.5 * (confidence - right).square().mean()
    harm = 1.5 * for_gain * (plain - accuracy).relu()
    return kind.weight * (1 - accuracy + harm + 0.1 * surprise + kind.calibration * miscalibration)


def fit(cells: list[Cell], fixed: dict[str, float], steps: int) -> AutoSettings:
    start = {name: value for name, value in START.items() if name not in fixed}
    moves = torch.zeros(len(start), requires_grad=True)

    def moved() -> dict[str, Tensor]:
        return {
            name: value + move if name.endswith("_offset") else value * move.exp()
            for (name, value), move in zip(start.items(), moves, strict=True)
        }

    optimiser = torch.optim.Adam([moves], 0.03, betas=(0.9, 0.97))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    rng, by_kind = random.Random(0), defaultdict(list)
    for cell in cells:
        by_kind[cell.for_gain, cell.kind].append(cell)
    for step in range(steps):
        optimiser.zero_grad()
        for (for_gain, name), sources in by_kind.items():
            if step % len(sources) == 0:
                rng.shuffle(sources)
            kind, cell = (FOR_GAIN if for_gain else FOR_SAFETY)[name], sources[step % len(sources)]
            settings = dataclasses.replace(SHIPPED, **fixed, **moved())
            loss(rng.sample(cell.episodes, kind.per_step), kind, for_gain, settings).backward()
        torch.nn.utils.clip_grad_norm_([moves], 3, error_if_nonfinite=True)
        optimiser.step()
        schedule.step()
    rounded = {name: float(f"{value.item():.3g}") for name, value in moved().items()}
    return dataclasses.replace(SHIPPED, **fixed, **rounded)


def score(cell: Cell, settings: AutoSettings) -> tuple[str, float, float]:
    """A cell's column, its points of top-1 over zero-shot, and its calibration error."""
    probabilities, zero_shot, truth = answer(cell.episodes, settings)
    right, plain = ((each.argmax(1) == truth).float() for each in (probabilities, zero_shot))
    column = "whole" if cell.kind == "balanced" and not cell.for_gain else cell.kind
    return (
        column,
        100 * (right - plain).mean().item(),
        100 * calibration_error(probabilities.amax(1), right).item(),
    )


def print_table(rows: dict[str, list[tuple[str, float, float]]]) -> None:
    """The first three columns cover the five regimes."""
    kinds = [*AVERAGED, "whole", "later rival", "rare", "shifted", "untaught"]
    print(
        "|",
        " | ".join(["", "mean gain", "worst cell", "ECE", *kinds]),
        "|\n" + "|---" * (len(kinds) + 4) + "|",
    )
    for name, cells in rows.items():
        _, gains, errors = zip(*(cell for cell in cells if cell[0] in AVERAGED), strict=True)
        figures = [mean(gains), min(gains), mean(errors)]
        figures += [mean(gain for column, gain, _ in cells if column == kind) for kind in kinds]
        print("|", name, "|", " | ".join(f"{figure:.1f}" for figure in figures), "|")


CELLS: dict[str, list[Cell]] = {}  # filled before the workers fork, so that they share it


def run(fixed: dict[str, float], left_out: str | None, steps: int) -> tuple[AutoSettings, list]:
    settings = fit([cell for cell in CELLS["fitting"] if cell.name != left_out], fixed, steps)
    return settings, [score(cell, settings) for cell in CELLS["scoring"] if left_out in (None, cell.name)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--leave-out", action="store_true")
    parser.add_argument("--ablate", action="store_true")
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)

    others, default = read_sets(args.folder), [embed_set(path) for path in args.datasets]
    CELLS.update({purpose: draw_cells(others, default, purpose) for purpose in ("fitting", "scoring")})
    variants = {"auto": {}} | (ABLATIONS if args.ablate else {})
    names = sorted({data.name for data in others + default}) if args.leave_out else []
    jobs = [(fixed, None, args.steps) for fixed in variants.values()] + [
        ({}, name, args.steps) for name in names
    ]
    with multiprocessing.get_context("fork").Pool(args.workers) as pool:
        pending = [pool.apply_async(run, job) for job in jobs]
        fitted = pending[0].get()[0]
        print("[auto]", *(f"{name} = {getattr(fitted, name):g}" for name in START), "", sep="\n", flush=True)
        results = [job.get() for job in pending]

    rows = {"shipped": [score(cell, SHIPPED) for cell in CELLS["scoring"]]}
    rows |= {name: cells for name, (_, cells) in zip(variants, results, strict=False)}
    if names:
        rows["each set left out"] = [cell for _, cells in results[len(variants) :] for cell in cells]
    print_table(rows)


if __name__ == "__main__":
    main()
