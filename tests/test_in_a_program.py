"""The library inside another program: what it holds in memory, its threads and its processes."""

import contextlib
import http.client
import io
import json
import pickle
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from metafood_nb import MetaFoodError, Recognizer

DISHES = ["borscht", "çorba", "pesto"]


@pytest.fixture(scope="module")
def dishes(tiny_backbone):
    return Recognizer(DISHES, backbone=tiny_backbone, method="zero-shot", precision="exact")


def confidences(recognizer, photos):
    return recognizer.predict(photos).to_frame()["confidence"].tolist()


def test_bytes_files_and_arrays_are_the_same_photo(dishes, make_picture, tmp_path):
    picture, path = make_picture(3), tmp_path / "lunch.png"
    picture.save(path)
    picture.save(just_written := io.BytesIO(), "PNG")
    pixels, [expected] = np.asarray(picture), confidences(dishes, path)
    assert confidences(dishes, pixels[..., ::-1]) != pytest.approx([expected], abs=1e-4)
    forms = [path.read_bytes(), bytearray(path.read_bytes()), just_written, pixels, pixels / 255]
    forms += [pixels.astype(int), torch.tensor(pixels).permute(2, 0, 1) / 255, pixels[None]]
    for form in forms:
        assert confidences(dishes, form) == pytest.approx([expected], abs=1e-5)
    with path.open("rb") as file:
        frame = dishes.predict([file, *forms[:-1], b"not a photo"]).to_frame()
    assert frame["confidence"][:-1].tolist() == pytest.approx([expected] * 8, abs=1e-5)
    assert frame["path"][:2].tolist() == [str(path), "image 1"]
    assert frame["status"].iloc[-1] == "unreadable"
    assert len(dishes.predict(np.stack([pixels] * 5))) == 5
    assert confidences(dishes, pixels[..., 0]) == confidences(dishes, Image.fromarray(pixels[..., 0]))


@pytest.mark.parametrize(
    ("photos", "message"),
    [
        (np.random.default_rng(0).normal(size=(5, 32)), "not a photo"),
        (np.full((8, 8, 3), 200.0), "fractions up to 1"),
        (np.zeros((8, 8, 7), np.uint8), "height, width, 3"),
        (pd.DataFrame({"path": ["a.jpg"]}), "DataFrame"),
        (io.StringIO("text"), '"rb"'),
        ({"image": b""}, "dict"),
    ],
)
def test_what_is_no_photo_is_told_what_to_pass(photos, message, dishes):
    with pytest.raises(MetaFoodError, match=message):
        dishes.predict(photos)


def test_datasets_of_splits_and_streams(dishes, dish_folders):
    files = list(map(str, sorted(dish_folders.glob("*/0.jpg"))))
    split = datasets.Dataset.from_dict({"image": files}).cast_column("image", datasets.Image())
    expected = confidences(dishes, files)
    assert confidences(dishes, datasets.DatasetDict(train=split)) == expected
    with pytest.raises(MetaFoodError, match=r'dataset\["train"\] or dataset\["test"\]'):
        dishes.predict(datasets.DatasetDict(train=split, test=split))
    with pytest.raises(MetaFoodError, match="take"):
        dishes.predict(stream := split.to_iterable_dataset())
    advised = [row["image"] for row in stream.take(1000)]
    assert confidences(dishes, advised) == pytest.approx(expected, abs=1e-5)


def test_threads_share_a_recognizer_from_its_first_call(tiny_backbone, make_picture, fresh_cache):
    converted = {"encoder": {"convert_from_photos": 1}}  # OpenVINO runs one request at a time
    shared = Recognizer(DISHES, backbone=tiny_backbone, settings=converted)
    pictures = [make_picture(seed) for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda picture: confidences(shared, picture), pictures))
    shutil.rmtree(fresh_cache)
    alone = Recognizer(DISHES, backbone=tiny_backbone, settings=converted)
    np.testing.assert_allclose(together, [confidences(alone, picture) for picture in pictures], atol=1e-4)


