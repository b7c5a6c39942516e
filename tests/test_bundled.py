"""The model inside the package, on faces that it has never seen."""

import dataclasses

import numpy as np
import pytest

from ruda_jax import angular_error, configs, models
from ruda_jax.data_prep import synthetic
from ruda_jax.faces.detection import Detector
from ruda_jax.io.photos import read_photo
from ruda_jax.models import loading
from ruda_jax.prediction import Predictor


@pytest.fixture(scope="module")
def model():
    return models.load()


def test_it_is_small_and_its_history_says_how_it_was_made(model):
    assert sum(file.stat().st_size for file in loading.BUNDLED.iterdir()) < 12e6
    config, (start, training, _) = configs.load("bundled"), model.history
    assert start["weights"] == "imagenet"
    shape = config.model.to_dict().items() - {("weights", "imagenet"), ("standardise", True)}
    assert shape <= dataclasses.asdict(model.network).items()
    for name, value in config.train.items():
        np.testing.assert_equal(training[name], value, name)
    assert "London Set" in str(training["dataset"])


def test_it_follows_the_gaze_of_drawn_faces(model):
    faces = [synthetic.sample(synthetic.SOURCE, index, 160) for index in range(32)]
    predicted, true = model.predict([face.image for face in faces]), [face.gaze for face in faces]
    for ours, theirs in zip(predicted.T, np.transpose(true), strict=True):
        assert np.corrcoef(ours, theirs)[0, 1] > 0.85


def test_real_portraits_look_into_the_lens_with_open_eyes(model, samples):
    detector = Detector(samples / "yunet" / "face_detection_yunet_2023mar.onnx")
    predictor, photos = Predictor(model, detector), sorted((samples / "photos").glob("*.jpg"))
    assert {path.name[:3] for path in photos} == set(model.history[1]["dataset"]["without"])
    gazes = [predictor.image(read_photo(path))[0] for path in photos]
    assert angular_error(np.array([gaze.model_angles for gaze in gazes]), np.zeros(2)).mean() < 4

    faces = np.stack([gaze.face.image for gaze in gazes])
    features = model.network.apply(model.variables, faces)[1]
    assert model.network.read_cues(model.variables, features).eye_opening.min() > 0.2


def test_its_error_on_real_eyes(model, samples):
    folder = samples / "columbia-eyes"
    lines = [file.read_text().splitlines()[1:] for file in sorted(folder.glob("Label/*.label"))]
    rows = [line.split() for person in lines for line in person][::11]
    predicted = model.predict([read_photo(folder / "Image" / row[0]) for row in rows])
    labels = np.loadtxt([row[1] for row in rows], delimiter=",")
    assert angular_error(predicted, labels).mean() < 7.2
