"""A user's photos, videos and webcams, each as a stream of upright RGB frames."""

import itertools
import logging
import os
import pathlib
import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

from ruda_jax.errors import UserError
from ruda_jax.io import files, photos, video
from ruda_jax.io.frames import Frame as Frame
from ruda_jax.io.photos import Photo
from ruda_jax.io.signals import Deferral
from ruda_jax.io.video import Video, Webcam

_logger = logging.getLogger(__name__)
_Item = TypeVar("_Item")

Recording = Photo | Video | Webcam
Media = str | int | os.PathLike[str]


def find_media(
    media: Media, seconds: float | None = None, usual_seconds: float | None = None
) -> list[Recording]:
    """The recordings in a file, in a folder and all below it, or at a webcam's number.

    Args:
      seconds: how long a webcam records. It is refused for files.
      usual_seconds: how long it records otherwise; by default, without end.
    """
    if files.is_remote(str(media)):
        raise UserError(f"photos and videos must be local. Download or mount {media}.")
    path = pathlib.Path(str(media)).expanduser()
    if isinstance(media, int) or (re.fullmatch(r"\d\d?", str(media)) and not path.exists()):
        return [Webcam(int(str(media)), seconds or usual_seconds)]
    if seconds:
        raise UserError(f"--seconds is for a webcam, and {media} is not one. Leave it out.")
    if path.is_file():
        return _recordings({path.name: path})
    if media == "" or not path.is_dir():
        raise UserError(f"'{media}' does not exist as a file or folder. Check the path.")
    names = [file.relative_to(path) for file in files.walk(path)]
    usable = [n for n in names if photos.SUFFIX.match(n.suffix) or video.SUFFIX.match(n.suffix)]
    if not usable:
        raise UserError(f"{path} holds no photos or videos, such as .jpg, .png or .mp4 files.")
    if others := sorted({name.suffix or name.name for name in set(names) - set(usable)}):
        _logger.info("Ignoring the other files in %s: %s.", path, ", ".join(others[:10]))
    return _recordings({name.as_posix(): path / name for name in usable})


def until_interrupted(frames: Iterable[_Item]) -> Iterator[_Item]:
    """Ends at Ctrl-C or SIGTERM between two frames, so that the files are finished."""
    with Deferral() as signals:
        yield from itertools.takewhile(lambda _: not signals.received, frames)


def _recordings(paths: dict[str, pathlib.Path]) -> list[Recording]:
    depth = photos.Depth(paths.values())
    return [
        Photo(path, name, depth) if photos.SUFFIX.match(path.suffix) else Video(path, name)
        for name, path in paths.items()
    ]
