"""A report's parts, without the cost of a notebook's process."""

import dataclasses
import json
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import yaml
from bs4 import BeautifulSoup
from IPython.core.interactiveshell import InteractiveShell
from scipy import stats
from traitlets.config import Config

from metafood_nb import Label, MetaFoodError, report
from metafood_nb.encoders.embeddings import Embeddings, Origin
from metafood_nb.encoders.sample import sample_file
from metafood_nb.inputs.options import Options
from metafood_nb.reports.comparison import Outcome, mean_gain, rank_backbones, rank_methods
from metafood_nb.reports.diagnosis import confused_pairs, nearest_mean_guesses, neighbour_agreement
from metafood_nb.reports.parameters import OPTIONS, PARAMETERS, Job, located
from metafood_nb.reports.results import verdict
from metafood_nb.reports.runner import notebook_path
from metafood_nb.reports.transcript import Transcript
from metafood_nb.settings import load_settings
from metafood_nb.views.typeset import latex_table, typeset

JOB = {"dataset": "turk", "out": "unwritten.html", "overwrite": False}


def clusters(sizes, noise=0.1):
    labels = torch.repeat_interleave(torch.tensor(sizes))
    scatter = torch.randn(len(labels), 16, generator=torch.Generator().manual_seed(0))
    return F.normalize(torch.eye(16)[labels] + noise * scatter), labels


