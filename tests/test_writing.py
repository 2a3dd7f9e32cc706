"""What is written is whole, readable by the usual people, and leaves nothing behind."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from metafood_nb import Recognizer, _atomic
from metafood_nb._atomic import atomic_path

on_unix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limits and modes")
WRITER = """
import sys, pathlib
from metafood_nb._atomic import atomic_path
with atomic_path(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("half")
    print(flush=True)
    input()
"""


def write(path):
    with atomic_path(path) as draft:
        draft.write_text("whole")


def test_a_killed_runs_folder_is_cleared_and_a_live_ones_is_not(tmp_path):
    (tmp_path / ".metafood-settings").mkdir()
    command = [sys.executable, "-c", WRITER, tmp_path / "slow.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write(tmp_path / "a.csv")
        assert len(list(tmp_path.glob("*/slow.csv"))) == 1
        writer.kill()
    write(tmp_path / "a.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".metafood-settings", "a.csv"]


def test_another_machines_folder_gets_a_week(tmp_path):
    recent, old = (tmp_path / f".metafood-00000000-999999999-0000000{number}" for number in (1, 2))
    recent.mkdir(), old.mkdir()
    os.utime(old, (0, 0))
    write(tmp_path / "a.csv")
    assert recent.exists() and not old.exists()


@on_unix
def test_outputs_get_the_usual_permissions(tmp_path, dish_folders, tiny_backbone):
    recognizer = Recognizer(["borscht", "çorba", "pesto"], backbone=tiny_backbone, unknown_above=1)
    earlier = os.umask(0o027)
    try:
        recognizer.fit_predict(dish_folders).save(tmp_path / "out/answers.csv")
        recognizer.save(tmp_path / "out/saved")
    finally:
        os.umask(earlier)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (tmp_path / "out").rglob("*")}
    assert modes == {(True, 0o750), (False, 0o640)}
    (tmp_path / "out/answers.csv").chmod(0o600)
    write(tmp_path / "out/answers.csv")
    assert stat.S_IMODE((tmp_path / "out/answers.csv").stat().st_mode) == 0o600


def test_on_windows_the_draft_inherits_its_folders_permissions(tmp_path, monkeypatch):
    modes, mkdir = [], Path.mkdir
    monkeypatch.setattr(_atomic, "sys", type("Windows", (), {"platform": "win32"}))
    monkeypatch.setattr(
        Path, "mkdir", lambda path, mode=0o777, **how: (modes.append(mode), mkdir(path, mode, **how))
    )
    write(tmp_path / "a.csv")
    assert set(modes) == {0o777}  # Python makes 0o700 an access list that the files inside would keep


@on_unix
@pytest.mark.parametrize("unbuffered", ["1", ""])
def test_a_full_disk_behind_a_redirection_is_an_error(tmp_path, unbuffered):
    script = (
        "import resource, sys; from metafood_nb.cli.commands import main\n"
        "sys.dont_write_bytecode = True; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
        "sys.exit(main())"
    )
    with (tmp_path / "rows.csv").open("wb") as rows:
        done = subprocess.run(
            [sys.executable, "-c", script, "lookup", "borscht", "pelmeni"],
            stdout=rows,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "too large" in done.stderr
