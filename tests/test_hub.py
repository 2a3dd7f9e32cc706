"""Downloads, from a stand-in for the Hugging Face hub on this machine."""

import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import threading
from urllib.parse import unquote, urlsplit

import datasets
import pytest

from metafood_nb.encoders.backbones import CHECKPOINTS, CONFIG, Preset
from metafood_nb.inputs.hub import pinned_revision
from metafood_nb.settings import load_settings

OLD, NEW = "a" * 40, "b" * 40
WEIGHTS = CHECKPOINTS[0]
MODEL = {
    CONFIG: json.dumps({"model_cfg": {"text_cfg": {"hf_tokenizer_name": "some/model"}}}).encode(),
    WEIGHTS: b"weights",
    "tokenizer.json": b"{}",
    "tokenizer_config.json": b"{ }",
}
# The hub's libraries read their address once, so they run in a process of their own.
CLIENT = """
import json, sys, time
import datasets
from metafood_nb.encoders.backbones import find_weights
from metafood_nb.errors import MetaFoodError
from metafood_nb.inputs.datasets import open_dataset
from metafood_nb.inputs.options import Options
from metafood_nb.settings import load_settings
datasets.config.USE_PARQUET_EXPORT = False  # that is another server
time.sleep = lambda seconds: None  # between retries
for line in sys.stdin:
    kind, name, options = json.loads(line)
    try:
        if kind == "model":
            found = find_weights(name, load_settings())
            answer = [found.checkpoint.parent.name, [file.name for file in found.side_files], found.options]
        else:
            found = open_dataset(name, Options(**options))
            answer = [found.class_names, found.labels, [len(photo.source()) for photo in found.photos]]
    except MetaFoodError as error:
        answer = str(error)
    print(json.dumps(answer), flush=True)
"""


