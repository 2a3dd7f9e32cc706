"""Whole reports, through papermill and in a browser."""

import json
import os
import re
import shutil
import subprocess
import sys
from urllib.parse import unquote

import nbformat
import numpy as np
import pandas as pd
import pytest

from metafood_nb import MetaFoodError, evaluate, report
from metafood_nb.encoders import towers
from metafood_nb.reports.parameters import REPORT_FILES, Job
from metafood_nb.reports.runner import notebook_path
from metafood_nb.reports.study import Study

pytestmark = pytest.mark.filterwarnings("ignore::metafood_nb.errors.MetaFoodWarning")  # of random weights

LABELS = [
    "<script>alert(1)</script>",
    '"><img src=x>',
    "$x$",
    "=1+1",
    "ต้มยำกุ้ง",
    "麻婆豆腐",
    "كبسة",
    "glimmer pie",
]
OWN_METHOD = f"{__name__}:always_first"


def always_first(images, classes, logit_scale):
    return np.eye(len(classes))[[0] * len(images)]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, make_picture, tiny_backbone):
    root = tmp_path_factory.mktemp("{a} $b & c")
    rows = [(f"{number}-{copy}.jpg", label) for number, label in enumerate(LABELS) for copy in range(3)]
    for seed, (name, _) in enumerate(rows):
        make_picture(seed).save(root / name)
    (root / "broken.jpg").write_text("not a photo")
    pd.DataFrame([*rows, ("broken.jpg", "$x$")], columns=["path", "label"]).to_csv(
        root / "set.csv", index=False
    )
    (root / "kb.csv").write_text("name,alias\nGlimmer pie,\"['shimmer tart']\"\n")
    return root / "set.csv", {"backbone": tiny_backbone, "kb": root / "kb.csv", "seed": 3}


@pytest.fixture(scope="module")
def expected(inputs):
    return evaluate(inputs[0], ["all", OWN_METHOD], **inputs[1])


@pytest.fixture(scope="module")
def comparison(inputs, expected):
    """One call serves most tests: a comparison whose first dataset is missing."""
    dataset, options = inputs
    out = dataset.with_name("{r} #1.html")
    with pytest.raises(MetaFoodError, match=r"^1 of 2 reports failed.*missing[^\n]*$"):
        report([dataset.with_name("missing"), dataset], out, methods=[always_first], **options)
    return out


@pytest.fixture(scope="module")
def page(comparison):
    (link,) = re.findall(r'<a href="([^#"]+)"', comparison.read_text(encoding="utf-8"))
    return comparison.parent / unquote(link)


@pytest.fixture(scope="module")
def files(page):
    return page.with_name(f"{page.stem}_files")


def papermill(folder, *arguments):
    command = [sys.executable, "-m", "papermill", notebook_path(), "executed.ipynb", *arguments]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_the_tables_equal_evaluate(inputs, expected, page, files):
    assert json.loads((files / "metrics.json").read_bytes()) == {**expected, "not_run": {}}
    main_table = page.read_text(encoding="utf-8").split("Table 3. Main results")[1].split("</table>")[0]
    lines = [re.sub("<.*?>", "", line.replace("</td>", "|")).split("|") for line in main_table.splitlines()]
    shown = {cells[0]: cells for cells in lines}
    predictions = pd.read_csv(files / "predictions.csv")
    for name, row in expected["methods"].items():
        figures = [f"{100 * row[key]:.1f}" for key in ("top1", "top5", "ece", "risk80")]
        assert [shown[name][1], *shown[name][4:7]] == figures
        assert (predictions[name] == predictions["label"]).mean() == pytest.approx(row["top1"])
    analyses = json.loads((files / "analyses.json").read_bytes())
    one_shot = evaluate(inputs[0], "iota", shots=1, **inputs[1])["methods"]["iota"]
    assert {"method": "iota", "shots": 1, **one_shot} in analyses["few_shot"]
    ablation = {row["variant"]: row["nll"] for row in analyses["iota_ablation"]}
    assert (ablation["IOTA-ZS"], ablation["IOTA-FS"]) == (expected["methods"]["iota"]["nll"], one_shot["nll"])
    assert ablation["UOT"] != ablation["IOTA-ZS"]


