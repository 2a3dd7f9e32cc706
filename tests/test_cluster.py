"""Ray runs once, in two_node_job.py; the other tests never start it."""

import contextlib
import errno
import ipaddress
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet
import pytest
import torch

from metafood_nb import Recognizer, evaluate
from metafood_nb.encoders.cluster import (
    Pool,
    _anchored,
    _shard_folder,
    _write_checked,
    embed_on_ray,
    plan_pool,
)
from metafood_nb.encoders.embeddings import Embeddings, Origin
from metafood_nb.encoders.encoder import Encoder
from metafood_nb.encoders.files import read_embeddings, write_parquet
from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.photos import Photo, find_photos

DISHES = {"borscht": "red", "çorba": "yellow", "pesto": "green"}
BROKEN = "dishes/pesto/broken.jpg"
FIRST_SHARD = "shard-000000.parquet"


def network_namespace():
    """The command that gives a program a network of its own, where the system allows one."""
    for command in (["unshare", "--net"], ["unshare", "--user", "--map-root-user", "--net"]):
        if (
            shutil.which("unshare")
            and subprocess.run([*command, "true"], capture_output=True).returncode == 0
        ):
            return command
    return []


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny_backbone, make_picture):
    """The folder of a finished two-node job."""
    folder = tmp_path_factory.mktemp("job")
    for number, (dish, tint) in enumerate(DISHES.items()):
        (folder / "dishes" / dish).mkdir(parents=True)
        for copy in range(12):
            make_picture(100 * number + copy, tint=tint).save(folder / "dishes" / dish / f"{copy}.jpg")
    (folder / BROKEN).write_text("not a photo")
    (folder / "shards").mkdir()
    (folder / "shards" / "shard-000099.parquet").write_text("from an earlier job")
    isolated = network_namespace()
    command = [*isolated, sys.executable, Path(__file__).with_name("two_node_job.py"), folder, tiny_backbone]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # a socket's path has 107 bytes
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        # A cache apart, or the local run would only read the workers' embeddings back.
        environment |= {"RAY_TMPDIR": short, "METAFOOD_CACHE": str(folder / "cache")}
        environment["RAY_AUTH_TOKEN"] = secrets.token_hex()  # or Ray would write one in the home folder
        process = subprocess.Popen(
            command + ["--new-network"] * bool(isolated), cwd=short, env=environment, start_new_session=True
        )
        try:
            assert process.wait(timeout=600) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return folder


def reads(job):
    """The node, process and photo of each watched read."""
    return [note.name.split()[1:] for note in (job / "notes").glob("read *")]


def test_both_nodes_work(job):
    nodes = json.loads((job / "seen.json").read_text())["nodes"]
    assert len(nodes) == 2 and {node for node, _, _ in reads(job)} == set(nodes)


def test_ray_keeps_to_loopback_and_is_let_go(job):
    seen = json.loads((job / "seen.json").read_text())
    addresses = [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in seen["listening"]]
    assert addresses and all(address.is_loopback for address in addresses)
    programs = {Path(word).name for command in seen["commands"] for word in command[:3]}
    assert "raylet" in programs and "dashboard.py" not in programs  # it would ask for cloud metadata
    assert not seen["still_connected"]


def test_a_killed_worker_loses_and_repeats_no_photo(job):
    killed = str((job / "notes" / "killed").readlink())
    begun = {photo for _, process, photo in reads(job) if process == killed}
    assert begun & {photo for _, process, photo in reads(job) if process != killed}
    expected = sorted(str(file.relative_to(job)) for file in job.glob("dishes/*/*"))
    assert sorted(pyarrow.parquet.read_table(job / "shards")["path"].to_pylist()) == expected
    assert not list(job.glob(".metafood*"))


def test_the_shards_match_a_local_run(job, tiny_backbone, monkeypatch):
    monkeypatch.chdir(job)
    encoder, stored = Encoder(tiny_backbone), read_embeddings("shards")
    local = encoder.encode_photos(sorted(find_photos(["dishes"]), key=lambda photo: photo.name))
    assert stored.origin == encoder.origin
    assert stored.paths == local.paths
    assert stored.errors == local.errors and list(local.errors) == [local.paths.index(BROKEN)]
    distances = torch.cdist(stored.images, local.images)
    assert distances.diagonal().max() < (2e-3 if encoder.dtype == torch.float32 else 5e-2)
    assert distances.argmin(dim=1).tolist() == list(range(len(local.paths)))


