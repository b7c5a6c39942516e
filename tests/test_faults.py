"""Each fault that a run must survive or explain, on a loss that compiles in a moment."""

import errno
import http.server
import importlib.util
import io
import json
import logging
import os
import shutil
import signal
import sys
import threading
import time

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tiny
from etils import epath
from etils.epath import backend
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

from ruda_jax import models, training
from ruda_jax.errors import Interrupted, UserError
from ruda_jax.io import files, lease
from ruda_jax.prediction import journal
from ruda_jax.runtime import faults, logs
from ruda_jax.runtime.checkpoints import Saver, newest
from ruda_jax.training import methods


@pytest.fixture
def train(monkeypatch, caplog):
    """Trains by `tiny.quick_method`, and returns the bias."""
    caplog.set_level(logging.INFO, "ruda_jax")
    full = models.load(tiny.MODEL)
    head = {"params": {"head": full.variables["params"]["head"]}, "batch_stats": {}}
    monkeypatch.setattr(models.Network, "shapes", lambda _: head)

    def run(workdir, *fault, **changes):
        monkeypatch.setitem(methods.TRAINING, "rat", lambda *_: tiny.quick_method(*fault))
        config = tiny.config(**{"checkpoint_every": 2} | changes)
        model = training.train(config, workdir, models.Model(full.network, head))
        return model.variables["params"]["head"]["bias"].tolist()

    return run


@pytest.fixture(scope="module")
def finished_runs():
    return {}


@pytest.fixture
def expected(train, tmp_path, tmp_path_factory, finished_runs):
    """An unbroken run's result. `tmp_path` holds that run as it was before it wrote the model."""
    if not finished_runs:
        folder = tmp_path_factory.mktemp("unbroken")
        finished_runs.update(folder=folder, bias=train(folder))
    ignore = shutil.ignore_patterns("model")
    shutil.copytree(finished_runs["folder"], tmp_path, dirs_exist_ok=True, ignore=ignore)
    return finished_runs["bias"]


def saved(workdir):
    return sorted(int(folder.name) for folder in (workdir / "checkpoints").iterdir())


def largest_file(folder):
    return max((f for f in folder.glob("state/**/d/*")), key=lambda f: f.stat().st_size)


def flip_a_bit(file, position=-20):
    content = bytearray(file.read_bytes())
    content[position] ^= 1
    file.write_bytes(content)


def at_step(monkeypatch, when, action):
    record = logs.Logs.record

    def recording(self, step, metrics):
        record(self, step, metrics)
        if step == when:
            monkeypatch.setattr(logs.Logs, "record", record)
            action()

    monkeypatch.setattr(logs.Logs, "record", recording)


def test_a_finished_run_says_so(train, expected, tmp_path, caplog):
    assert train(tmp_path) == train(tmp_path, rotation="products", log_every=3) == expected
    assert "already finished" in caplog.text


def test_a_user_with_no_name_can_resume_and_save(train, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    shutil.rmtree(tmp_path / "checkpoints/6")
    assert train(tmp_path) == expected


def test_a_different_or_live_run_is_refused(train, expected, tmp_path):
    with pytest.raises(UserError, match="different run: its seed is 0, not 1"):
        train(tmp_path, seed=1)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="another run is"):
        train(tmp_path)
    assert saved(tmp_path) == [2, 4, 6]


@pytest.mark.parametrize("name", ["run.json", "checkpoints/6/checkpoint.json"])
def test_a_newer_format_is_refused(name, train, expected, tmp_path):
    file = tmp_path / name
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="newer ruda_jax"):
        train(tmp_path)


