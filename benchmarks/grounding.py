"""How many labels does the lexicon ground, and how many of those wrongly?

    python benchmarks/grounding.py [DATASET_FOLDER...] [--kb FOODKB] [--show]

The lists are those of grounding_lists.txt, and the class folders of each dataset given. A label that is
spelled like its dish's own name counts as right. Every other match needs a verdict in
grounding_verdicts.csv, which is model-labelled; a match without one is counted as unjudged. A variety
matched to its family, with the difference kept as a qualifier, is right.

The last test needs no verdicts: it hides some entries that no link points to and asks for them, to see how
often the matcher then answers with a differently named dish.
"""

import argparse
import csv
import random
import string
import time
from collections import Counter, defaultdict
from pathlib import Path

from metafood_nb.knowledge.foodkb import load_foodkb, match_foodkb, threshold_sweep
from metafood_nb.knowledge.index import Match
from metafood_nb.knowledge.lexicon import Dish, load_lexicon
from metafood_nb.knowledge.matching import ground
from metafood_nb.knowledge.names import display_name, normalise, spelling_key
from metafood_nb.knowledge.words import DishWords

HERE = Path(__file__).parent
COLUMNS = ("labels", "matched", "wrong", "unjudged")
THRESHOLDS = (30, 50, 60, 75, 100)
HIDDEN_DISHES = 450
KNOWN_COMPANIONS = 15


def read_lists(folders: list[Path]) -> dict[str, list[str]]:
    lines = (HERE / "grounding_lists.txt").read_text(encoding="utf-8").splitlines()
    pairs = (line.split(": ", 1) for line in lines if not line.startswith("#"))
    lists = {name: labels.split(", ") for name, labels in pairs}
    for folder in folders:
        lists[f"folders/{folder.name}"] = sorted(path.name for path in folder.iterdir() if path.is_dir())
    return lists


def read_verdicts(name: str) -> dict[tuple[str, str], str]:
    with (HERE / "grounding_verdicts.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["list"] == name]
    return {(row["label"], row["dish"]): row["verdict"] for row in rows}


def verdict_of(match: Match[Dish], verdicts: dict[tuple[str, str], str]) -> str:
    if match.entry is None:
        return "unmatched"
    own = {spelling_key(normalise(name)) for name in (match.entry.name, match.entry.native)}
    typed = normalise(display_name(match.query))
    spellings = {spelling_key(text) for text in (typed, typed.lstrip(string.digits))}
    default = "right" if spellings & own else "unjudged"
    return verdicts.get((match.query, match.entry.id), default)


def print_row(name: str, counts: Counter[str]) -> None:
    shares = f"{counts['matched'] / counts['labels']:9.1%}{counts['wrong'] / max(counts['matched'], 1):9.1%}"
    print(f"{name:30}" + "".join(f"{counts[column]:9}" for column in COLUMNS) + shares)


def score_lists(lists: dict[str, list[str]], show: bool) -> None:
    groups = defaultdict(Counter)
    print(f"{'list':30}" + "".join(f"{column:>9}" for column in (*COLUMNS, "matched", "wrong")))
    for name, labels in lists.items():
        matches, verdicts = ground(labels).matches, read_verdicts(name)
        counts = Counter(verdict_of(match, verdicts) for match in matches)
        counts.update(labels=len(labels), matched=len(labels) - counts["unmatched"])
        groups[name.split("/")[0]] += counts
        print_row(name, counts)
        for match in matches if show else []:
            dish = match.entry.id if match.entry else "-"
            print(f"    {verdict_of(match, verdicts):10}{match.query} -> {dish}: {match.reason}")
    for group, counts in groups.items():
        print_row(f"all {group}", counts)


def score_foodkb(lists: dict[str, list[str]], source: str) -> None:
    kb = load_foodkb(source)
    print(f"\nFoodKB: labels matched by default, and at thresholds {THRESHOLDS}")
    for name, labels in lists.items():
        if name.startswith(("paper/", "folders/")):
            runs = [match_foodkb(labels, kb), *threshold_sweep(labels, kb, THRESHOLDS).values()]
            print(
                f"{name:30}" + "".join(f"{sum(bool(m.entry) for m in run):5}" for run in runs),
                "of",
                len(labels),
            )


def score_hidden_dishes() -> None:
    rng, dishes = random.Random(0), load_lexicon()
    linked = {link for dish in dishes for link in (dish.same, *dish.kinds)}
    hidden = set(rng.sample([dish for dish in dishes if dish.id not in linked], HIDDEN_DISHES))
    vocabulary = DishWords(tuple(dish for dish in dishes if dish not in hidden))
    counts: Counter[str] = Counter()
    for cuisine in sorted({dish.cuisines[0] for dish in hidden}):
        at_home = [dish for dish in dishes if dish.cuisines[0] == cuisine]
        asked, known = [dish for dish in at_home if dish in hidden], [d for d in at_home if d not in hidden]
        names = [
            normalise(dish.name) for dish in asked + rng.sample(known, min(KNOWN_COMPANIONS, len(known)))
        ]
        for match in ground(names, vocabulary=vocabulary).matches[: len(asked)]:
            answer = (
                "with a qualifier"
                if match.qualifier
                else "a namesake"
                if match.score == 100
                else "a near name"
            )
            counts[answer if match.entry else "no match"] += 1
    print(f"\n{HIDDEN_DISHES} dishes hidden from the lexicon:", dict(counts.most_common()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="*", type=Path, help="datasets with a folder per class")
    parser.add_argument("--kb", help="also match the papers' way, against this FoodKB")
    parser.add_argument("--show", action="store_true", help="print every decision")
    arguments = parser.parse_args()
    lists = read_lists(arguments.folders)
    start = time.perf_counter()
    ground(lists["paper/cafd"])
    print(f"Loading the lexicon and matching CAFD's labels: {time.perf_counter() - start:.2f} s\n")
    score_lists(lists, arguments.show)
    if arguments.kb:
        score_foodkb(lists, arguments.kb)
    score_hidden_dishes()


if __name__ == "__main__":
    main()
