"""How the time and memory of each method, and of the bootstrap, grow with ten times the photos."""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import torch

from metafood_nb import adapt
from metafood_nb.methods import method_table
from metafood_nb.metrics.summary import summarise
from metafood_nb.settings import load_settings

BOOTSTRAP = "metrics and bootstrap"


def measure(name: str, photos: int, class_count: int, width: int, device: str) -> tuple[float, float]:
    """Seconds, and the megabytes by which the work raised the process's peak memory."""
    torch.manual_seed(0)
    centres = torch.nn.functional.normalize(torch.randn(class_count, width))
    classes = torch.nn.functional.normalize(centres + 4 * torch.randn(class_count, width) / width**0.5).to(
        device
    )
    labels, images = torch.randint(class_count, (photos,)), torch.randn(photos, width).mul_(1.5 / width**0.5)
    for rows, block in zip(labels.split(4096), images.split(4096), strict=True):
        block.copy_(torch.nn.functional.normalize(block + centres[rows]))
    images, labels = images.to(device), labels.to(device)

    def work(count: int) -> object:
        if name == BOOTSTRAP:
            return summarise(
                (images[:count] @ (100 * classes).T).log_softmax(1), labels[:count], load_settings()
            )
        return adapt(images[:count], classes, method=name).sum().item()

    work(200)  # imports and kernels
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    work(photos)
    return time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main() -> None:
    methods = [
        name
        for name, method in method_table(load_settings()).items()
        if method.transductive or not method.banks
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*methods, BOOTSTRAP])
    parser.add_argument("--photos", type=int, default=20_000, help="the smaller size")
    parser.add_argument("--classes", type=int, default=100)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print(f"| method | {options.photos:,} | {10 * options.photos:,} | time ratio |\n|---|---|---|---|")
    for name in options.names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
            small, large = (
                fresh.submit(measure, name, photos, options.classes, options.width, options.device).result()
                for photos in (options.photos, 10 * options.photos)
            )
        cells = " | ".join(f"{seconds:.2f} s, {megabytes:.0f} MB" for seconds, megabytes in (small, large))
        print(f"| {name} | {cells} | {large[0] / small[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
