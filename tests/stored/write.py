"""Write one of everything that users store, with the release that is installed, into the working folder.

A release's folder is written once, by that release, and never again: `test_stored.py` opens it with
today's code. The backbone is tiny and random, and the pictures are drawn here.
"""

import json
import os
from pathlib import Path

import numpy as np
import open_clip
import safetensors.torch
import torch
from PIL import Image

from metafood_nb import Label, Recognizer, embed_dataset
from metafood_nb.cli.commands import main

CONFIG = {
    "model_cfg": {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 16, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 4, "heads": 1, "layers": 1},
    },
    "preprocess_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3, "resize_mode": "shortest"},
}
MODEL = {"backbone": "local-dir:backbone", "precision": "exact"}
LABELS = [Label("borscht", ("beet soup",), "red soup", {"code": "A1"}), "corba", "pesto"]


def write_inputs():
    torch.manual_seed(0)
    Path("backbone").mkdir()
    Path("backbone/open_clip_config.json").write_text(json.dumps(CONFIG))
    weights = open_clip.CLIP(**CONFIG["model_cfg"]).half().state_dict()
    safetensors.torch.save_file(weights, "backbone/open_clip_model.safetensors")
    rng = np.random.default_rng(0)
    for dish, tint in {"borscht": (150, 0, 0), "corba": (150, 150, 0), "pesto": (0, 150, 0)}.items():
        for folder, count in {"photos": 5, "examples": 1}.items():
            Path(folder, dish).mkdir(parents=True)
            for number in range(count):
                pixels = (rng.integers(100, size=(4, 4, 3)) + tint).astype(np.uint8)
                Image.fromarray(pixels).save(f"{folder}/{dish}/{number}.png")
    Path("photos/pesto/empty.png").touch()
    Path("double.ini").write_text("[iota]\nconstraint = double\n")


def write_recognizers():
    cases = {
        "auto": ({"labels": LABELS}, "photos", None),
        "auto-examples": ({"labels": LABELS}, "photos", "examples"),
        "auto-no-list": ({"cuisine": "Tongan"}, "photos", None),
        "iota": ({"labels": LABELS, "method": "iota"}, "photos", None),
        "iota-double": ({"labels": LABELS, "method": "iota", "settings": "double.ini"}, "photos", None),
        "iota-one-photo": ({"labels": LABELS, "method": "iota"}, "photos/pesto/0.png", None),
        "iota-empirical": ({"labels": LABELS, "method": "iota-empirical"}, "photos", "examples"),
    }
    for name, (options, photos, support) in cases.items():
        # To a random model every picture is unknown, and there would be nothing to learn.
        Recognizer(**options, **MODEL, unknown_above=1).fit(photos, support).save(f"recognizers/{name}")
        Recognizer.load(f"recognizers/{name}").predict("photos").save(f"recognizers/{name}.csv")


def write_embeddings():
    flags = [word for name, value in MODEL.items() for word in (f"--{name}", value)]
    assert main(["embed", "photos", "--out", "photos.parquet", *flags]) == 0
    assert main(["embed", "photos", "--out", "shards", "--engine", "ray", *flags]) == 0
    embed_dataset("photos", **MODEL).save("dataset.npz")


if __name__ == "__main__":
    os.environ["METAFOOD_CACHE"] = str(Path("cache").absolute())
    write_inputs()
    write_recognizers()
    write_embeddings()
