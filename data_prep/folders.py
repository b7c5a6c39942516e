"""Finding a download when the user points a little too high or too low."""

import logging
import pathlib
import re
from collections.abc import Callable, Iterable

from ruda_jax.errors import UserError
from ruda_jax.io import files

_logger = logging.getLogger(__name__)
_LEVELS_DOWN = 2  # Unzipping often adds a folder of its own.


def locate(
    path: pathlib.Path, is_root: Callable[[pathlib.Path], bool], expected: str
) -> pathlib.Path:
    """The folder at, just below or just above `path` for which `is_root` holds.

    Args:
      expected: what such a folder holds, for the message when there is none.
    """
    if not path.exists():
        raise UserError(f"--input={path} does not exist. Give the folder that holds {expected}.")
    start = (path if path.is_dir() else path.parent).absolute()
    if is_root(start):
        return start
    found, level = [], [start]
    for _ in range(_LEVELS_DOWN):
        level = [child for folder in level for child in matching(folder, ".*") if child.is_dir()]
        if found := [folder for folder in level if is_root(folder)]:
            break
    # An empty folder is a mistake, not a part of whatever lies round it.
    if not found and any(start.iterdir()) and is_root(start.resolve().parent):
        found = [start.resolve().parent]
    if not found:
        raise UserError(f"found no dataset in {path}. --input needs a folder with {expected}.")
    if len(found) > 1:
        names = ", ".join(str(folder.relative_to(start)) for folder in found)
        raise UserError(f"{path} holds several datasets: {names}. Point --input at one.")
    _logger.info("Found the dataset in %s.", found[0])
    return found[0]


def matching(folder: pathlib.Path, pattern: str) -> list[pathlib.Path]:
    """The entries of `folder` whose names match in any letter case, hidden ones aside."""
    try:
        entries = list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return in_order(entry for entry in entries if re.fullmatch(pattern, entry.name, re.IGNORECASE))


def in_order(paths: Iterable[pathlib.Path]) -> list[pathlib.Path]:
    """Sorts p2 before p10, and drops hidden files and the copies that macOS adds to archives."""
    visible = (path for path in paths if not path.name.startswith((".", "__MACOSX")))
    return sorted(visible, key=files.natural_order)
