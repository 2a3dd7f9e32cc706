import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from metafood_nb.cli.commands import main

TINY_CONFIG = {
    "model_cfg": {
        "embed_dim": 32,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 8},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
    },
    "preprocess_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3, "resize_mode": "shortest"},
}


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """No test touches the user's own cache."""
    os.environ["METAFOOD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METAFOOD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def make_backbone(tmp_path_factory):
    """Writes a real open_clip model folder, tiny and with random weights."""

    def make(seed):
        import open_clip
        import safetensors.torch
        import torch

        folder = tmp_path_factory.mktemp("backbone")
        (folder / "open_clip_config.json").write_text(json.dumps(TINY_CONFIG))
        torch.manual_seed(seed)
        model = open_clip.CLIP(**TINY_CONFIG["model_cfg"])
        safetensors.torch.save_file(model.state_dict(), folder / "open_clip_model.safetensors")
        return str(folder)

    return make


@pytest.fixture(scope="session")
def tiny_backbone(make_backbone):
    return make_backbone(0)


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    """As `tiny_backbone`, but with attention pooling over a 14 by 14 grid."""
    import open_clip
    import safetensors.torch
    import torch

    vision = {"image_size": 56, "timm_model_name": "vit_base_patch16_siglip_224", "timm_pool": "map"}
    sizes = {"img_size": 56, "patch_size": 4, "embed_dim": 32, "depth": 2, "num_heads": 2}
    vision |= {"timm_proj": "none", "timm_model_kwargs": sizes}
    config = {
        "model_cfg": TINY_CONFIG["model_cfg"] | {"vision_cfg": vision},
        "preprocess_cfg": TINY_CONFIG["preprocess_cfg"] | {"resize_mode": "squash"},
    }
    folder = tmp_path_factory.mktemp("siglip")
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    model = open_clip.CLIP(**config["model_cfg"])
    for weight in model.visual.parameters():  # the initial weights are too small for attention to matter
        if weight.ndim == 2:
            torch.nn.init.normal_(weight, std=0.2)
    safetensors.torch.save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return str(folder)


@pytest.fixture(scope="session")
def make_picture():
    """A smooth, lopsided picture: it survives compression, and shows if it is turned."""

    def make(seed=0, size=(96, 64), tint=None):
        coarse = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype=np.uint8)
        picture = Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)
        return picture if tint is None else Image.blend(picture, Image.new("RGB", size, tint), 0.6)

    return make


@pytest.fixture
def dish_folders(tmp_path, make_picture):
    """Three classes of four photos, told apart by colour."""
    root = tmp_path / "dishes"
    for number, (dish, tint) in enumerate({"borscht": "red", "çorba": "yellow", "pesto": "green"}.items()):
        (root / dish).mkdir(parents=True)
        for copy in range(4):
            make_picture(10 * number + copy, tint=tint).save(root / dish / f"{copy}.jpg")
    return root


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop, which other modules need
def chromium():
    from playwright.sync_api import sync_playwright

    if (program := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def metafood(capfd):
    """Runs the command line in this process; gives its exit code, output and errors."""

    def run(*arguments):
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capfd.readouterr()

    return run
