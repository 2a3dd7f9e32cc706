"""The package as a stranger gets it, in processes of its own."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def requirements(**platform):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    parsed = map(Requirement, listed)
    return {each.name: each.specifier for each in parsed if not each.marker or each.marker.evaluate(platform)}


def test_installing_replaces_nothing_that_colab_depends_on():
    colab = {"torch": "2.11.0", "numpy": "2.1.3", "pandas": "2.2.3", "pillow": "11.3.0"}
    colab |= {"ipykernel": "6.17.1", "jupyter-client": "7.4.9", "ipython": "7.34.0", "pyarrow": "18.1.0"}
    assert all(version in requirements()[name] for name, version in colab.items())


def test_apple_silicon_gets_nothing_that_it_has_no_use_for():
    assert (
        not {"faiss-cpu", "openvino"} & requirements(sys_platform="darwin", platform_machine="arm64").keys()
    )


def test_the_workflow_pins_every_dependency_to_a_version_that_is_allowed():
    pins = dict(line.split("==") for line in python(ROOT / ".ci/lower_bounds.py").split())
    assert all(pins[name] in allowed for name, allowed in requirements().items())


@pytest.mark.weights
@pytest.mark.skipif(os.name == "nt", reason="there the command is an .exe, which the workflow runs itself")
def test_a_wheel_built_from_the_sdist_runs_the_demo_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "metafood_nb", source / "metafood_nb", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--outdir", tmp_path / "dist", source)
    python("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("dist/*.whl"))
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in python("-c", "import metafood_nb; print(metafood_nb.__file__)", **outside)
    lines = python(tmp_path / "site/bin/metafood", "demo", **outside).splitlines()
    assert any(line.startswith("Lahmacun/000.jpg,Lahmacun,") for line in lines)
    assert "Conclusions" in (tmp_path / lines[-1]).read_text(encoding="utf-8")


def test_memory_does_not_grow_with_photos_times_dishes(tmp_path, tiny_backbone):
    for count in (2_000, 100_000):
        images = np.random.default_rng(0).normal(size=(count, 32)).astype(np.float32)
        np.savez(tmp_path / f"{count}.npz", images=images, backbone=tiny_backbone)
    script = (
        "import psutil, threading, time; from metafood_nb import Recognizer\n"
        "dishes = Recognizer([f'dish {n}' for n in range(1500)], method='zero-shot', lexicon=False)\n"
        "dishes.predict('2000.npz'); me = psutil.Process(); sizes = [me.memory_info().rss]\n"
        "job = threading.Thread(target=lambda: print(len(dishes.predict('100000.npz')))); job.start()\n"
        "while job.is_alive(): sizes.append(me.memory_info().rss); time.sleep(0.01)\n"
        "print(max(sizes) - sizes[0])"
    )
    rows, growth = map(json.loads, python("-c", script, cwd=tmp_path).split())
    assert rows == 100_000
    assert growth < 250e6  # all the scores at once would be 600 MB