DAMAGE = {
    "bit": lambda folder: flip_a_bit(largest_file(folder)),
    "missing": lambda folder: largest_file(folder).unlink(),
    "metadata": lambda folder: (folder / "state" / "_METADATA").write_text(""),
    "seal": lambda folder: (folder / "checkpoint.json").write_text("{"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_falls_back_and_is_replaced(damage, train, expected, tmp_path, caplog):
    DAMAGE[damage](tmp_path / "checkpoints" / "6")
    with (tmp_path / "metrics.jsonl").open("ab") as lines:
        lines.write(b'\0\0\0\n{"step": 7, "lo')
    assert train(tmp_path) == expected
    assert "step 6 is damaged" in caplog.text and "Resuming from step 4." in caplog.text
    assert tiny.logged(tmp_path, "step") == [1, 2, 3, 4, 5, 6]
    shutil.rmtree(tmp_path / "model")
    assert train(tmp_path) == expected
    assert "Resuming from step 6." in caplog.text


def test_with_every_checkpoint_damaged_the_run_starts_again(train, expected, tmp_path):
    for folder in (tmp_path / "checkpoints").iterdir():
        DAMAGE["bit"](folder)
    assert train(tmp_path, checkpoint_every=1, checkpoints_kept=2) == expected
    assert saved(tmp_path) == [5, 6]


@pytest.mark.parametrize(
    "fault",
    [
        lambda bias, step: jnp.where(step == 3, jnp.nan, 0),
        lambda bias, step: jnp.sqrt(bias[0] - jax.lax.stop_gradient(bias[0]) + (step != 3)),
    ],
    ids=["loss", "gradient"],
)
def test_nothing_non_finite_is_saved(fault, train, tmp_path):
    with pytest.raises(UserError, match="not finite at step 4"):
        train(tmp_path, fault)
    assert saved(tmp_path) == [2] and not (tmp_path / "model").exists()


def test_a_damaged_record_is_named(train, tmp_path):
    (shard,) = shutil.copytree(tiny.FACES, tmp_path / "faces").glob("*.tfrecord-*")
    flip_a_bit(shard)
    with pytest.raises(UserError, match=rf"record {tiny.COUNT - 1} of {shard}, at byte \d+"):
        train(tmp_path / "run", source=str(shard.parent))


def test_exhausted_memory_ends_with_advice(train, tmp_path):
    def petabyte(bias, step):
        return jnp.sort(jnp.broadcast_to(step, (2**24, 2**24)) ^ jnp.arange(2**24))[step, step]

    with pytest.raises(UserError, match=r"out of memory.*--config.train.batch_size"):
        train(tmp_path, petabyte)


def test_a_background_save_that_finds_the_disk_full(train, expected, tmp_path, monkeypatch):
    shutil.rmtree(tmp_path / "checkpoints" / "6")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"disk is full.*Make room"):
        patch.setattr("ruda_jax.io.files.write_json", full)
        train(tmp_path, checkpoint_every=1)
    assert saved(tmp_path) == [2, 4]
    assert train(tmp_path) == expected


def test_a_write_that_the_system_refuses_leaves_the_last_checkpoint(tmp_path):
    """The error then comes from inside TensorStore, and is no OSError."""
    state = {"weights": np.random.default_rng(0).random(2**20)}
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Saver(epath.Path(tmp_path), kept=1) as saver:
        saver.save(1, state)
        saver.wait()
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
        try:
            with pytest.raises(UserError, match="disk is full"), faults.advice(memory=""):
                saver.save(2, state)
                saver.wait()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    restored = newest(epath.Path(tmp_path)).arrays
    np.testing.assert_array_equal(restored["weights"], state["weights"])


def test_a_second_ctrl_c_does_not_wait_for_a_save(train, tmp_path, monkeypatch):
    before = signal.getsignal(signal.SIGINT)
    at_step(monkeypatch, 1, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    with pytest.raises(KeyboardInterrupt) as raised:
        train(tmp_path)
    assert raised.type is KeyboardInterrupt and signal.getsignal(signal.SIGINT) is before


class Bucket(MemoryFileSystem):
    """Stands in for gs://. As there, a folder exists only while it holds an object."""

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def mkdir(self, *_, **__):
        pass

    def _open(self, path, mode="rb", **options):
        assert mode in ("rb", "wb"), "a bucket cannot append"
        with self.lock:
            file = super()._open(path, mode, **options)
            return io.BytesIO(file.getvalue()) if mode == "rb" else file


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    memory = Bucket(skip_instance_cache=True)
    memory.store, memory.pseudo_dirs, memory.lock = {}, ["", "/bucket"], threading.Lock()
    monkeypatch.setattr(type(backend.fsspec_backend), "_get_filesystem", lambda *_: memory)
    monkeypatch.setattr("etils.epath.gpath._is_tf_installed", lambda: False)
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: tmp_path / "cache")
    monkeypatch.setattr(lease, "_RENEW_S", 0.05)
    monkeypatch.setattr(lease, "_STALE_S", 0.5)
    return epath.Path("gs://bucket")


def test_a_run_in_a_bucket_stops_falls_back_and_resumes(
    train, expected, bucket, monkeypatch, caplog
):
    for file in tiny.FACES.iterdir():
        (bucket / "faces" / file.name).write_bytes(file.read_bytes())
    workdir, source = bucket / "run", str(bucket / "faces")
    at_step(monkeypatch, 2, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Interrupted, match="Step 3 is saved"):
        train(workdir, source=source)
    flip_a_bit(workdir / "checkpoints" / "3" / "state" / "manifest.ocdbt")
    (workdir / ".lease" / "holder").write_text("left by a killed run")

    assert train(workdir, source=source, checkpoints_kept=2) == expected
    assert "step 3 is damaged" in caplog.text and "Resuming from step 2." in caplog.text
    assert saved(workdir) == [4, 6] and tiny.logged(workdir, "step") == [1, 2, 3, 4, 5, 6]
    assert any((workdir / "tensorboard").iterdir())
    assert models.load(workdir).variables["params"]["head"]["bias"].tolist() == expected


def test_an_empty_folders_marker_is_not_content(bucket):
    backend.fsspec_backend.fs(bucket).store["/bucket/out/"] = MemoryFile(data=b"")
    files.refuse_existing(bucket / "out")
    (bucket / "out/a").write_text("a")
    with pytest.raises(UserError, match="already exists"):
        files.refuse_existing(bucket / "out")


def test_predictions_for_a_bucket_gather_on_disk(bucket):
    with (
        journal.resuming(f"{bucket}/a.csv", ["id"], {}, {"a": ""}) as book,
        book.piece("a") as write,
    ):
        write({"id": "1"})
    assert [file.read_text() for file in bucket.iterdir()] == ["id\n1\n"]


def test_a_bucket_folder_has_one_holder(train, bucket, monkeypatch):
    monkeypatch.setattr(lease, "_STALE_S", 60)
    with lease.Lease(bucket / "run"), pytest.raises(UserError, match="another run is using"):
        train(bucket / "run")

    def take_over():
        for _ in range(50):
            (bucket / "run" / ".lease" / "holder").write_text("another")
            time.sleep(0.005)

    at_step(monkeypatch, 1, take_over)
    with pytest.raises(UserError, match="another run is using"):
        train(bucket / "run", train__steps=10**6, checkpoint_every=10**6)
    assert (bucket / "run" / ".lease" / "holder").read_text() == "another"


def evaluate_anonymously(endpoint):
    import fsspec

    os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"  # It would ask Google's own servers.
    os.environ["STORAGE_EMULATOR_HOST"] = endpoint
    fsspec.config.conf["gcs"] = {"token": "anon", "project": "test", "endpoint_url": endpoint}
    assert "gcsfs" not in sys.modules
    tiny.ruda("evaluate", "--model=gs://bucket/model", f"--data={tiny.FACES}")


@pytest.mark.skipif(not importlib.util.find_spec("gcsfs"), reason="needs the gcs extra")
def test_a_bucket_that_refuses_us_ends_with_a_message(tmp_path):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        process = tiny.Process(
            tmp_path, evaluate_anonymously, f"http://127.0.0.1:{server.server_port}"
        )
        assert process.wait() == 1
        server.shutdown()
    assert "Check the path and your login" in process.stderr
