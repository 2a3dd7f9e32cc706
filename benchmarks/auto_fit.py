"""Fit the constants of auto, check them on cuisines left out, and measure what each term is worth.

    python benchmarks/auto_fit.py FOLDER [--unseen FOLDER] [--workers 16] [--steps 300] [--only-fit]

Every fit descends through the unrolled method from the values in settings.ini. The first uses all the sets,
and its values are printed. Then each set is left out in turn, and each term is switched off with the rest
refitted. All are scored on batches drawn afresh; a cell pools the batches of one set, backbone, text and
kind. A fit takes about two minutes of one core. See auto_sets.py for the folders.
"""

import argparse
import dataclasses
import multiprocessing
import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

import torch
import torch.nn.functional as F
from auto_sets import LabelledSet, read_sets
from torch import Tensor

from metafood_nb.auto.model import AutoSettings, View, confidence_odds, learn, meet_batch, temper
from metafood_nb.auto.reference import Teachers
from metafood_nb.metrics.calibration import expected_calibration_error
from metafood_nb.metrics.regimes import REGIMES, draw_batch, draw_support
from metafood_nb.settings import load_settings

START = load_settings().read(AutoSettings)
NOT_FITTED = ("teachers", "twin_share", "shrinkage", "neighbours", "rounds")
BINS = 15


@dataclasses.dataclass(frozen=True)
class Kind:
    """How much one kind of batch counts, and how many are drawn."""

    weight: float
    per_step: int
    for_fitting: int  # from each set, backbone and text
    for_scoring: int


KINDS = {
    "balanced": Kind(1.3, 2, 5, 1),
    "long-tail": Kind(1, 3, 10, 8),
    "few-dishes": Kind(1, 3, 10, 8),
    "one-dish": Kind(1, 8, 32, 32),
    "small": Kind(1, 8, 32, 32),
    "tiny": Kind(0.5, 3, 12, 16),  # 2 to 12 photos
    "strays": Kind(0.25, 3, 12, 16),  # one dish, and up to 9 photos of others
    "steep-tail": Kind(0.5, 2, 8, 8),  # sizes fall as a power of the rank, down to single photos
    "supported": Kind(0.7, 3, 10, 0),  # any regime, with 1 to 16 labelled photos of some or all dishes
}
ABLATIONS: dict[str, dict[str, float]] = {
    "no neighbours": {"neighbour_weight": 0},
    "no looks": {"look_weight": 0},
    "no bias": {"bias_weight": 0},
    "counts only attract": {"even_weight": 0},
    "counts only repel": {"sparse_weight": 0, "same_weight": 0},
    "no whitening": {"shrinkage": 1e9},
    "one round": {"rounds": 1},
    "full trust": {"trust_offset": 100},
    "plain softmax": {
        "confidence_odds_weight": 1,
        **{f"confidence_{name}_weight": 0 for name in ("echo", "match", "backing", "size", "change")},
        "confidence_offset": 0,
    },
}


@dataclasses.dataclass(frozen=True)
class Episode:
    """One batch, with all the work done that no fitted constant affects."""

    source: LabelledSet
    kind: str
    teachers: Teachers
    view: View
    truth: Tensor


def fewer_dishes(data: LabelledSet, rng: random.Random) -> LabelledSet:
    """The set with a shorter list, so that five cuisines give many lists."""
    listed = len(data.classes)
    kept = torch.tensor(sorted(rng.sample(range(listed), rng.randint(min(8, listed), listed))))
    rows = torch.isin(data.labels, kept)
    labels = torch.searchsorted(kept, data.labels[rows])
    return dataclasses.replace(data, images=data.images[rows], labels=labels, classes=data.classes[kept])


