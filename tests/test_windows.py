"""Windows come out of the one forward pass, and survive the cache and embedding files."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pyarrow.parquet
import pytest
import torch
from torch.nn.functional import normalize

from metafood_nb.encoders.cluster import _Worker
from metafood_nb.encoders.converted import openvino_installed
from metafood_nb.encoders.encoder import Encoder
from metafood_nb.encoders.files import read_embeddings, write_parquet
from metafood_nb.encoders.preprocessing import probe_pixels
from metafood_nb.encoders.sources import open_photos
from metafood_nb.encoders.tokens import with_merging
from metafood_nb.encoders.towers import Towers
from metafood_nb.encoders.windows import (
    WINDOWS,
    Windows,
    WindowTower,
    pack_windows,
    window_masks,
    window_shape,
)
from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.photos import find_photos


@pytest.fixture(scope="module")
def towers(tiny_siglip):
    return Encoder(tiny_siglip, device="cpu").towers


def dense(packed):
    windows = Windows.unpack(packed)
    return windows.weights @ windows.basis


@pytest.mark.parametrize(("row", "column"), [(0, 0), (5, 9), (13, 6)])
def test_a_window_is_the_models_own_pooling_of_its_patches(towers, row, column):
    tower, pixels = towers.image_tower, torch.from_numpy(probe_pixels(towers.resizing, 2))
    found, trunk = WindowTower(tower)(pixels), tower.visual.trunk
    grid = trunk.forward_features((pixels.permute(0, 3, 1, 2) - tower.mean) / tower.std).unflatten(
        1, (14, 14)
    )
    inside = grid[:, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2].flatten(1, 2)
    torch.testing.assert_close(found[:, 1 + 14 * row + column], normalize(trunk.forward_head(inside)))
    torch.testing.assert_close(found[:, 0], tower(pixels))


@pytest.mark.parametrize("grid", [(14, 14), (8, 8), (24, 27)])
def test_an_inner_window_covers_nine_cells_of_any_grid(grid):
    covered = window_masks(*grid).mean(1).view(14, 14)[1:-1, 1:-1]
    torch.testing.assert_close(covered, torch.full_like(covered, 9 / 196))


def test_merged_patches_return_to_their_places(towers):
    tower = with_merging(WindowTower(towers.image_tower), [0.5], 0.25)
    plain = with_merging(towers.image_tower, [0.5], 0.25)
    pixels = torch.from_numpy(probe_pixels(towers.resizing, 2))
    merged, exact = tower(pixels), WindowTower(towers.image_tower)(pixels)
    torch.testing.assert_close(merged[:, 0], plain(pixels))
    assert not merged.allclose(exact, atol=1e-3)
    assert (torch.cdist(merged[:, 1:], exact[:, 1:]).argmin(2) == torch.arange(WINDOWS)).float().mean() > 0.8


@pytest.mark.parametrize("dimension", [8, 768, 1152, 1536])
def test_packing_is_the_truncated_svd_within_50_kilobytes(dimension):
    windows = normalize(torch.randn(1, WINDOWS, dimension, generator=torch.Generator().manual_seed(0)), dim=2)
    packed, rank = pack_windows(windows), window_shape(dimension)[0]
    left, values, right = np.linalg.svd(windows[0].double().numpy(), full_matrices=False)
    np.testing.assert_allclose(dense(packed)[0], left[:, :rank] * values[:rank] @ right[:rank], atol=2e-3)
    assert packed.nbytes + 4 * dimension <= 50_000


def test_the_product_behaves_as_its_matrix():
    torch.manual_seed(0)
    windows, vector, votes = (
        Windows(torch.randn(2, 9, 3), torch.randn(2, 3, 5)),
        torch.randn(5),
        torch.rand(2, 9, 4),
    )
    matrix, moved = normalize(windows.weights @ windows.basis - vector, dim=2), windows.less(vector).unit()
    torch.testing.assert_close(moved.dot(torch.eye(5)), matrix)
    torch.testing.assert_close(moved.sums(votes), votes.mT @ matrix)
    torch.testing.assert_close(moved.products(), matrix @ matrix.mT)


def test_windows_are_cached_apart_from_plain_embeddings(tiny_siglip, dish_folders, fresh_cache, monkeypatch):
    (dish_folders / "broken.jpg").write_text("not a photo")
    photos = find_photos(dish_folders)
    plain = Encoder(tiny_siglip, precision="exact").encode_photos(photos)
    monkeypatch.setattr(Encoder, "_can_convert", False)
    first = Encoder(tiny_siglip, precision="exact", multi=True).encode_photos(photos)
    monkeypatch.setattr(Towers, "__init__", None)
    again = Encoder(tiny_siglip, precision="exact", multi=True).encode_photos(photos)
    torch.testing.assert_close(first.images, plain.images)
    assert again.windows.equal(first.windows) and not plain.windows.numel()
    assert first.windows.flatten(1).any(1).equal(first.readable) and len(first.errors) == 1


@pytest.mark.skipif(not openvino_installed(), reason="OpenVINO is installed on x86-64 only")
@pytest.mark.parametrize(("precision", "least"), [("exact", 0.9999), ("fast", 0.9)])
def test_every_engine_gives_the_windows(tiny_siglip, towers, fresh_cache, precision, least):
    settings = {"encoder": {"convert_from_photos": 1}, "fast": {"merge_depths": "0.5", "min_fidelity": 0.9}}
    encoder = Encoder(tiny_siglip, device="cpu", precision=precision, settings=settings, multi=True)
    pixels = probe_pixels(towers.resizing, 5)
    cosines = (encoder._engine(5)(pixels) * towers.encode_windows(pixels, torch.float32)).sum(2)
    assert encoder._image_engine is not None and cosines.mean() > least


def test_files_keep_the_windows(tiny_siglip, dish_folders, tmp_path, metafood):
    for name, flags in {"meals": ["--multi"], "plain": []}.items():
        out = tmp_path / f"{name}.parquet"
        assert metafood("embed", dish_folders, "--backbone", tiny_siglip, "--out", out, *flags)[0] == 0
        assert json.loads(pyarrow.parquet.read_schema(out).metadata[b"metafood"])["format"] == 1 + len(flags)
    encoder, stored = Encoder(tiny_siglip, multi=True), read_embeddings(tmp_path / "meals.parquet")
    assert stored.windows.equal(encoder.encode_photos(find_photos(dish_folders)).windows)
    stored.subset([3, 1]).save(tmp_path / "two.npz")
    joined = open_photos([tmp_path / "two.npz", tmp_path / "meals.parquet"])
    assert joined.windows.equal(torch.cat([stored.windows[[3, 1]], stored.windows]))
    with pytest.raises(MetaFoodError, match="of whole photos"):
        encoder.embed(open_photos([tmp_path / "meals.parquet", tmp_path / "plain.parquet"]))
    write_parquet(replace(stored, windows=stored.windows[:, 1:].contiguous()), tmp_path / "cut.parquet")
    with pytest.raises(MetaFoodError, match="windows are damaged"):
        read_embeddings(tmp_path / "cut.parquet")


def test_a_ray_workers_shard_has_the_windows(tiny_siglip, dish_folders, tmp_path):
    photos, options = find_photos(dish_folders), {"backbone": tiny_siglip, "multi": True}
    shard = _Worker(options, 1)({"number": 0, "photos": pickle.dumps(photos)})["shard"]
    (tmp_path / "shard.parquet").write_bytes(shard)
    assert read_embeddings(tmp_path / "shard.parquet").windows.equal(
        Encoder(**options).encode_photos(photos).windows
    )


def test_a_backbone_without_attention_pooling_is_refused(tiny_backbone, dish_folders, tmp_path, metafood):
    out = tmp_path / "meals.parquet"
    code, _, errors = metafood("embed", dish_folders, "--backbone", tiny_backbone, "--multi", "--out", out)
    assert code == 2 and "--multi needs a SigLIP backbone" in errors and not out.exists()
