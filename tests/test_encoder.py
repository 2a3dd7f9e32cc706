import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

from metafood_nb.encoders import backbones, hardware, towers
from metafood_nb.encoders.cache import Cache, cache_contents, clear_cache
from metafood_nb.encoders.converted import ConvertedTower
from metafood_nb.encoders.encoder import Encoder
from metafood_nb.encoders.preprocessing import Resizing
from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.photos import find_photos
from metafood_nb.settings import load_settings

PROMPTS = ["soup", "a plate of rice with grilled fish and herbs", "Çiğ KÖFTE!"]


def plain_open_clip(architecture, pictures):
    model, _, preprocess = open_clip.create_model_and_transforms(architecture)
    with torch.no_grad():
        images = model.eval().encode_image(
            torch.stack([preprocess(picture) for picture in pictures]), normalize=True
        )
        return (
            images,
            model.encode_text(open_clip.get_tokenizer(architecture)(PROMPTS), normalize=True),
            model,
        )


@pytest.fixture
def photos(dish_folders):
    return find_photos(dish_folders)


@pytest.fixture
def encoder(tiny_backbone, fresh_cache):
    settings = load_settings().updated({"encoder": {"cpu_batch": 4}})
    return lambda backbone=tiny_backbone: Encoder(
        backbone, device="cpu", precision="exact", settings=settings
    )


@pytest.fixture
def reference(tiny_backbone, photos):
    return plain_open_clip(f"local-dir:{tiny_backbone}", [Image.open(photo.source) for photo in photos])[0]


@pytest.fixture
def without_openvino(monkeypatch):
    monkeypatch.setattr(ConvertedTower, "convert", lambda *arguments, **options: False)


@pytest.mark.parametrize("mode", ["squash", "shortest", "longest"])
@pytest.mark.parametrize("target", [(32, 32), (24, 40)])
def test_resizing_gives_open_clips_pixels(mode, target, make_picture):
    oracle = open_clip.image_transform(target, False, mean=(0, 0, 0), std=(1, 1, 1), resize_mode=mode)
    for size in np.random.default_rng(0).integers(10, 200, (25, 2)).tolist():
        picture = make_picture(size=tuple(size))
        expected = (oracle(picture) * 255).round().permute(1, 2, 0).numpy()
        assert np.array_equal(Resizing(*target, mode, "bicubic")(picture), expected)


def test_both_towers_agree_with_plain_open_clip(encoder, tiny_backbone, photos, reference):
    _, texts, model = plain_open_clip(f"local-dir:{tiny_backbone}", [Image.new("RGB", (9, 9))])
    assert torch.allclose(encoder().encode_photos(photos).images, reference, atol=1e-5)
    assert torch.allclose(encoder().encode_prompts(PROMPTS), texts, atol=1e-5)
    assert encoder().card.logit_scale == pytest.approx(model.logit_scale.exp().item())


@pytest.mark.weights
def test_siglip2_keeps_its_own_preprocessing_and_padding(make_picture):
    ours = Encoder("siglip2-b16", precision="exact")
    images, texts, _ = plain_open_clip(ours.weights.architecture, [make_picture(size=(400, 250))])
    assert ours.card.resizing.mode == "squash"
    assert torch.allclose(
        ours.encode_photos(find_photos(make_picture(size=(400, 250)))).images, images, atol=1e-4
    )
    assert torch.allclose(ours.encode_prompts(PROMPTS), texts, atol=1e-4)


def test_a_bare_file_gets_its_architectures_preprocessing(tmp_path):
    (tmp_path / "mine.pt").touch()
    weights = backbones.find_weights(f"ViT-B-16-SigLIP2:{tmp_path / 'mine.pt'}", load_settings())
    assert weights.options["force_preprocess_cfg"]["resize_mode"] == "squash"


