"""Top-1 of each reading of IOTA's Eq. 12-14, on files of embeddings.

    python benchmarks/iota_readings.py EMBEDDINGS.npz... [--slow]

A file holds `images`, `labels`, `logit_scale`, and class embeddings under the key that `--text` names.
With `--slow`, the two shipped methods are instead set beside InMaP's 2,000-step solver.
"""

import argparse
import dataclasses
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from metafood_nb.errors import MetaFoodWarning
from metafood_nb.settings import load_settings
from metafood_nb.transport.iota import IotaSettings, fit_iota

READINGS = {
    "zero-shot": ("uniform", {"transport": False, "adapt": False}),
    "uniform": ("uniform", {}),
    **{
        f"{empirical}, {rule}": ("empirical", {"empirical": empirical, "binary_rule": rule})
        for empirical in ("softmax", "counts")
        for rule in ("literal", "normalised", "guarded")
    },
}
SOLVERS = {
    f"{marginal}, {solver}": (marginal, {"solver": solver})
    for marginal in ("uniform", "empirical")
    for solver in ("quasi-newton", "projected-gradient")
}


def measure(file: Path, text: str, variants: dict[str, tuple[str, dict[str, object]]]) -> dict[str, float]:
    data, shipped, top1 = np.load(file), load_settings().read(IotaSettings), {}
    images, classes = (F.normalize(torch.tensor(data[key]).float()) for key in ("images", text))
    for name, (marginal, changes) in variants.items():
        settings = dataclasses.replace(shipped, **changes)
        with warnings.catch_warnings(action="ignore", category=MetaFoodWarning):
            fit = fit_iota(images, classes, float(data["logit_scale"]), settings, marginal=marginal)
        top1[name] = 100 * np.mean(fit.log_probabilities.argmax(1).numpy() == data["labels"])
    return top1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--text", default="names")
    parser.add_argument("--slow", action="store_true")
    args = parser.parse_args()
    variants = SOLVERS if args.slow else READINGS
    table = pd.DataFrame.from_dict(
        {f.stem: measure(f, args.text, variants) for f in args.files}, orient="index"
    )
    if args.slow:
        for marginal in ("uniform", "empirical"):
            table[f"{marginal} gap"] = (
                table[f"{marginal}, quasi-newton"] - table[f"{marginal}, projected-gradient"]
            )
    table.loc["mean"] = table.mean()
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
