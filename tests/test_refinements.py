"""MetaFood's refinements against its equations, written densely in NumPy and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import linalg, special, stats
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import StandardScaler, normalize

from metafood_nb.errors import MetaFoodError, MetaFoodWarning
from metafood_nb.refine import pipelines
from metafood_nb.refine.alignment import AlignmentSettings, aligned_scores, match_moments
from metafood_nb.refine.diffusion import SmoothingSettings, smooth
from metafood_nb.refine.neighbours import NeighbourSettings
from metafood_nb.refine.prior import PriorSettings, correct_prior
from metafood_nb.refine.prototypes import PrototypeSettings, fit_prototypes, log_likelihood, prototype_scores
from metafood_nb.settings import load_settings

SETTINGS = load_settings()
SMOOTHING, SEARCH = SETTINGS.read(SmoothingSettings), SETTINGS.read(NeighbourSettings)
FITTING, ALIGNMENT = SETTINGS.read(PrototypeSettings), SETTINGS.read(AlignmentSettings)
FORMS = ["diffusion", "limit", "symmetric", "laplacian", "heat", "tikhonov"]
PIPELINES = [
    pipelines.prior_corr,
    pipelines.knn_smooth,
    pipelines.proto_refine,
    pipelines.gauss_align,
    pipelines.metafood,
]
SCALE = 8.0


def batch(photos=40, count=4, seed=0):
    """Unit photos around unit class directions, and the zero-shot probabilities."""
    rng = np.random.default_rng(seed)
    classes = normalize(rng.normal(size=(count, 8)))
    images = normalize(classes[np.arange(photos) % count] + 0.4 * rng.normal(size=(photos, 8)))
    return images, special.softmax(SCALE * images @ classes.T, axis=1), classes


def tensors(*arrays):
    return [torch.tensor(array, dtype=torch.float32) for array in arrays]


def run(pipeline, images, probs, classes, settings=SETTINGS):
    with np.errstate(divide="ignore"):
        return pipeline(*tensors(images, np.log(probs), classes), SCALE, settings)


def test_prior_correction_is_the_ratio_of_equation_77():
    _, probs, _ = batch()
    prior = (probs.mean(0) + 0.1) / (1 + 4 * 0.1)
    found = correct_prior(torch.tensor(np.log(probs) + 7), PriorSettings(0.8, 0.1)).softmax(1)
    np.testing.assert_allclose(found, normalize(probs * prior**-0.8, "l1"), atol=1e-9)


@pytest.mark.parametrize("scores", [torch.eye(3)[:2], 1000 * torch.eye(5)[[0] * 9]])
def test_prior_correction_warns_when_classes_are_absent(scores):
    with pytest.warns(MetaFoodWarning, match="wrong labels"):
        assert correct_prior(scores, PriorSettings(1, 0)).isfinite().all()


@pytest.mark.parametrize("weights", ["uniform", "similarity"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("seed", "k", "penalty"), [(0, 3, 0.4), (1, 25, 6.0)])
def test_smoothers_match_dense_algebra(form, weights, seed, k, penalty):
    images, probs, _ = batch(seed=seed)
    graph = kneighbors_graph(images, k, metric="cosine").toarray()
    graph *= np.maximum(images @ images.T, 0) if weights == "similarity" else 1
    share, eye, walk, both = (
        penalty / (1 + penalty),
        np.eye(40),
        normalize(graph, "l1"),
        (graph + graph.T) / 2,
    )
    symmetric = both / np.sqrt(np.outer(both.sum(1), both.sum(1)))

    def three_steps(step):
        return (1 - share) * (eye + step + step @ step) + step @ step @ step

    operator = {
        "diffusion": three_steps(share * walk),
        "limit": linalg.inv(eye + penalty * (eye - walk)),
        "symmetric": three_steps(share * symmetric),
        "laplacian": linalg.inv(eye + penalty * (np.diag(both.sum(1)) - both)),
        "heat": linalg.expm(-penalty * (eye - symmetric)),
        "tikhonov": linalg.inv(eye + penalty * (eye - walk).T @ (eye - walk)),
    }[form]
    chosen = SmoothingSettings(k, weights, form, 3, share, penalty, penalty, 1e-6, 1000)
    expected = normalize(np.maximum(operator @ probs, 0), "l1")
    np.testing.assert_allclose(smooth(*tensors(images, probs), chosen, SEARCH), expected, atol=3e-5)


@pytest.mark.parametrize("form", FORMS)
def test_a_photo_without_neighbours_keeps_its_answer(form):
    images, probs = tensors([[1, 0], [1, 0.1], [-1, 0]], [[1, 0, 0], [0.5, 0.5, 0], [0.3, 0.7, 0]])
    chosen = replace(SMOOTHING, form=form, weights="similarity")
    found = smooth(images, probs, chosen, SEARCH)
    assert found[2].allclose(probs[2]) and found[0, 1] > 0
    assert smooth(images[:1], probs[:1], chosen, SEARCH).allclose(probs[:1])
    still = replace(chosen, neighbour_share=0, penalty=0, heat_time=0)
    assert smooth(images, probs, still, SEARCH).allclose(probs)


def test_a_full_share_has_steps_but_no_limit():
    images, probs = tensors([[1, 0], [1, 1]], np.eye(2))
    assert smooth(images, probs, replace(SMOOTHING, neighbour_share=1), SEARCH).equal(probs.flip(0))
    with pytest.raises(MetaFoodError, match="no limit"):
        smooth(images, probs, replace(SMOOTHING, neighbour_share=1, form="limit"), SEARCH)


@pytest.mark.parametrize("form", ["limit", "laplacian", "heat", "tikhonov"])
def test_unfinished_solvers_warn(form):
    with pytest.warns(MetaFoodWarning, match="max_iterations"):
        smooth(*tensors(*batch()[:2]), replace(SMOOTHING, form=form, max_iterations=1), SEARCH)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_priors": True},
        {"hard": True},
        {"temperature": 3},
        {"text_shrinkage": 5},
        {"update_share": 0.3},
    ],
    ids=str,
)
@pytest.mark.parametrize("steps", [1, 4])
def test_em_follows_its_equations(options, steps):
    images, first, classes = batch()
    chosen, weights = replace(FITTING, steps=steps, tolerance=0, **options), first
    for _ in range(steps):
        means = normalize(weights.T @ images + chosen.text_shrinkage * classes)
        priors = weights.mean(0) if chosen.class_priors else np.full(4, 0.25)
        fresh = normalize(priors * np.exp(SCALE / chosen.temperature * images @ means.T), "l1")
        fresh = np.eye(4)[(images @ means.T).argmax(1)] if chosen.hard else fresh
        weights = (1 - chosen.update_share) * first + chosen.update_share * fresh
    fitted = fit_prototypes(*tensors(images, first, classes), SCALE, chosen)
    np.testing.assert_allclose(fitted.directions, means, atol=1e-5)
    expected = normalize(priors * np.exp(SCALE * images @ means.T), "l1")
    np.testing.assert_allclose(
        prototype_scores(*tensors(images), fitted, SCALE).softmax(1), expected, atol=1e-5
    )


@pytest.mark.parametrize("seed", range(3))
def test_em_climbs_scipys_likelihood_and_stops_early(seed):
    images, probs, classes = batch(seed=seed)
    ours, theirs = [], []
    for steps in (1, 2, 3, 500):
        chosen = replace(FITTING, steps=steps, class_priors=True)
        fitted = fit_prototypes(*tensors(images, probs, classes), SCALE, chosen)
        means = normalize(fitted.directions.double().numpy())
        densities = np.array([stats.vonmises_fisher(mean, SCALE).pdf(images) for mean in means])
        theirs.append(np.log(fitted.priors.numpy() @ densities).sum())
        ours.append(log_likelihood(*tensors(images), fitted, SCALE))
    np.testing.assert_allclose(np.diff(ours), np.diff(theirs), atol=1e-3)
    assert (np.diff(theirs) > 0).all() and fitted.steps < 500


@pytest.mark.parametrize("mass", [0, 1e-4])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_class_without_mass_keeps_its_text_and_stays_out_of_alignment(mass, reverse):
    images, probs, classes = tensors(*batch())
    padded, texts = torch.cat([probs, torch.full((40, 1), mass)], 1), torch.cat([classes, torch.eye(8)[:1]])
    fitted = fit_prototypes(images, padded, texts, SCALE, replace(FITTING, class_priors=True))
    assert fitted.seen.tolist() == [True] * 4 + [False] and fitted.directions[4].equal(texts[4])
    without = fit_prototypes(images, probs, classes, SCALE, replace(FITTING, class_priors=True))
    found, expected = (
        aligned_scores(images, each, SCALE, replace(ALIGNMENT, reverse=reverse)) for each in (fitted, without)
    )
    assert found.isfinite().all() and found[:, :4].allclose(expected, atol=1e-5)


@pytest.mark.parametrize("renormalise", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_alignment_matches_scikit_learns_scaler(reverse, renormalise):
    images, probs, classes = batch()
    fitted, means = (
        fit_prototypes(*tensors(images, probs, classes), SCALE, FITTING),
        normalize(probs.T @ images),
    )
    source, target = (means, images) if reverse else (images, means)
    moved = StandardScaler().fit(target).inverse_transform(StandardScaler().fit_transform(source))
    moved = normalize(moved) if renormalise else moved
    found = aligned_scores(*tensors(images), fitted, SCALE, AlignmentSettings(1e-9, reverse, renormalise))
    np.testing.assert_allclose(found, SCALE * (images @ moved.T if reverse else moved @ means.T), atol=1e-4)
    np.testing.assert_allclose(fitted.directions, means, atol=1e-5)


def test_dimensions_that_do_not_vary_are_left_alone():
    source, target = tensors([[1, 5, 0], [3, 5, 2]], [[0, 1, 7], [8, 2, 7]])
    np.testing.assert_allclose(match_moments(source, target, 1e-6), [[0, 5, 0], [8, 5, 2]], atol=1e-4)
    assert match_moments(source, target[:1], 1e-6).equal(source)


def test_pipelines_are_composed_as_documented():
    images, probs, classes = batch()
    walk = kneighbors_graph(images, 20, metric="cosine").toarray() / 20
    corrected = normalize(probs / np.sqrt(probs.mean(0) + 0.001), "l1")
    means, late_means = (normalize(each.T @ images) for each in (probs, corrected + walk @ corrected))
    aligned = stats.zscore(images) * means.std(0) + means.mean(0)
    logits = [
        np.log(corrected),
        np.log(probs + walk @ probs),
        SCALE * images @ means.T,
        SCALE * aligned @ means.T,
        (np.log(probs) + SCALE * images @ late_means.T) / 2,
    ]
    for pipeline, expected in zip(PIPELINES, logits, strict=True):
        np.testing.assert_allclose(
            run(pipeline, images, probs, classes), special.log_softmax(expected, 1), atol=1e-3
        )


@pytest.mark.parametrize("pipeline", PIPELINES)
class TestEveryPipeline:
    @pytest.mark.filterwarnings("ignore:prior correction")
    @pytest.mark.parametrize(("photos", "count"), [(2, 1), (2, 9), (3, 2), (30, 1), (30, 50)])
    def test_any_shape_gives_log_probabilities_and_spares_its_input(self, pipeline, photos, count):
        given, kept = tensors(*batch(photos, count)), tensors(*batch(photos, count))
        found = pipeline(*given, 100.0, SETTINGS)
        assert found.shape == (photos, count) and found.isfinite().all()
        assert found.logsumexp(1).abs().max() < 1e-5
        assert all(map(torch.equal, given, kept))

    @pytest.mark.parametrize("copies", [1, 6])
    def test_one_photo_is_answered_zero_shot(self, pipeline, copies):
        images, probs, classes = batch()
        with pytest.warns(MetaFoodWarning, match="zero-shot"):
            found = run(pipeline, images[[0] * copies], probs[[0] * copies], classes)
        np.testing.assert_allclose(found.exp(), probs[[0] * copies], atol=1e-6)

    def test_hard_scores_give_no_nan(self, pipeline):
        images, probs, classes = batch()
        assert not run(pipeline, images, np.eye(4)[probs.argmax(1)], classes).isnan().any()

    def test_bad_batches_are_refused(self, pipeline):
        images, probs, classes = batch()
        for bad in [
            (images[:0], probs[:0]),
            (images, probs[1:]),
            (0 * images, probs),
            (images, np.nan * probs),
        ]:
            with pytest.raises(MetaFoodError):
                run(pipeline, *bad, classes)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("prior", "strength", -1),
        ("smoothing", "neighbour_share", 2),
        ("smoothing", "steps", -1),
        ("neighbours", "cell_size", 0),
        ("prototypes", "temperature", 0),
        ("pipeline", "prototype_share", 2),
    ],
)
def test_a_bad_setting_is_named(section, key, value):
    with pytest.raises(MetaFoodError, match=rf"\[{section}\] {key}"):
        run(pipelines.metafood, *batch(), SETTINGS.updated({section: {key: value}}))
