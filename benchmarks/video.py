"""Times `ruda predict` on a rendered 640x480 video and on one ten times as long.

usage: python benchmarks/video.py [OPTION...]

The model is ResNet-18 at 224 px with random weights. Options, such as --detector=FILE, are passed
on to the command. Times and peak memory are those of the whole process.
"""

import csv
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import cv2
import numpy as np

from ruda_jax import models
from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data.workers import usable_cores
from ruda_jax.data_prep.rendering import drawn, synthetic
from ruda_jax.data_prep.rendering.canvas import Light
from ruda_jax.faces.camera import FieldOfView

WARM_UP_FRAMES, SHORT_FRAMES, LONG_FRAMES = 16, 150, 1500
WIDTH, HEIGHT, LOOP = 640, 480, 50


def swaying_head() -> list[np.ndarray]:
    """BGR frames that loop."""
    camera, wall = FieldOfView().at_size(WIDTH, HEIGHT), np.full((HEIGHT, WIDTH, 3), 140, np.uint8)
    frames = []
    for phase in np.linspace(0, 2 * np.pi, LOOP, endpoint=False):
        sway, nod = np.sin(phase), np.cos(phase)
        face = drawn.Face(
            synthetic.identity("source", 0),
            rotation=drawn.orientation(0.3 * sway, 0.1 * nod),
            position=np.array([80 * sway, 20 * nod, 600]),
            gaze=-drawn.orientation(0.4 * nod, 0.2 * sway)[:, 2],
        )
        frames.append(drawn.render(face, camera.intrinsics, wall, Light())[..., ::-1].copy())
    return frames


def measure(folder: pathlib.Path, loop: list[np.ndarray], count: int) -> tuple[float, float]:
    """Seconds, and peak megabytes, for a video of `count` frames."""
    video, output = folder / f"{count}.mp4", folder / f"{count}.csv"
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 30, (WIDTH, HEIGHT))
    for index in range(count):
        writer.write(loop[index % LOOP])
    writer.release()

    options = [f"--model={folder}", f"--input={video}", f"--output={output}", *sys.argv[1:]]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "ruda_jax", "predict", *options])
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("the command failed")
    with output.open() as file:
        assert sum(bool(row["face"]) for row in csv.DictReader(file)) == count
    return seconds, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, network, loop = pathlib.Path(name), models.Network(), swaying_head()
        models.save(models.Model(network, network.init(0), XGAZE_CROP), folder)
        measure(folder, loop, WARM_UP_FRAMES)  # Fills the compilation cache.
        results = {count: measure(folder, loop, count) for count in (SHORT_FRAMES, LONG_FRAMES)}
    print(f"{usable_cores()} cores\nframes  seconds  frames/s  peak MB")
    for count, (seconds, memory) in results.items():
        print(f"{count:6}  {seconds:7.1f}  {count / seconds:8.1f}  {memory:7.0f}")
    rate = (LONG_FRAMES - SHORT_FRAMES) / (results[LONG_FRAMES][0] - results[SHORT_FRAMES][0])
    print(f"after start-up: {rate:.1f} frames/s")


if __name__ == "__main__":
    main()
