"""The table of what a person looked at, and when: single frames, intervals and moving dots."""

import collections
import dataclasses
import itertools
import pathlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ruda_jax.errors import UserError
from ruda_jax.io.media import Frame, Photo, Recording
from ruda_jax.io.tables import Row, Table, as_text

_MOST_ROWS, _LARGEST_PIXEL = 200_000, 100_000
_SETTLING_S = 0.6  # For the eye to reach a new dot, and the camera to show it.
_LONGEST_STEP_S = 0.5  # Between two rows of one moving dot.
_ROUNDING_S = 1e-3
_POINT = {
    f"screen_{axis}_px": rf"((screen|target|point|dot)_?)?{axis}(_(px|pixels?))?" for axis in "xy"
}
_UNIT = "(_(s|sec|seconds|ms))?"
_PLACE = {
    "source": "source|file(_?name)?|image|photo|video|path",
    "frame": "frame(_(index|number|no))?",
    "time_s": f"time{_UNIT}|seconds",
    "start": f"(t_?)?(start|onset)(_?time)?{_UNIT}",
    "end": f"(t_?)?(end|stop|offset)(_?time)?{_UNIT}",
    "duration": f"duration{_UNIT}",
    "role": "role",
}
_ROLES = ("calibration", "moving", "validation")


class Point(NamedTuple):
    """One row: a `frame`, or else the seconds from `start` to `end`, which may be one instant."""

    where: str
    pixel: tuple[float, float]
    role: str
    frame: int | None = None
    start: float = 0.0
    end: float = 0.0


@dataclasses.dataclass(frozen=True, eq=False)
class Dot:
    """Rows that give one dot: a single row, or the path of a moving dot."""

    rows: list[Point]

    @property
    def where(self) -> str:
        return self.rows[0].where

    @property
    def role(self) -> str:
        return self.rows[0].role

    @property
    def settled(self) -> float:
        """From when the eye may be taken to be on it."""
        start = self.rows[0].start
        return start + min(_SETTLING_S, (self.rows[-1].end - start) / 2)

    def at(self, times: np.ndarray) -> np.ndarray:
        """`[N, 2]` pixels, where it was at these seconds."""
        knots, path = [row.start for row in self.rows], np.array([row.pixel for row in self.rows])
        return np.stack([np.interp(times, knots, axis) for axis in path.T], axis=-1)


def read_dots(
    path: pathlib.Path, recordings: Sequence[Recording], video_start: float = 0.0
) -> dict[Recording, list[Dot]]:
    """`video_start` is what the table's clock read at the first frame, in seconds."""
    by_name = collections.defaultdict(set)
    for recording in recordings:
        for name in _spellings(recording.name):
            by_name[name].add(recording)
    points: dict[Recording, list[Point]] = collections.defaultdict(list)
    table = Table(path, _POINT, _PLACE)
    for count, row in enumerate(table, 1):
        if count > _MOST_ROWS:
            raise UserError(f"{path} has more than {_MOST_ROWS:,} rows. Keep a few for each point.")
        recording = _named(row, by_name) if row.cells.get("source") else recordings[0]
        if len(recordings) > 1 and not row.cells.get("source"):
            raise UserError(f"{row.where} needs a source: which file of --input it is about.")
        point = Point(row.where, _pixel(row), _role(row), frame=0)
        if not isinstance(recording, Photo):
            point = _timed(point, row, table.headings, video_start)
        points[recording].append(point)
    return {recording: _dots(rows) for recording, rows in points.items()}


def frames_of(recording: Recording, dots: list[Dot]) -> Iterator[tuple[Frame, list[Dot]]]:
    """The frames that show a look at some of the dots, each with those dots."""
    by_frame = collections.deque(dot for dot in dots if dot.rows[0].frame is not None)
    by_time = collections.deque(dot for dot in dots if dot.rows[0].frame is None)
    showing: list[Dot] = []
    for frame in recording.frames():
        time = frame.time or 0
        showing = [dot for dot in showing if time < dot.rows[-1].end]
        while by_frame and by_frame[0].rows[0].frame == frame.index:
            showing.append(by_frame.popleft())
        while by_time and by_time[0].settled <= time + _ROUNDING_S:
            dot = by_time.popleft()
            if time < dot.rows[-1].end or dot.rows[0].start == dot.rows[-1].end:
                showing.append(dot)
        if showing:
            yield frame, showing
        if not (by_frame or by_time or showing):
            return
    # A video may stop while its last dot still shows.
    if late := [*by_frame, *(dot for dot in by_time if dot.rows[0].start > time)]:
        raise UserError(
            f"{late[0].where}: {recording.name} ends before that, at frame {frame.index} and "
            f"{time:.2f} s. Frames are counted from 0. For a log on another clock, give "
            "--video_start; for one in milliseconds, end its headings in _ms."
        )