def test_the_record_is_complete(files):
    assert {path.name for path in files.iterdir()} == {*REPORT_FILES, "executed.ipynb"}
    prompts = pd.read_csv(files / "prompts.csv")
    assert set(prompts[prompts["prompt"] == "a plate of shimmer tart"]["label"]) == {"glimmer pie"}
    matches = pd.read_csv(files / "matches.csv").query("source == 'FoodKB'")
    assert matches["match"].dropna().tolist() == ["Glimmer pie"] and "'=1+1" in set(matches["label"])


def test_plain_papermill_repeats_it_from_another_folder(page, files, tmp_path):
    finished = papermill(tmp_path, "-f", files / "parameters.yaml")
    assert finished.returncode == 0, finished.stderr
    assert (tmp_path / f"{page.stem}-rerun.html").is_file()
    for name in ("metrics.json", "predictions.csv", "prompts.csv", "settings.ini"):
        assert (tmp_path / f"{page.stem}-rerun_files" / name).read_bytes() == (files / name).read_bytes()


def test_plain_papermill_refuses_an_unknown_parameter(inputs, tmp_path):
    finished = papermill(tmp_path, "-p", "dataset", inputs[0], "-p", "kb", "none", "-p", "cusine", "Thai")
    assert finished.returncode and "MetaFoodError: unknown parameter 'cusine'" in finished.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["executed.ipynb"]


def test_with_a_warm_cache_no_model_loads_and_without_foodkb_the_rest_stands(inputs, expected, monkeypatch):
    monkeypatch.setattr(towers, "Towers", lambda *_: pytest.fail("a model was loaded"))
    given = {"dataset": inputs[0], **inputs[1], "out": inputs[0].with_name("b.html"), "overwrite": False}
    study = Study(Job.checked({**given, "kb": "none"}))
    assert set(study.not_run) == {"zs_plate_kb_alias", "MetaFood_pure", "MetaFood"}
    assert study.metrics["auto"] == expected["methods"]["auto"]


def test_one_failure_in_a_comparison_keeps_the_others(comparison, expected, page):
    assert "failed</b>" in comparison.read_text(encoding="utf-8").split("</ul>")[0]
    scores = pd.read_csv(page.with_name("comparison.csv"), index_col="method")["top1"].to_dict()
    assert scores == pytest.approx({name: row["top1"] for name, row in expected["methods"].items()}, 1e-5)
    (kept,) = page.parent.glob("1-missing*")
    outputs = [output for cell in nbformat.read(kept, 4).cells for output in cell.get("outputs", [])]
    assert outputs[-1].ename == "MetaFoodError"


def test_in_chromium_nothing_is_fetched_broken_or_run(page):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    requests, complaints = [], []
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        tab.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):  # a request that the page's policy blocks is logged
            tab.on(event, lambda complaint: complaints.append(complaint))
        tab.goto(page.as_uri())
        assert len([url for url in requests if not url.startswith("data:")]) == 1 and not complaints
        widths = tab.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
        assert widths and all(widths) and tab.locator("script").count() == 0
        assert tab.locator("h2").first.inner_text() == "Conclusions"
        assert set(LABELS) <= set(tab.locator("svg text").all_text_contents())
        assert set(LABELS) <= set(tab.locator("td").all_text_contents())
        cut_off = """texts => texts.filter(text => {
            const own = text.getBoundingClientRect(), frame = text.closest('svg').getBoundingClientRect();
            return own.left < frame.left - 2 || own.right > frame.right + 2 || own.bottom > frame.bottom + 2;
        }).map(text => text.textContent)"""
        assert tab.locator("svg text").evaluate_all(cut_off) == []
