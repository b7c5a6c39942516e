"""The one reader of video, and the webcam."""

import array
import bisect
import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import re
import time
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from ruda_jax.errors import Unreadable, UserError
from ruda_jax.io import decoding
from ruda_jax.io.display import Display
from ruda_jax.io.frames import Frame, MediaFile

_logger = logging.getLogger(__name__)

SUFFIX = re.compile(
    r"\.(3g[2p]|asf|avi|dv|flv|gif|h26[45]|m2ts|m4v|mjpe?g|mkv|mov|mp4|mpe?g|m?ts|mxf|ogv|vob|webm"
    r"|wmv|y4m)$",
    re.IGNORECASE,
)
_SEEK_BEYOND = 30  # Frames.


@dataclasses.dataclass(frozen=True)
class _Contents:
    """The frames' timestamps in order, and the indices of those that can be sought."""

    stamps: np.ndarray
    keys: list[int]


@dataclasses.dataclass(frozen=True)
class Video(MediaFile):
    """Its frames are what a player shows. Damaged ones are passed over, with a warning.

    Attributes:
      strict: raises `Unreadable` after damage instead, for labels that go by frame number.
    """

    strict: bool = False

    @functools.cached_property
    def length(self) -> int:
        """About how many frames it has; 0 if it cannot be opened."""
        with contextlib.suppress(Unreadable), decoding.opening(self.path) as decoder:
            stated = decoder.stream.frames
            indexed = stated and stated == len(decoder.stream.index_entries)
            return stated if indexed else len(self._contents.stamps)
        return 0

    def frames(self, indices: Iterable[int] | None = None, seek: bool = False) -> Iterator[Frame]:
        """Every frame, or those at increasing `indices`.

        Args:
          seek: jump over long gaps. Frames that cannot be decoded then count in the indices.
        """
        with decoding.opening(self.path) as decoder:
            display, position = Display(decoder.stream), -1
            pictures = display.pictures(decoder.pictures())
            try:
                for index in itertools.count() if indices is None else indices:
                    may_seek, sought = seek and index - position > _SEEK_BEYOND, False
                    while position < index:
                        if (picture := next(pictures, None)) is None:
                            return
                        position += 1
                        if sought and picture.stamp is not None:
                            position = int(self._contents.stamps.searchsorted(picture.stamp))
                        # Only now, since the very first picture sets the size of all.
                        if may_seek and (key := self._key_before(index)) > position + _SEEK_BEYOND:
                            decoder.seek(int(self._contents.stamps[key]))
                            pictures, sought = display.pictures(decoder.pictures()), True
                        may_seek = False
                        if position >= index:
                            self._refuse_damage(decoder.damage)
                            yield Frame(display.rgb(picture), self.name, position, picture.time)
            finally:
                decoder.report()

    @functools.cached_property
    def _contents(self) -> _Contents:
        """Found without decoding. Headers are no guide: browsers state 1,000 frames a second."""
        stamps, keys = array.array("q"), array.array("q")
        with decoding.opening(self.path) as decoder:
            seekable = not decoder.may_restart
            for packet in decoder.packets():
                if packet.stream_index == decoder.stream.index and not packet.is_discard:
                    seekable &= packet.pts is not None
                    stamps.append(packet.pts or 0)
                    keys.extend(stamps[-1:] if packet.is_keyframe else ())
        ordered = np.sort(stamps)
        return _Contents(ordered, ordered.searchsorted(np.sort(keys)).tolist() if seekable else [])

    def _key_before(self, index: int) -> int:
        keys = self._contents.keys
        return keys[place - 1] if (place := bisect.bisect_right(keys, index)) else 0

    def _refuse_damage(self, damage: decoding.Damage) -> None:
        if self.strict and (damage.stretches or damage.unplaced):
            start = damage.stretches[0][0] if damage.stretches else 0
            raise Unreadable(f"{self.path} is damaged after {start:.2f} s")


@dataclasses.dataclass(frozen=True)
class Webcam:
    """Records for `seconds`, or without end."""

    index: int
    seconds: float | None = None
    rate = decoding.USUAL_RATE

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