def _dots(points: list[Point]) -> list[Dot]:
    """In the order in which they come."""
    dots: list[Dot] = []
    for point in sorted(points, key=lambda point: (point.frame or 0, point.start)):
        last = dots[-1].rows[-1] if dots else None
        moving = last and last.role == point.role == "moving" and point.frame is None
        if moving and last and last.frame is None and point.start - last.end <= _LONGEST_STEP_S:
            dots[-1].rows.append(point)
        else:
            dots.append(Dot([point]))
    lasting = [dot for dot in dots if dot.rows[-1].end > dot.rows[0].start]
    for earlier, later in itertools.pairwise(lasting):
        if earlier.rows[-1].end > later.settled and earlier.rows[-1].pixel != later.rows[0].pixel:
            raise UserError(f"{later.where} starts before {earlier.where} ends. Correct the times.")
    return sorted(dots, key=lambda dot: (dot.rows[0].frame or 0, dot.settled))


def _spellings(name: str) -> list[str]:
    """A relative path and its shorter endings, in any case, as typed or as `predict` writes it."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").casefold().split("/")
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    return [spelling for ending in endings for spelling in (ending, as_text(ending))]


def _named(row: Row, by_name: dict[str, set[Recording]]) -> Recording:
    name = row.cells["source"]
    matches = next((by_name[each] for each in _spellings(name) if each in by_name), set())
    exact = {match for match in matches if name in (match.name, as_text(match.name))}
    if len(exact or matches) != 1:
        problem = "several files" if matches else "no file"
        raise UserError(f"{row.where}: --input has {problem} called {name!r}. Correct the name.")
    return next(iter(exact or matches))


def _pixel(row: Row) -> tuple[float, float]:
    for text in (row.cells[column] for column in _POINT):
        if re.fullmatch(r"[1-9]\.\d{3}", text):
            raise UserError(
                f"{row.where}: the point in {text!r} could mark thousands. Write whole pixels."
            )
    x, y = (row.number(column) for column in _POINT)
    if max(abs(x), abs(y)) > _LARGEST_PIXEL:
        raise UserError(f"{row.where}: ({x:g}, {y:g}) is not a pixel on a screen. Correct it.")
    return x, y


def _role(row: Row) -> str:
    role = row.cells.get("role", "").lower() or _ROLES[0]
    if role not in _ROLES:
        raise UserError(f"{row.where}: the role {role!r} is none of {', '.join(_ROLES)}.")
    return role


def _timed(point: Point, row: Row, headings: dict[str, str], video_start: float) -> Point:
    def seconds(column: str) -> float:
        return row.number(column) / (1000 if headings[column].endswith("_ms") else 1)

    if row.cells.get("frame"):
        frame = row.number("frame")
        if frame < 0 or frame % 1:
            raise UserError(f"{row.where}: frame must be a whole number, counted from 0.")
        return point._replace(frame=int(frame))
    begins = "start" if row.cells.get("start") else "time_s"
    if row.cells.get(begins) and row.cells.get("end"):
        start, end = seconds(begins), seconds("end")
    elif row.cells.get(begins) and row.cells.get("duration"):
        start, end = seconds(begins), seconds(begins) + seconds("duration")
    elif row.cells.get("time_s"):
        start = end = seconds("time_s")
    else:
        raise UserError(
            f"{row.where} needs a frame, a time_s, or a start with an end or a duration, in "
            "seconds from the start of the video."
        )
    if end < video_start:
        raise UserError(
            f"{row.where} is over before the video begins. Remove it, or correct --video_start."
        )
    if end < start:
        raise UserError(f"{row.where} ends before it starts. Correct the times.")
    return point._replace(frame=None, start=start - video_start, end=end - video_start)
