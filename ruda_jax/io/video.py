"""The one reader and writer of video, and the webcam."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import pathlib
import re
import time
from collections.abc import Callable, Iterable, Iterator

import cv2
import numpy as np

from ruda_jax.errors import Unreadable, UserError
from ruda_jax.io.frames import Frame, MediaFile

_logger = logging.getLogger(__name__)

SUFFIX = re.compile(r"\.(3gp|avi|flv|gif|m4v|mkv|mov|mp4|mpe?g|mts|webm|wmv)$", re.IGNORECASE)
_CODECS = {".mp4": "mp4v", ".mkv": "mp4v", ".mov": "mp4v", ".avi": "MJPG"}
WRITABLE = tuple(_CODECS)
_USUAL_RATE = 30.0
_SEEK_BEYOND = 300  # Frames. A seek decodes from the last key frame, so short ones save nothing.


class Video(MediaFile):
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


@contextlib.contextmanager
def writing(path: pathlib.Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that adds an RGB picture to a video. `path` ends in one of `WRITABLE`."""
    writer, codec = cv2.VideoWriter(), cv2.VideoWriter.fourcc(*_CODECS[path.suffix.lower()])
    rate, absolute = round(rate, 2), str(path.absolute())
    if re.search("[\\udc80-\\udcff]", absolute):  # OpenCV crashes on bytes that are not UTF-8.
        raise UserError(f"no video can be written at {absolute!r}. Rename that folder.")

    def write(image: np.ndarray) -> None:
        size = image.shape[1], image.shape[0]
        if not (writer.isOpened() or writer.open(absolute, cv2.CAP_FFMPEG, codec, rate, size)):
            raise UserError(f"no video can be written in {path.parent}. Try .avi.")
        writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))

    try:
        yield write
    finally:
        writer.release()


def _rate(capture: cv2.VideoCapture) -> float:
    stated = capture.get(cv2.CAP_PROP_FPS)
    return stated if 0 < stated < math.inf else _USUAL_RATE
