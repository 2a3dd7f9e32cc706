"""The Python interface explains itself, and the command line agrees with it."""

import dataclasses
import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest
import torch

import metafood_nb
from metafood_nb import MetaFoodError, Recognizer, adapt, embed_dataset, evaluate, load_sample, report
from metafood_nb.evaluation import Evaluation, MethodResult
from metafood_nb.inputs.options import Options
from metafood_nb.refine.prior import correct_prior
from metafood_nb.settings import load_settings
from metafood_nb.transport.iota import fit_iota

SAMPLE = load_sample("clip-b32").subset(range(0, 557, 5))


def test_dir_lists_what_can_be_imported():
    assert {"Predictions", "load_sample", "MetaFoodWarning", "Recognizer"} <= set(dir(metafood_nb))
    assert all(inspect.getdoc(getattr(metafood_nb, name)) for name in dir(metafood_nb))


@pytest.mark.parametrize(
    "function",
    [
        *(Recognizer, Recognizer.load, adapt, evaluate, embed_dataset, report, load_sample),
        *(metafood_nb.summary, metafood_nb.export),
    ],
)
def test_every_argument_is_explicit_typed_and_explained(function):
    explained = dict(re.findall(r"^ {4}(\w+): (.+(?:\n {8}.+)*)", inspect.getdoc(function), re.MULTILINE))
    defaults, parameters = dataclasses.asdict(Options()), inspect.signature(function).parameters
    assert explained.keys() == parameters.keys()
    for name, parameter in parameters.items():
        assert parameter.annotation is not parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
        if name in defaults and function is not load_sample:
            assert parameter.default == defaults[name] and "default" in explained[name]


def test_evaluate_has_one_shape():
    once, thrice = (evaluate(SAMPLE, "zero-shot", regime="small", seeds=seeds) for seeds in (1, 3))
    assert once.keys() == thrice.keys() == Evaluation.__annotations__.keys()
    once, thrice = (json.loads(json.dumps(result))["methods"]["zero-shot"] for result in (once, thrice))
    assert once.keys() == thrice.keys() == MethodResult.__annotations__.keys()
    assert once["top1_std"] is None and once["runs"] == thrice["runs"][:1]


def test_no_function_of_the_papers_needs_its_settings():
    table = (Path(__file__).parent.parent / "nbs/results/equations.ipynb").read_text(encoding="utf-8")
    keys = {key for section in load_settings().values.values() for key in section}
    for name in set(re.findall(r"\[`([\w.]+)`\]", table)) - {"refine.graph.Graph"}:
        parameters = inspect.signature(pkgutil.resolve_name(f"metafood_nb.{name}")).parameters.values()
        for needed in (each for each in parameters if each.default is each.empty):
            assert "Settings" not in str(needed.annotation), name
            # The counts of an array, and ρ, which depends on the backbone, only share a setting's name.
            assert needed.name not in keys - {"photos", "classes", "strength", "smoothing"}, name
    fit = fit_iota(SAMPLE.images, SAMPLE.classes, SAMPLE.logit_scale)
    torch.testing.assert_close(
        fit.log_probabilities.exp(), adapt(SAMPLE.images, SAMPLE.classes, SAMPLE.logit_scale, "iota")
    )


def test_settings_take_a_dictionary_everywhere():
    off, scores = {"prior": {"strength": 0}}, 100 * SAMPLE.images @ SAMPLE.classes.T
    assert correct_prior(scores, off).equal(scores) and not correct_prior(scores).equal(scores)
    torch.testing.assert_close(
        adapt(SAMPLE.images, SAMPLE.classes, 100, "prior_corr", settings=off), scores.softmax(1)
    )
    assert (
        evaluate(SAMPLE, settings={"bootstrap": {"method": "bca"}})["methods"]["auto"]["interval_method"]
        == "bca"
    )
    assert Recognizer(settings={"answers": {"guesses": 2}}).settings.values["answers"]["guesses"] == "2"


def test_a_list_in_the_settings_is_a_list():
    templates = ["a photo of {}", "{} on a plate"]
    assert load_settings({"suites": {"base": templates}}).values["suites"]["base"].splitlines() == templates


@pytest.mark.parametrize(
    "wrong",
    [
        {"settings": {"iota": 5}},
        {"settings": {"suites": {"base": {"{}"}}}},
        {"template": ["{}", "a {}"]},
        {"limit": "3"},
    ],
)
def test_an_option_of_the_wrong_shape_is_refused(wrong):
    with pytest.raises(MetaFoodError):
        evaluate(SAMPLE, **wrong)


@pytest.mark.parametrize("flag", ["--template", "--labels", "--backbone", "--method"])
def test_a_repeated_option_is_never_dropped(flag, metafood):
    code, _, errors = metafood("classify", "photos", flag, "a", flag, "b")
    assert code == 2 and f"{flag} is given twice" in errors


def test_a_mistake_is_told_in_the_words_of_the_interface(metafood):
    with pytest.raises(MetaFoodError, match="`lexicon=False` and MetaFood's methods need `labels=`"):
        Recognizer(lexicon=False)
    assert (
        "--no-lexicon and MetaFood's methods need --labels"
        in metafood("classify", "photos", "--no-lexicon")[2]
    )