@pytest.fixture
def run_notebook(tmp_path, monkeypatch):
    """Runs the shipped notebook in this process, on the given embeddings, and gives its page."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))

    def run(images, classes, labels):
        names, paths = (
            list("abcdefgh"[: len(classes)]),
            [f"{tmp_path}/{row}.jpg" for row in range(len(labels))],
        )
        Embeddings(images, paths, Origin(logit_scale=30.0), {}, labels, names, classes).save(
            tmp_path / "set.npz"
        )
        for cell in (cell for cell in nbformat.read(notebook_path(), 4).cells if cell.cell_type == "code"):
            given = '\ndataset, out, kb = "set.npz", "r.html", "none"' * (
                "parameters" in cell.metadata.get("tags", [])
            )
            shell.run_cell(cell.source + given, store_history=True).raise_error()
        return BeautifulSoup((tmp_path / "r.html").read_text(encoding="utf-8"), "html.parser")

    yield run
    Transcript.stop()
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("name", ["dataset", "comparison"])
def test_a_notebook_declares_every_option_with_its_default(name):
    cells = nbformat.read(notebook_path(name), 4).cells
    (declaring,) = [cell for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    exec(declaring.source, {}, declared := {})
    assert set(declared) == set(PARAMETERS) and not any(cell.get("outputs") for cell in cells)
    defaults = dataclasses.asdict(Options())
    del defaults["backbone"]
    assert {option: declared[option] for option in OPTIONS} == defaults


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"lexicon": "false"}, "`lexicon=` cannot be"),
        ({"overwrite": "no"}, "True or False"),
        ({"limit": 2.5}, "`limit=` cannot be"),
        ({"methods": [lambda images, classes, logit_scale: images]}, "top level of a module"),
        ({"template": ["a photo of {}", "a photo"]}, "has no {}"),
        ({"notebook": "mine.ipynb"}, "there is no notebook"),
        ({"out": "kept.html"}, "pass `overwrite=True`"),
        ({"datasets": []}, "name a dataset"),
        ({"datasets": torch.zeros(2)}, "save it to a file"),
        ({"out": "report.pdf"}, "ends in .html"),
        ({"datasets": "."}, "would pass for a class"),
        ({"out": "old.html"}, "pass `overwrite=True`"),
        ({"out": "moved.html"}, "pass `overwrite=True`"),
        ({"out": "moved.html", "settings": "moved_files/settings.ini", "overwrite": True}, "also an input"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, monkeypatch, mistake, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "moved_files").mkdir()
    (tmp_path / "kept_files/tables").mkdir(parents=True)
    for name in ("old.html", "moved_files/settings.ini", "kept_files/tables/main_results.tex"):
        (tmp_path / name).touch()
    with pytest.raises(MetaFoodError, match=message):
        report(**{"datasets": "photos", "kb": "none", **mistake})
    assert len(list(tmp_path.rglob("*"))) == 6


def test_only_the_notebooks_process_waits_for_torch():
    code = "import sys, metafood_nb.reports.runner; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_python_values_survive_the_parameters_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "2024").mkdir()
    settings = load_settings().updated({"report": {"shots": "1\n3"}})
    given = {"dataset": 2024, "methods": clusters, "settings": settings, "out": "r.html", "overwrite": True}
    job = Job.checked({**given, "labels": ["no", Label("ต้มยำ", ("tom yum",), "a red soup")]})
    again = Job.checked(yaml.safe_load(yaml.safe_dump(job.rerun_parameters())))
    assert again.datasets == ["2024"] and again.methods == [f"{__name__}:clusters"]
    assert again.settings == settings and again.options["labels"] == job.options["labels"]
    assert again.out != job.out and not again.overwrite


def test_the_parameters_name_neither_the_package_nor_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    given = Job.checked({**JOB, "dataset": sample_file(), "out": "~/r.html"}).parameters()
    assert given["out"] == "~/r.html" and given["dataset"].startswith("metafood:sample/")
    assert located(given["dataset"]) == str(sample_file())


def test_class_means_leave_the_photo_out():
    images, labels = clusters([6, 1, 0, 5, 2], noise=0.6)
    for row, guess in enumerate(nearest_mean_guesses(images, labels, 5)):
        others = torch.arange(len(labels)) != row
        means = {int(each): images[others & (labels == each)].mean(0) for each in labels[others].unique()}
        assert guess == max(means, key=lambda each: F.cosine_similarity(images[row], means[each], 0))


def test_confused_pairs_count_each_error_once():
    labels, guesses = torch.randint(6, (2, 200), generator=torch.Generator().manual_seed(0))
    pairs = confused_pairs(labels, guesses)
    totals = [count + reverse for *_, count, reverse in pairs]
    assert sum(totals) == (labels != guesses).sum() and totals == sorted(totals, reverse=True)
    assert all(count == ((labels == a) & (guesses == b)).sum() >= back for a, b, count, back in pairs)


def test_a_misnamed_class_is_not_taken_for_wrong_labels():
    images, labels = clusters([20, 20])
    assert not neighbour_agreement(images, labels, torch.zeros_like(labels), 10).any()
    assert not neighbour_agreement(images, labels, labels, 10).any()


def test_planted_faults_are_what_the_report_says_to_fix(tmp_path, make_picture, run_notebook):
    make_picture().save("0.jpg")
    images, labels = clusters([20] * 4)
    labels[0] = 1
    page = run_notebook(images, torch.eye(16)[[0, 1, 2, 15]], labels)  # the text of d describes nothing
    tables = json.loads((tmp_path / "r_files/analyses.json").read_bytes())
    assert [row["path"] for row in tables["probably_mislabelled"]] == ["0.jpg"]  # without its folder
    doubted = page.select_one(".cards")
    assert "0.jpg" in doubted.text and not page.img  # embeddings bring no photos
    neediest = tables["labels_to_describe"][0]
    assert neediest["label"] == "d" and neediest["by_photos"] == 1 and neediest["by_text"] < 0.5


def test_an_unsure_answer_is_not_a_confident_mistake(tmp_path, run_notebook):
    images, labels = clusters([3, 3], noise=0.01)  # too few for a label to be doubted
    images[0], images[1] = torch.eye(16)[1], F.normalize(torch.tensor([1, 1.01] + [0] * 14), dim=0)
    page = run_notebook(images, torch.eye(16)[:2], labels)
    errors = pd.read_csv(tmp_path / "r_files/tables/mistakes.csv")
    assert errors["path"].tolist() == ["0.jpg", "1.jpg"] and errors["confidence"][1] < 0.8
    assert [card.select_one(".quiet").text for card in page.select(".cards figure")] == ["0.jpg"]


@pytest.mark.parametrize("sizes", [[1], [1, 0, 2]])
def test_the_smallest_datasets_of_an_unnamed_encoder_get_a_report(tmp_path, sizes, run_notebook):
    images, labels = clusters(sizes)
    page = run_notebook(images, torch.eye(16)[: len(sizes)], labels).text
    assert "names 100.0% of the photos" in page and "The few-shot curve: not run" in page
    assert "nan" not in page.split()
    for name in ("analyses.json", "metrics.json"):
        saved = json.loads((tmp_path / "r_files" / name).read_bytes(), parse_constant=pytest.fail)
    assert {"zs_minimal", "MetaFood"} <= saved["not_run"].keys() and "knn_smooth" in saved["methods"]
    assert len(sizes) > 1 or "needs different photos" in page  # a warning is shown, not printed


def test_latex_keeps_a_label_as_text():
    labels = [r"\input{x}", "[a] 100% & $b_c^d#~", "two\n\nlines", "--"]
    source = latex_table(typeset(pd.DataFrame({"label": labels}), {"label": "50%"}), "t", "a_b")
    assert source.splitlines()[7:11] == [
        r"\textbackslash{}input\{x\} \\",
        r"{[}a{]} 100\% \& \$b\_c\textasciicircum{}d\#\textasciitilde{} \\",
        r"two\textbackslash{}n\textbackslash{}nlines \\",
        r"{-}{-} \\",
    ]
    assert r"50\% \\" in source and r"\caption{a\_b}" in source


def test_the_interval_across_datasets_agrees_with_scipy():
    random = np.random.default_rng(0)
    sets = [random.choice([-1, 0, 1], size, p=[0.05, 0.8, 0.15]) for size in (150, 900)]
    ours = mean_gain([(str(len(each)), pd.Series(each)) for each in sets], Job.checked(JOB))
    oracle = stats.bootstrap(
        sets,
        lambda a, b, axis: (a.mean(axis) + b.mean(axis)) / 2,
        n_resamples=4000,
        method="percentile",
        random_state=0,
    )
    assert [ours["gain_low"], ours["gain_high"]] == pytest.approx(oracle.confidence_interval, abs=0.004)
    assert ours["gain"] == pytest.approx(np.mean([each.mean() for each in sets]))


def test_a_narrow_win_could_be_chance_and_a_wide_one_is_clear():
    place, job = np.arange(200), Job.checked(JOB)

    def outcome(backbone, right):
        hits = {"auto": place < right, "near": (place >= 10) & (place < right + 8), "far": place < right - 40}
        return Outcome("set", backbone, "", correct=pd.DataFrame(hits))

    done = [outcome("small", 100), outcome("large", 160)]
    methods, backbones = rank_methods(done, job), rank_backbones(done, job)
    assert methods["name"].tolist() == ["auto", "near", "far"] and backbones["name"][0] == "large"
    assert verdict(methods.iloc[1]) == "1.0 points less, which could be chance"
    assert verdict(methods.iloc[2]) == "20.0 points less, a clear difference"
    assert verdict(backbones.iloc[1]) == "30.0 points less, a clear difference"
