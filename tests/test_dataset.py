import concurrent.futures
import importlib.util
import json
import pickle
import shutil
import struct
import subprocess
import sys
import types

import numpy as np
import pytest
import tiny
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem

from ruda_jax.crop import XGAZE_CROP, Crop
from ruda_jax.data import Sample, Source, Unit, open_dataset, reader, write_dataset, write_samples
from ruda_jax.errors import UserError

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (9, 16, 16, 3), np.uint8)
GAZES = RANDOM.uniform(-1, 1, (9, 2)).astype(np.float32)
SAMPLES = [Sample(IMAGES[i], f"é/{i}.png", f"p{i % 3}", GAZES[i], -GAZES[i]) for i in range(9)]
SHARD = "faces-train.tfrecord-00002-of-00003"


def write_shards(path, lossless=True):
    """Three shards, the middle one empty, and an unlabelled split."""
    units = [Unit(part.__iter__) for part in (SAMPLES[:4], [], SAMPLES[4:])]
    units.append(Unit([Sample(IMAGES[0], "x")].__iter__, split="test"))
    write_dataset(Source(units, 16, XGAZE_CROP), path, lossless=lossless)
    return path


@pytest.fixture
def path(tmp_path):
    return write_shards(tmp_path / "faces")


def assert_holds(dataset, rows):
    samples = list(dataset)
    assert [sample["id"] for sample in samples] == dataset.ids == [f"é/{i}.png" for i in rows]
    assert [sample["subject"] for sample in samples] == dataset.subjects
    np.testing.assert_array_equal([sample["image"] for sample in samples], IMAGES[rows])
    np.testing.assert_array_equal([sample["gaze"] for sample in samples], GAZES[rows])
    np.testing.assert_array_equal([sample["head_pose"] for sample in samples], -GAZES[rows])
    np.testing.assert_array_equal(dataset.gazes, GAZES[rows])


def test_what_is_written_is_read(path):
    dataset = open_dataset(path, "train")
    assert_holds(dataset, range(9))
    assert (dataset.image_size, dataset.crop, dataset[-1]["gaze"].dtype) == (16, XGAZE_CROP, "f4")
    assert set(open_dataset(path, "test")[0]) == {"image", "id", "subject"}


def test_selections(path):
    dataset = open_dataset(path, "train")
    assert_holds(open_dataset(path, "train", subjects=["p1"]), [1, 4, 7])
    assert_holds(open_dataset(path, "train", ids=["é/8.png", "é/2.png"]), [2, 8])
    assert_holds(dataset.select([8, 1, 5, 2]).without(["é/1.png", "other"]).select([2, 0]), [2, 8])
    assert len(dataset.select([])) == 0


def test_unlabelled_has_no_way_to_the_labels(path):
    dataset = open_dataset(path, "train").unlabelled().select([1])
    assert set(dataset[0]) == {"image", "id", "subject"}
    assert not (dataset.labelled or dataset.has_head_pose)
    with pytest.raises(UserError, match="no gaze labels"):
        _ = dataset.gazes


def test_fingerprint_follows_content_and_selection_only(tmp_path):
    versions = {
        "a": SAMPLES,
        "moved": SAMPLES,
        "relabelled": [Sample(s.image, s.id, s.subject, [0, 0]) for s in SAMPLES],
        "repainted": [Sample(~s.image, s.id, s.subject, s.gaze, s.head_pose) for s in SAMPLES],
    }
    for name, samples in versions.items():
        write_samples(samples, tmp_path / name)
    a, moved, relabelled, repainted = (open_dataset(tmp_path / name) for name in versions)
    assert repr(a) == repr(moved)
    assert a.unlabelled().fingerprint == relabelled.unlabelled().fingerprint
    different = [a, relabelled, repainted, a.unlabelled(), a.select([0, 1]), a.select([1, 0])]
    assert len({dataset.fingerprint for dataset in different}) == 6


def test_threads_pickling_and_more_shards_than_stay_open(path, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_OPEN_SHARDS", 1)
    dataset = open_dataset(path, "train")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        images = [sample["image"] for sample in pool.map(dataset.__getitem__, [*range(9)] * 20)]
    np.testing.assert_array_equal(images, np.tile(IMAGES, (20, 1, 1, 1)))
    copy = pickle.loads(pickle.dumps(dataset.select([7, 0])))
    del dataset
    assert_holds(copy, [7, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "several splits. Choose a split from: train, test"),
        ({"split": "val"}, "no split 'val'. Choose a split from: train, test"),
        ({"split": "train", "subjects": ["p1", "p7"]}, "no subject p7. It has p0, p1, p2"),
        ({"split": "train", "ids": ["9"]}, "no id 9. It has é/0.png"),
    ],
)
def test_unknown_names_list_what_exists(path, options, message):
    with pytest.raises(UserError, match=message):
        open_dataset(path, **options)


