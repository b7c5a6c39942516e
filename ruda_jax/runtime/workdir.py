"""A work folder belongs to one run, and to one live process at a time."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import filelock
from etils import epath
from flax import traverse_util
from ml_collections import ConfigDict

from ruda_jax.errors import UserError
from ruda_jax.io import files
from ruda_jax.io.lease import Lease, in_use
from ruda_jax.runtime import hosts

FORMAT_VERSION = 1
_RESULTS = ("model", "checkpoints", "metrics.jsonl")
# `model.json` marks a saved model, which would hide the `model` folder written inside it.
_OTHER_FILES = ("run.json", "config.json", "report.json", "report.png", "model.json")

Check = Callable[[], None]


@contextlib.contextmanager
def claim(workdir: epath.Path, run: dict[str, Any], config: ConfigDict) -> Iterator[Check]:
    """Holds the folder for `run`, which lists everything that decides the resulting weights.

    Yields a function that raises if the hold has been lost, which can happen only in a bucket.
    """
    run = json.loads(json.dumps(run))
    hosts.require_agreement(_flat(run))
    if not hosts.is_leader():
        yield lambda: None
        return
    with _hold(workdir) as check:
        stored = _stored_run(workdir)
        if stored and any((workdir / name).exists() for name in _RESULTS):
            _require_same_run(workdir, stored, run)
        else:
            files.write_json(workdir / "run.json", {"format_version": FORMAT_VERSION, **run})
            files.write_json(workdir / "config.json", config.to_dict())
        for leftover in workdir.glob("model/.partial-*"):  # Of a run killed at its very end.
            leftover.unlink()
        yield check


@contextlib.contextmanager
def _hold(workdir: epath.Path) -> Iterator[Check]:
    if files.is_remote(workdir):
        with Lease(workdir) as lease:
            yield lease.check
        return
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(workdir / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise in_use(workdir) from None
    with lock:
        yield lambda: None


def _stored_run(workdir: epath.Path) -> dict[str, Any] | None:
    """The folder's run, if it has one. Without one, it must hold nothing that a run would write."""
    stored = files.read_json(workdir / "run.json") if (workdir / "run.json").exists() else None
    if isinstance(stored, dict) and "action" in stored:
        return stored
    for name in (*_RESULTS, *_OTHER_FILES):
        if (workdir / name).exists():
            raise UserError(
                f"{workdir} already holds other results ({name}). Choose another --workdir."
            )
    return None


def _require_same_run(workdir: epath.Path, stored: dict[str, Any], run: dict[str, Any]) -> None:
    if stored.get("format_version", 1) > FORMAT_VERSION:
        raise UserError(f"{workdir} was written by a newer ruda_jax. Upgrade to resume it.")
    theirs = _flat(stored)
    for name, value in _flat(run).items():
        # A setting that the folder lacks came with a later release.
        if theirs.get(name, value) != value:
            raise UserError(
                f"{workdir} holds a different run: its {name} is {theirs[name]!r}, not {value!r}. "
                "Choose another --workdir."
            )


def _flat(run: dict[str, Any]) -> dict[str, Any]:
    return traverse_util.flatten_dict(run, sep=".")
