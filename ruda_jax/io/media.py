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
from ruda_jax.io.frames import Frame, MediaFile
from ruda_jax.io.signals import Deferral
from ruda_jax.io.video import Video, Webcam

_logger = logging.getLogger(__name__)
_Item = TypeVar("_Item")


class Photo(MediaFile):
    length = 1

    def frames(self, indices: Iterable[int] | None = None, seek: bool = False) -> Iterator[Frame]:
        if indices is None or 0 in indices:
            yield Frame(photos.read_photo(self.path), self.name)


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
        return [_recording(path, path.name)]
    if media == "" or not path.is_dir():
        raise UserError(f"'{media}' does not exist as a file or folder. Check the path.")
    names = [file.relative_to(path) for file in files.walk(path)]
    usable = [n for n in names if photos.SUFFIX.match(n.suffix) or video.SUFFIX.match(n.suffix)]
    if not usable:
        raise UserError(f"{path} holds no photos or videos, such as .jpg, .png or .mp4 files.")
    if others := sorted({name.suffix or name.name for name in set(names) - set(usable)}):
        _logger.info("Ignoring the other files in %s: %s.", path, ", ".join(others[:10]))
    return [_recording(path / name, name.as_posix()) for name in usable]


def until_interrupted(frames: Iterable[_Item]) -> Iterator[_Item]:
    """Ends at Ctrl-C or SIGTERM between two frames, so that the files are finished."""
    with Deferral() as signals:
        yield from itertools.takewhile(lambda _: not signals.received, frames)


def _recording(path: pathlib.Path, name: str) -> Recording:
    if path.suffix.lower() in (".heic", ".heif"):  # FFmpeg would show one tile of it.
        raise UserError(f"{path} is in HEIF, which cannot be read. Export it as JPEG.")
    return (Photo if photos.SUFFIX.match(path.suffix) else Video)(path, name)
