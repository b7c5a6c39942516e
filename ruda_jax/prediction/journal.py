"""A CSV file made piece by piece, so that the same command goes on after any kind of stop.

Until it is whole, the folder `NAME.unfinished` has the rows so far in `rows.csv`, and a line in
`done.jsonl` for each finished piece. Both only grow, so a kill can spoil only the piece in hand.
"""

import contextlib
import json
import os
import pathlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import platformdirs

from ruda_jax.data import layout
from ruda_jax.errors import Interrupted, UserError
from ruda_jax.io import files, folders, signals
from ruda_jax.prediction import table

_ROWS, _DONE = "rows.csv", "done.jsonl"
_BLOCK_BYTES = 1 << 20


class _Entry(NamedTuple):
    """A piece's input, and the bytes of `rows.csv` that came of it."""

    stamp: str
    start: int
    stop: int


class Journal:
    """The pieces of one output. `stamps` has each one's name, and a mark of its input.

    Attributes:
      scratch: an empty folder that is removed with the journal.
    """

    def __init__(self, folder: pathlib.Path, columns: Sequence[str], stamps: Mapping[str, str]):
        self._folder, self._columns, self._stamps = folder, columns, stamps
        self._entries: dict[str, _Entry] = {}
        self.scratch = folder / ".scratch"  # Hidden, since it may lie inside the input.

    def open(self) -> None:
        """Reads what is finished, and cuts off whatever a stop left after it."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()
        header = table.header(self._columns)
        with (self._folder / _ROWS).open("a+b") as rows, (self._folder / _DONE).open("a+b") as done:
            size, end, read = rows.tell(), 0, 0
            done.seek(0)
            with contextlib.suppress(ValueError, TypeError):
                for line in done:
                    name, *fields = json.loads(line)
                    if (entry := _Entry(*fields)).stop > size or not line.endswith(b"\n"):
                        break
                    self._entries[name], end, read = entry, entry.stop, read + len(line)
            done.truncate(read)
            rows.truncate(end)
            rows.write(b"" if end else header)

    def has(self, name: str) -> bool:
        """Whether this piece is finished, from its present input."""
        return name in self._entries and self._entries[name].stamp == self._stamps[name]

    def is_stale(self, name: str) -> bool:
        """Whether it was finished from an input that has since changed."""
        return name in self._entries and not self.has(name)

    @contextlib.contextmanager
    def piece(self, name: str) -> Iterator[table.Write]:
        """Yields a function that writes a row. The piece is finished if nothing is raised."""
        with (self._folder / _ROWS).open("ab") as rows:
            start = rows.tell()

            def write(row: table.Row) -> None:
                rows.write(table.encode([row], self._columns))

            yield write
            entry = _Entry(self._stamps[name], start, rows.tell())
        with (self._folder / _DONE).open("ab") as done:
            done.write(json.dumps([name, *entry]).encode() + b"\n")
        self._entries[name] = entry

    def copy_to(self, output: IO[bytes]) -> None:
        """The finished pieces, in the order of `stamps`, whichever run made them."""
        output.write(table.header(self._columns))
        with (self._folder / _ROWS).open("rb") as rows:
            for name in filter(self.has, self._stamps):
                _, start, stop = self._entries[name]
                rows.seek(start)
                for at in range(start, stop, _BLOCK_BYTES):
                    output.write(rows.read(min(_BLOCK_BYTES, stop - at)))


@contextlib.contextmanager
def resuming(
    output: str, columns: Sequence[str], request: dict[str, Any], stamps: Mapping[str, str]
) -> Iterator[Journal]:
    """Yields the journal of a new file, and writes that file if nothing is raised.

    Args:
      request: everything but the pieces' input that decides the rows, as JSON.
    """
    folder = pathlib.Path(f"{output}.unfinished")
    if files.is_remote(output):  # Nothing can be appended to in a bucket.
        cache = pathlib.Path(platformdirs.user_cache_dir("ruda_jax"))
        folder = cache / "unfinished" / layout.digest(output)
    files.refuse_existing(output)
    record = folder / "request.json"
    if not (folder / ".lock").exists() and not record.exists():
        files.refuse_existing(folder)
    journal = Journal(folder, columns, stamps)
    fix = "Choose another --output, or remove that folder to start again."
    kept = f"The rows so far are in {folder / _ROWS}, and a rerun skips what is finished."
    with contextlib.ExitStack() as stack:
        try:
            held = folders.claim(record, {"columns": columns, **request}, [_DONE], fix=fix)
            stack.enter_context(held)
        except folders.InUse:
            raise UserError(f"another run is writing {output}. Choose another --output.") from None
        try:
            with signals.interrupting(*signals.SIGNALS):
                journal.open()
                yield journal
                with files.atomic(output, replace=False) as whole, whole.open("wb") as file:
                    journal.copy_to(file)
        except (Interrupted, UserError, OSError) as error:
            if _size(folder / _ROWS) <= len(table.header(columns)):
                stack.close()
                shutil.rmtree(folder, ignore_errors=True)
                raise
            if isinstance(error, Interrupted):
                raise Interrupted(error.received, kept) from None
            raise UserError(f"{str(error).rstrip('.')}. {kept}") from None
    shutil.rmtree(folder)


def _size(path: pathlib.Path) -> int:
    return os.path.getsize(path) if path.exists() else 0
