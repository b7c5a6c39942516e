"""What earlier releases stored must still open. tests/tiny.py writes the fixtures."""

import json
import shutil

import numpy as np
import pytest
import tiny
from filming import BrightSquares

from ruda_jax import data, models, prediction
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
