"""Damaged copies of every kind of file that we parse are read, or refused with a clear message.

`RUDA_FUZZ_SECONDS=600` gives each parser that long, with 2 GB of memory to spare and 20 s for any
one file. A failure names its seed, and leaves its file in the test's folder.
"""

import contextlib
import itertools
import json
import os
import random
import re
import shutil
import signal
import time

import numpy as np
import psutil
import pytest
import tiny

from ruda_jax import data, models
from ruda_jax.data_prep import gazehub, own_csv
from ruda_jax.errors import UserError
from ruda_jax.faces.camera_files import read_camera
from ruda_jax.faces.screen import Looks
from ruda_jax.io import files
from ruda_jax.io.video import Video
from ruda_jax.prediction import calibration, load_screen, points
from ruda_jax.runtime import workdir
from ruda_jax.training import selection

SECONDS = float(os.environ.get("RUDA_FUZZ_SECONDS", 0))
QUICK_CASES, SPARE_BYTES, SECONDS_PER_CASE = 40, 2 * 2**30, 20
V1 = tiny.FIXTURES / "v1"

VALUES = [None, True, -1, 0, 3, 1.5, 10**30, float("nan"), float("inf"), "", "x", [], {}, [[]]]
WORDS = [b"", b"-1", b"0", b"nan", b"1e999", b"9" * 30, b'"', b"\0", b"\xff", b"\n", b"[" * 3000]

TABLE = "image,yaw_deg,pitch_deg,subject,split\na.png,10.5,-4,ana,train\nb.png,-20,7,bo,test\n"
LABELS = "Face Origin 3DGaze 2DGaze\na/1.jpg x 0,0,-1 0.0,0.0\na/2.jpg y -0.1,0,-0.995 0.1,0.0\n"
ROS = """image_width: 640
image_height: 480
camera_matrix: {rows: 3, cols: 3, data: [600, 0, 320, 0, 600, 240, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [0.1, -0.2, 0, 0, 0]}
"""
OPENCV = """<?xml version="1.0"?>
<opencv_storage><image_width>640</image_width><image_height>480</image_height>
<camera_matrix type_id="opencv-matrix"><rows>3</rows><cols>3</cols><dt>d</dt>
<data>600 0 320 0 600 240 0 0 1</data></camera_matrix>
<distortion_coefficients type_id="opencv-matrix"><rows>1</rows><cols>5</cols><dt>d</dt>
<data>0.1 -0.2 0 0 0</data></distortion_coefficients></opencv_storage>
"""
CAMERA = {"camera_matrix": [[600, 0, 320], [0, 600, 240], [0, 0, 1]], "D": [0.1, 0, 0, 0, 0]}
POINTS = """start,end,duration,frame,x,y,role,source
0.5,2.5,,,100,80,calibration,a.mp4
2.5,,2,,960.5,80,validation,
5,5,,,100,540,moving,
5.1,5.1,,,110,545,moving,
,,,200,1820,1000,,
"""
SIZE = {"width_px": 1920, "height_px": 1080, "width_mm": 531, "height_mm": 299}
FITTED = json.loads((V1 / "screen.json").read_text()) | {"format_version": 3, "size_px": [16, 9]}
FITTED["screen"] |= {"scene_share": 0.5, "map": [[1, 2], [3, 4], [5, 6], [7, 8]]}


def read_dataset(file):
    faces = data.open_dataset(file.parent)
    return list(faces), faces.ids, faces.gazes, faces.fingerprint, str(faces.crop)


def read_model(file):
    model, faces = models.load(file.parent), data.open_dataset(tiny.FACES)
    selection.report_differences(model, faces)
    return model.trained_angle_deg + 1, selection.adaptation_ids(model, faces)


def resume_run(file):
    run = workdir.migrated(files.read_json(V1 / "adaptation/run.json"), V1)
    with workdir.claim(file.parent, run, None, {}):
        pass


def read_a_camera(file):
    return read_camera(file).at_size(640, 480)


def read_points(file):
    for dots in points.read_dots(file, [Video(file.with_name("a.mp4"), "a.mp4")]).values():
        assert all(np.isfinite(dot.at(np.array([dot.settled]))).all() for dot in dots)


