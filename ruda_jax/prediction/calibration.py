"""Fitting a screen from a table of frames and the points looked at, and the file that keeps it."""

import collections
import dataclasses
import logging
import os
import pathlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.faces.screen import Fit, Looks, Screen, check_points, fit_screen
from ruda_jax.io import files
from ruda_jax.io.media import Frame, Media, Photo, Recording, Webcam, find_media
from ruda_jax.io.tables import Row, Table, as_text
from ruda_jax.models import storage
from ruda_jax.prediction.predictor import Predictor

_logger = logging.getLogger(__name__)
FORMAT_VERSION = 2
_MOST_ROWS, _LARGEST_PIXEL = 20_000, 100_000
_POINT = {
    f"screen_{axis}_px": rf"((screen|target|point)_?)?{axis}(_(px|pixels?))?" for axis in "xy"
}
_PLACE = {
    "source": "source|file(_?name)?|image|photo|video|path",
    "frame": "frame(_(index|number|no))?",
    "time_s": "time(_(s|sec|seconds))?|seconds",
}
_CROP, _LABELS, _CAMERA = "model crop", "model label form", "--camera or --field_of_view"
_SHAPES = {"corner": (3,), "axes": (2, 3), "offset": (2,), "gain": (2,)}


class _Point(NamedTuple):
    """One row. A video's has a `frame` or else a `time`."""

    where: str
    pixel: tuple[float, float]
    frame: int | None
    time: float | None


def calibrate(predictor: Predictor, media: Media, points: str | os.PathLike[str]) -> Fit:
    """Fits the screen that the largest face looks at in the frames that a CSV file lists.

    Args:
      media: a video, or a folder of photos or videos.
      points: has `screen_x_px` and `screen_y_px`; `frame` or `time_s` for a video; and `source`,
        the file's name, if there are several.
    """
    recordings = find_media(media)
    if isinstance(recordings[0], Webcam):
        raise UserError(
            "--input must be a recording here. Record a video, and then list its frames."
        )
    table = _read_points(pathlib.Path(points).expanduser(), recordings)
    check_points([point.pixel for rows in table.values() for point in rows])

    waiting: collections.deque[_Point] = collections.deque()
    looks, pixels = [], []
    for prediction in predictor.frames(_frames(table, waiting)):
        point = waiting.popleft()
        if not prediction.gazes:
            _logger.warning("%s: that frame shows no face, so it is left out.", point.where)
            continue
        looks.append(max(prediction.gazes, key=lambda gaze: gaze.face.detection.size[0]).look)
        pixels.append(point.pixel)
    if not looks:
        raise UserError(f"none of the frames that {points} lists shows a face. Check --input.")
    fit = fit_screen(Looks(*map(np.array, zip(*looks, strict=True))), pixels)
    screen = dataclasses.replace(fit.screen, loose_box=predictor.finder.loose_box)
    return fit._replace(screen=screen)


def save_screen(fit: Fit, predictor: Predictor, path: epath.PathLike) -> None:
    """Writes a fit, with the model and the camera that it holds for."""
    files.refuse_existing(path)
    description = {
        "format_version": FORMAT_VERSION,
        "screen": {name: getattr(fit.screen, name).tolist() for name in _SHAPES},
        "loose_box": fit.screen.loose_box,
        "error_deg": fit.error_deg,
        "error_px": fit.error_px,
        "fitted_with": _setting(predictor),
    }
    files.write_json(path, description, replace=False)


