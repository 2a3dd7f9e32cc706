"""How good is the answer with no label list?

    python benchmarks/no_list.py SET...

Each SET has a folder per dish, and the lexicon says which dish a folder's name means. An answer is exact if
it is that dish or a variety of it, and true if it is exact or a kind of the dish that is narrow enough to be
given. Photos of a folder that matches no dish are wrong. Figures are percentages.

    alone    each photo by itself
    cuisine  a set as one batch, its cuisine not given
    roll     one photo of every dish of every set, as one batch
    stray    ten photos of a set, among up to 300 of the next; the ten are scored

A row is the mean over the sets. The last rows pool the photos by the size of their dish's home cuisine.
"""

import argparse
import json
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from metafood_nb import Recognizer
from metafood_nb.classes.vocabulary import VocabularySettings
from metafood_nb.knowledge.graph import load_graph
from metafood_nb.knowledge.lexicon import Dish
from metafood_nb.knowledge.matching import ground
from metafood_nb.settings import read_section

GRAPH, DRAWS, SMALL_CUISINE = load_graph(), 3, 100  # entries
SIZES = Counter(entry.cuisines[0] for entry in GRAPH.by_id.values())


def judge(path: str, dish_id: str, status: str, truths: dict[Path, Dish | None]) -> dict[str, object]:
    truth, answer = truths[Path(path).parent], GRAPH.by_id[dish_id]
    exact = truth is not None and GRAPH.leader(truth) in (answer, *GRAPH.kinds(answer))
    general = truth is not None and answer in GRAPH.kinds(truth)
    true = exact or (general and len(GRAPH.varieties(answer)) <= read_section(VocabularySettings).broadest)
    size = (
        None
        if not (truth and truth.home)
        else "small"
        if SIZES[truth.cuisines[0]] < SMALL_CUISINE
        else "large"
    )
    figures = {
        "exact": exact,
        "true": true,
        "ok": status == "ok",
        "true when ok": true if status == "ok" else None,
    }
    return {"set": Path(path).parents[1].name, "size": size, **figures}


def answers(sets: list[list[list[Path]]], settings: dict | None) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each situation's answers, for sets of dishes of photos."""
    default, rng = Recognizer(settings=settings), random.Random(0)
    batches = [[photo for dish in dishes for photo in dish] for dishes in sets]
    alone = Recognizer(method="zero-shot", settings=settings)
    for batch, host in zip(batches, [*batches[1:], batches[0]], strict=True):
        yield "alone", alone.predict(batch).to_frame()
        yield "cuisine", default.predict(batch).to_frame()
        for _ in range(DRAWS if host is not batch else 0):
            mixed = rng.sample(batch, 10) + rng.sample(host, min(300, len(host)))
            yield "stray", default.predict(mixed).to_frame()[:10]
    for _ in range(DRAWS):
        yield "roll", default.predict([rng.choice(dish) for dishes in sets for dish in dishes]).to_frame()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--settings", type=json.loads, help="changes, as JSON")
    arguments, truths, sets = parser.parse_args(), {}, []
    for folder in arguments.sets:
        dishes = sorted(folder.resolve().iterdir())
        matches = ground([dish.name for dish in dishes]).matches
        truths |= {dish: match.entry for dish, match in zip(dishes, matches, strict=True)}
        sets.append([sorted(dish.iterdir()) for dish in dishes])
    rows = pd.DataFrame(
        {"situation": situation, **judge(row.path, row.dish_id, row.status, truths)}
        for situation, frame in answers(sets, arguments.settings)
        for row in frame.itertuples()
    )
    figures = 100 * rows.set_index(["situation", "set", "size"]).astype(float)
    by_set = figures.groupby(["situation", "set"]).mean()
    for table in (
        by_set["exact"].unstack(),
        by_set.groupby("situation").mean(),
        figures.groupby(["situation", "size"]).mean(),
    ):
        print(table.round(1).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