def read_size(file):
    return calibration._pixel_mm(*calibration._stated_size(file))


def read_screen(file):
    screen = load_screen(file)
    features = np.ones(len(screen.map) - 3)
    return screen.locate(Looks(np.array([0, 0, 600]), np.eye(3), np.zeros(2), features))


# The file's name: its text or the folder that has it, and its reader.
PARSERS = {
    "faces.csv": (TABLE, lambda file: own_csv.source(file, size=32)),
    "train.label": (LABELS, lambda file: gazehub.source(file, size=32)),
    "camera.yaml": (ROS, read_a_camera),
    "camera.xml": (OPENCV, read_a_camera),
    "camera.json": (json.dumps(CAMERA), read_a_camera),
    "screen.json": ((V1 / "screen.json").read_text(), read_screen),
    "fitted.json": (json.dumps(FITTED), read_screen),
    "size.json": (json.dumps(SIZE), read_size),
    "points.csv": (POINTS, read_points),
    "ruda_dataset.json": (tiny.FACES, read_dataset),
    "train.offsets.npy": (tiny.FACES, read_dataset),
    "train.labels.npy": (tiny.FACES, read_dataset),
    "faces-train.tfrecord-00000-of-00001": (tiny.FACES, read_dataset),
    "model.json": (tiny.MODEL, read_model),
    "run.json": (V1 / "adaptation", resume_run),
}


def with_other_value(value, chance):
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.15:
        return chance.choice(VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.15:
        del value[key]
    else:
        value[key] = with_other_value(value[key], chance)
    return value


def damaged(content, chance):
    if content.startswith(b"{") and chance.random() < 0.8:
        return json.dumps(with_other_value(json.loads(content), chance)).encode()
    for _ in range(chance.randint(1, 3)):
        start = chance.randint(0, min(len(content), chance.choice([150, len(content)])))
        stop = start + chance.randint(0, 20)
        word = re.compile(rb"[\w.+-]*").match(content, start)
        content = chance.choice(
            [
                content[:start],
                content[:start] + content[stop:],
                content[:stop] + content[start:],
                content[:start] + chance.randbytes(1) + content[start + 1 :],
                *[content[:start] + chance.choice(WORDS) + content[word.end() :]] * 2,
            ]
        )
    return content


@contextlib.contextmanager
def capped():
    """Too much memory raises `MemoryError`, and an alarm `TimeoutError`."""
    resource = pytest.importorskip("resource")

    def too_slow(*_):
        raise TimeoutError

    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + SPARE_BYTES, limits[1])
    )
    handler = signal.signal(signal.SIGALRM, too_slow)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_file_is_read_or_clearly_refused(name, tmp_path):
    (original, read), file = PARSERS[name], tmp_path / name
    if isinstance(original, str):
        file.write_text(original)
    else:
        shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    for image in "a/1.jpg", "a/2.jpg":
        (tmp_path / "Image" / image).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "Image" / image).touch()
    content = file.read_bytes()
    read(file)

    end, refusals = time.monotonic() + SECONDS, 0
    longer = itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(QUICK_CASES))
    with capped() if SECONDS else contextlib.nullcontext():
        for seed in itertools.chain(range(QUICK_CASES), longer):
            file.unlink()  # An array that is still mapped must keep its bytes.
            file.write_bytes(damaged(content, random.Random(seed)))
            if SECONDS:
                signal.alarm(SECONDS_PER_CASE)
            try:
                read(file)
            except UserError as refusal:
                refusals += 1
                assert not isinstance(refusal.__cause__, MemoryError), f"seed {seed}"
                assert tmp_path.name in str(refusal) or "--" in str(refusal), f"seed {seed}"
            except Exception as error:
                error.add_note(f"seed {seed}, in {file}")
                raise
    print(f"{refusals} of {seed + 1} were refused")
    assert refusals


def test_an_empty_manifest_is_named(tmp_path):
    (tmp_path / "ruda_dataset.json").write_text("{}")
    with pytest.raises(UserError, match=r"ruda_dataset\.json is damaged \(format_version is miss"):
        data.open_dataset(tmp_path)