@pytest.mark.parametrize("fitted", [False, True])
def test_a_used_recognizer_is_pickled(fitted, tiny_backbone, dish_folders, make_picture):
    original = Recognizer((name for name in DISHES), backbone=tiny_backbone)
    if fitted:
        original.fit(support=dish_folders)
    pictures = [make_picture(seed, tint="green") for seed in range(3)]
    expected = original.predict(pictures).to_frame()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(original)).predict(pictures).to_frame(), expected)


@pytest.fixture
def canteen(tiny_backbone, dish_folders, tmp_path):
    Recognizer(backbone=tiny_backbone).fit(support=dish_folders).save(tmp_path / "canteen")
    return tmp_path / "canteen"


@contextlib.contextmanager
def running(*arguments):
    with subprocess.Popen(
        [sys.executable, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        (deadline := threading.Timer(180, child.kill)).start()  # an answer that never comes fails the test
        try:
            yield child
        finally:
            deadline.cancel()
            child.kill()


def test_each_path_on_standard_input_is_answered_before_the_next(canteen, dish_folders):
    program = "import sys; from metafood_nb.cli.commands import main; sys.exit(main())"
    with running("-c", program, "classify", "-", "--load", canteen) as child:

        def ask(path, end="\n"):
            child.stdin.write(f"{path}{end}".encode())
            child.stdin.flush()
            return json.loads(child.stdout.readline())

        assert ask(dish_folders / "çorba/0.jpg")["label"] == "çorba"
        for path in ("gone.jpg", "nul\0.jpg", "long" * 500, canteen / "recognizer.json"):
            answer = ask(path)
            assert (answer["path"], answer["status"], answer["confidence"]) == (str(path), "unreadable", None)
        assert ask(dish_folders / "pesto/1.jpg", "\r\n\n")["label"] == "pesto"
        child.stdin.close()
        assert (child.stdout.read(), child.wait()) == (b"", 0)


def test_paths_on_standard_input_can_be_one_batch(canteen, dish_folders, metafood, monkeypatch, tmp_path):
    lines = "".join(f"{path}\n" for path in sorted(dish_folders.glob("*/0.jpg")))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    assert metafood("classify", "-", "--load", canteen, "--out", tmp_path / "a.csv")[0] == 0
    assert sorted(pd.read_csv(tmp_path / "a.csv")["label"]) == sorted(DISHES)


def test_the_guides_web_endpoint(canteen, dish_folders):
    guide = json.loads(
        (Path(__file__).parent.parent / "nbs/guides/programs.ipynb").read_text(encoding="utf-8")
    )
    prose = "\n".join("".join(cell["source"]) for cell in guide["cells"])
    [program] = re.findall(r'filename="serve.py"}\n(.*?)```', prose, re.DOTALL)
    with running("-c", program, canteen, "0") as server:
        port = int(server.stdout.readline().split()[-1])

        def post(body, **headers):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("POST", "/", body, headers)
                response = connection.getresponse()
                return response.status, response.read()

        files = sorted(dish_folders.glob("*/*"))
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(post, map(Path.read_bytes, files)))
        assert [(code, json.loads(rows)[0]["label"]) for code, rows in answers] == [
            (200, file.parent.name) for file in files
        ]
        assert post(b"not a photo")[0] == post(b"")[0] == 422
        assert post(b"", **{"Content-Length": "30000001"})[0] == 413


def test_a_pickle_refuses_other_weights(make_backbone, dish_folders):
    stored = pickle.dumps(Recognizer(DISHES, backbone=(own := make_backbone(2))).fit(support=dish_folders))
    shutil.copytree(make_backbone(3), own, dirs_exist_ok=True)
    with pytest.raises(MetaFoodError, match="other weights"):
        pickle.loads(stored)
