"""Writing files so that nothing is lost: write, then rename, and never overwrite a result."""

import collections
import contextlib
import json
import logging
import os
import pathlib
import re
import uuid
from collections.abc import Iterator
from typing import Any

from etils import epath

from ruda_jax.errors import UserError

_logger = logging.getLogger(__name__)
# What file browsers and killed runs leave in a folder.
_LITTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.partial-.*")


def is_remote(path: epath.PathLike) -> bool:
    return "://" in str(path)


def natural_order(path: epath.PathLike) -> str:
    """A sort key that puts p2 before p10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def size(path: epath.Path) -> int:
    """In bytes. epath's own `stat` fails on a local file whose owner has no name."""
    return path.stat().length if is_remote(path) else os.path.getsize(path)


def walk(root: pathlib.Path) -> list[pathlib.Path]:
    """The user's files in and below a folder, in natural order, without hidden ones.

    Links are followed, and each folder is read once: by its own name if it has one below `root`.
    A broken link is listed, so that its reader reports it.
    """
    found: list[pathlib.Path] = []
    seen, waiting = set(root.resolve().parents), collections.deque([root])
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen:
            _logger.info("Not following %s, which leads back to %s.", folder, real)
            continue
        seen.add(real)
        try:
            names = set(os.listdir(folder))
        except PermissionError:
            _logger.warning("Leaving out %s, which you may not read.", folder)
            continue
        if names & {"run.json", "report.json"}:
            names.discard("report.png")  # A work folder's chart is not one of the photos.
        for name in sorted(names):
            if name.startswith((".", "__MACOSX")):
                continue
            if not (entry := folder / name).is_dir():
                found.append(entry)
            else:
                (waiting.append if entry.is_symlink() else waiting.appendleft)(entry)
    return sorted(found, key=lambda file: (natural_order(file.as_posix()), file))


def refuse_existing(path: epath.PathLike) -> None:
    """Raises `UserError` if `path` is a file, or a folder with anything of worth in it."""
    path = epath.Path(path)
    if path.exists() and not (path.is_dir() and _is_empty(path)):
        raise UserError(f"{path} already exists. Choose another name.")


def _is_empty(folder: epath.Path) -> bool:
    # A bucket lists the marker of an empty folder as an entry of that folder.
    return all(
        entry == folder or _LITTER.fullmatch(entry.name) or not entry.exists()
        for entry in folder.iterdir()
    )


def require_new_file(name: str, example: str) -> None:
    """Checks an `--output` as it was typed, since a path object forgets a final slash."""
    if not name or name.endswith(("/", os.sep)) or epath.Path(name).is_dir():
        raise UserError(f"--output={name} is a folder. Name a file, as in {example}.")
    refuse_existing(name)


@contextlib.contextmanager
def atomic(path: epath.PathLike, *, replace: bool = True) -> Iterator[epath.Path]:
    """Yields a temporary name with the same suffix, and renames that file to `path` on success.

    Args:
      replace: if false, refuses a `path` that another run has written in the meantime.
    """
    path = epath.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary
        if not replace:
            refuse_existing(path)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: epath.PathLike, value: Any, *, replace: bool = True) -> None:
    with atomic(path, replace=replace) as temporary:
        temporary.write_text(json.dumps(value, indent=2) + "\n")


def read_json(path: epath.PathLike) -> Any:
    try:
        return json.loads(epath.Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise _damaged(path, error) from None


def require_form(value: Any, form: Any, path: epath.PathLike, name: str = "") -> None:
    """Raises `UserError` unless a value that was read from the JSON file `path` has this form.

    Args:
      form: a type; `[form]` for a list; `{str: form}` for any keys; or the form of each key needed.
    """
    kind: Any = type(form) if isinstance(form, dict | list) else form
    if not isinstance(value, kind):
        raise _damaged(path, f"{name or 'its content'} is missing or of the wrong kind")
    if isinstance(form, list):
        for item in value:
            require_form(item, form[0], path, name)
    elif isinstance(form, dict):
        for key, inner in (dict.fromkeys(value, form[str]) if str in form else form).items():
            require_form(value.get(key), inner, path, f"{name}.{key}".lstrip("."))


def _damaged(path: epath.PathLike, cause: object) -> UserError:
    return UserError(f"{path} is damaged ({cause}). Restore it from a copy.")


def copy(source: epath.PathLike, destination: epath.PathLike) -> None:
    """Copies a file between any two of disk and bucket."""
    with atomic(destination) as temporary:
        temporary.write_bytes(epath.Path(source).read_bytes())