def test_other_folders_and_newer_formats_are_refused(path):
    with pytest.raises(UserError, match="not a prepared dataset"):
        open_dataset(path.parent)
    (path / "ruda_dataset.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        open_dataset(path)


@pytest.mark.parametrize("byte", [0, 9, 500, -1])  # Length, its checksum, payload, its checksum.
def test_a_damaged_record_is_named(path, byte):
    data = bytearray((path / SHARD).read_bytes())
    length = struct.unpack_from("<Q", data)[0] + 16
    data[length + byte % length] ^= 1
    (path / SHARD).write_bytes(data)
    dataset = open_dataset(path, "train")
    assert_holds(dataset.select([4]), [4])
    with pytest.raises(UserError, match=f"record 1 of .*{SHARD}, at byte {length}, is damaged"):
        dataset[5]


@pytest.mark.parametrize("name", [SHARD, "train.offsets.npy", "train.labels.npy"])
@pytest.mark.parametrize("ending", [b"", b"\xff" * 8])
def test_a_damaged_file_is_named(path, name, ending):
    (path / name).write_bytes((path / name).read_bytes()[:-8] + ending)
    with pytest.raises(UserError, match=name):
        assert_holds(open_dataset(path, "train"), range(9))


class Bucket(MemoryFileSystem):
    """Stands in for gs://, and notes which shards are fetched."""

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def _open(self, path, mode="rb", **options):
        if mode == "rb" and "tfrecord" in path and not path.endswith(".npz"):
            self.fetched.append(path)
        return super()._open(path, mode, **options)


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    memory = Bucket(skip_instance_cache=True)
    memory.store, memory.pseudo_dirs, memory.fetched = {}, [""], []
    monkeypatch.setattr(type(backend.fsspec_backend), "_get_filesystem", lambda *_: memory)
    monkeypatch.setattr("etils.epath.gpath._is_tf_installed", lambda: False)
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: tmp_path / "cache")
    return memory


def test_a_remote_dataset_is_fetched_once(bucket, path):
    remote = write_shards("gs://bucket/faces")
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for dataset in pool.map(open_dataset, [remote] * 2, ["train"] * 2):
            assert_holds(dataset, range(9))
    assert len(bucket.fetched) == 3
    assert (str(dataset.path), repr(dataset)) == (remote, repr(open_dataset(path, "train")))
    assert {name.split("/")[-1] for name in bucket.store} == {file.name for file in path.iterdir()}


def test_staging_checks_free_space_first(bucket, monkeypatch):
    write_samples(SAMPLES, "gs://bucket/faces", crop=Crop("box"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=100))
    with pytest.raises(UserError, match=r"GB free. Make room"):
        open_dataset("gs://bucket/faces")
    assert not bucket.fetched


def test_a_bucket_without_the_extra_names_it(ruda, tmp_path):
    (tmp_path / "gcsfs.py").write_text("raise ModuleNotFoundError(name='gcsfs')")
    result = ruda("inspect", "--data=gs://bucket/a", fails=True, env={"PYTHONPATH": str(tmp_path)})
    assert "pip install '.[gcs]'" in result.stderr


def test_reading_loads_nothing_heavy(path):
    script = f"""
import sys
from ruda_jax.data import open_dataset
open_dataset({str(path)!r}, "train")[0]
assert not {{"jax", "tensorflow", "tensorflow_datasets"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_description_is_the_one_that_tfds_wrote(tmp_path):
    faces = open_dataset(tiny.FACES)
    write_samples([Sample(**face) for face in faces], tmp_path)
    theirs, ours = (
        [json.loads((folder / name).read_text()) for name in ("dataset_info.json", "features.json")]
        for folder in (tiny.FACES, tmp_path)
    )
    theirs[0]["splits"][0]["numBytes"] = str(next(tmp_path.glob("faces-*")).stat().st_size)
    assert ours == theirs


READ_WITH_TENSORFLOW = """
import sys
import numpy as np
import tensorflow_datasets as tfds
for path in sys.argv[1:]:
    builder = tfds.builder_from_directory(path)
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    splits = builder.as_dataset(batch_size=-1, read_config=in_order)
    assert builder.info.splits["train"].num_examples == 9
    assert np.isnan(splits["test"]["gaze"]).all()
    train = {name: value.numpy() for name, value in splits["train"].items()}
    np.savez(path + ".npz", **{k: v.astype("S") if v.dtype == "O" else v for k, v in train.items()})
"""


@pytest.mark.peers
def test_tensorflow_reads_the_same(tmp_path):
    if not importlib.util.find_spec("tensorflow"):
        pytest.skip("needs TensorFlow")
    png, jpeg = write_shards(tmp_path / "png"), write_shards(tmp_path / "jpeg", lossless=False)
    subprocess.run([sys.executable, "-c", READ_WITH_TENSORFLOW, png, jpeg], check=True)
    theirs = np.load(tmp_path / "png.npz")
    np.testing.assert_array_equal(theirs["image"], IMAGES)
    np.testing.assert_array_equal(theirs["gaze"], GAZES)
    np.testing.assert_array_equal(theirs["head_pose"], -GAZES)
    assert (theirs["id"][4].decode(), theirs["subject"][4]) == ("é/4.png", b"p1")
    ours = np.array([sample["image"] for sample in open_dataset(jpeg, "train")], float)
    assert (
        np.abs(np.load(tmp_path / "jpeg.npz")["image"] - ours).mean() < 2
    )  # Decoders round apart.
