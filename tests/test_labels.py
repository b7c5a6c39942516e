"""The fit to a few labels, and the comparison of two models that proves it."""

import json

import jax
import numpy as np
import PIL.Image
import pytest
import scipy.stats
import tiny
from random_weights import random_faces, random_model

from ruda_jax import data, models, personal
from ruda_jax.adaptation import labels
from ruda_jax.data_prep import cut_faces
from ruda_jax.errors import UserError
from ruda_jax.training import evaluation, selection

NETWORK = models.Network("resnet8", width=4, image_size=16, mirror=True)
IMAGES = random_faces(40, 16)


@pytest.mark.parametrize("count", [6, 40])
def test_ridge_is_least_squares_with_a_penalty_on_all_but_the_offset(count):
    rng = np.random.default_rng(0)
    gaze, features, targets = (rng.normal(1, 1, (count, width)) for width in (2, 10, 2))
    inputs = personal.inputs_of(gaze, features)
    sizes = [np.sqrt(x.var(axis=0).sum()) for x in (gaze, features)]
    penalty = np.diag(np.repeat([0, sizes[0] / 2, sizes[1] / 3], [1, 2, 10]))
    expected = np.linalg.lstsq(np.vstack([inputs, penalty]), np.pad(targets, ((0, 13), (0, 0))))[0]
    actual = personal.Route(2, 3).fit(inputs, targets, np.ones(count), mirror=False)
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_a_face_also_teaches_about_its_mirror_image():
    inputs = personal.inputs_of(np.zeros((2, 2)), np.array([[1, 0], [-1, 0]]))
    matrix = personal.Route(features=1e3).fit(
        inputs, np.array([[1, 1], [-1, -1]]), np.ones(2), True
    )
    np.testing.assert_allclose(matrix[3:], [[1, 1], [-0.8, 0.8]], atol=1e-3)


def test_a_mixture_is_never_behind_the_baseline_and_ignores_a_route_that_fails():
    def shares(*misses):
        answers = np.tile(np.array(misses)[:, None], (9, 1, 2))
        return personal.mix(answers, lambda x: np.abs(x).mean(), [1, 1, 50], 9).shares

    assert shares(1, 2, 1.1).tolist() == [1, 0, 0]
    assert shares(1, 2, -1.1)[2] > 0.8  # Just behind, it gives way no further than it must.
    assert shares(1, 0.5, np.nan).tolist() == [0, 1, 0]


def test_the_expected_error_is_not_flattered_by_repeated_faces():
    rng = np.random.default_rng(0)
    truth, features = rng.uniform(-0.3, 0.3, (12, 2)), rng.normal(size=(12, 50))
    gaze, features, truth = (np.repeat(x, 5, 0) for x in (rng.normal(truth, 0.05), features, truth))
    cuts = np.repeat(personal.inputs_of(gaze, features)[:, None], 3, axis=1)
    assert labels.correct(cuts, truth, False).error_deg > 2.5


@pytest.fixture(scope="module")
def person(tmp_path_factory):
    """A model, and faces whose labels differ from its gaze by an offset and by a feature."""
    model, folder = random_model(NETWORK, precision="float32"), tmp_path_factory.mktemp("person")
    gaze, features, _ = model.read(IMAGES)
    leading = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)[0][:, :2]
    truth = 0.5 * gaze + 0.1 + leading
    samples = [data.Sample(x, str(i), "ada", truth[i]) for i, x in enumerate(IMAGES)]
    data.write_samples(samples, folder, lossless=True)
    return model, data.open_dataset(folder)


def test_a_few_labels_give_a_saved_model_that_beats_an_offset(person, tmp_path, caplog):
    (model, faces), broken = person, person[0].general
    broken.variables["params"]["stem"] = jax.tree.map(
        np.zeros_like, model.variables["params"]["stem"]
    )
    fitted = labels.adapt(broken, faces.select(range(16)), tmp_path, lambda _: model)
    assert fitted.history[-1]["chosen"] == labels.LABEL_FREE
    assert selection.adaptation_ids(fitted, faces) == faces.ids[:16]

    rest = faces.gazes - model.predict(IMAGES)
    offset = np.degrees(np.hypot(*(rest[16:] - rest[:16].mean(axis=0)).T)).mean()
    gaze = models.load(tmp_path, "float32").predict(IMAGES)
    error = np.degrees(np.hypot(*(gaze - faces.gazes)[16:].T)).mean()
    assert error < 0.3 * offset
    assert 0.5 * error < fitted.history[-1]["expected_error_deg"] < 3 * error

    start = selection.to_train(fitted)
    np.testing.assert_array_equal(start.predict(IMAGES), model.predict(IMAGES))
    assert "dropped" in caplog.text
    with pytest.raises(UserError, match="holds a different run: its labelled"):
        labels.adapt(broken, faces, tmp_path, lambda _: model)


