"""A local copy of a remote split, so that shuffled reading costs no request per record."""

import concurrent.futures
import functools
import logging
import pathlib
import shutil
from collections.abc import Sequence

import filelock
import platformdirs
import tqdm
from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.io import files

_logger = logging.getLogger(__name__)
_DOWNLOADS_AT_ONCE = 8


def stage(remote: epath.Path, names: Sequence[str], key: str) -> pathlib.Path:
    """Copies files of `remote` into the user's cache, once. `key` identifies their content."""
    folder = pathlib.Path(platformdirs.user_cache_dir("ruda_jax")) / "datasets" / key
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # These are people's faces.
    with filelock.FileLock(folder / "lock"):
        missing = [remote / name for name in names if not (folder / name).exists()]
        if not missing:
            return folder
        for leftover in folder.glob(".partial-*"):
            leftover.unlink()
        with concurrent.futures.ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            needed, free = sum(pool.map(_size, missing)), shutil.disk_usage(folder).free
            if needed > free:
                raise UserError(
                    f"a local copy of {remote} needs {needed / 1e9:.2f} GB, and {folder} has "
                    f"{free / 1e9:.2f} GB free. Make room, or set XDG_CACHE_HOME to a larger disk."
                )
            _logger.info("Copying %s (%.2f GB) to %s.", remote, needed / 1e9, folder)
            copies = pool.map(functools.partial(_copy, folder), missing)
            list(tqdm.tqdm(copies, "copy", len(missing), unit=" files", delay=1))
    return folder


def _size(file: epath.Path) -> int:
    if not file.exists():
        raise UserError(f"{file} is missing. Restore it, or prepare the dataset again.")
    return files.size(file)


def _copy(folder: pathlib.Path, file: epath.Path) -> None:
    with (
        files.atomic(folder / file.name) as temporary,
        file.open("rb") as source,
        temporary.open("wb") as copy,
    ):
        shutil.copyfileobj(source, copy, 1 << 22)
