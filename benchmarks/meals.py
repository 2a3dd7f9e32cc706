"""What `multi=True` costs on photos of one dish, and what it makes of foods that are not listed.

    python benchmarks/meals.py --one-dish FOLDER... --unlisted DATASET...

A one-dish set is a folder per class. Its first rows are set beside the answers of plain `classify`, from the
same embeddings. For `--unlisted`, every third dish of a set of meals with boxes is taken off its list, and we
see which rows are centred in those dishes' boxes. `metafood evaluate --multi` scores the meals themselves.
"""

import argparse
from pathlib import Path

import pandas as pd

from metafood_nb import Recognizer
from metafood_nb.inputs.options import Options
from metafood_nb.recognition.meal_experiment import MealExperiment


def one_dish(folder: Path, options: Options) -> dict[str, float]:
    run = MealExperiment(folder, options)
    truth = [run.class_names[dish] for dish in run.truth["dish"]]
    plain, multi = (
        Recognizer(run.labels, multi=multi).predict(run.data).to_frame() for multi in (False, True)
    )
    return {
        "default": (plain["label"] == truth).mean(),
        "first row": (multi.drop_duplicates("path")["label"] == truth).mean(),
        "second ok dish": multi.query("status == 'ok'")["path"].value_counts().gt(1).sum() / len(truth),
    }


def unlisted(dataset: Path, options: Options) -> dict[str, float]:
    run = MealExperiment(dataset, options)
    listed = [label for number, label in enumerate(run.labels) if number % 3 != 1]
    rows = Recognizer(listed, multi=True).predict(run.data).to_frame()
    gone = run.truth[run.truth["dish"] % 3 == 1].reset_index()
    pairs = gone.assign(path=[run.data.paths[row] for row in gone["row"]]).merge(
        rows, on="path", suffixes=("", "_")
    )
    inside = pairs.query("2 * x0 <= x0_ + x1_ <= 2 * x1 and 2 * y0 <= y0_ + y1_ <= 2 * y1")
    return {
        status: inside[inside["status"] == status]["index"].nunique() / len(gone)
        for status in ("unknown", "unsure", "ok")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--one-dish", nargs="*", type=Path, default=[])
    parser.add_argument("--unlisted", nargs="*", type=Path, default=[])
    parser.add_argument("--limit", type=int, help="draw this many photos of each set")
    arguments = parser.parse_args()
    options = Options(multi=True, limit=arguments.limit)
    for measure, paths in ((one_dish, arguments.one_dish), (unlisted, arguments.unlisted)):
        if paths:
            table = 100 * pd.DataFrame({path.name: measure(path, options) for path in paths}).T
            table.loc["mean"] = table.mean()
            print(table.round(1).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
