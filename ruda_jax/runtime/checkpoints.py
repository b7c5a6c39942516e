"""Checkpoints by Orbax's manager, each sealed by a list of its files' checksums.

Orbax notices no damage, hence the seal. The state is replicated, so the leader alone saves it, and
the hosts need share no disk. A bucket's checkpoints pass through the local temporary folder.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.io import files
from ruda_jax.runtime import faults, hosts

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
SEAL = "checkpoint.json"  # Written last: without it there is no checkpoint.
_ARRAYS = "state"


class Checkpoint(NamedTuple):
    """`arrays` have names such as `params.network.head.bias`; `about` is JSON."""

    folder: epath.Path
    arrays: dict[str, np.ndarray]
    about: Any

    def like(self, tree: Any) -> Any:
        """The arrays that `tree` names, in its structure."""
        expected = _named(tree)
        if any(
            n not in self.arrays or self.arrays[n].shape != x.shape for n, x in expected.items()
        ):
            raise UserError(f"{self.folder} holds other weights than its run has.")
        return jax.tree.unflatten(jax.tree.structure(tree), [self.arrays[n] for n in expected])


def sealed(directory: epath.Path) -> list[epath.Path]:
    """The folders of the checkpoints, oldest first."""
    folders = (f for f in _folders(directory) if f.name.isdecimal() and (f / SEAL).exists())
    return sorted(folders, key=lambda folder: int(folder.name))


def newest(directory: epath.Path) -> Checkpoint | None:
    """The last one that is intact."""
    for folder in reversed(sealed(directory)):
        try:
            return read(folder)
        except Damaged as error:
            logger.warning(f"{error} Falling back to the one before, or else to the start.")
    return None


class Damaged(UserError):
    def __init__(self, folder: epath.Path, name: str):
        super().__init__(f"The checkpoint of step {folder.name} is damaged ({folder / name}).")


def read(folder: epath.Path) -> Checkpoint:
    try:
        seal = json.loads((folder / SEAL).read_bytes())
        newer, digests = seal["format_version"] > FORMAT_VERSION, dict(seal["files"])
    except (ValueError, KeyError, TypeError):
        raise Damaged(folder, SEAL) from None
    if newer:
        raise UserError(f"{folder} was written by a newer ruda_jax. Upgrade to open it.")
    with _on_disk(folder) as local:
        for name, digest in digests.items():
            if ".." in name or not name.startswith(f"{_ARRAYS}/") or not (folder / name).exists():
                raise Damaged(folder, name)
            if files.is_remote(folder):
                files.copy(folder / name, local / name)
            if _digest(local / name) != digest:
                raise Damaged(folder, name)
        with ocp.Checkpointer(_handler(), multiprocessing_options=_alone()) as orbax:
            return Checkpoint(folder, orbax.restore(local / _ARRAYS), seal.get("about"))


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        return False  # JAX's service is off: it knows nothing of Ctrl-C, so the loop does this.


class Saver(contextlib.ExitStack):
    """Saves in the background, keeps the newest few, and waits for the last on leaving `with`."""

    def __init__(self, directory: epath.Path, kept: int, about: Any = None):
        super().__init__()
        self._directory, self._kept, self._about, self._step = directory, kept, about, 0

    def save(self, step: int, state: Any) -> None:
        """Returns once `state` has been copied, so the next step may consume it."""
        if not hosts.is_leader():
            return
        arrays = jax.tree.map(np.array, _named(jax.device_get(state)))
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise faults.diverged(step)
        self.wait()
        self._step = step
        self._manager.save(step, args=ocp.args.Composite(state=ocp.args.PyTreeSave(arrays)))

    def check(self) -> None:
        """Raises the error of a background save that has failed."""
        if self._step:
            self._manager.check_for_errors()

    def wait(self) -> None:
        if self._step:
            self._manager.wait_until_finished()

    @functools.cached_property
    def _manager(self) -> ocp.CheckpointManager:
        # A killed save leaves no seal, and the run would have resumed from a later, intact step.
        earlier = [folder for folder in sealed(self._directory) if int(folder.name) < self._step]
        _keep_only(self._directory, earlier)
        local = epath.Path(self.enter_context(_on_disk(self._directory)))
        local.mkdir(exist_ok=True)
        self.callback(lambda: _keep_only(local, sealed(local)))  # Clears up after a failed save.
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(self._kept),
            save_decision_policy=ocp.checkpoint_managers.FixedIntervalPolicy(1),
            async_options=ocp.AsyncOptions(
                barrier_sync_fn=lambda **_: None,  # There is no other host to wait for.
                post_finalization_callback=self._seal,
                create_directories_asynchronously=False,
            ),
            multiprocessing_options=_alone(),
            create=False,
        )
        manager = _Manager(local, options=options, item_handlers={_ARRAYS: _handler()})
        return self.enter_context(manager)

    def _seal(self) -> None:
        """Orbax calls this just before it gives its temporary folder the step's name."""
        (local,) = pathlib.Path(self._manager.directory).glob(f"{self._step}.*")
        written = sorted(file for file in (local / _ARRAYS).rglob("*") if file.is_file())
        digests = {file.relative_to(local).as_posix(): _digest(file) for file in written}
        seal = {"format_version": FORMAT_VERSION, "files": digests, "about": self._about}
        files.write_json(local / SEAL, seal)
        if files.is_remote(self._directory):
            for name in [*digests, SEAL]:
                files.copy(local / name, self._directory / str(self._step) / name)
            _keep_only(self._directory, sealed(self._directory)[-self._kept :])


def _keep_only(directory: epath.Path, wanted: list[epath.Path]) -> None:
    for folder in set(_folders(directory)) - set(wanted):
        (folder / SEAL).unlink(missing_ok=True)
        if folder.exists():  # In a bucket, it goes with its last file.
            folder.rmtree()


def _folders(directory: epath.Path) -> list[epath.Path]:
    """Steps, and Orbax's temporary names for them."""
    entries = directory.iterdir() if directory.exists() else ()
    return [entry for entry in entries if entry.name.partition(".orbax")[0].isdecimal()]


def _alone() -> ocp.options.MultiprocessingOptions:
    """Each host reads and writes by itself, and waits for no other."""
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})


def _handler() -> ocp.PyTreeCheckpointHandler:
    return ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone())


@contextlib.contextmanager
def _on_disk(folder: epath.Path) -> Iterator[pathlib.Path]:
    """The folder itself, or a temporary stand-in for one in a bucket."""
    if files.is_remote(folder):
        with tempfile.TemporaryDirectory(prefix="ruda-checkpoint-") as temporary:
            yield pathlib.Path(temporary)
    else:
        yield pathlib.Path(os.path.abspath(folder))


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def _digest(file: pathlib.Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
