"""Times `ruda prepare` beside a plain loop, on rendered frames laid out as raw MPIIFaceGaze.

usage: python benchmarks/prepare.py [--count=10000]
"""

import argparse
import concurrent.futures
import contextlib
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import cv2
import numpy as np
import psutil
import scipy.io

from ruda_jax.data import Sample
from ruda_jax.data.workers import keep_frames_in_memory, usable_cores
from ruda_jax.data_prep import synthetic
from ruda_jax.faces.normalisation import normalise

INTRINSICS = np.array([[995.0, 0, 625], [0, 998, 364], [0, 0, 1]])
DISTORTION = np.array([[-0.16, 0.67, -0.001, -0.003, -1.02]])
TURN, CENTRE, TARGET = np.array([-0.2, 0.05, 0.02]), [10, 20, 500], [11, 160, -28]
JPEG = [cv2.IMWRITE_JPEG_QUALITY, 95]
PLAIN_COUNT = 500  # The plain loops have no start-up cost, so a part gives their rate.


def make_download(root: pathlib.Path, count: int) -> list[pathlib.Path]:
    """1280 x 720 frames that are black outside the head, as the real ones are."""
    subject = root / "p00"
    (subject / "Calibration").mkdir(parents=True)
    camera = {"cameraMatrix": INTRINSICS, "distCoeffs": DISTORTION}
    scipy.io.savemat(subject / "Calibration" / "Camera.mat", camera)
    faces = [item for unit in synthetic.source(count=4, size=448).units for item in unit.read()]
    paths = [subject / f"{number}.jpg" for number in range(count)]
    for path, face in zip(paths, faces, strict=False):
        assert isinstance(face, Sample)
        frame = np.zeros((720, 1280, 3), np.uint8)
        frame[180:628, 420:868] = np.asarray(face.image)[..., ::-1]
        cv2.imwrite(str(path), frame, JPEG)
    for number in range(len(faces), count):
        os.link(paths[number % len(faces)], paths[number])
    numbers = " ".join(map(str, [*[0] * 14, *TURN, *CENTRE, *CENTRE, *TARGET]))
    (subject / "p00.txt").write_text("".join(f"{path.name} {numbers} left\n" for path in paths))
    return paths


def plain_loop(paths: list[pathlib.Path], output: pathlib.Path, undistort: bool) -> float:
    """Images per second of read, warp, encode and write, as the authors' scripts do it."""
    output.mkdir()
    start = time.perf_counter()
    for path in paths:
        frame = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
        assert frame is not None
        if undistort:
            frame = cv2.undistort(frame, INTRINSICS, DISTORTION)
        warp = normalise(INTRINSICS, cv2.Rodrigues(TURN)[0], CENTRE).warp
        cv2.imwrite(str(output / path.name), cv2.warpPerspective(frame, warp, (224, 224)), JPEG)
    return len(paths) / (time.perf_counter() - start)


def codec_floor(paths: list[pathlib.Path]) -> float:
    """Images per second of nothing but decoding and encoding, on every core."""

    def recode(data: np.ndarray) -> None:
        frame = cv2.imdecode(data, cv2.IMREAD_COLOR)
        assert frame is not None
        cv2.imencode(".jpg", frame[292:516, 532:756], JPEG)

    files = [np.fromfile(path, np.uint8) for path in paths]
    start = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(recode, files))
    return len(paths) / (time.perf_counter() - start)


def convert(root: pathlib.Path, count: int) -> tuple[float, float]:
    """Images per second of the whole command, start-up included, and a worker's peak in MB."""
    command = [sys.executable, "-m", "ruda_jax", "prepare", "mpiifacegaze"]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([*command, f"--input={root}", f"--output={root}-out"])
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max([peak, *(child.memory_info().rss for child in process.children())])
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return count / (time.perf_counter() - start), peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    count = parser.parse_args().count
    keep_frames_in_memory()  # So that the plain loops have the same advantage.
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        make_download(folder / "tenth", count // 10)
        paths = make_download(folder / "whole", count)[:PLAIN_COUNT]
        _, tenth_peak = convert(folder / "tenth", count // 10)
        rate, peak = convert(folder / "whole", count)
        others = {
            "plain loop": plain_loop(paths, folder / "a", undistort=True),
            "plain loop, lens ignored": plain_loop(paths, folder / "b", undistort=False),
            "decode and encode alone": codec_floor(paths * 2),
        }
    print(f"{count:,} frames on {usable_cores()} cores")
    print(f"{'ruda prepare':<26}{rate:7.0f} images/s")
    for name, other in others.items():
        print(f"{name:<26}{other:7.0f} images/s   ruda prepare is {rate / other:.2f}x")
    print(f"largest worker: {peak:.0f} MB, and {tenth_peak:.0f} MB on a tenth of the input")


if __name__ == "__main__":
    main()
