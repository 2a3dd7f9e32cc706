"""Time the whole of IOTA beside InMaP's recipe for fitting prototypes, on a synthetic batch.

    python benchmarks/iota_speed.py --device cuda --size 50000 1000 512

The recipe is timed for a few steps and scaled to its full count. Needs only torch and the package's folder.
"""

import argparse
import configparser
import dataclasses
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from metafood_nb.transport.iota import IotaSettings, fit_iota  # noqa: E402

LOGIT_SCALE = 100.0
Result = TypeVar("Result")


def shipped_settings() -> IotaSettings:
    """The [iota] section, read without the dependencies of `metafood_nb.settings`."""
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(ROOT / "settings.ini", encoding="utf-8")
    section = parser["iota"]
    readers = {bool: section.getboolean, int: section.getint, float: section.getfloat}
    return IotaSettings(
        **{f.name: readers.get(f.type, section.get)(f.name) for f in dataclasses.fields(IotaSettings)}
    )


def synthetic_batch(photos: int, classes: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Photos, texts and labels like CLIP's: a shared direction, a decaying spectrum and a modality gap."""
    generator = torch.Generator().manual_seed(0)
    spectrum = (torch.arange(width) + 10.0).rsqrt()

    def directions(count: int) -> Tensor:
        return F.normalize(torch.randn(count, width, generator=generator).mul_(spectrum))

    photo_centre, text_centre = F.normalize(torch.randn(2, width, generator=generator))
    looks, labels = directions(classes), torch.arange(photos) % classes
    images = F.normalize(0.7 * photo_centre + 0.4 * looks[labels] + 0.6 * directions(photos))
    texts = F.normalize(0.3 * photo_centre + 0.9 * text_centre + 0.2 * looks + 0.25 * directions(classes))
    return images, texts, labels


def inmap_steps(images: Tensor, texts: Tensor, pull: Tensor, steps: int, settings: IotaSettings) -> Tensor:
    """The recipe in plain float32, with no work beyond what its authors describe."""
    prototypes, rate, previous = texts, settings.gradient_rate, torch.inf
    for _ in range(steps):
        gradient = (images @ prototypes.T / settings.temperature).softmax(1).T @ images - pull
        size = float(gradient.norm())
        rate, previous = (rate / 2 if size > previous else rate), size
        prototypes = F.normalize(prototypes - rate / (len(images) * settings.temperature) * gradient)
    return prototypes


def timed(work: Callable[[], Result], device: torch.device) -> tuple[Result, float]:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    result = work()
    wait()
    return result, time.perf_counter() - start


def peak_gigabytes(device: torch.device) -> float:
    """Tensors on a CUDA device; otherwise the whole process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--size", type=int, nargs=3, default=[50_000, 1_000, 512], metavar=("N", "C", "D"))
    parser.add_argument("--slow-steps", type=int, default=5, help="steps of the recipe to time")
    args = parser.parse_args()
    settings, device = shipped_settings(), args.device
    images, texts, labels = (part.to(device) for part in synthetic_batch(*args.size))

    def top1(scores: Tensor) -> str:
        return f"{(scores.argmax(1) == labels).float().mean():.2%}"

    name = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    )
    print(f"{' x '.join(map(str, args.size))} on {device} ({name}); zero-shot top-1 {top1(images @ texts.T)}")
    _, warm_up = timed(lambda: fit_iota(images[: 4 * len(texts)], texts, LOGIT_SCALE, settings), device)
    fit, seconds = timed(lambda: fit_iota(images, texts, LOGIT_SCALE, settings), device)
    print(f"IOTA: {seconds:.2f} s (warm-up {warm_up:.2f} s); peak memory {peak_gigabytes(device):.2f} GB")
    print(
        f"  top-1 {top1(fit.log_probabilities)}; {fit.transport.iterations} Sinkhorn iterations, "
        f"{fit.fitting.passes} passes"
    )

    pull = fit.plan.T @ images
    inmap_steps(images, texts, pull, 1, settings)
    _, few = timed(lambda: inmap_steps(images, texts, pull, args.slow_steps, settings), device)
    slow = few / args.slow_steps * settings.gradient_steps
    print(f"InMaP's recipe: {slow:.1f} s for {settings.gradient_steps} steps, scaled from {args.slow_steps}")
    print(f"ratio: {slow / seconds:.1f}x")


if __name__ == "__main__":
    main()