def load_screen(path: epath.PathLike, predictor: Predictor | None = None) -> Screen:
    """Reads what `save_screen` wrote. It must be for `predictor`'s model and camera."""
    description = files.read_json(path)
    try:
        newer = description["format_version"] > FORMAT_VERSION
        arrays = {k: np.reshape(description["screen"][k], n) for k, n in _SHAPES.items()}
        loose_box = bool(description.get("loose_box", True))  # Version 1 knew no other.
        screen = Screen(**{k: v.astype(float) for k, v in arrays.items()}, loose_box=loose_box)
        fitted_with = dict(description["fitted_with"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise UserError(f"{path} is not a file that `ruda calibrate` wrote.") from None
    if newer:
        raise UserError(f"{path} was written by a newer ruda_jax. Upgrade to open it.")
    if predictor is None:
        return screen
    setting = _setting(predictor)
    if description["format_version"] == 1:
        # It did not record the crop, never unscaled, and overlooked some cameras' sizes.
        fitted_with = {_CROP: setting[_CROP], _LABELS: "rotated", **fitted_with}
        if fitted_with.get(_CAMERA) == setting[_CAMERA][:-2]:
            fitted_with[_CAMERA] = setting[_CAMERA]
    for name, value in setting.items():
        if fitted_with.get(name) != value:
            raise UserError(
                f"{path} was fitted with another {name}. Give the one that `ruda calibrate` had, "
                "or calibrate again."
            )
    return screen


def refuse_several_people(recordings: Sequence[Recording]) -> None:
    """A screen holds for one person, and each video or folder of photos may show another."""
    groups = {
        f"{pathlib.PurePosixPath(each.name).parent}/" if isinstance(each, Photo) else each.name
        for each in recordings
    }
    if len(groups) > 1:
        first, second, *_ = sorted(groups)
        raise UserError(
            f"--screen holds for one person, and {first} and {second} of --input may show two. "
            "Run each person with their own calibration, or pass --one_person."
        )


def _setting(predictor: Predictor) -> dict[str, Any]:
    return {
        "--model": storage.fingerprint(predictor.model)[:16],
        _CROP: dataclasses.asdict(predictor.finder.crop),
        _LABELS: predictor.model.labels,
        _CAMERA: predictor.finder.camera.describe(),
    }


def _read_points(
    path: pathlib.Path, recordings: Sequence[Recording]
) -> dict[Recording, list[_Point]]:
    by_name = collections.defaultdict(set)
    for recording in recordings:
        for name in _spellings(recording.name):
            by_name[name].add(recording)
    points: dict[Recording, list[_Point]] = collections.defaultdict(list)
    for count, row in enumerate(Table(path, _POINT, _PLACE), 1):
        if count > _MOST_ROWS:
            raise UserError(f"{path} has more than {_MOST_ROWS:,} rows. Keep a few for each point.")
        recording = _named(row, by_name) if row.cells.get("source") else recordings[0]
        if len(recordings) > 1 and not row.cells.get("source"):
            raise UserError(f"{row.where} needs a source: which file of --input it is about.")
        points[recording].append(_point(row, isinstance(recording, Photo)))
    return points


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


def _point(row: Row, is_photo: bool) -> _Point:
    for text in (row.cells[column] for column in _POINT):
        if re.fullmatch(r"[1-9]\.\d{3}", text):
            raise UserError(
                f"{row.where}: the point in {text!r} could mark thousands. Write whole pixels."
            )
    x, y = (row.number(column) for column in _POINT)
    if max(abs(x), abs(y)) > _LARGEST_PIXEL:
        raise UserError(f"{row.where}: ({x:g}, {y:g}) is not a pixel on a screen. Correct it.")
    if is_photo:
        return _Point(row.where, (x, y), 0, None)
    if row.cells.get("frame"):
        frame = row.number("frame")
        if frame < 0 or frame % 1:
            raise UserError(f"{row.where}: frame must be a whole number, counted from 0.")
        return _Point(row.where, (x, y), int(frame), None)
    if not row.cells.get("time_s") or (time := row.number("time_s")) < 0:
        raise UserError(f"{row.where} needs a frame, or a time_s from the start of the video.")
    return _Point(row.where, (x, y), None, time)


def _frames(
    table: dict[Recording, list[_Point]], served: collections.deque[_Point]
) -> Iterator[Frame]:
    """The frame of each point, which is added to `served` at the same moment."""
    for recording, points in table.items():
        by_frame = sorted((p for p in points if p.time is None), key=lambda p: -(p.frame or 0))
        by_time = sorted((p for p in points if p.time is not None), key=lambda p: -(p.time or 0))
        for frame in recording.frames():
            due = []
            while by_frame and by_frame[-1].frame == frame.index:
                due.append(by_frame.pop())
            while by_time and (by_time[-1].time or 0) <= (frame.time or 0) + 1e-3:
                due.append(by_time.pop())
            served.extend(due)
            yield from [frame] * len(due)
            if not (by_frame or by_time):
                break
        else:
            raise UserError(
                f"{(by_frame + by_time)[-1].where}: {recording.name} ends before that, at frame "
                f"{frame.index} and {frame.time:.2f} s. Frames are counted from 0."
            )