class Handler(http.server.BaseHTTPRequestHandler):
    ADDRESS = re.compile(r"/(api/)?(?:models/|datasets/)?([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?")

    def do_GET(self):
        hub = self.server
        is_api, name, verb, revision, path = self.ADDRESS.fullmatch(
            unquote(urlsplit(self.path).path)
        ).groups()
        hub.asked.append(name)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if hub.refusal and (not is_api or hub.refusal[1] != "GatedRepo"):
            return self.send(hub.refusal[0], headers={"X-Error-Code": hub.refusal[1]})
        if name not in hub.repositories:
            return self.send(404, headers={"X-Error-Code": "RepoNotFound"})
        commits = hub.repositories[name]
        commit = list(commits)[-1] if revision in (None, "main") else revision
        files, headers = commits[commit], {"X-Repo-Commit": commit}
        if verb in ("tree", "paths-info"):
            folders = {file[:slash] for file in files for slash, char in enumerate(file) if char == "/"}
            if path and path not in folders:
                return self.send(404, headers={"X-Error-Code": "EntryNotFound"})
            inside = [
                each for each in sorted({*files, *folders}) if each.startswith(f"{path}/" if path else "")
            ]
            deep = "recursive=true" in self.path.lower() or verb == "paths-info"
            listed = [
                {"type": "file" if each in files else "directory", "path": each, "size": 1, "oid": "0"}
                for each in inside
                if deep or each.rpartition("/")[0] == path
            ]
            return self.send(200, json.dumps(listed).encode())
        if is_api:
            found = {"id": name, "sha": commit, "siblings": [{"rfilename": file} for file in files]}
            return self.send(200, json.dumps(found).encode())
        if path not in files:
            return self.send(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if self.command == "GET":
            hub.fetched.append(path)
        return self.send(200, files[path], headers | {"ETag": f'"{hashlib.sha1(files[path]).hexdigest()}"'})

    do_HEAD = do_POST = do_GET

    def send(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    server.home, server.repositories = tmp_path_factory.mktemp("hub"), {}
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(server.home)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", CLIENT], env=environment, **pipes) as client:

        def ask(kind, name, **options):
            server.asked, server.fetched = [], []
            print(json.dumps([kind, name, options]), file=client.stdin)
            return json.loads(client.stdout.readline())

        server.ask = ask
        yield server
        client.kill()
    server.shutdown()


@pytest.fixture
def hub(server):
    server.refusal = None
    return server


def on_disk(hub, name, commit, *files):
    """Some of a model's files in the cache, as the last program to ask for `main` left them."""
    home = hub.home / "hub" / f"models--{name.replace('/', '--')}"
    for file, content in {f"snapshots/{commit}/{file}": MODEL[file] for file in files}.items():
        (home / file).parent.mkdir(parents=True, exist_ok=True)
        (home / file).write_bytes(content)
    (home / "refs").mkdir(exist_ok=True)
    (home / "refs/main").write_text(commit)


def pin_of(preset):
    repository = load_settings().presets(Preset)[preset].repository
    return repository, pinned_revision(repository, load_settings())


def test_a_preset_is_read_at_its_commit_and_then_needs_no_hub(hub):
    assert all(re.fullmatch("[0-9a-f]{40}", pin_of(name)[1]) for name in load_settings().presets(Preset))
    repository, pinned = pin_of("siglip2-b16")
    hub.repositories[repository] = {pinned: MODEL, NEW: MODEL | {WEIGHTS: b"retrained"}}
    on_disk(hub, repository, NEW, *MODEL)
    assert hub.ask("model", "siglip2-b16")[0] == pinned
    assert hub.ask("model", "siglip2-b16")[0] == pinned and not hub.asked


def test_another_commit_serves_while_the_pinned_one_is_out_of_reach(hub):
    on_disk(hub, pin_of("clip-rn50")[0], OLD, *MODEL)
    assert hub.ask("model", "clip-rn50")[0] == OLD


def test_a_missing_tokenizer_is_fetched_without_the_weights(hub):
    hub.repositories["some/partial"] = {OLD: MODEL}
    on_disk(hub, "some/partial", OLD, CONFIG, WEIGHTS)
    assert hub.ask("model", "hf-hub:some/partial")[:2] == [OLD, [CONFIG, "tokenizer.json"]]
    assert sorted(hub.fetched) == ["tokenizer.json", "tokenizer_config.json"]


def test_a_moved_main_needs_no_hub(hub):
    on_disk(hub, "some/moved", OLD, *MODEL)
    on_disk(hub, "some/moved", NEW, "tokenizer.json")
    assert hub.ask("model", "hf-hub:some/moved")[0] == OLD and not hub.asked


def test_a_tag_needs_only_the_weights(hub):
    hub.repositories["laion/CLIP-ViT-B-16-laion2B-s34B-b88K"] = {OLD: {WEIGHTS: b"weights"}}
    assert hub.ask("model", "ViT-B-16:laion2b_s34b_b88k")[:2] == [OLD, []]
    on_disk(hub, "timm/vit_large_patch14_clip_224.openai", OLD, WEIGHTS)
    assert hub.ask("model", "ViT-L-14:openai")[2]["force_quick_gelu"]


@pytest.mark.parametrize(("kind", "prefix"), [("model", "hf-hub:"), ("dataset", "")])
@pytest.mark.parametrize(
    ("refusal", "cause"),
    [((401, "GatedRepo"), "gated"), ((429, ""), "rate limit"), ((404, "RepoNotFound"), "no such|t exist")],
)
def test_a_refusal_gives_its_own_cause(hub, kind, prefix, refusal, cause):
    name = f"some/refused-{refusal[0]}"
    hub.repositories[name], hub.refusal = {OLD: MODEL | {"README.md": b""}}, refusal
    message = hub.ask(kind, prefix + name)
    assert re.search(cause, message) and "network" not in message and "\n" not in message


def test_an_unreachable_model_names_the_command_that_fetches_it(hub):
    hub.refusal = (400, "")
    assert "hf download some/far --local-dir" in hub.ask("model", "hf-hub:some/far")


def test_only_the_scored_split_is_fetched_and_at_its_commit(hub, tmp_path):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["plov", "soup"]))
    rows = {"image": [{"bytes": b"12", "path": None}, {"bytes": b"123", "path": None}], "label": [1, 0]}
    datasets.Dataset.from_dict(rows, features).to_parquet(tmp_path / "part.parquet")
    splits = ("train", "validation")
    card = {
        "configs": [
            {
                "config_name": "default",
                "data_files": [{"split": name, "path": f"data/{name}-*"} for name in splits],
            }
        ],
        "dataset_info": {"splits": [{"name": name, "num_examples": 2, "num_bytes": 9} for name in splits]},
    }
    files = {
        f"data/{name}-00000-of-00001.parquet": (tmp_path / "part.parquet").read_bytes() for name in splits
    }
    files["README.md"] = f"---\n{json.dumps(card)}\n---\n".encode()
    hub.repositories["ethz/food101"] = {pinned_revision("ethz/food101", load_settings()): files, NEW: {}}
    expected = [["plov", "soup"], ["soup", "plov"], [2, 3]]
    assert hub.ask("dataset", "food101") == expected
    assert set(hub.fetched) == {"README.md", "data/validation-00000-of-00001.parquet"}
    assert hub.ask("dataset", "food101") == expected and not hub.asked


def test_of_loose_photos_only_the_subset_is_fetched_and_a_later_run_works_offline(hub):
    dishes = {"plov": 100, "soup": 200}
    files = {
        f"{split}/{dish}/{number}.jpg": bytes(size + number + 10 * (split == "train"))
        for split in ("train", "test")
        for dish, size in dishes.items()
        for number in range(5)
    }
    hub.repositories["some/loose"] = {OLD: files | {"train/rare/0.jpg": b"1", "README.md": b"Photos"}}
    names, labels, sizes = first = hub.ask("dataset", "some/loose", limit=4)
    assert names == ["plov", "rare", "soup"] and len(labels) == 4
    assert all(size - dishes[label] in range(5) for label, size in zip(labels, sizes, strict=True))
    assert len([file for file in hub.fetched if file.endswith(".jpg")]) == 4
    hub.refusal = (400, "")
    assert hub.ask("dataset", "some/loose", limit=4) == first


def test_a_dataset_that_fails_to_build_says_why(hub):
    hub.repositories["some/broken"] = {OLD: {"test.csv": b"image,label\na,b\nc,d,e,f\n"}}
    message = hub.ask("dataset", "some/broken")
    assert "cannot be built" in message and "Expected 2 fields in line 3" in message
