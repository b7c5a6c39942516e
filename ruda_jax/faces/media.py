"""Photos, videos and webcams as streams of upright RGB frames."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import os
import pathlib
import re
import signal
import threading
import time
import warnings
import zlib
from collections.abc import Iterable, Iterator
from typing import TypeVar

import cv2
import numpy as np
import PIL.Image

from ruda_jax.data.source import Unreadable
from ruda_jax.errors import UserError
from ruda_jax.io import files

_logger = logging.getLogger(__name__)

_PHOTO = re.compile(r"\.(avif|bmp|jfif|jpe?g|p[gnp]m|png|tiff?|webp)$", re.IGNORECASE)
_VIDEO = re.compile(r"\.(3gp|avi|flv|gif|m4v|mkv|mov|mp4|mpe?g|mts|webm|wmv)$", re.IGNORECASE)
_Item = TypeVar("_Item")
_USUAL_RATE = 30.0
_SEEK_BEYOND = 300  # Frames. A seek decodes from the last key frame, so short ones save nothing.


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """One picture.

    Attributes:
      image: uint8 RGB `[H, W, 3]`.
      source: the name of its recording.
      index: counted from 0 in that recording.
      time: seconds from its start; None for a photo.
    """

    image: np.ndarray
    source: str = ""
    index: int = 0
    time: float | None = None


@dataclasses.dataclass(frozen=True)
class _File:
    path: pathlib.Path
    name: str

    @property
    def fingerprint(self) -> str:
        """Changes with the content, at the cost of reading only the start."""
        with self.path.open("rb") as file:
            return f"{self.path.stat().st_size}-{zlib.crc32(file.read(1 << 14))}"


class Photo(_File):
    length = 1

    def frames(self, indices: Iterable[int] | None = None, seek: bool = False) -> Iterator[Frame]:
        if indices is None or 0 in indices:
            yield Frame(_read_photo(self.path), self.name)


class Video(_File):
    @functools.cached_property
    def length(self) -> int:
        """About how many frames it has; 0 if it cannot be opened."""
        with contextlib.suppress(Unreadable), self._open() as capture:
            stated = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
            return stated if stated > 0 else sum(iter(capture.grab, False))
        return 0

    @functools.cached_property
    def rate(self) -> float:
        """Frames per second."""
        with self._open() as capture:
            return _rate(capture)

    def frames(self, indices: Iterable[int] | None = None, seek: bool = False) -> Iterator[Frame]:
        """Every frame, or those at increasing `indices`.

        Args:
          seek: jump over long gaps. It is quicker, but may land a few frames off.
        """
        with self._open() as capture:
            position, seconds = 0, 0.0
            for index in itertools.count() if indices is None else indices:
                if seek and index - position > _SEEK_BEYOND:
                    position = index if capture.set(cv2.CAP_PROP_POS_FRAMES, index) else position
                while position <= index and capture.grab():
                    position += 1
                    seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                decoded, image = capture.retrieve() if position > index else (False, None)
                if not decoded or image is None:
                    self._check_end(capture, position, seconds)
                    return
                seconds = seconds or index / _rate(capture)  # Bare streams have no clock.
                yield Frame(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), self.name, index, seconds)

    @contextlib.contextmanager
    def _open(self) -> Iterator[cv2.VideoCapture]:
        # Given a name, FFmpeg would read meaning into it; given a stream, it reads only that.
        with self.path.open("rb") as file:
            capture = cv2.VideoCapture(file, cv2.CAP_FFMPEG, [])  # type: ignore[call-overload]
            try:
                if not capture.isOpened():
                    raise Unreadable(f"{self.path} is cut short, or is not a photo or a video")
                capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
                yield capture
            finally:
                capture.release()

    def _check_end(self, capture: cv2.VideoCapture, count: int, seconds: float) -> None:
        if not count:
            raise Unreadable(f"{self.path} has no frame that can be decoded")
        # Containers often estimate the count from the duration, so both must fall short.
        stated, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), _rate(capture)
        if max(count, seconds * rate) < 0.98 * stated - 3:
            _logger.warning(
                f"{self.path} seems cut short: it should last {stated / rate:.1f} s, and the last "
                f"frame read is at {seconds:.1f} s. Using the part that is there."
            )


@dataclasses.dataclass(frozen=True)
class Webcam:
    """Records for `seconds`, or without end."""

    index: int
    seconds: float | None = None
    rate = _USUAL_RATE

    @property
    def name(self) -> str:
        return f"webcam{self.index}"

    @property
    def length(self) -> int:
        return math.ceil((self.seconds or 0) * self.rate)

    def frames(self, indices: Iterable[int] | None = None, seek: bool = False) -> Iterator[Frame]:
        """Every frame, or those at the times that `indices` would have at the usual rate."""
        due = iter(itertools.repeat(0) if indices is None else indices)
        index = next(due, math.inf)
        for frame in self._record():
            if (frame.time or 0) * self.rate >= index:
                yield frame
                index = next(due, math.inf)

    def _record(self) -> Iterator[Frame]:
        capture = cv2.VideoCapture(self.index)
        try:
            capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # A slow reader gets fresh frames.
            recorded, image = capture.read()
            if not recorded:
                raise UserError(
                    f"webcam {self.index} gives no picture. Check its number, that this program "
                    "may use it, and that no other is using it."
                )
            _logger.info("Recording from webcam %d.", self.index)
            start = time.monotonic()
            for index in itertools.count():
                if (now := time.monotonic() - start) > (self.seconds or math.inf):
                    return
                yield Frame(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), self.name, index, now)
                recorded, image = capture.read()
                if not recorded:
                    _logger.warning("Webcam %d stopped after %.1f s.", self.index, now)
                    return
        finally:
            capture.release()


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
    below = (file.relative_to(path) for file in path.rglob("*") if file.is_file())
    names = [name for name in below if not any(part.startswith(".") for part in name.parts)]
    names.sort(key=files.natural_order)
    usable = [name for name in names if _PHOTO.match(name.suffix) or _VIDEO.match(name.suffix)]
    if not usable:
        raise UserError(f"{path} holds no photos or videos, such as .jpg, .png or .mp4 files.")
    if others := sorted({name.suffix or name.name for name in set(names) - set(usable)}):
        _logger.info("Ignoring the other files in %s: %s.", path, ", ".join(others[:10]))
    return [_recording(path / name, name.as_posix()) for name in usable]


def until_interrupted(frames: Iterable[_Item]) -> Iterator[_Item]:
    """Ends at Ctrl-C between two frames, so that the files are finished. A second one aborts."""
    pressed = threading.Event()

    def on_press(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, usual)

    usual = signal.signal(signal.SIGINT, on_press)
    try:
        yield from itertools.takewhile(lambda _: not pressed.is_set(), frames)
    finally:
        signal.signal(signal.SIGINT, usual)


def _recording(path: pathlib.Path, name: str) -> Recording:
    if path.suffix.lower() in (".heic", ".heif"):  # FFmpeg would show one tile of it.
        raise UserError(f"{path} is in HEIF, which cannot be read. Export it as JPEG.")
    return (Photo if _PHOTO.match(path.suffix) else Video)(path, name)


def _rate(capture: cv2.VideoCapture) -> float:
    stated = capture.get(cv2.CAP_PROP_FPS)
    return stated if 0 < stated < math.inf else _USUAL_RATE


def _read_photo(path: pathlib.Path) -> np.ndarray:
    """Upright by its EXIF tag, without alpha, and in 8 bits."""
    try:
        with warnings.catch_warnings(action="ignore"):
            PIL.Image.open(path).close()  # Reads the header alone, and refuses absurd sizes.
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
        image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    except PIL.Image.DecompressionBombError:
        raise Unreadable(f"{path} has more than 178 megapixels") from None
    except (PIL.UnidentifiedImageError, cv2.error):
        image = None
    except OSError as error:
        raise Unreadable(f"{path} cannot be read ({error.strerror or error})") from None
    if image is None:
        raise Unreadable(f"{path} is cut short or is not an image")
    if image.dtype != np.uint8:
        # Infrared and industrial cameras put 10, 12 or 14 bits into 16-bit files.
        whites, brightest = [1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16))], image.max()
        white = next((white for white in whites if white >= brightest), brightest)
        image = cv2.convertScaleAbs(image, alpha=255 / float(white))
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, image)