def draw_rows(data: LabelledSet, kind: str, rng: random.Random) -> tuple[Tensor, Tensor]:
    """The rows of a batch and of its support."""

    def draw(regime: str, labels: Tensor = data.labels) -> Tensor:
        return draw_batch(labels, len(data.classes), regime, rng.getrandbits(32))

    def some(rows: Tensor, most: int) -> Tensor:
        return torch.tensor(rng.sample(rows.tolist(), min(most, len(rows))))

    if kind == "supported":
        support, rest = draw_support(data.labels, rng.choice([1, 1, 2, 4, 8, 16]), rng.getrandbits(32))
        if rng.random() < 1 / 3:
            support = some(support, rng.randint(1, len(support)))
        return rest[draw(rng.choice(["balanced", *REGIMES]), data.labels[rest])], support
    if kind == "tiny":
        rows = some(draw(rng.choice(["one-dish", "few-dishes", "small", "small"])), rng.randint(2, 12))
    elif kind == "steep-tail":
        power, dishes = rng.uniform(0.7, 1.5), data.labels.unique().tolist()
        ranked = [(data.labels == dish).nonzero()[:, 0] for dish in rng.sample(dishes, len(dishes))]
        rows = torch.cat(
            [some(dish, max(1, round(len(dish) / rank**power))) for rank, dish in enumerate(ranked, 1)]
        )
    elif kind == "strays":
        rows = torch.cat([draw("one-dish"), some(draw("small"), rng.randint(1, 9))]).unique()
    else:
        rows = draw(kind)
    return rows, rows[:0]


def draw_episodes(sets: list[LabelledSet], fitting: bool, shrinkage: float, workers: int) -> list[Episode]:
    def prepare(source: LabelledSet, kind: str, number: int) -> Episode:
        rng = random.Random(f"{source.name} {source.backbone} {source.text} {kind} {number} {fitting}")
        data = fewer_dishes(source, rng) if fitting and rng.random() < 0.4 else source
        rows, support = draw_rows(data, kind, rng)
        images, examples = data.images[rows], (data.images[support], data.labels[support])
        settings = dataclasses.replace(START, shrinkage=shrinkage)
        teachers, view = meet_batch(images, data.classes, data.logit_scale, examples, settings)
        truth = data.labels[rows][(teachers.photos[len(teachers.labels) :] @ images.T).argmax(1)]
        unused = torch.empty(0)  # these two would take gigabytes
        return Episode(
            source, kind, dataclasses.replace(teachers, photos=unused, whitening=unused), view, truth
        )

    wanted = [
        (source, name, number)
        for source in sets
        for name, kind in KINDS.items()
        for number in range(kind.for_fitting if fitting else kind.for_scoring)
    ]
    with ThreadPoolExecutor(workers) as threads:
        return list(threads.map(lambda arguments: prepare(*arguments), wanted))


def answer(episode: Episode, settings: AutoSettings) -> tuple[Tensor, Tensor]:
    logits, lesson = learn(episode.teachers, episode.view, settings)
    return logits, confidence_odds(logits, episode.view, lesson.verdict, settings)


def loss(episode: Episode, settings: AutoSettings) -> Tensor:
    """A smooth error rate, a fine for doing worse than zero-shot, and the error of the confidence."""

    def at_truth(logits: Tensor) -> Tensor:
        return logits.softmax(1).gather(1, episode.truth[:, None])

    logits, odds = answer(episode, settings)
    accuracy, zero_shot = at_truth(3 * logits).mean(), at_truth(3 * episode.view.text).mean()
    surprise = -(at_truth(logits) + 0.02 / logits.shape[1]).log().mean()  # floored, as some labels are wrong
    right = (logits.argmax(1) == episode.truth).float()
    miscalibration = (
        0.3 * F.binary_cross_entropy_with_logits(odds, right) + (odds.sigmoid() - right).mean().abs()
    )
    # The default backbone and text count most.
    emphasis = 1.6 ** (episode.source.backbone.startswith("siglip2") + (episode.source.text == "described"))
    return emphasis * (1 - accuracy + 3 * (zero_shot - accuracy).relu() + 0.12 * surprise + miscalibration)


def fit(episodes: list[Episode], fixed: dict[str, float], steps: int) -> AutoSettings:
    start = dataclasses.replace(START, **fixed)
    names = [name for name in vars(start) if name not in (*NOT_FITTED, *fixed)]
    moves = torch.zeros(len(names), requires_grad=True)

    def moved() -> dict[str, Tensor]:
        return {
            name: getattr(start, name) + move
            if name.endswith("_offset")
            else getattr(start, name) * move.exp()
            for name, move in zip(names, moves, strict=True)
        }

    optimiser = torch.optim.Adam([moves], 0.02, betas=(0.9, 0.97))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    rng, by_kind = (
        random.Random(0),
        {name: [each for each in episodes if each.kind == name] for name in KINDS},
    )
    for _ in range(steps):
        settings = dataclasses.replace(start, **moved())
        optimiser.zero_grad()
        losses = [
            kind.weight / kind.per_step * loss(episode, settings)
            for name, kind in KINDS.items()
            for episode in rng.choices(by_kind[name], k=kind.per_step)
        ]
        torch.stack(losses).sum().backward()
        torch.nn.utils.clip_grad_norm_([moves], 5, error_if_nonfinite=True)
        optimiser.step()
        schedule.step()
    return dataclasses.replace(
        start, **{name: float(f"{value.item():.3g}") for name, value in moved().items()}
    )


