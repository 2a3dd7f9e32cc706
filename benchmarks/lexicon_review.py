"""Print the error rate that a model's review found in a random sample of the lexicon.

The sample is `random.Random(0).sample(load_lexicon(), 300)` of the 8,879 entries before any correction.
Each row of lexicon_review.csv has one verdict: `ok`, or the kind of error.
"""

import csv
from collections.abc import Sequence
from pathlib import Path

from scipy.stats import binomtest

KINDS = {
    "unreal": "not a real dish",
    "cuisine": "wrong cuisine",
    "native": "wrong native spelling",
    "alias": "alias is another dish or a category",
    "english": "wrong English name",
    "look": "look is wrong or misleading",
    "unseen": "look names people or the invisible",
}


def print_rate(title: str, wrong: Sequence[bool]) -> None:
    """Print a share with its 95% Wilson interval."""
    test = binomtest(sum(wrong), len(wrong))
    low, high = test.proportion_ci(method="wilson")
    print(f"{title:<38}{test.k:>3} of {test.n:<4}{test.statistic:>6.1%}  ({low:.1%} to {high:.1%})")


def main() -> None:
    """Print the rate overall, by kind, and by whether FoodKB has the dish."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    print("Entries with an error (95% Wilson interval)")
    print_rate("any error", [row["verdict"] != "ok" for row in rows])
    for kind, title in KINDS.items():
        print_rate(f"  {title}", [row["verdict"] == kind for row in rows])
    for answer, title in (("yes", "checked against FoodKB"), ("no", "judged by the model alone")):
        print_rate(title, [row["verdict"] != "ok" for row in rows if row["in_foodkb"] == answer])


if __name__ == "__main__":
    main()
