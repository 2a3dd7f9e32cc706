import copy

import numpy as np
import open_clip
import pytest
import timm
import torch
from PIL import Image
from torch import nn

from metafood_nb.encoders import encoder as encoder_module
from metafood_nb.encoders.cache import Cache
from metafood_nb.encoders.converted import ConvertedTower, openvino_installed
from metafood_nb.encoders.encoder import Encoder
from metafood_nb.encoders.preprocessing import Resizing, probe_pixels
from metafood_nb.encoders.quantising import Int8Linear, Int8Tower
from metafood_nb.encoders.tokens import merge_tokens, skip_unread_tokens, with_merging
from metafood_nb.encoders.towers import ImageTower
from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.photos import find_photos
from metafood_nb.settings import load_settings

needs_openvino = pytest.mark.skipif(not openvino_installed(), reason="OpenVINO is installed on x86-64 only")
PROBE = probe_pixels(Resizing(32, 32, "squash", "bicubic"), 4)


def encoder_of(backbone, precision, convert_from=1, **fast):
    settings = load_settings().updated({"encoder": {"convert_from_photos": convert_from}, "fast": fast})
    return Encoder(backbone, device="cpu", precision=precision, settings=settings)


def cosines(first, second):
    return (first * second).sum(dim=1)


@pytest.fixture
def siglip_tower():
    torch.manual_seed(0)
    trunk = timm.models.VisionTransformer(
        img_size=32,
        patch_size=8,
        embed_dim=32,
        depth=2,
        num_heads=2,
        class_token=False,
        global_pool="map",
        num_classes=0,
    )
    for weight in trunk.parameters():  # the initial weights are too small for attention to matter
        if weight.ndim == 2:
            nn.init.normal_(weight, std=0.2)
    visual = nn.Sequential()
    visual.add_module("trunk", trunk)
    return ImageTower(visual, [0.5] * 3, [0.5] * 3).eval().requires_grad_(False)


def test_int8_layer_matches_integer_arithmetic():
    random = np.random.default_rng(0)
    weight, tokens, bias = (random.normal(size=shape).astype("f4") for shape in ((5, 16), (2, 3, 16), (5,)))
    with_pairs = np.hstack([weight, weight[:, ::2] + weight[:, 1::2]])
    weight_steps, token_steps = (np.abs(array).max(-1, keepdims=True) / 127 for array in (with_pairs, tokens))
    products = np.rint(tokens / token_steps).astype(int) @ np.rint(weight / weight_steps).astype(int).T
    found = Int8Linear(torch.tensor(weight), torch.tensor(bias))(torch.tensor(tokens))
    np.testing.assert_allclose(found, products * token_steps * weight_steps.T + bias, atol=1e-4)


def test_int8_layer_takes_zeros():
    assert Int8Linear(torch.zeros(2, 5), None)(torch.zeros(1, 3, 5)).eq(0).all()


def test_a_tower_without_token_layers_is_refused():
    with pytest.raises(ValueError, match="no linear layer"):
        Int8Tower(nn.Linear(4, 4), torch.zeros(2, 4))


@pytest.mark.parametrize("pool", ["tok", "avg"])
def test_skipping_unread_tokens_changes_nothing(pool):
    torch.manual_seed(0)
    whole = open_clip.transformer.VisionTransformer(32, 8, 32, 2, 2, 4.0, pool_type=pool).eval()
    trimmed, pixels, seen = copy.deepcopy(whole), torch.randn(3, 3, 32, 32), []
    skip_unread_tokens(trimmed)
    trimmed.transformer.resblocks[-1].mlp.register_forward_pre_hook(
        lambda _, args: seen.append(args[0].shape[1])
    )
    torch.testing.assert_close(trimmed(pixels), whole(pixels))
    assert seen == [1 if pool == "tok" else 17]


@pytest.mark.parametrize(("total", "count"), [(8, 0), (8, 4), (9, 3), (9, 4)])
def test_merging_matches_a_loop(total, count):
    torch.manual_seed(total + count)
    tokens, sizes = torch.randn(2, total, 5), torch.randint(1, 4, (2, 1, total)).float()
    merged, merged_sizes = merge_tokens(tokens, sizes, tokens, count)
    for photo in range(2):
        rows, weights, groups = tokens[photo], sizes[photo, 0], {at: [at] for at in range(0, total, 2)}
        pairs = [
            max((float(torch.cosine_similarity(rows[at], rows[to], dim=0)), at, to) for to in groups)
            for at in range(1, total, 2)
        ]
        for rank, (_, source, target) in enumerate(sorted(pairs, reverse=True)):
            groups.setdefault(target if rank < count else source, []).append(source)
        means = [weights[group] @ rows[group] / weights[group].sum() for group in groups.values()]
        torch.testing.assert_close(merged[photo], torch.stack(means))
        assert merged_sizes[photo, 0].tolist() == [weights[group].sum() for group in groups.values()]


