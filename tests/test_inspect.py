import cv2
import numpy as np
import pytest
from etils import epath

from ruda_jax.data import Sample, open_dataset, write_samples
from ruda_jax.experiments import overview
from ruda_jax.training.label_check import diagnose

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.uniform(-0.4, 0.4, (300, 2)) * [1, 0.5] + [0, -0.15]
# A poor model: shrunk, biased and noisy.
PREDICTIONS = 0.5 * TRUTH + 0.1 + RANDOM.normal(0, 0.07, TRUTH.shape)


@pytest.mark.parametrize(
    ("labels", "fault"),
    [
        (TRUTH[:, ::-1], "yaw and pitch are swapped."),
        (TRUTH * [-1, 1], "yaw is negated."),
        (TRUTH * [1, -1], "pitch is negated."),
        (-TRUTH, "yaw is negated; pitch is negated."),
        ((TRUTH * [-1, 1])[:, ::-1], "yaw and pitch are swapped; yaw is negated."),
        (np.radians(TRUTH), "they are far too small"),
    ],
)
def test_faults_are_named(labels, fault):
    assert f"look wrong: {fault}" in diagnose(PREDICTIONS, labels)


def test_a_weak_model_is_not_blamed_on_the_labels():
    yaw_only = TRUTH[:, [0, 0]] * [1, -1]
    for predictions in (PREDICTIONS, TRUTH / 500, np.zeros_like(TRUTH), yaw_only, TRUTH * np.nan):
        assert diagnose(predictions, TRUTH) is None
    random = np.random.default_rng(1)
    for count in [2, 12, 20, 50, 300] * 100:
        assert diagnose(random.normal(0, 0.2, (count, 2)), TRUTH[:count]) is None


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Each image's red and green tell its gaze; the stored labels are swapped."""
    images = [np.full((8, 8, 3), [*(128 + 200 * gaze), 0], np.uint8) for gaze in TRUTH[:40]]
    train = [Sample(image, str(n), f"p{n % 2}", TRUTH[n, ::-1]) for n, image in enumerate(images)]
    path = tmp_path_factory.mktemp("data") / "faces"
    write_samples({"train": train, "test": [Sample(images[0], "x")] * 2}, path, lossless=True)
    return path


def test_a_model_reveals_swapped_labels(path, tmp_path):
    surveyed = overview.survey(
        open_dataset(path, "train"), lambda x: (x[:, 0, 0, :2] - 128.0) / 200
    )
    assert "yaw and pitch are swapped" in overview.describe(surveyed)
    overview.save_picture([surveyed], epath.Path(tmp_path / "a.png"))
    picture = cv2.imread(tmp_path / "a.png", cv2.IMREAD_COLOR_RGB).astype(int)
    for arrow in ((60, 220, 90), (255, 70, 70)):
        assert (np.abs(picture - arrow).sum(axis=-1) < 20).sum() > 100


def test_inspect_command(path, tmp_path, ruda):
    picture = tmp_path / "a.png"
    text = ruda("inspect", f"--data={path}", f"--output={picture}").stdout
    low, high = np.degrees([TRUTH[:40, 1].min(), TRUTH[:40, 1].max()])
    expected = ("train: 40 faces", "p0 (20), p1 (20)", f"yaw {low:.1f} to {high:.1f}", "unlabelled")
    assert all(part in text for part in expected), text
    assert cv2.imread(picture).shape[0] > 900
