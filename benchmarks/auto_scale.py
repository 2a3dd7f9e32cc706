"""Does auto take time and memory in proportion to the number of photos?

    python benchmarks/auto_scale.py [--photos 100000 1000000] [--dimensions 768] [--classes 100]

Each size runs `adapt` in a process of its own, on synthetic embeddings. The peak includes them and Python.
"""

import argparse
import multiprocessing
import resource
import sys
import time

import torch
import torch.nn.functional as F

from metafood_nb.methods import adapt

PEAK_UNIT = 1 if sys.platform == "darwin" else 1024  # of ru_maxrss, in bytes


def measure(photos: int, dimensions: int, class_count: int) -> tuple[float, float, float, float]:
    """Seconds, peak gigabytes, and the top-1 of zero-shot and of auto."""
    torch.manual_seed(0)

    def directions(count: int) -> torch.Tensor:
        return F.normalize(torch.randn(count, dimensions))

    # As in real embeddings, photos share a direction, and a text only loosely points at its dish.
    shared, dishes = directions(1), directions(class_count)
    classes = F.normalize(directions(1) + 0.1 * dishes + 0.4 * directions(class_count))
    labels, images = torch.randint(class_count, (photos,)), torch.empty(photos, dimensions)
    for block, its_labels in zip(images.split(10_000), labels.split(10_000), strict=True):
        block[:] = F.normalize(0.8 * shared + 0.35 * dishes[its_labels] + 0.45 * directions(len(block)))

    start = time.perf_counter()
    probabilities = adapt(images, classes, logit_scale=100.0, method="auto")
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * PEAK_UNIT / 1e9
    plain, ours = (
        (scores.argmax(1) == labels).float().mean().item() for scores in (images @ classes.T, probabilities)
    )
    return seconds, peak, 100 * plain, 100 * ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photos", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--dimensions", type=int, default=768)
    parser.add_argument("--classes", type=int, default=100)
    args = parser.parse_args()
    print("| photos | seconds | peak GB | zero-shot top-1 | auto top-1 |\n|---|---|---|---|---|")
    for photos in args.photos:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            figures = pool.apply(measure, (photos, args.dimensions, args.classes))
        print(f"| {photos:,} |", " | ".join(f"{figure:.1f}" for figure in figures), "|", flush=True)


if __name__ == "__main__":
    main()