def test_merging_equal_patches_is_exact_and_spares_the_original(siglip_tower):
    siglip_tower.visual.trunk.pos_embed.zero_()
    pixels = torch.tensor(PROBE)
    pixels[:, :24] = 200  # twelve equal patches of sixteen
    seen = []
    siglip_tower.visual.trunk.norm.register_forward_pre_hook(lambda _, args: seen.append(args[0].shape[1]))
    merged = with_merging(siglip_tower, [0.0], 0.25)(pixels)
    torch.testing.assert_close(merged, siglip_tower(pixels))
    assert seen == [12, 16]


@needs_openvino
def test_openvino_runs_the_merged_tower_in_integers(siglip_tower, tmp_path):
    approximate = Int8Tower(with_merging(siglip_tower, [0.5], 0.25), torch.tensor(PROBE))
    converted = ConvertedTower(Cache(tmp_path), "tower")
    assert converted.convert(siglip_tower, PROBE, torch.float32, 0.9, lambda _: approximate)
    pixels = np.ascontiguousarray(PROBE[:, ::-1])  # not the pictures that were traced
    assert cosines(converted(pixels), approximate(torch.tensor(pixels))).min() > 0.999
    layers = [node.get_rt_info() for node in converted._compiled.get_runtime_model().get_ops()]
    convolutions = [info for info in layers if info["layerType"].astype(str) == "Convolution"]
    assert sum(info["runtimePrecision"].astype(str) in ("u8", "i8") for info in convolutions) >= 8


@needs_openvino
def test_fast_is_close_repeatable_and_cached_apart(tiny_backbone, dish_folders, fresh_cache, monkeypatch):
    photos = find_photos(dish_folders)
    auto = encoder_of(tiny_backbone, "auto", convert_from=100).encode_photos(photos[:6]).images
    fast = encoder_of(tiny_backbone, "fast").encode_photos(photos[:6]).images
    assert cosines(fast, auto).min() > 0.99
    assert (fast - auto).abs().max() > 1e-4
    assert torch.equal(encoder_of(tiny_backbone, "auto").encode_photos(photos[:6]).images, auto)

    monkeypatch.setattr(ConvertedTower, "convert", None)
    later = encoder_of(tiny_backbone, "fast")
    together = later.encode_photos(photos[6:]).images
    assert "towers" not in vars(later)
    with Image.open(photos[-1].source) as picture:
        alone = later._engine(1)(later.card.resizing(picture)[None])
    torch.testing.assert_close(alone[0], together[-1])


@needs_openvino
def test_an_unfaithful_conversion_gives_way_to_auto(tiny_backbone, dish_folders, fresh_cache):
    photos = find_photos(dish_folders)
    fast = encoder_of(tiny_backbone, "fast", min_fidelity=1.1).encode_photos(photos).images
    torch.testing.assert_close(fast, encoder_of(tiny_backbone, "auto").encode_photos(photos).images)


@needs_openvino
def test_fast_vectors_do_not_depend_on_earlier_jobs(tiny_backbone, dish_folders, tmp_path, monkeypatch):
    photos, results = find_photos(dish_folders), []
    for convert_from in (100, 1):  # a first job that is small, and one that is large
        monkeypatch.setenv("METAFOOD_CACHE", str(tmp_path / str(convert_from)))
        encoder_of(tiny_backbone, "fast", convert_from).encode_photos(photos[:2])
        results.append(encoder_of(tiny_backbone, "fast", convert_from).encode_photos(photos).images)
    torch.testing.assert_close(*results)


def test_without_openvino_fast_is_auto(tiny_backbone, dish_folders, fresh_cache, monkeypatch):
    monkeypatch.setattr(encoder_module, "openvino_installed", lambda: False)
    photos, fast = find_photos(dish_folders), encoder_of(tiny_backbone, "fast")
    auto = encoder_of(tiny_backbone, "auto").encode_photos(photos).images
    assert torch.equal(fast.encode_photos(photos).images, auto)
    assert "towers" not in vars(fast)


@pytest.mark.parametrize("wrong", [{"merge_share": 0.6}, {"merge_depths": "1.0"}, {"batch": 1}])
def test_impossible_settings_are_refused(wrong):
    with pytest.raises(MetaFoodError, match=r"\[fast\]"):
        load_settings().updated({"fast": wrong}).read(encoder_module.FastSettings)