def test_predict_and_evaluate_accept_the_shards(job, tiny_backbone, monkeypatch):
    monkeypatch.chdir(job)
    options = {"backbone": tiny_backbone, "template": "a photo of {}."}
    recognizer = Recognizer(list(DISHES), method="zero-shot", **options)
    shards, photos = (
        recognizer.predict(source).to_frame().set_index("path").sort_index()
        for source in ("shards", "dishes")
    )
    assert shards["label"].equals(photos["label"]) and shards.loc[BROKEN, "status"] == "unreadable"
    shards, photos = (
        evaluate(source, methods=["zero-shot"], **options)["methods"]["zero-shot"]
        for source in ("shards", "dishes")
    )
    assert shards["top1"] == photos["top1"] and shards["ece"] == pytest.approx(photos["ece"], abs=0.02)


def test_a_missing_ray_is_one_line(metafood, dish_folders, tmp_path):
    code, _, errors = metafood("embed", dish_folders, "--engine", "ray", "--out", tmp_path / "shards")
    assert code == 2 and 'pip install ".[ray]"' in errors and len(errors.splitlines()) == 1
    assert not (tmp_path / "shards").exists()


@pytest.mark.parametrize(
    ("held", "out", "photo", "overwrite", "message"),
    [
        (FIRST_SHARD, "out", "a.jpg", False, "`overwrite=True`"),
        (FIRST_SHARD, "out", f"out/{FIRST_SHARD}", True, "holds an input"),
        ("mine.parquet", "out", "a.jpg", True, "not a shard"),
        (".hidden", "out", "a.jpg", True, "not a shard"),
        (f"{FIRST_SHARD}/notes.txt", "out", "a.jpg", True, "not a shard"),
        ("notes.txt", "out/notes.txt", "a.jpg", True, "name a new folder"),
        ("notes.txt", "out/notes.txt/below", "a.jpg", True, "cannot write"),
        (FIRST_SHARD, "out", "a.jpg", True, "needs Ray"),
    ],
)
def test_a_refused_or_failed_job_costs_nothing(tmp_path, held, out, photo, overwrite, message):
    file = tmp_path / "out" / held
    file.parent.mkdir(parents=True)
    file.write_text("kept")
    with pytest.raises(MetaFoodError, match=message):
        embed_on_ray([Photo.at(tmp_path / photo)], tmp_path / out, overwrite=overwrite)
    assert file.read_text() == "kept" and list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_a_file_added_during_the_job_is_kept(tmp_path):
    with pytest.raises(MetaFoodError, match="not a shard"), _shard_folder(tmp_path, [], True) as draft:
        draft.mkdir()
        (tmp_path / "notes.txt").touch()
    assert (tmp_path / "notes.txt").exists()


def test_earlier_shards_return_if_the_last_step_fails(tmp_path):
    (tmp_path / FIRST_SHARD).touch()
    with pytest.raises(MetaFoodError, match="cannot write"), _shard_folder(tmp_path, [], True):
        pass  # no draft to rename
    assert (tmp_path / FIRST_SHARD).exists()


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([(0, "a", "w", None)], "lost 1 of 2"),
        ([(0, "a", "w", None), (0, "a", "w", None)], "repeated"),
        ([(0, "b", "w", None)], "mixed up"),
        ([(0, "a", "w", None), (1, "b", "other", None)], "different weights"),
        ([(0, "a", "w", os.strerror(errno.ENOENT))], "cannot see"),
    ],
)
def test_wrong_results_are_refused(tmp_path, results, message):
    def shard(number, name, weights, error):
        photos = Embeddings(torch.ones(1, 2), [name], Origin("tiny", weights), {0: error} if error else {})
        write_parquet(photos, tmp_path / "one.parquet")
        return number, (tmp_path / "one.parquet").read_bytes()

    parts = [[Photo(name, Path(__file__))] for name in "ab"]
    with pytest.raises(MetaFoodError, match=message):
        _write_checked((shard(*result) for result in results), parts, tmp_path / "draft")


def test_the_pool_fits_the_cluster():
    nodes = [{}, {"CPU": 4}, {"CPU": 32, "GPU": 2}]
    assert plan_pool(nodes, None, 8) == Pool(workers=2, cpus=8, gpus=1)
    assert plan_pool(nodes, "cpu", 8) == Pool(workers=9, cpus=4, gpus=0)
    with pytest.raises(MetaFoodError, match="no GPU"):
        plan_pool(nodes[:2], "cuda", 8)
    with pytest.raises(MetaFoodError, match="no CPU"):
        plan_pool(nodes[:1], None, 8)


def test_relative_weights_are_anchored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tuned.pt").touch()
    assert _anchored("ViT-B-32:tuned.pt") == f"ViT-B-32:{tmp_path / 'tuned.pt'}"
    assert _anchored("local-dir:model") == f"local-dir:{tmp_path / 'model'}"
    assert [_anchored(name) for name in ("clip-b32", "ViT-B-32:openai")] == ["clip-b32", "ViT-B-32:openai"]
