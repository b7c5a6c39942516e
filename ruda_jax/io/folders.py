"""A folder of results belongs to one piece of work, and to one live process at a time."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import filelock
from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.io import files
from ruda_jax.io.lease import InUse, Lease
from ruda_jax.settings import differences

Record = dict[str, Any]

_ELSEWHERE = "Choose another --workdir."


class Taken(UserError):
    """The folder holds the results of other work."""


@contextlib.contextmanager
def claim(
    file: epath.Path,
    record: Record,
    results: Sequence[str],
    *,
    reserved: Sequence[str] = (),
    reconcile: Callable[[Record, Record], Record] = lambda stored, _: stored,
    fix: str = _ELSEWHERE,
) -> Iterator[tuple[Record | None, Callable[[], None]]]:
    """Holds the folder of `file` for the work that `record` describes, new or resumed.

    Yields the stored record if the work is resumed, and a function that raises if the hold has
    been lost, which can happen only in a bucket.

    Args:
      file: where the record is kept.
      record: everything that decides the results, as JSON. A stored file that lacks its first
        key is somebody else's.
      results: patterns of what the work writes. Until there is any, other work may take over.
      reserved: patterns of what else it would overwrite.
      reconcile: takes the stored record and this one. Returns the first, with any changes made
        that still count as the same work.
      fix: the advice if the folder holds other work.
    """
    folder, record = file.parent, _as_json(record)

    with _hold(folder) as check:
        stored = files.read_json(file) if file.exists() else None
        ours = isinstance(stored, dict) and next(iter(record)) in stored
        if not ours:
            refuse_results(folder, [*results, *reserved, file.name], fix)
        if not (stored and _found(folder, results)):
            stored = None
            files.write_json(file, record)
        elif changed := differences(_as_json(reconcile(stored, record)), record):
            listed = "; ".join(f"its {n} is {a!r}, not {b!r}" for n, (a, b) in changed.items())
            raise Taken(f"{folder} holds a different run: {listed}. {fix}")
        yield stored, check


def refuse_results(folder: epath.Path, patterns: Sequence[str], fix: str = _ELSEWHERE) -> None:
    if names := _found(folder, patterns):
        raise Taken(f"{folder} already holds other results ({names[0]}). {fix}")


def _found(folder: epath.Path, patterns: Sequence[str]) -> list[str]:
    return [entry.name for pattern in patterns for entry in folder.glob(pattern)]


def _as_json(record: Record) -> Record:
    """As it would be read back, with lists for tuples."""
    return json.loads(json.dumps(record))


@contextlib.contextmanager
def _hold(folder: epath.Path) -> Iterator[Callable[[], None]]:
    if files.is_remote(folder):
        with Lease(folder) as lease:
            yield lease.check
        return
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InUse(folder) from None
    with lock:
        yield lambda: None
