"""With a few labelled photos a dish, how does auto compare with IOTA and a linear probe?

    python benchmarks/auto_few_shot.py FOLDER [--seeds 3] [--workers 2] [--settings FILE]

Prints mean top-1 on the remaining photos. The probe is scikit-learn's logistic regression, given whichever
penalty scores best on those same photos, which flatters it. See auto_sets.py for the folder.
"""

import argparse
import functools
import itertools
import multiprocessing
import warnings
from collections import defaultdict
from pathlib import Path
from statistics import mean

import torch
from auto_sets import LabelledSet, read_sets
from sklearn.linear_model import LogisticRegression

from metafood_nb.errors import MetaFoodWarning
from metafood_nb.methods import adapt
from metafood_nb.metrics.regimes import draw_support

SHOTS = (1, 4, 16)
INVERSE_PENALTIES = (1, 10, 100, 1000)


def compare(data: LabelledSet, shots: int, seed: int, settings: Path | None) -> dict[str, float]:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", MetaFoodWarning)
    warnings.filterwarnings("ignore", "The number of unique classes")  # scikit-learn, at one shot
    support, queries = draw_support(data.labels, shots, seed)
    examples, images, truth = (
        (data.images[support], data.labels[support]),
        data.images[queries],
        data.labels[queries],
    )
    solve = functools.partial(adapt, images, data.classes, data.logit_scale, settings=settings)
    answers = {"auto, no shots": solve("auto")}
    answers |= {method: solve(method, support=examples) for method in ("auto", "iota", "iota-empirical")}
    scores = {name: (answer.argmax(1) == truth).float().mean().item() for name, answer in answers.items()}
    probes = [
        LogisticRegression(C=each, max_iter=1000).fit(*map(torch.Tensor.numpy, examples))
        for each in INVERSE_PENALTIES
    ]
    return scores | {"probe": max(probe.score(images.numpy(), truth.numpy()) for probe in probes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--settings", type=Path)
    args = parser.parse_args()

    jobs = list(itertools.product(read_sets(args.folder), SHOTS, range(args.seeds), [args.settings]))
    with multiprocessing.Pool(args.workers) as pool:
        results = pool.starmap(compare, jobs, chunksize=1)
    rows = defaultdict(list)
    for (data, shots, *_), scores in zip(jobs, results, strict=True):
        rows[data.backbone, data.text, shots].append(scores)

    header = ["backbone", "text", "shots", *results[0]]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for key, runs in sorted(rows.items()):
        figures = [f"{100 * mean(run[name] for run in runs):.1f}" for name in results[0]]
        print("|", " | ".join([*map(str, key), *figures]), "|")


if __name__ == "__main__":
    main()
