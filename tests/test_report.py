"""Whole reports, through papermill and in a browser."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import nbformat
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from metafood_nb import MetaFoodError, adapt, embed_dataset, evaluate, report
from metafood_nb.encoders import towers
from metafood_nb.reports.parameters import FILE_MEANINGS, Job
from metafood_nb.reports.runner import notebook_path
from metafood_nb.reports.study import Study
from metafood_nb.settings import DATA

pytestmark = pytest.mark.filterwarnings("ignore::metafood_nb.errors.MetaFoodWarning")  # of random weights

LABELS = ["<script>a</script>", '"><img src=x>', "$x$", "=1+1", "ต้มยำกุ้ง", "麻婆豆腐", "كبسة", "glimmer pie"]
OWN_METHOD = f"{__name__}:always_first"
TEMPLATES = ["a photo of {}", "*{}* & 100%"]
OPTIONS = {"backbone": "model", "kb": "kb.csv", "seed": 3}
OWN_ANALYSIS = """
import matplotlib.pyplot as plt
import pandas as pd

sizes = pd.DataFrame({"dish": study.class_names, "photos counted": study.labels.bincount()})
plt.plot(sizes["photos counted"])
plt.title("A plot of my own")
sizes
"""


def always_first(images, classes, logit_scale):
    return np.eye(len(classes))[[0] * len(images)]


def edited_copy(path, heading):
    """The shipped notebook, with a section in its middle and a cell after its end."""
    notebook, new = nbformat.read(notebook_path(), 4), nbformat.v4
    place = [cell.source.startswith("## Confidence") for cell in notebook.cells].index(True)
    notebook.cells[place:place] = [new.new_markdown_cell(f"## {heading}"), new.new_code_cell(OWN_ANALYSIS)]
    notebook.cells.append(new.new_code_cell('page.table(sizes, "sizes", "A table at the end")'))
    nbformat.write(notebook, path)
    return path.name


def soup(page):
    return BeautifulSoup(page.read_text(encoding="utf-8"), "html.parser")


@pytest.fixture(scope="module", autouse=True)
def root(tmp_path_factory, make_picture, tiny_backbone):
    """The working folder, in which everything is named by a relative path."""
    root = tmp_path_factory.mktemp("{a} $b & c")
    rows = [(f"{number}-{copy}.jpg", label) for number, label in enumerate(LABELS) for copy in range(3)]
    for seed, (name, _) in enumerate(rows):
        make_picture(seed).save(root / name)
    (root / "broken.jpg").write_text("not a photo")
    table = pd.DataFrame([*rows, ("broken.jpg", "$x$")], columns=["path", "label"])
    table.to_csv(root / "set.csv", index=False)
    (root / "kb.csv").write_text("name,alias\nGlimmer pie,\"['shimmer tart']\"\n")
    (root / "model").symlink_to(tiny_backbone)
    with contextlib.chdir(root):
        yield root


@pytest.fixture(scope="module")
def expected():
    return evaluate("set.csv", ["all", OWN_METHOD], **OPTIONS)


@pytest.fixture(scope="module")
def comparison(root, expected):
    """One call serves most tests: a comparison whose first dataset is missing, with an edited notebook."""
    own = {"methods": [always_first], "notebook": edited_copy(root / "mine.ipynb", "My section")}
    own |= {"template": TEMPLATES, "settings": {"report": {"confident_from": 0.0}}}
    with pytest.raises(MetaFoodError, match=r"^1 of 2 reports failed.*missing[^\n]*$"):
        report(["missing", "set.csv"], "{r} #1.html", **own, **OPTIONS)
    return root / "{r} #1.html"


@pytest.fixture(scope="module")
def page(comparison):
    return comparison.parent / unquote(soup(comparison).select_one("th a")["href"])


@pytest.fixture(scope="module")
def files(page):
    return page.with_name(f"{page.stem}_files")


def papermill(notebook, *arguments):
    command = [sys.executable, "-m", "papermill", notebook, "executed.ipynb", *arguments]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def assert_holds_the_added_cells(page, heading):
    shown = soup(page)
    assert [each.text for each in shown.select("h2")][4:6] == [heading, "Confidence"]
    assert heading in shown.nav.text
    added = shown.find("h2", string=heading).find_next_sibling()
    assert set(LABELS) <= {cell.text for cell in added.table.select("td")}
    assert "A plot of my own" in added.svg.text
    assert "A table at the end" in shown.select("figcaption")[-1].text
    assert (page.with_name(f"{page.stem}_files") / "tables/sizes.tex").is_file()


def test_the_tables_equal_evaluate(expected, page, files):
    saved = json.loads((files / "metrics.json").read_bytes())
    assert saved == {**expected, "backbone": "model", "not_run": {}}
    table = soup(page).find("b", string="Table 3. Main results.").find_next("table")
    shown = {row.th.text: [cell.text.split()[0] for cell in row.select("td")] for row in table.select("tr")}
    predictions = pd.read_csv(files / "predictions.csv")
    written = pd.read_csv(files / "tables/main_results.csv", index_col="method")
    latex = (files / "tables/main_results.tex").read_text(encoding="utf-8")
    for name, row in expected["methods"].items():
        figures = [f"{100 * row[key]:.1f}" for key in ("top1", "top5", "ece", "risk80")]
        assert [shown[name][0], *shown[name][2:5]] == figures
        assert written.loc[name, "nll"] == pytest.approx(row["nll"], 1e-5) and f"{row['nll']:.2f}" in latex
        assert (predictions[name] == predictions["label"]).mean() == pytest.approx(row["top1"])
    analyses = json.loads((files / "analyses.json").read_bytes())
    one_shot = evaluate("set.csv", "iota", shots=1, **OPTIONS)["methods"]["iota"]["nll"]
    assert ("iota", 1, one_shot) in [
        (row["method"], row["shots"], row["nll"]) for row in analyses["few_shot"]
    ]
    ablation = {row["variant"]: row["nll"] for row in analyses["iota_ablation"]}
    assert (ablation["IOTA-ZS"], ablation["IOTA-FS"]) == (expected["methods"]["iota"]["nll"], one_shot)
    assert ablation["UOT"] != ablation["IOTA-ZS"]


def test_each_prompt_scores_as_in_evaluate_and_the_ensemble_is_their_mean(files):
    rows = json.loads((files / "analyses.json").read_bytes())["prompts"]
    nll = {(row["prompt"], row["method"]): row["nll"] for row in rows}
    for method, row in evaluate("set.csv", ["zero-shot", "auto"], template=TEMPLATES[1], **OPTIONS)[
        "methods"
    ].items():
        assert nll[TEMPLATES[1], method] == row["nll"]
    first, second = (embed_dataset("set.csv", template=template, **OPTIONS) for template in TEMPLATES)
    mixed = adapt(first.images, first.classes + second.classes, first.logit_scale, "zero-shot")
    assert nll["the ensemble of these", "zero-shot"] == pytest.approx(
        float(-mixed[range(24), first.labels].log().mean()), 1e-4
    )


def test_the_record_is_complete(files):
    listed = {*FILE_MEANINGS, "tables", "figures"} - {"comparison.csv"}
    assert {path.name for path in files.iterdir()} == listed
    prompts = pd.read_csv(files / "prompts.csv")
    assert set(prompts[prompts["prompt"] == "a plate of shimmer tart"]["label"]) == {"glimmer pie"}
    matches = pd.read_csv(files / "matches.csv").query("source == 'FoodKB'")
    assert matches["match"].dropna().tolist() == ["Glimmer pie"] and "'=1+1" in set(matches["label"])
    assert (files / "figures/accuracy.pdf").read_bytes().startswith(b"%PDF")
    assert not (files / "figures/class_accuracy.pdf").exists()  # its font has no Thai


def test_every_link_leads_somewhere_and_back_to_the_comparison(comparison, page, files):
    links = (unquote(link["href"]) for link in soup(page).select("a[href]:not([href^='#'])"))
    targets = {(page.parent / link).resolve() for link in links}
    assert all(map(Path.is_file, targets))
    assert {comparison, files / "executed.ipynb", files / "figures/accuracy.svg"} <= targets


def test_the_executed_notebook_is_a_report_by_itself(page, files):
    notebook = nbformat.read(files / "executed.ipynb", 4)
    nbformat.validate(notebook)
    shown = [output["data"] for cell in notebook.cells for output in cell.get("outputs", [])]
    opening = BeautifulSoup(shown[0]["text/html"], "html.parser")
    assert opening.select(".findings li") == soup(page).select(".findings li") != []
    assert sum("image/png" in each for each in shown) == len(soup(page).select("figure.plot"))
    assert sum("<table" in each.get("text/html", "") for each in shown) == len(soup(page).select("table"))


def test_no_shared_file_names_a_folder_that_was_not_typed(root, comparison, page, tiny_backbone):
    shared = [comparison, *root.glob("*.failed.ipynb"), *filter(Path.is_file, page.parent.rglob("*"))]
    private = [root.parent, Path(tiny_backbone).parent, DATA.parent, sys.prefix, "/.metafood-", "/tmp/tmp"]
    assert len(shared) > 50
    assert [
        (file.name, folder)
        for file in shared
        for folder in private
        if os.fsencode(folder) in file.read_bytes()
    ] == []


def test_cells_added_to_a_copy_are_on_the_page(page):
    assert_holds_the_added_cells(page, "My section")


def test_plain_papermill_repeats_it_and_shows_added_cells_too(root, page, files):
    finished = papermill(edited_copy(root / "other.ipynb", "Another"), "-f", files / "parameters.yaml")
    assert finished.returncode == 0, finished.stderr
    assert_holds_the_added_cells(root / f"{page.stem}-rerun.html", "Another")
    for name in ("metrics.json", "predictions.csv", "prompts.csv", "settings.ini", "tables/prompts.csv"):
        assert (root / f"{page.stem}-rerun_files" / name).read_bytes() == (files / name).read_bytes()


def test_plain_papermill_refuses_an_unknown_parameter(root):
    finished = papermill(notebook_path(), "-p", "dataset", "set.csv", "-p", "cusine", "Thai")
    assert finished.returncode and "MetaFoodError: unknown parameter 'cusine'" in finished.stderr
    assert not list(root.glob("report*"))


def test_with_a_warm_cache_no_model_loads_and_without_foodkb_the_rest_stands(expected, monkeypatch):
    monkeypatch.setattr(towers, "Towers", lambda *_: pytest.fail("a model was loaded"))
    given = {"dataset": "set.csv", **OPTIONS, "out": "b.html", "overwrite": False}
    study = Study(Job.checked({**given, "kb": "none"}))
    assert set(study.not_run) == {"zs_plate_kb_alias", "MetaFood_pure", "MetaFood"}
    assert study.metrics["auto"] == expected["methods"]["auto"]


def test_one_failure_in_a_comparison_keeps_the_others(comparison, expected, page):
    conclusions = soup(comparison).select_one(".findings").text
    assert "missing with model failed" in conclusions
    assert re.search("best method.*(could be chance|clear difference|same accuracy)", conclusions)
    scores = pd.read_csv(page.with_name("comparison.csv"), index_col="method")["top1"].to_dict()
    assert scores == pytest.approx({name: row["top1"] for name, row in expected["methods"].items()}, 1e-5)
    (kept,) = page.parent.glob("1-missing*")
    outputs = [output for cell in nbformat.read(kept, 4).cells for output in cell.get("outputs", [])]
    assert outputs[-1].ename == "MetaFoodError"


def test_a_kernel_that_dies_leaves_what_it_had_shown(tmp_path):
    cells = list(map(nbformat.v4.new_code_cell, ["print('so far')", "import os; os._exit(1)"]))
    metadata = nbformat.read(notebook_path(), 4).metadata
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), tmp_path / "dying.ipynb")
    with pytest.raises(MetaFoodError, match="process died"):
        report("unread", tmp_path / "page.html", notebook=tmp_path / "dying.ipynb")
    kept = nbformat.read(tmp_path / "page.failed.ipynb", 4)
    assert [output.text for cell in kept.cells for output in cell.outputs] == ["so far\n"]


def test_in_chromium_nothing_is_fetched_broken_or_run(page, chromium):
    requests, complaints = [], []
    tab = chromium.new_context(offline=True).new_page()
    tab.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):  # a request that the page's policy blocks is logged
        tab.on(event, lambda complaint: complaints.append(complaint))
    tab.goto(page.as_uri())
    assert len([url for url in requests if not url.startswith("data:")]) == 1 and not complaints
    widths = tab.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert widths and all(widths) and tab.locator("script").count() == 0
    assert tab.locator("h2").first.inner_text() == "Conclusions"
    assert set(LABELS) <= set(tab.locator("svg text").all_text_contents())
    assert {*LABELS, *TEMPLATES} <= set(tab.locator("tbody th").all_text_contents())
    cut_off = """texts => texts.filter(text => {
        const own = text.getBoundingClientRect(), frame = text.closest('svg').getBoundingClientRect();
        return own.left < frame.left - 2 || own.right > frame.right + 2 || own.bottom > frame.bottom + 2;
    }).map(text => text.textContent)"""
    assert tab.locator("svg text").evaluate_all(cut_off) == []


def test_on_a_phone_plots_are_whole_and_rows_keep_their_names(comparison, page, chromium):
    tab = chromium.new_page(viewport={"width": 390, "height": 800})
    off_screen = """parts => parts.filter(part => {
        const box = part.getBoundingClientRect();
        return box.left < 0 || box.right > 390;
    }).length"""
    for shown in (comparison, page):
        tab.goto(shown.as_uri())
        scrolled = tab.locator(".wide").evaluate_all(
            "all => all.map(each => (each.scrollLeft = 999, each.scrollLeft))"
        )
        assert any(scrolled) and tab.evaluate("document.documentElement.scrollWidth") == 390
        assert tab.locator("svg, th[scope=row]").evaluate_all(off_screen) == 0
