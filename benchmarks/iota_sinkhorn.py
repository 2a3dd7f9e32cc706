"""Compare our unbalanced Sinkhorn with POT's: time, and distance from POT's float64 plan.

    python benchmarks/iota_sinkhorn.py

The error is the share of the plan's mass that is misplaced. POT stops by its own default rule.
"""

import argparse
import importlib
import warnings

import torch
from iota_speed import shipped_settings, synthetic_batch, timed
from torch import Tensor

from metafood_nb.transport.sinkhorn import unbalanced_sinkhorn

CPU, SETTINGS = torch.device("cpu"), shipped_settings()
LOGIT_SCALE = 112.7  # SigLIP2's


def ours(cosines: Tensor) -> Tensor:
    uniform = torch.full(cosines.shape[1:], 1 / cosines.shape[1])
    strength, limits = (
        SETTINGS.marginal_weight * LOGIT_SCALE,
        (SETTINGS.sinkhorn_iterations, SETTINGS.sinkhorn_tolerance),
    )
    return unbalanced_sinkhorn(LOGIT_SCALE * cosines, uniform, strength, *limits).log_plan.exp() / len(
        cosines
    )


def pot(cost: Tensor) -> Tensor:
    import ot

    rows, columns = (cost.new_full((count,), 1 / count) for count in cost.shape)
    with warnings.catch_warnings(action="ignore"):  # its numerical failures show in the error
        return ot.unbalanced.sinkhorn_knopp_unbalanced(
            rows, columns, cost, 1 / LOGIT_SCALE, (torch.inf, SETTINGS.marginal_weight), reg_type="entropy"
        )


SOLVERS = {
    "ours, float32": ours,
    "POT, float64": lambda cosines: pot(1 - cosines.double()),
    "POT, float32": lambda cosines: pot(1 - cosines),
    "POT, float32, rows shifted": lambda cosines: pot(cosines.amax(1, keepdim=True) - cosines),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, nargs=3, default=[5_000, 100, 512], metavar=("N", "C", "D"))
    images, texts, _ = synthetic_batch(*parser.parse_args().size)
    cosines = images @ texts.T
    cosines += 0.14 - cosines.amax(1).mean()  # a photo's best cosine under SigLIP2 is about this
    print(f"importing POT: {timed(lambda: importlib.import_module('ot'), CPU)[1]:.2f} s")
    runs = {name: timed(lambda solve=solve: solve(cosines), CPU) for name, solve in SOLVERS.items()}
    for name, (plan, seconds) in runs.items():
        error = (plan - runs["POT, float64"][0]).abs().sum() / 2
        print(f"{name:28}{seconds:8.3f} s {seconds / runs['ours, float32'][1]:6.1f}x   error {error:.1e}")


if __name__ == "__main__":
    main()
