"""A report's parts, without the cost of a notebook's process."""

import dataclasses
import json

import nbformat
import pytest
import torch
import torch.nn.functional as F
import yaml

from metafood_nb import Label, MetaFoodError, report
from metafood_nb.encoders.embeddings import Embeddings, Origin
from metafood_nb.inputs.options import Options
from metafood_nb.reports.diagnosis import confused_pairs, nearest_mean_guesses, neighbour_agreement
from metafood_nb.reports.knowledge import knowledge_section
from metafood_nb.reports.mistakes import mistakes_section
from metafood_nb.reports.parameters import OPTIONS, PARAMETERS, Job
from metafood_nb.reports.record import write_report
from metafood_nb.reports.reliability import reliability_section
from metafood_nb.reports.results import results_section
from metafood_nb.reports.runner import notebook_path
from metafood_nb.reports.study import Study
from metafood_nb.reports.transport import transport_section
from metafood_nb.settings import load_settings


def clusters(sizes, noise=0.1):
    labels = torch.repeat_interleave(torch.tensor(sizes))
    scatter = torch.randn(len(labels), 16, generator=torch.Generator().manual_seed(0))
    return F.normalize(torch.eye(16)[labels] + noise * scatter), labels


def study_of(folder, images, classes, labels):
    names, paths = list("abcdefgh"[: len(classes)]), [f"{row}.jpg" for row in range(len(labels))]
    Embeddings(images, paths, Origin(logit_scale=30.0), {}, labels, names, classes).save(folder / "set.npz")
    given = {"dataset": folder / "set.npz", "out": folder / "r.html", "overwrite": False, "kb": "none"}
    return Study(Job.checked(given))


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
    for name in ("old.html", "moved_files/settings.ini"):
        (tmp_path / name).touch()
    with pytest.raises(MetaFoodError, match=message):
        report(**{"datasets": "photos", "kb": "none", **mistake})
    assert len(list(tmp_path.rglob("*"))) == 3


def test_python_values_survive_the_parameters_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "2024").mkdir()
    settings = load_settings().updated({"report": {"shots": "1\n3"}})
    given = {"dataset": 2024, "methods": clusters, "settings": settings, "out": "r.html", "overwrite": True}
    job = Job.checked({**given, "labels": ["no", Label("ต้มยำ", ("tom yum",), "a red soup")]})
    again = Job.checked(yaml.safe_load(yaml.safe_dump(job.rerun_parameters())))
    assert again.datasets == [str(tmp_path / "2024")] and again.methods == [f"{__name__}:clusters"]
    assert again.settings == settings and again.options["labels"] == job.options["labels"]
    assert again.out != job.out and not again.overwrite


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


def test_planted_faults_are_what_the_report_says_to_fix(tmp_path, monkeypatch, make_picture):
    monkeypatch.chdir(tmp_path)
    make_picture().save("0.jpg")
    images, labels = clusters([20] * 4)
    labels[0] = 1
    classes = torch.eye(16)[[0, 1, 2, 15]]  # the text of d describes nothing
    section = mistakes_section(study_of(tmp_path, images, classes, labels))
    assert [row["path"] for row in section.data["probably_mislabelled"]] == ["0.jpg"]
    assert "0.jpg" in section.markup() and "<img" not in section.markup()  # embeddings bring no photos
    neediest = section.data["labels_to_describe"][0]
    assert neediest["label"] == "d" and neediest["by_photos"] == 1 and neediest["by_text"] < 0.5


@pytest.mark.parametrize("sizes", [[1], [1, 0, 2]])
def test_the_smallest_datasets_of_an_unnamed_encoder_get_a_report(tmp_path, sizes):
    images, labels = clusters(sizes)
    study = study_of(tmp_path, images, torch.eye(16)[: len(sizes)], labels)
    makers = results_section, mistakes_section, knowledge_section, reliability_section, transport_section
    page = write_report(study, [make(study) for make in makers]).read_text(encoding="utf-8")
    assert "names 100.0% of the photos" in page and "The few-shot curve: not run" in page
    assert ">nan" not in page
    for name in ("analyses.json", "metrics.json"):
        saved = json.loads((tmp_path / "r_files" / name).read_bytes(), parse_constant=pytest.fail)
    assert {"zs_minimal", "MetaFood"} <= saved["not_run"].keys() and "knn_smooth" in saved["methods"]
    assert len(sizes) > 1 or "needs different photos" in page  # a warning is shown, not printed
