"""A work folder belongs to one run, and to one live process at a time."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import filelock
import jax
from etils import epath
from flax import traverse_util
from ml_collections import ConfigDict

from ruda_jax import files
from ruda_jax.errors import UserError

_RESULTS = ("model", "checkpoints", "metrics.jsonl")


@contextlib.contextmanager
def claim(workdir: epath.Path, run: dict[str, Any], config: ConfigDict) -> Iterator[None]:
    """Holds the folder for `run`, which lists everything that decides the resulting weights."""
    run = json.loads(json.dumps(run))
    workdir.mkdir(parents=True, exist_ok=True)
    if jax.process_index() > 0:
        yield
        return
    with _lock(workdir):
        if any((workdir / name).exists() for name in _RESULTS):
            _require_same_run(workdir, run)
        else:
            files.write_json(workdir / "run.json", run)
            files.write_json(workdir / "config.json", config.to_dict())
        yield


def _lock(workdir: epath.Path) -> contextlib.AbstractContextManager:
    try:
        return filelock.FileLock(workdir / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"another run is using {workdir} right now. Stop it, or choose another --workdir."
        ) from None


def _require_same_run(workdir: epath.Path, run: dict[str, Any]) -> None:
    if not (workdir / "run.json").exists():
        raise UserError(f"{workdir} already holds other results. Choose another --workdir.")
    theirs = traverse_util.flatten_dict(files.read_json(workdir / "run.json"), sep=".")
    for name, value in traverse_util.flatten_dict(run, sep=".").items():
        if theirs.get(name, value) != value:
            raise UserError(
                f"{workdir} holds a different run: its {name} is {theirs[name]!r}, not {value!r}. "
                "Choose another --workdir."
            )