def test_too_few_labels_and_another_runs_folder_are_refused_before_any_work(person, tmp_path):
    model, faces = person
    (tmp_path / "model").mkdir()
    for labelled, message in [
        (faces.unlabelled(), "needs gaze labels"),
        (faces.select([0, 1, 0, 1]), "at least 3 different"),
        (faces, "already holds other results"),
    ]:
        with pytest.raises(UserError, match=message):
            labels.adapt(model, labelled, tmp_path, pytest.fail)


def test_the_commands_adapt_on_cut_faces_and_labels_and_compare(tmp_path):
    (tmp_path / "cut/ada").mkdir(parents=True)
    for index, image in enumerate(IMAGES[:23]):
        PIL.Image.fromarray(image).save(tmp_path / f"cut/ada/{index}.png")
    data.write_dataset(cut_faces.source(tmp_path / "cut"), tmp_path / "target", lossless=True)
    target = data.open_dataset(tmp_path / "target")
    assert not target.labelled and target.subjects == ["ada"] * 23
    np.testing.assert_array_equal(target[10]["image"], IMAGES[10])

    def ruda(*arguments):
        process = tiny.Process(tmp_path, tiny.ruda, *arguments)
        assert process.wait() == 0, process.stderr
        return process.stdout

    nine = ",".join(data.open_dataset(tiny.FACES).ids[:9])
    command = tiny.command("adapt", tmp_path / "run", target=target.path)
    assert "Expected error" in ruda(*command, f"--labelled={tiny.FACES}", f"--labelled_ids={nine}")
    assert models.load(tmp_path / "run/label-free").history[-1]["ids"] == target.ids

    both = f"--model={tiny.MODEL}", f"--against={tmp_path / 'run'}"
    result = json.loads(
        ruda("evaluate", *both, f"--data={tiny.FACES}", "--exclude_adapted", "--json")
    )
    assert result["count"] == result["against"]["count"] == tiny.COUNT - 9
    gap = result["mean_error_deg"] - result["against"]["mean_error_deg"]
    assert result["difference"]["mean_deg"] == pytest.approx(gap) and gap


def test_the_interval_is_students_over_people_however_many_faces_each_has():
    gaps = np.random.default_rng(0).normal(-1, 1, 6)
    difference = evaluation.compare(np.repeat(gaps, 50), np.zeros(300), np.repeat([*"abcdef"], 50))
    assert difference.interval_deg == pytest.approx(
        scipy.stats.ttest_1samp(gaps, 0).confidence_interval()
    )
    assert (difference.over, difference.subjects_better) == ("subjects", (gaps < 0).sum())


def test_the_interval_covers_the_truth_when_people_have_unequal_numbers_of_faces():
    rng, subjects = np.random.default_rng(0), np.repeat(range(8), [5, 5, 10, 20, 20, 40, 50, 150])
    gaps = rng.normal(size=(1000, 8))[:, subjects] + rng.normal(size=(1000, 300))
    low, high = np.transpose([evaluation.compare(x, 0 * x, subjects).interval_deg for x in gaps])
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.98


def test_one_subject_has_an_interval_over_stretches_and_one_face_has_none():
    gaps = np.arange(10.0)
    difference = evaluation.compare(np.repeat(gaps, 30), np.zeros(300), ["ada"] * 300)
    assert difference.over == "stretches" and difference.interval_deg == pytest.approx(
        scipy.stats.ttest_1samp(gaps, 0).confidence_interval()
    )
    assert evaluation.compare(np.ones(1), np.zeros(1), ["ada"]).interval_deg is None


def test_errors_are_given_by_angle_with_their_95th_percentile(tmp_path, monkeypatch):
    yaws = np.radians(np.arange(21))
    samples = [data.Sample(IMAGES[0], str(x), "ada", (x, 0), (0, -x)) for x in yaws]
    data.write_samples(samples, tmp_path)
    monkeypatch.setattr(evaluation, "predict_dataset", lambda *_: np.zeros((21, 2)))
    result = evaluation.evaluate(None, data.open_dataset(tmp_path))
    assert result.p95_error_deg == pytest.approx(19)
    for name, expected in [
        ("gaze_yaw", {"+0 to +10": 4.5, "+10 to +20": 14.5, "+20 to +30": 20}),
        ("head_pitch", {"-20 to -10": 15.5, "-10 to +0": 5.5, "+0 to +10": 0}),
    ]:
        means = {key: group["mean_error_deg"] for key, group in result.by_angle[name].items()}
        assert means == pytest.approx(expected, abs=1e-3)
