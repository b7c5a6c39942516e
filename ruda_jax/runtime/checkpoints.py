"""Orbax checkpoints of the train state, each sealed by a list of its files' checksums.

The state is replicated, so the leader alone saves it, and hands it to the others on resuming.
"""

import concurrent.futures
import contextlib
import hashlib
import json
import logging
import os
import pathlib
import tempfile
from collections.abc import Iterator

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.io import files
from ruda_jax.runtime import faults, hosts
from ruda_jax.training.step import TrainState

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_SEAL = "checkpoint.json"  # Written last and removed first: without it there is no checkpoint.
_ARRAYS = "state"

Arrays = dict[str, np.ndarray]


class Checkpoints:
    """Saves in the background, keeps the newest few, and waits for the last on leaving `with`."""

    def __init__(self, directory: epath.Path, kept: int):
        self._directory, self._kept = directory, kept
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._saving: concurrent.futures.Future[None] | None = None

    def restore(self, initial: TrainState) -> TrainState:
        """The newest intact state, in host memory, or `initial` if there is none."""
        if not hosts.is_leader():
            return initial
        for step in reversed(self._sealed_steps()):
            folder = self._directory / str(step)
            with _on_disk(folder) as local:
                if damaged := _fetch_and_verify(folder, local):
                    logger.warning(
                        f"The checkpoint of step {step:,} is damaged ({damaged}). Falling back to "
                        "the one before, or to the start if there is none."
                    )
                    continue
                with _orbax() as orbax:
                    stored = orbax.restore(local / _ARRAYS)
            expected = _named(initial)
            if _shapes(stored) != _shapes(expected):
                raise UserError(
                    f"{folder} holds other weights than this run has. Choose another --workdir."
                )
            return jax.tree.unflatten(jax.tree.structure(initial), [stored[n] for n in expected])
        return initial

    def save(self, step: int, state: TrainState) -> None:
        """Returns once `state` has been copied, so the next step may consume it."""
        self.wait()
        if hosts.is_leader():
            arrays = _named(jax.device_get(state))
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise faults.diverged(step)
            self._saving = self._thread.submit(self._write, step, arrays)

    def check(self) -> None:
        """Raises the error of a background save that has failed."""
        if self._saving and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _write(self, step: int, arrays: Arrays) -> None:
        folder = self._directory / str(step)
        _remove(folder)  # What a killed save left, or a damaged checkpoint.
        try:
            with _on_disk(folder) as local, _orbax() as orbax:
                orbax.save(local / _ARRAYS, args=ocp.args.PyTreeSave(arrays))
                names = [f.relative_to(local).as_posix() for f in local.rglob("*") if f.is_file()]
                digests = {name: _digest(local / name) for name in sorted(names)}
                if files.is_remote(folder):
                    for name in names:
                        _copy(epath.Path(local / name), folder / name)
            files.write_json(folder / _SEAL, {"format_version": FORMAT_VERSION, "files": digests})
        except Exception:
            _remove(folder)
            raise
        # Later steps are those that `restore` found damaged.
        keep = [str(s) for s in self._sealed_steps() if s <= step][-self._kept :]
        for other in self._folders():
            if other.name not in keep:
                _remove(other)

    def _folders(self) -> list[epath.Path]:
        entries = self._directory.iterdir() if self._directory.exists() else ()
        return [entry for entry in entries if entry.name.isdecimal()]

    def _sealed_steps(self) -> list[int]:
        return sorted(int(folder.name) for folder in self._folders() if (folder / _SEAL).exists())

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        self.wait()


def _orbax() -> ocp.Checkpointer:
    """One that does not wait for the other hosts."""
    alone = ocp.options.MultiprocessingOptions(active_processes={0})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


@contextlib.contextmanager
def _on_disk(folder: epath.Path) -> Iterator[pathlib.Path]:
    """The folder itself, or a temporary stand-in for one in a bucket."""
    if files.is_remote(folder):
        with tempfile.TemporaryDirectory(prefix="ruda-checkpoint-") as temporary:
            yield pathlib.Path(temporary)
    else:
        yield pathlib.Path(os.path.abspath(folder))


def _fetch_and_verify(folder: epath.Path, local: pathlib.Path) -> epath.Path | None:
    """Returns the first damaged file, if any. A failing disk or network raises instead."""
    try:
        seal = json.loads((folder / _SEAL).read_bytes())
        newer, digests = seal["format_version"] > FORMAT_VERSION, dict(seal["files"])
    except (ValueError, KeyError, TypeError):
        return folder / _SEAL
    if newer:
        raise UserError(f"{folder} was written by a newer ruda_jax. Upgrade to resume it.")
    for name, digest in digests.items():
        if ".." in name or not name.startswith(f"{_ARRAYS}/") or not (folder / name).exists():
            return folder / name
        if files.is_remote(folder):
            _copy(folder / name, epath.Path(local / name))
        if _digest(local / name) != digest:
            return folder / name
    return None


def _named(state: TrainState) -> Arrays:
    """Copies of the leaves, by names such as `params.network.head.bias`."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(p, simple=True, separator="."): np.array(x) for p, x in leaves}


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(array) for name, array in arrays.items()}


def _digest(file: pathlib.Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _copy(source: epath.Path, destination: epath.Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_bytes(source.read_bytes())


def _remove(folder: epath.Path) -> None:
    (folder / _SEAL).unlink(missing_ok=True)
    if folder.exists():
        folder.rmtree()
