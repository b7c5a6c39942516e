"""One recording, from the page's messages to a participant's folder.

The page stamps frames and dots with one clock. Here its first frame becomes time 0 of both.
"""

import contextlib
import dataclasses
import fractions
import itertools
import logging
import math
import pathlib
import re
import shutil
import struct
import uuid
from typing import Any

import av

from ruda_jax.errors import UserError
from ruda_jax.io import files

_logger = logging.getLogger(__name__)

VIDEO, POINTS, SCREEN = "calibration.webm", "points.csv", "screen.json"
ROLES = ("calibration", "moving", "validation")
_FRAME_HEADER = struct.Struct("<Id")  # The length of a VP8 frame, and its time in seconds.
_MOST_ROWS, _MOST_BYTES = 1_000_000, 2 << 30
_MOST_PIXELS, _MOST_SECONDS = 1 << 14, 1e8
_SIZE = re.compile(r"(\d+(?:\.\d+)?)(?:x(\d+(?:\.\d+)?))?(mm|cm|in)")
_UNITS_MM = {"mm": 1, "cm": 10, "in": 25.4}
_SMALLEST_MM, _LARGEST_MM = 75, 7620  # Along the diagonal.


class BadMessage(ValueError):
    """What the page would never send."""


@dataclasses.dataclass(frozen=True)
class ScreenSize:
    """A diagonal, or a width and a height, in mm."""

    lengths: tuple[float, ...]

    @classmethod
    def parse(cls, text: str) -> "ScreenSize":
        if match := _SIZE.fullmatch(text.lower().replace(" ", "")):
            lengths = [float(n) * _UNITS_MM[match[3]] for n in match.group(1, 2) if n]
            if min(lengths) > 0 and _SMALLEST_MM <= math.hypot(*lengths) <= _LARGEST_MM:
                return cls(tuple(lengths))
        raise UserError(
            f"--screen_size={text} is not the size of a screen. Give the diagonal, as in 15.6in, "
            "or the width and the height, as in 344x194mm or 34.4x19.4cm."
        )

    def sides(self, width_px: int, height_px: int) -> list[float]:
        if len(self.lengths) == 1:
            pitch = self.lengths[0] / math.hypot(width_px, height_px)
            return [round(pitch * width_px, 1), round(pitch * height_px, 1)]
        width, height = self.lengths
        if not math.isclose(width / height, width_px / height_px, rel_tol=0.06):
            _logger.warning(
                "--screen_size has another shape than the screen's %dx%d pixels. "
                "Check it, and correct %s afterwards.",
                *(width_px, height_px, SCREEN),
            )
        return [round(width, 1), round(height, 1)]


def refuse_recorded(folder: pathlib.Path) -> None:
    """Raises `UserError` if the folder has a calibration. Other videos may be there."""
    for path in [*folder.glob("calibration.*"), folder / POINTS, folder / SCREEN]:
        if path.exists():
            raise UserError(f"{path} already exists. Choose another folder for --output.")


