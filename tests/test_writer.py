import os
import signal
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
import scene
from miniatures import prepare, write

from ruda_jax.crop import Crop
from ruda_jax.data import Sample, Skipped, Source, Unit, open_dataset, write_dataset, write_samples
from ruda_jax.data_prep import own_csv
from ruda_jax.errors import UserError

FACE = scene.patch_bgr(32)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def source_of(*units, **options):
    return Source([Unit(read) for read in units], 32, Crop(), **options)


def one_face():
    yield Sample(FACE, "a")


def interrupted():
    yield Sample(FACE, "b")
    raise KeyboardInterrupt


def test_a_killed_conversion_resumes_to_the_same_files(tmp_path, ruda):
    names = [write(tmp_path / f"{n}.jpg", np.roll(FACE, n, axis=0)).name for n in range(7)]
    rows = [f"{names[n % 7]},{n / 1000},0.1" for n in range(700)]
    rows[600] = "last.jpg,0,0"
    table = write(tmp_path / "faces.csv", "\n".join(["image,yaw_rad,pitch_rad", *rows]))
    os.mkfifo(tmp_path / "last.jpg")  # Holds a worker in the middle of the third shard.
    broken = tmp_path / "broken"
    arguments = ["prepare", "csv", f"--input={table}", f"--output={broken}", "--workers=2"]
    process = subprocess.Popen(
        [sys.executable, "-m", "ruda_jax", *arguments], stderr=subprocess.PIPE
    )
    try:
        while len(list(broken.glob("*/faces*.npz"))) < 2 or not any(broken.glob(".partial*")):
            assert process.poll() is None
            time.sleep(0.02)
        with pytest.raises(UserError, match="another conversion is writing"):
            write_dataset(own_csv.source(table), broken)
    finally:
        process.send_signal(signal.SIGKILL)
    process.communicate(timeout=60)  # The pipe closes only when the workers have gone too.
    with pytest.raises(UserError, match="is incomplete"):
        open_dataset(broken)

    (tmp_path / "last.jpg").unlink()
    write(tmp_path / "last.jpg", FACE)
    assert "2 of 3 shards are done" in ruda(*arguments).stderr
    write_dataset(own_csv.source(table), tmp_path / "unbroken")
    assert contents(broken) == contents(tmp_path / "unbroken")


def test_a_failure_in_a_worker_is_one_message(tmp_path, ruda):
    write(tmp_path / "a.jpg", FACE)
    rows = ["image,yaw_rad,pitch_rad", *["a.jpg,0,0"] * 300, "absent.jpg,0,0"]
    table = write(tmp_path / "faces.csv", "\n".join(rows))
    options = [f"--input={table}", f"--output={tmp_path}/out", "--workers=2"]
    assert "absent.jpg cannot be read" in ruda("prepare", "csv", *options, fails=True).stderr
    write_dataset(own_csv.source(table), tmp_path / "out", skip_unreadable=True)
    assert len(open_dataset(tmp_path / "out")) == 300


def test_only_the_same_conversion_resumes(tmp_path):
    labels, out = write(tmp_path / "labels.txt", "one"), tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        write_dataset(source_of(one_face, interrupted, inputs=[labels]), out)
    with pytest.raises(UserError, match="other options"):
        write_dataset(source_of(one_face, one_face, inputs=[labels]), out, lossless=True)
    labels.write_text("edited")
    with pytest.raises(UserError, match="other input"):
        write_dataset(source_of(one_face, one_face, inputs=[labels]), out)


def test_a_run_that_finished_nothing_does_not_block_the_next(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write_dataset(source_of(interrupted), tmp_path)
    write_dataset(source_of(one_face, one_face), tmp_path)
    assert open_dataset(tmp_path).ids == ["a", "a"]


def test_nothing_is_overwritten(tmp_path):
    write_samples(one_face(), tmp_path / "out")
    before = contents(tmp_path / "out")
    with pytest.raises(UserError, match="already holds a dataset"):
        write_samples([Sample(FACE, "b")], tmp_path / "out")
    with pytest.raises(UserError, match="already exists"):
        write_samples(one_face(), tmp_path)
    assert contents(tmp_path / "out") == before and len(list(tmp_path.iterdir())) == 1


def test_the_right_jpeg_is_kept_and_others_are_converted(tmp_path):
    right = write(tmp_path / "a.jpg", cv2.imencode(".jpg", FACE, [1, 60])[1].tobytes())
    large = write(tmp_path / "b.jpg", scene.patch_bgr(128))
    sideways = cv2.imencode(".jpg", np.rot90(FACE))[1].tobytes()
    tag = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"
    tagged = write(tmp_path / "c.jpg", b"\xff\xd8\xff\xe1\0\x22" + tag + sideways[2:])
    samples = [Sample(file, file.name) for file in (right, large, tagged)]
    dataset = prepare(tmp_path, source_of(samples.__iter__))
    shard = next(dataset.path.glob("faces-*")).read_bytes()
    assert right.read_bytes() in shard and b"Exif" not in shard
    for sample in dataset:
        scene.assert_shows_face(sample["image"])


def test_what_is_left_out_is_counted_and_empty_splits_go(tmp_path):
    blinks = Unit([Skipped("blink"), Skipped("blink")].__iter__, split="dark")
    source = Source([blinks, Unit(one_face)], 32, Crop(), left_out=[Skipped("no box", 5)])
    dataset = prepare(tmp_path, source)
    assert (dataset.split, dataset.skipped) == ("train", {"blink": 2, "no box": 5})
    with pytest.raises(UserError, match=r"no samples.*2 \(blink\)"):
        write_dataset(Source([blinks], 32, Crop()), tmp_path / "none")
    assert not any((tmp_path / "none").iterdir())


@pytest.mark.parametrize(
    ("gaze", "message"),
    [([np.nan, 0], "of b.*missing"), ([0, 12], "degrees"), (None, "b has no gaze")],
)
def test_bad_labels_never_reach_a_dataset(tmp_path, gaze, message):
    with pytest.raises(UserError, match=message):
        write_samples([Sample(FACE, "a", gaze=[0, 0]), Sample(FACE, "b", gaze=gaze)], tmp_path)
    with pytest.raises(UserError, match="incomplete"):
        open_dataset(tmp_path)


def test_corrected_samples_do_not_resume_from_stale_shards(tmp_path):
    with pytest.raises(UserError, match="degrees"):
        write_samples({"a": [Sample(FACE, "a")], "b": [Sample(FACE, "b", gaze=[9, 9])]}, tmp_path)
    with pytest.raises(UserError, match="other input"):
        write_samples({"a": [Sample(~FACE, "a")], "b": [Sample(FACE, "b", gaze=[0, 0])]}, tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mnist", "--output=x"], "name one format"),
        (["gazehub", "--output=x"], "gazehub needs --input"),
        (["xgaze", "--input=x", "--output=x", "--stride=2"], "--stride does not apply to xgaze"),
    ],
)
def test_command_line_mistakes(ruda, arguments, message):
    assert message in ruda("prepare", *arguments, fails=True).stderr
