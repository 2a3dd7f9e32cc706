"""Print the error rates that a model's reviews found in random samples of the lexicon.

Each sample is 300 items, drawn with `random.Random(0)` and judged before any correction. A row's verdict is
`ok`, or the kind of error.
"""

import csv
from collections import Counter
from pathlib import Path

from scipy.stats import binomtest

SAMPLES = {
    "lexicon_review.csv": "the first 8,879 entries",
    "lexicon_review_new_entries.csv": "the 1,626 general and regional entries added to them",
    "lexicon_review_links.csv": "the 10,212 links",
}


def main() -> None:
    for name, title in SAMPLES.items():
        with Path(__file__).with_name(name).open(encoding="utf-8", newline="") as file:
            verdicts = Counter(row["verdict"] for row in csv.DictReader(file))
        test = binomtest(verdicts.total() - verdicts["ok"], verdicts.total())
        low, high = test.proportion_ci(method="wilson")
        print(f"{title}: {test.k} of {test.n}, {test.statistic:.1%} (95% interval {low:.1%} to {high:.1%})")
        print("  " + ", ".join(f"{kind} {count}" for kind, count in verdicts.most_common() if kind != "ok"))


if __name__ == "__main__":
    main()