@dataclasses.dataclass(frozen=True)
class Cell:
    kind: str
    gain: float
    ece: float
    batch_gains: list[float]


def score(episodes: list[Episode], settings: AutoSettings) -> list[Cell]:
    groups = defaultdict(list)
    for each in episodes:
        probabilities = temper(*answer(each, settings))
        gains = (probabilities.argmax(1) == each.truth).float() - (
            each.view.text.argmax(1) == each.truth
        ).float()
        groups[id(each.source), each.kind].append((probabilities.log(), each.truth, 100 * gains))
    cells = []
    for (_, kind), batches in groups.items():
        log_probabilities, truth, gains = map(torch.cat, zip(*batches, strict=True))
        ece = 100 * expected_calibration_error(log_probabilities, truth, BINS)
        cells.append(Cell(kind, gains.mean().item(), ece, [batch[2].mean().item() for batch in batches]))
    return cells


def print_table(rows: dict[str, list[Cell]]) -> None:
    """Gains in points of top-1 over zero-shot; the last five columns cover the five regimes."""
    kinds = [name for name, kind in KINDS.items() if kind.for_scoring]
    header = ["", *kinds, "mean", "worst cell", "worst batch", "% of batches below -10", "ECE"]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for name, cells in rows.items():
        main = [cell for cell in cells if cell.kind in REGIMES]
        batches = [gain for cell in main for gain in cell.batch_gains]
        figures = [
            *(mean(cell.gain for cell in cells if cell.kind == kind) for kind in kinds),
            mean(cell.gain for cell in main),
            min(cell.gain for cell in main),
            min(batches),
            100 * mean(gain < -10.001 for gain in batches),
            mean(cell.ece for cell in main),
        ]
        print("|", name, "|", " | ".join(f"{figure:.1f}" for figure in figures), "|")


EPISODES: dict[
    tuple[bool, float], list[Episode]
] = {}  # filled before the workers fork, so that they share it


def run(fixed: dict[str, float], left_out: str | None, steps: int) -> tuple[AutoSettings, list[Cell]]:
    shrinkage = fixed.get("shrinkage", START.shrinkage)
    settings = fit([each for each in EPISODES[True, shrinkage] if each.source.name != left_out], fixed, steps)
    scored = [each for each in EPISODES[False, shrinkage] if left_out in (None, each.source.name)]
    return settings, score(scored, settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--unseen", type=Path, help="sets that are scored and never fitted on")
    parser.add_argument("--workers", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--steps", type=int, default=170)
    parser.add_argument("--only-fit", action="store_true", help="leave no set out and switch no term off")
    args = parser.parse_args()
    torch.set_num_threads(1)

    sets = read_sets(args.folder)
    variants = {"auto": {}} | ({} if args.only_fit else ABLATIONS)
    left_out = [] if args.only_fit else sorted({each.name for each in sets})
    for shrinkage in {fixed.get("shrinkage", START.shrinkage) for fixed in variants.values()}:
        for fitting in (True, False):
            EPISODES[fitting, shrinkage] = draw_episodes(sets, fitting, shrinkage, args.workers)
    jobs = [(fixed, None, args.steps) for fixed in variants.values()] + [
        ({}, name, args.steps) for name in left_out
    ]
    with multiprocessing.get_context("fork").Pool(args.workers) as pool:
        results = pool.starmap(run, jobs, chunksize=1)

    fitted = results[0][0]
    print("[auto]", *(f"{name} = {value:g}" for name, value in vars(fitted).items()), "", sep="\n")
    rows = {name: cells for name, (_, cells) in zip(variants, results, strict=False)}
    if left_out:
        rows["auto, each set left out"] = [cell for _, cells in results[len(variants) :] for cell in cells]
    if args.unseen:
        unseen = draw_episodes(read_sets(args.unseen), False, START.shrinkage, args.workers)
        rows["auto, unseen sets"] = score(unseen, fitted)
    print_table(rows)


if __name__ == "__main__":
    main()