def test_openai_weights_bring_their_own_configuration(monkeypatch, tiny_backbone):
    asked = []
    monkeypatch.setattr(
        backbones, "_hub_folder", lambda name, _: asked.append(name) or backbones.Path(tiny_backbone)
    )
    assert backbones.find_weights("ViT-B-32:openai", load_settings()).architecture.startswith("local-dir:")
    assert asked == [load_settings().presets(backbones.Preset)["clip-b32"].repository]  # which says QuickGELU


def test_openvino_takes_only_the_threads_that_it_was_allotted(encoder, photos, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    encoder().encode_photos(photos[:2])
    (second := encoder()).encode_photos(photos[:4])
    compiled = second._image_engine._compiled
    assert compiled.get_property("INFERENCE_NUM_THREADS") == 1
    assert not compiled.get_property("ENABLE_CPU_PINNING")


def test_a_gpu_that_is_visible_but_unusable_is_passed_over(monkeypatch, caplog):
    ones = torch.ones

    def without_kernels(*size, device):
        if device.type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available")
        return ones(*size, device=device)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", without_kernels)
    monkeypatch.setattr(hardware, "_default_device", hardware._default_device.__wrapped__)
    assert hardware.pick_device().type == "cpu" and "no kernel image" in caplog.text
    with pytest.raises(MetaFoodError, match="no kernel image"):
        hardware.pick_device("cuda")


@pytest.mark.parametrize("lock", ["EXCLUSIVE", "IMMEDIATE"])
def test_a_locked_cache_is_waited_for_once(lock, fresh_cache, monkeypatch, caplog):
    monkeypatch.setattr("metafood_nb.encoders.cache.LOCK_TIMEOUT_SECONDS", 0.01)
    (cache := Cache()).put({b"early": b"1"})
    other, statements = sqlite3.connect(cache.file), []
    other.execute(f"BEGIN {lock}")
    cache.put({b"late": b"2"})
    cache._connection.set_trace_callback(statements.append)
    cache.put({b"late": b"2"})
    assert cache.get(b"late") is None and not statements
    assert caplog.text.count("database is locked") == 1
    other.close()
    assert Cache().get(b"early") == b"1"


def test_a_second_job_converts_and_a_damaged_conversion_is_not_used(
    encoder, photos, reference, fresh_cache, monkeypatch
):
    monkeypatch.delattr(torch.jit, "trace", raising=False)  # as in PyTorch 2.16
    encoder().encode_photos(photos[:3])
    assert not list(fresh_cache.rglob("tower.bin"))
    encoder().encode_photos(photos[:6])
    returning = encoder()
    assert torch.allclose(returning.encode_photos(photos[:9]).images, reference[:9], atol=1e-4)
    assert "towers" not in vars(returning)
    assert sys.modules["openvino_telemetry"] is None
    [weights] = fresh_cache.rglob("tower.bin")
    del returning
    size = weights.stat().st_size
    weights.unlink()
    weights.write_bytes(bytes(size))
    assert torch.allclose(encoder().encode_photos(photos).images, reference, atol=1e-4)


def test_a_cached_run_loads_no_model(encoder, photos, monkeypatch):
    first = encoder().encode_photos(photos).images, encoder().encode_prompts(PROMPTS)
    monkeypatch.setattr(towers, "Towers", None)
    monkeypatch.setattr(ConvertedTower, "load", None)
    assert encoder().encode_photos(photos).images.equal(first[0])
    assert encoder().encode_prompts(PROMPTS).equal(first[1])


@pytest.mark.usefixtures("without_openvino")
def test_an_interrupted_run_resumes(encoder, photos, reference, monkeypatch):
    assert encoder().card.dimension == 32
    encode, batches = towers.Towers.encode_pixels, []

    def interrupted_once(self, pixels, dtype):
        batches.append(len(pixels))
        if len(batches) == 3:
            raise KeyboardInterrupt
        return encode(self, pixels, dtype)

    monkeypatch.setattr(towers.Towers, "encode_pixels", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        encoder().encode_photos(photos)
    assert torch.allclose(encoder().encode_photos(photos).images, reference, atol=1e-5)
    assert batches == [4, 4, 4, 4]  # the first two were not encoded again


@pytest.mark.usefixtures("without_openvino")
def test_the_key_follows_content_and_weights(encoder, photos, reference, make_backbone):
    encoder().encode_photos(photos)
    shutil.copy2(photos[5].source, photos[0].source)
    assert torch.allclose(encoder().encode_photos(photos[:1]).images[0], reference[5], atol=1e-5)
    assert not torch.allclose(
        encoder(make_backbone(1)).encode_photos(photos).images[1], reference[1], atol=1e-2
    )


@pytest.mark.usefixtures("without_openvino")
@pytest.mark.parametrize("fault", ["garbage", "changed values", "unwritable", "full"])
def test_a_faulty_cache_never_changes_the_answer(fault, encoder, photos, reference, fresh_cache):
    encoder().encode_photos(photos[:6])
    if fault == "garbage":
        Cache().file.write_bytes(b"not a database" * 100)
    elif fault == "changed values":
        with sqlite3.connect(Cache().file) as connection:
            connection.execute("UPDATE entries SET value = zeroblob(length(value))")
    elif fault == "unwritable":
        shutil.rmtree(fresh_cache)
        fresh_cache.touch()
    second = encoder()
    if fault == "full":
        second.cache._connect().execute("PRAGMA max_page_count = 1")
        second.cache.put({b"large": bytes(100_000)})
        assert second.cache.get(b"large") is None
    assert torch.allclose(second.encode_photos(photos).images, reference, atol=1e-5)


def test_a_read_only_cache_is_still_read(fresh_cache):
    Cache().put({b"key": b"value"})
    cache = Cache()
    cache._connect().execute("PRAGMA query_only = 1")
    cache.put({b"other": b"value"})
    assert (cache.get(b"key"), cache.get(b"other")) == (b"value", None)


def test_processes_share_a_cache_and_a_killed_one_loses_nothing_stored(fresh_cache):
    script = (
        "import os, sys; from metafood_nb.encoders.cache import Cache; cache = Cache()\n"
        "for n in range(40): cache.put({f'{sys.argv[1]} {n}'.encode(): bytes([n]) * 3000})\n"
        "cache._connect().execute('DELETE FROM entries'); os._exit(9)"
    )
    with ThreadPoolExecutor() as pool:
        codes = pool.map(lambda name: subprocess.run([sys.executable, "-c", script, name]).returncode, "ab")
    assert list(codes) == [9, 9]
    assert all(Cache().get(f"{name} {n}".encode()) == bytes([n]) * 3000 for name in "ab" for n in range(40))


def test_clearing_spares_other_files(fresh_cache):
    Cache().put({b"key": b"value"})
    (fresh_cache / "notes.txt").touch()
    assert sum(cache_contents().values()) > 0
    clear_cache()
    assert [path.name for path in fresh_cache.iterdir()] == ["notes.txt"]


def test_a_long_prompt_is_never_cut(encoder):
    long = "rice " * 80
    assert encoder().encode_prompts([long, "rice"], skip_long=True).any(1).tolist() == [False, True]
    with pytest.raises(MetaFoodError, match="longer than"):
        encoder().encode_prompts([long])


def test_an_overflow_in_sixteen_bits_is_redone_in_float32(encoder):
    loaded = encoder().towers
    weight = torch.full((1, 2), 6e4)
    result = loaded._run(
        lambda batch: torch.nn.functional.linear(batch, weight), torch.ones(1, 2), torch.float16
    )
    assert result.item() == 1.2e5


@pytest.mark.parametrize("options", [{"backbone": "resnet"}, {"device": "tpu"}, {"precision": "half"}])
def test_unknown_choices_are_refused(options):
    with pytest.raises(MetaFoodError, match=next(iter(options))):
        Encoder(**options)
