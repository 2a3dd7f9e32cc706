import csv
import hashlib
import io
import json
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest
from pyarrow import parquet

from metafood_nb.errors import FoodKBUnavailableError, MetaFoodError
from metafood_nb.knowledge.foodkb import (
    FoodKB,
    KBDish,
    foodkb_aliases,
    load_foodkb,
    match_foodkb,
    threshold_sweep,
)
from metafood_nb.settings import load_settings


def table(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


FILES = {
    "final_data.csv": table(
        ["Name", "Alias", "Cuisines", "Text Description"],
        ["Moon bun", "[{'lunar roll': 'English'}, {'host': 'not_stated'}]", '["Lunar"]', "Round,\nand pale."],
        ["Comet stew", "[{'no_alias': True}, {'name': 'Jo Bloggs', 'age': 'not_stated'}]", "[]", ""],
        ["Star tart", "[{'it's broken", "", ""],
    ),
    "food_raw_6oct.csv": table(
        ["food_id", "Name", "Alias"],
        [0, "Moon bun", json.dumps({"ja - Japanese": "月パン", "en - English": "lunar roll"})],
        [1, "Comet stew", "{}"],
        [2, "Star tart", json.dumps({"fr - French": "Tarte étoile"})],
    ),
}
BOTH = (
    KBDish("Moon bun", ("lunar roll", "月パン"), ("Lunar",), "Round,\nand pale."),
    KBDish("Comet stew"),
    KBDish("Star tart", ("Tarte étoile",)),
)


@pytest.fixture
def server():
    """A loopback server of `server.files`, by the last part of the path. It honours byte ranges."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = served.files.get(self.path.split("?")[0].rsplit("/", 1)[-1])
            if body is None:
                return self.send_error(404)
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                body = body[int(span[1]) : int(span[2]) + 1]
            served.sent += len(body)
            self.send_response(206 if span else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body)

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.sent, served.url = dict(FILES), 0, f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def pinned_to(url, **more):
    files = "\n".join(f"resources/{name} {hashlib.sha256(body).hexdigest()}" for name, body in FILES.items())
    return load_settings().updated({"foodkb": {"url": url, "files": files, **more}})


def test_the_download_happens_once_and_heals(server, fresh_cache):
    settings = pinned_to(server.url)
    assert load_foodkb(None, settings).dishes == BOTH
    sent = server.sent
    assert load_foodkb(None, settings).dishes == BOTH and server.sent == sent
    (fresh_cache / "foodkb" / "final_data.csv").write_text("damaged")
    assert load_foodkb(None, settings).dishes == BOTH


@pytest.mark.parametrize(("body", "cause"), [(b"Name,Alias\nOther,", "SHA256"), (None, "404")])
def test_a_changed_or_missing_file_is_refused_and_not_kept(server, fresh_cache, body, cause):
    server.files["final_data.csv"] = body
    with pytest.raises(FoodKBUnavailableError, match=f"{cause}.*`kb=`") as refusal:
        load_foodkb(None, pinned_to(server.url))
    assert "\n" not in str(refusal.value) and not list(fresh_cache.rglob("*.csv"))


def test_a_silent_server_is_given_up_on(fresh_cache):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        start = time.monotonic()
        with pytest.raises(FoodKBUnavailableError, match="timed out"):
            load_foodkb(None, pinned_to(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.2))
    assert time.monotonic() - start < 10


def test_a_folder_or_either_file_is_enough(tmp_path):
    for name, body in FILES.items():
        (tmp_path / name).write_bytes(body)
    assert load_foodkb(str(tmp_path)).dishes == BOTH
    assert load_foodkb(tmp_path / "final_data.csv").dishes[0].aliases == ("lunar roll",)
    assert load_foodkb(tmp_path / "food_raw_6oct.csv").dishes[0].aliases == ("月パン", "lunar roll")


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"a,b\n1,2", "no columns"), (b"Name,Alias\n", "no dishes"), (b"\xff\xfe\x00", "decode")],
)
def test_a_file_that_is_not_foodkb_is_refused(tmp_path, body, cause):
    (tmp_path / "kb.csv").write_bytes(body)
    with pytest.raises(FoodKBUnavailableError, match=cause):
        load_foodkb(tmp_path / "kb.csv")


def test_a_wrong_path_is_refused(tmp_path):
    for path, cause in [(tmp_path, "holds neither"), (tmp_path / "gone", "No such file")]:
        with pytest.raises(FoodKBUnavailableError, match=cause):
            load_foodkb(path)


def test_the_hub_copy_is_read_without_its_pictures(server, tmp_path):
    columns = {
        "name": ["Moon bun"],
        "image1": [random.Random(0).randbytes(2_000_000)],
        "alias": ["[{'lunar roll': 'English'}]"],
        "cuisines": [["Lunar"]],
        "text_description": ["Round."],
    }
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file, write_statistics=False)
    listing = [{"type": "file", "path": "main.parquet", "size": file.tell(), "oid": "0"}]
    server.files = {
        "kb": json.dumps({"id": "someone/kb", "siblings": [{"rfilename": "main.parquet"}]}).encode(),
        "main": json.dumps(listing).encode(),
        "main.parquet": file.getvalue(),
    }
    # The hub's client reads its address on import, hence another process.
    code = "from metafood_nb.knowledge.foodkb import *; print(ascii(load_foodkb('someone/kb').dishes))"
    hub = {
        "HF_ENDPOINT": server.url,
        "HF_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    }
    environment = {**os.environ, **hub, "METAFOOD_CACHE": str(tmp_path)}
    for _ in ["downloaded", "cached"]:
        run = subprocess.run(
            [sys.executable, "-c", code], env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert run.stdout.strip() == ascii((KBDish("Moon bun", ("lunar roll",), ("Lunar",), "Round."),)), (
            run.stderr
        )
        server.files = {}
    assert 0 < server.sent < 200_000


KB = FoodKB(
    (
        KBDish(
            "Çorba köy",
            ("CORBA KOY", "dish", "List of soups", "x" * 41, "one", "One", "shared", "two", "three", "four"),
        ),
        KBDish("Moon bun", ("shared", "Comet stew", "lunar roll")),
        KBDish("Big red star tart"),
        KBDish("Big red moon tart"),
        KBDish("Soup"),
        KBDish("Oz"),
    )
)
RATIO = load_settings().updated({"foodkb-matching": {"similarity": "token-set-ratio"}})


@pytest.mark.parametrize(
    ("label", "settings", "name", "reason"),
    [
        ("02_koy_corba", None, "Çorba köy", "jaccard 100"),
        ("red star tart", None, "Big red star tart", "jaccard 75"),
        ("big red tart", None, None, "tie"),
        ("moon", None, None, "below"),
        ("lunar roll", None, None, "no entry"),
        ("soup", None, None, "generic"),
        ("Oz", None, None, "short"),
        ("", None, None, "short"),
        ("moon buns", None, None, "below"),
        ("moon buns", RATIO, "Moon bun", "token-set-ratio"),
        ("corba", RATIO, None, "partial"),
    ],
)
def test_the_papers_rules(label, settings, name, reason):
    [match] = match_foodkb([label], KB, settings)
    assert (match.entry and match.entry.name) == name and match.reason.startswith(reason)


def test_an_empty_kb_matches_nothing():
    [match] = match_foodkb(["moon bun"], FoodKB(()))
    assert match.entry is None and match.score == 0


def test_aliases_are_filtered_and_never_shared():
    matches = match_foodkb(["corba koy", "moon bun", "comet stew"], KB)
    assert foodkb_aliases(matches) == [["one", "two", "three"], ["lunar roll"], []]


def test_a_higher_threshold_matches_fewer():
    sweep = threshold_sweep(["moon bun", "red star tart", "corba sehir"], KB, [30, 75, 76])
    assert {at: sum(bool(match.entry) for match in run) for at, run in sweep.items()} == {30: 3, 75: 2, 76: 1}
    with pytest.raises(MetaFoodError, match="0 to 100"):
        threshold_sweep(["moon bun"], KB, [101])
