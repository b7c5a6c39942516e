"""examples/onnx_gaze.py, beside `ruda predict`."""

import csv
import pathlib
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
from filming import write_video
from test_predict import read

from ruda_jax import angular_error, models

pytestmark = pytest.mark.peers
EXAMPLE = pathlib.Path(__file__).parents[1] / "examples" / "onnx_gaze.py"
ALONE = (
    "import runpy, sys; sys.modules.update(ruda_jax=None, jax=None, scipy=None, PIL=None); "
    "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


def test_the_example_agrees_with_predict(ruda, samples, yunet, tmp_path):
    pytest.importorskip("onnxruntime")
    models.export_onnx(models.load(), tmp_path / "gaze.onnx")
    (media := tmp_path / "media").mkdir()
    # Away from the middle, where a mistake in undoing the normalisation would show.
    scene = PIL.Image.new("RGB", (1280, 720), "grey")
    places = [(450, (0, 0)), (300, (480, 400)), (560, (720, 100))]
    for path, (side, corner) in zip(sorted(samples.glob("photos/*.jpg")), places, strict=False):
        scene.paste(PIL.Image.open(path).resize((side, side)), corner)
    scene.save(media / "three.png")
    write_video(media / "moving.avi", [np.roll(scene, 3 * i, 0)[:, :480] for i in range(6)])
    ruda("predict", f"--input={media}", f"--output={tmp_path}/gaze.csv", f"--detector={yunet}")

    def numbers(rows, *columns):
        return np.array([[float(row[name]) for name in columns] for row in rows])

    # In a video, `ruda predict` starts from the landmarks of the frame before.
    for name, count, limit_deg in ("three.png", 3, 0.1), ("moving.avi", 6, 1.5):
        command = [
            sys.executable,
            "-c",
            ALONE,
            EXAMPLE,
            tmp_path / "gaze.onnx",
            yunet,
            media / name,
        ]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        ours = list(csv.DictReader(printed.splitlines()))
        theirs = [row for row in read(tmp_path / "gaze.csv") if row["source"] == name]
        assert len(ours) == len(theirs) == count
        angles = (np.radians(numbers(rows, "yaw_deg", "pitch_deg")) for rows in (ours, theirs))
        assert angular_error(*angles).mean() < limit_deg
        origins = (numbers(rows, "origin_x_mm", "origin_z_mm") for rows in (ours, theirs))
        np.testing.assert_allclose(*origins, rtol=0.05, atol=3)
