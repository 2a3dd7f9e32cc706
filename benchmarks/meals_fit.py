"""Fit the five constants of a meal's confidences, and check them on each set of meals left out of the fit.

    python benchmarks/meals_fit.py --meals DATASET... --one-dish FOLDER...

Every set is answered as one batch and a photo at a time, so that the confidence holds for both.
A one-dish set is a folder per class, of which 130 photos are drawn; those sets count for little each,
since they only keep a second dish from being found where there is none. F1 here ignores the unknown score.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from torch.nn.functional import binary_cross_entropy

from metafood_nb import adapt
from metafood_nb.classes.scenery import load_scenery
from metafood_nb.inputs.options import Options
from metafood_nb.meals.maps import MapSettings, Menu, label_maps, learn_lesson, stand_out
from metafood_nb.meals.regions import MealSettings, dish_confidences, mealness, presence, several_odds
from metafood_nb.metrics.meals import precision_recall_f1
from metafood_nb.recognition.meal_experiment import MealExperiment
from metafood_nb.settings import load_settings

FITTED = ("presence_offset", "presence_weight", "batch_offset", "several_offset", "several_weight")
MAPPING, SHIPPED = load_settings().read(MapSettings), load_settings().read(MealSettings)
ONE_DISH_WEIGHT, ALONE_WEIGHT = 0.02, 0.3


def gather(path: Path, limit: int | None) -> list[dict]:
    """What the confidences are made of: for the whole set, and for some photos alone."""
    run = MealExperiment(path, Options(multi=True, limit=limit))
    menu = Menu(
        run.maker.classes().embeddings, load_scenery(run.encoder.encode_prompts), run.data.logit_scale
    )
    true = torch.zeros(len(run.photos), len(run.labels))
    true[run.truth["row"].tolist(), run.truth["dish"].tolist()] = 1
    order, views = torch.randperm(len(true), generator=torch.Generator().manual_seed(0)), []
    for batches in ([order], order[:60].split(1)):
        parts = []
        for rows in batches:
            images, packed = run.data.images[rows], run.data.windows[rows]
            lesson = learn_lesson(images, packed, None, menu, MAPPING)
            maps = label_maps(stand_out(packed, MAPPING), images, menu, lesson, MAPPING)
            whole, own = adapt(images, menu.dishes, menu.logit_scale), mealness(images, menu)
            leading = whole * (whole == whole.amax(1, keepdim=True))
            parts.append((presence(maps), own, own.mean().expand(len(own)), leading, true[rows]))
        view = dict(
            zip(
                ("presences", "own", "usual", "leading", "true"),
                map(torch.cat, zip(*parts, strict=True)),
                strict=True,
            )
        )
        views.append(view | {"trust": (len(rows) - 1) / (len(rows) - 1 + MAPPING.batch_prior)})
    return views


def confidences(view: dict, values: torch.Tensor) -> torch.Tensor:
    settings = replace(SHIPPED, **dict(zip(FITTED, values, strict=True)))
    several = several_odds(view["own"], view["usual"], settings)
    return dish_confidences(view["presences"], several, view["leading"], view["trust"], settings)


def fit(weighted: list[tuple[float, list[dict]]]) -> torch.Tensor:
    values = torch.tensor([0.0, 1, 0, 2, 0.5], requires_grad=True)
    optimiser = torch.optim.LBFGS([values], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        total = sum(
            weight
            * share
            * binary_cross_entropy(
                confidences(view, values).clamp(1e-3, 1 - 1e-3), view["true"], reduction="sum"
            )
            / view["true"].sum()
            for weight, views in weighted
            for share, view in zip((1, ALONE_WEIGHT), views, strict=True)
        )
        total.backward()
        return total

    optimiser.step(loss)
    return values.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--meals", nargs="+", type=Path, required=True)
    parser.add_argument("--one-dish", nargs="+", type=Path, required=True)
    arguments = parser.parse_args()
    sets = {path: (1.0, gather(path, None)) for path in arguments.meals}
    sets |= {path: (ONE_DISH_WEIGHT, gather(path, 130)) for path in arguments.one_dish}
    print(
        *(f"{name} = {value:.2f}" for name, value in zip(FITTED, fit(list(sets.values())), strict=True)),
        sep="\n",
    )
    for path in arguments.meals:
        view = sets[path][1][0]
        held_out, true = (
            confidences(view, fit([sets[other] for other in sets if other != path])),
            view["true"] > 0,
        )
        scores = {
            least: precision_recall_f1(held_out >= least, true)[2]
            for least in (0.25, 0.3, SHIPPED.unsure_below, 0.4)
        }
        found = held_out >= SHIPPED.unsure_below
        print(
            f"{path.name}, left out: F1",
            *(f"{100 * f1:.1f} at {least}," for least, f1 in scores.items()),
            f"mean confidence {held_out[found].mean():.0%} where {true[found].float().mean():.0%} are true",
        )


if __name__ == "__main__":
    main()
