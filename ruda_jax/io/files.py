"""Writing files so that nothing is lost: write, then rename, and never overwrite a result."""

import contextlib
import json
import re
import uuid
from collections.abc import Iterator
from typing import Any

from etils import epath

from ruda_jax.errors import UserError


def is_remote(path: epath.PathLike) -> bool:
    return "://" in str(path)


def natural_order(path: epath.PathLike) -> str:
    """A sort key that puts p2 before p10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def refuse_existing(path: epath.PathLike) -> None:
    """Raises `UserError` if `path` is a file, or a folder with anything in it."""
    path = epath.Path(path)
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} already exists. Remove it or choose another name.")


@contextlib.contextmanager
def atomic(path: epath.PathLike) -> Iterator[epath.Path]:
    """Yields a temporary name with the same suffix, and renames that file to `path` on success."""
    path = epath.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: epath.PathLike, value: Any) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(value, indent=2) + "\n")


def read_json(path: epath.PathLike) -> Any:
    try:
        return json.loads(epath.Path(path).read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def copy(source: epath.PathLike, destination: epath.PathLike) -> None:
    """Copies a file between any two of disk and bucket."""
    with atomic(destination) as temporary:
        temporary.write_bytes(epath.Path(source).read_bytes())