class Take:
    """Fills a hidden folder inside `folder`, until `save` moves the files out of it.

    Args:
      message: the page's account of the screen and the camera.
      size: if it is not given, the message may hold the diagonal that was typed into the page.
    """

    def __init__(self, folder: pathlib.Path, message: Any, size: ScreenSize | None) -> None:
        if not isinstance(message, dict):
            raise BadMessage
        width, height, *frame = map(round, _numbers(message.get("pixels"), 4, 1, _MOST_PIXELS))
        (ratio,) = _numbers([message.get("ratio")], 1, 0.01, 100)
        self._screen = {"width_px": width, "height_px": height, "device_pixel_ratio": ratio}
        if not size and (inches := message.get("inches")) is not None:
            size = ScreenSize((_UNITS_MM["in"] * _numbers([inches], 1, 3, 300)[0],))
        if size:
            self._screen["width_mm"], self._screen["height_mm"] = size.sides(width, height)

        self.folder, self._partial = folder, folder / f".partial-{uuid.uuid4().hex[:8]}"
        self._partial.mkdir()
        self._output = av.open(str((self._partial / VIDEO).absolute()), "w", "webm")
        self._stream = self._output.add_mux_stream("vp8", width=frame[0], height=frame[1])
        self._rows: list[tuple[float, float, float, float, str]] = []
        self._stamps: list[int] = []  # Milliseconds, as WebM counts.
        self._zero, self._bytes = 0.0, 0

    @property
    def rate(self) -> float:
        """Frames a second, leaving out pauses."""
        steps = [b - a for a, b in itertools.pairwise(self._stamps) if b - a < 1000]
        return 1000 * len(steps) / max(sum(steps), 1)

    def add_frames(self, data: bytes) -> None:
        self._bytes, place = self._bytes + len(data), 0
        while place < len(data):
            if (start := place + _FRAME_HEADER.size) > len(data) or self._bytes > _MOST_BYTES:
                raise BadMessage
            length, time = _FRAME_HEADER.unpack_from(data, place)
            if not length or (place := start + length) > len(data):
                raise BadMessage
            self._add_frame(data[start:place], *_numbers([time], 1, 0, _MOST_SECONDS))

    def _add_frame(self, data: bytes, time: float) -> None:
        if not self._stamps:
            self._zero = time
        # No frame may be left out, since the next one builds on it.
        stamp = max(round(1000 * (time - self._zero)), self._stamps[-1] + 1 if self._stamps else 0)
        packet: av.Packet = av.Packet(data)
        packet.stream, packet.time_base = self._stream, fractions.Fraction(1, 1000)
        packet.pts = packet.dts = stamp
        packet.is_keyframe = not data[0] & 1
        self._output.mux(packet)
        self._stamps.append(stamp)

    def add_points(self, rows: Any) -> None:
        """Takes `[start, end, x, y, role]`, with places as shares of the screen."""
        if not isinstance(rows, list) or len(self._rows) + len(rows) > _MOST_ROWS:
            raise BadMessage
        for row in rows:
            if not (isinstance(row, list) and len(row) == 5 and row[4] in ROLES):
                raise BadMessage
            (start, end), (x, y) = (
                _numbers(row[:2], 2, 0, _MOST_SECONDS),
                _numbers(row[2:4], 2, 0, 1),
            )
            x, y = x * self._screen["width_px"], y * self._screen["height_px"]
            self._rows.append((start, end, x, y, row[4]))

    def save(self) -> list[str]:
        """Writes the dots that were filmed, and gives their roles. Without any, nothing is kept."""
        with contextlib.suppress(av.FFmpegError):  # Without its index, the video still plays.
            self._output.close()
        last = self._stamps[-1] / 1000 if self._stamps else -1
        rows = [
            (start - self._zero, end - self._zero, x, y, role)
            for start, end, x, y, role in self._rows
            if 0 <= start - self._zero <= last
        ]
        if rows:
            lines = ["{:.4f},{:.4f},{:.1f},{:.1f},{}\n".format(*row) for row in rows]
            try:
                (self._partial / POINTS).write_text("start,end,x,y,role\n" + "".join(lines))
                files.write_json(self._partial / SCREEN, self._screen)
            except OSError:
                shutil.rmtree(self._partial)  # Nobody would look for a video of a face there.
                raise
            try:
                refuse_recorded(self.folder)
            except UserError:
                raise UserError(
                    f"another recording has been saved in {self.folder} in the meantime. "
                    f"This one is in {self._partial}: move that folder elsewhere."
                ) from None
            for name in VIDEO, SCREEN, POINTS:
                (self._partial / name).rename(self.folder / name)
        (self._partial / VIDEO).unlink(missing_ok=True)
        self._partial.rmdir()
        return [row[-1] for row in rows]


def _numbers(values: Any, count: int, least: float, most: float) -> list[float]:
    if not (isinstance(values, list) and len(values) == count):
        raise BadMessage
    if not all(isinstance(value, int | float) and least <= value <= most for value in values):
        raise BadMessage
    return values
