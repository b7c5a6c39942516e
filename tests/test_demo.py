import json
import os

import cv2
import numpy as np
import pytest

from ruda_jax import configs, models
from ruda_jax.data import open_dataset
from ruda_jax.errors import UserError
from ruda_jax.experiments import demo


def tiny_config(seed=0):
    config = configs.load("demo")
    config.seed = seed
    config.model.update(width=4, image_size=16)
    config.train.update(batch_size=4, steps=2)
    # Other tests cover these four, and each costs a compilation.
    config.adapt.update(refresh=0.0, filter=False, guard=False, report=False)
    config.adapt.update(images=4, batch_size=2, views=2, steps=2)
    return config


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return demo.run(tiny_config(), tmp_path_factory.mktemp("demo"))


def degrees_between(a, b):
    (yaw_a, pitch_a), (yaw_b, pitch_b) = np.float64(a).T, np.float64(b).T
    cosine = np.sin(pitch_a) * np.sin(pitch_b)
    cosine += np.cos(pitch_a) * np.cos(pitch_b) * np.cos(yaw_a - yaw_b)
    return np.degrees(np.arccos(cosine)).mean()


def test_the_errors_are_the_saved_models_on_faces_that_adaptation_did_not_use(folder):
    used = models.load(folder / "adapted/model").history[-1]["ids"]
    faces = [face for face in open_dataset(folder / "target") if face["id"] not in used]
    images, labels = (np.stack([face[key] for face in faces]) for key in ("image", "gaze"))
    expected = {"constant": degrees_between(labels.mean(axis=0), labels)}
    for name in ("baseline", "rat", "adapted"):
        predictions = models.load(folder / name / "model").predict(images)
        expected[name] = degrees_between(predictions, labels)
    expected["refreshed"] = expected["filtered"] = expected["rat"]

    results = json.loads((folder / "results.json").read_text())
    assert len(used) == 4
    assert results == {"mean_error_deg": pytest.approx(expected, abs=1e-3), "count": len(faces)}
    assert all(f"{error:.2f}" in demo.describe(folder) for error in expected.values())


def test_the_baseline_sees_only_plain_faces(folder):
    run = models.load(folder / "baseline/model").history[-1]
    assert (run["max_angle_deg"], run["mirror"], run["degrade"]) == (0, False, 0)


def test_the_picture_has_both_kinds_of_arrow(folder):
    blue, green, red = cv2.imread(str(folder / "faces.png")).astype(int).transpose(2, 0, 1)
    assert (green - np.maximum(red, blue) > 150).any()
    assert (red - np.maximum(green, blue) > 150).any()


def test_a_second_run_shows_the_result_and_a_stopped_one_is_finished(folder):
    shown, written = demo.describe(folder), os.stat(folder / "results.json").st_mtime_ns
    assert demo.run(tiny_config(), folder) == folder
    assert os.stat(folder / "results.json").st_mtime_ns == written
    (folder / "results.json").unlink()
    assert demo.describe(demo.run(tiny_config(), folder)) == shown


def test_other_settings_and_other_files_are_kept_apart(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_perform", lambda config, folder: None)
    first, again, second = (demo.run(tiny_config(seed), folder) for seed in (1, 1, 2))
    assert first == again != second
    assert first.parent == second.parent == folder

    (tmp_path / "results.json").write_text("somebody else's")
    assert demo.run(tiny_config(), tmp_path).parent == tmp_path
    assert (tmp_path / "results.json").read_text() == "somebody else's"


def test_a_dataset_of_the_users_is_refused(tmp_path):
    config = tiny_config()
    config.target = "mine"
    with pytest.raises(UserError, match=r"leave out --config\.source and --config\.target"):
        demo.run(config, tmp_path)
