"""What earlier releases stored must still open. tests/tiny.py writes the fixtures."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import tiny
from filming import BrightSquares, squares

from ruda_jax import data, models, prediction
from ruda_jax.crop import Crop
from ruda_jax.faces.screen import Looks


@pytest.mark.parametrize("folder", sorted(tiny.FIXTURES.glob("v*")), ids=lambda f: f.name)
def test_a_stored_dataset_model_and_checkpoint_open(folder, tmp_path):
    expected = json.loads((folder / "expected.json").read_text())
    faces = data.open_dataset(folder / "faces")
    images = np.stack([faces[index]["image"] for index in range(3)])
    assert len(faces) == tiny.COUNT
    np.testing.assert_array_equal(faces.gazes[:3], expected["first_gazes"])
    np.testing.assert_allclose(images.mean(axis=(1, 2, 3)), expected["first_pixel_means"], atol=0.5)

    def assert_predicts(model, name):
        predictions = models.load(model, "float32").predict(images)
        np.testing.assert_allclose(predictions, expected[name], atol=1e-4)

    assert_predicts(folder / "model", "model_predicts")
    workdir = shutil.copytree(folder / "adaptation", tmp_path / "run")
    arguments = tiny.command("adapt", workdir, folder / "model", target=folder / "faces")
    process = tiny.Process(tmp_path, tiny.ruda, *arguments)
    assert process.wait() == 0, process.stderr
    assert "Resuming from step 6." in process.stderr
    assert_predicts(workdir, "adapted_predicts")


def test_a_version_1_screen_calibration_gives_the_same_points():
    folder = tiny.FIXTURES / "v1"
    expected = json.loads((folder / "expected.json").read_text())
    model, camera = models.load(folder / "model"), prediction.FieldOfView(70)
    predictor = prediction.Predictor(model, BrightSquares(), camera)
    screen = prediction.load_screen(folder / "screen.json", predictor)
    looks = Looks(**{name: np.array(column) for name, column in expected["looks"].items()})
    np.testing.assert_allclose(screen.locate(looks), expected["screen_pixels"], atol=1e-6)


def test_a_version_1_screen_calibration_keeps_its_wider_box():
    folder = tiny.FIXTURES / "v1"
    model = dataclasses.replace(models.load(folder / "model"), crop=Crop("box"))
    predictor = prediction.Predictor(model, BrightSquares(), prediction.FieldOfView(70))
    for screen, side in ((None, 32), (prediction.load_screen(folder / "screen.json"), 1.3 * 32)):
        predictor.screen = screen
        view = predictor.image(squares(64))[0].face.normalisation
        left, right = view.points_back([(0, view.size / 2), (view.size, view.size / 2)])
        assert right[0] - left[0] == pytest.approx(side, rel=0.01)
