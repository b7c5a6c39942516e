"""Fitting a screen from a recording and the points looked at."""

import collections
import dataclasses
import itertools
import logging
import math
import os
import pathlib
from collections.abc import Iterator, Sequence

import numpy as np

from ruda_jax.errors import UserError
from ruda_jax.faces.screen import Looks
from ruda_jax.faces.screen_fit import (
    FEWEST_POINTS,
    Fit,
    check_points,
    count_points,
    fit_screen,
    validate,
)
from ruda_jax.io import files, video
from ruda_jax.io.media import Frame, Media, Photo, Recording, Webcam, find_media
from ruda_jax.models import storage
from ruda_jax.prediction.points import Dot, frames_of, read_dots
from ruda_jax.prediction.predictor import Predictor

_logger = logging.getLogger(__name__)
_LAGS_S = np.arange(-0.1, 0.41, 0.02)  # Of the filmed eye behind a moving dot's log.
_Size = tuple[float, float]
_Seen = list[tuple[Dot, float, Looks]]  # With the frame's time.


def calibrate(
    predictor: Predictor,
    media: Media,
    points: str | os.PathLike[str] | None = None,
    *,
    screen_px: _Size | None = None,
    screen_mm: _Size | None = None,
    video_start: float = 0.0,
) -> Fit:
    """Fits the screen that the largest face looks at. Blinks and lost faces are left out.

    Args:
      media: a video, or a folder of photos or videos. Without `points`, a participant's folder,
        with `calibration.*`, `points.csv` and perhaps `screen.json`.
      points: a CSV file of pixels, and of when each was looked at.
      screen_px, screen_mm: the screen's width and height. With both, degrees are true ones.
      video_start: what the clock of `points` read at the first frame, in seconds.
    """
    if points is None:
        folder = pathlib.Path(str(media)).expanduser()
        media, points = _calibration_video(folder), folder / "points.csv"
        stated_px, stated_mm = _stated_size(folder / "screen.json")
        screen_px, screen_mm = screen_px or stated_px, screen_mm or stated_mm
    pixel_mm, recordings = _pixel_mm(screen_px, screen_mm), find_media(media)
    if isinstance(recordings[0], Webcam):
        raise UserError("--input must be a recording here. Make one with `ruda record`.")
    table = read_dots(pathlib.Path(points).expanduser(), recordings, video_start)
    rows = [row for dots in table.values() for dot in dots for row in dot.rows]
    check_points([row.pixel for row in rows if row.role != "validation"])

    seen = _watch(predictor, table)
    if not (fitted := [each for each in seen if each[0].role != "validation"]):
        raise UserError(f"none of the frames that {points} lists shows a face. Check --input.")
    fit = fit_screen(*_labelled(fitted), pixel_mm, predictor.model.network.mirror)
    screen = dataclasses.replace(
        fit.screen,
        loose_box=predictor.finder.loose_box,
        size_px=screen_px,
        model=storage.fingerprint(predictor.model)[:16] if len(fit.screen.map) > 3 else None,
    )
    spare = [each for each in seen if each[0].role == "validation"]
    validation = validate(screen, *_labelled(spare)) if spare else None
    return dataclasses.replace(fit, screen=screen, validation=validation)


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
            "Give each their own calibration with `ruda study`, or pass --one_person."
        )


def _calibration_video(folder: pathlib.Path) -> pathlib.Path:
    videos = [path for path in folder.glob("calibration.*") if video.SUFFIX.match(path.suffix)]
    if len(videos) > 1:
        raise UserError(f"{folder} has several videos called calibration. Keep one.")
    if not (videos and (folder / "points.csv").is_file()):
        raise UserError(
            f"{folder} is not a participant's folder, with a video called calibration and "
            "points.csv. Make one with `ruda record`, or give --points."
        )
    return videos[0]


def _stated_size(path: pathlib.Path) -> list[_Size | None]:
    """In pixels and in mm."""
    stated = files.read_json(path) if path.exists() else {}
    files.require_form(stated, dict, path)
    sizes: list[_Size | None] = []
    for width, height in ("width_px", "height_px"), ("width_mm", "height_mm"):
        if given := stated.get(width) is not None or stated.get(height) is not None:
            files.require_form(stated, dict.fromkeys((width, height), int | float), path)
        sizes.append((stated[width], stated[height]) if given else None)
    return sizes


def _pixel_mm(px: _Size | None, mm: _Size | None) -> float | None:
    if not all(0 < side < 1e6 for side in (*(px or ()), *(mm or ()))):
        raise UserError(
            "the screen's width and height must be positive numbers. Correct screen.json, "
            "--screen_px or --screen_mm."
        )
    if not mm:
        return None
    if not px:
        raise UserError("--screen_mm needs --screen_px, as in --screen_px=1920x1080.")
    across, down = mm[0] / px[0], mm[1] / px[1]
    if not (0.8 < across / down < 1.25 and max(mm) > 80):
        raise UserError(
            f"no screen has {px[0]:g}x{px[1]:g} pixels on {mm[0]:g}x{mm[1]:g} mm. Give the "
            "picture's width and then its height in millimetres, in screen.json or --screen_mm."
        )
    return math.sqrt(across * down)


def _watch(predictor: Predictor, table: dict[Recording, list[Dot]]) -> _Seen:
    waiting: collections.deque[list[Dot]] = collections.deque()

    def frames() -> Iterator[Frame]:
        for recording, dots in table.items():
            for frame, showing in frames_of(recording, dots):
                waiting.append(showing)
                yield frame

    seen: _Seen = []
    doubtful: _Seen = []
    for prediction in predictor.frames(frames()):
        gaze = max(prediction.gazes, key=lambda gaze: gaze.face.detection.size[0], default=None)
        showing, time = waiting.popleft(), prediction.frame.time or 0
        if gaze:
            clear = gaze.face.eyes_in_picture and not gaze.blink
            (seen if clear else doubtful).extend((dot, time, gaze.look) for dot in showing)
    seen += _needed(doubtful, seen)
    used = {dot for dot, *_ in seen}
    if lost := [dot for dots in table.values() for dot in dots if dot not in used]:
        _logger.warning(
            "%s%s: no frame shows a face with open eyes, so that is left out.",
            lost[0].where,
            f" and {len(lost) - 1} more" if lost[1:] else "",
        )
    return seen


def _needed(doubtful: _Seen, seen: _Seen) -> _Seen:
    """Those that no fit can do without. In single frames, a look far down passes for a blink."""
    rows = [row for dot in {dot for dot, *_ in seen} for row in dot.rows]
    have = {row.pixel for row in rows if row.role != "validation"}
    if count_points(list(have)) >= FEWEST_POINTS:
        return []
    needed = [x for x in doubtful if x[0].role != "validation" and x[0].rows[0].pixel not in have]
    if needed:
        _logger.warning(
            "%s: the eyes seem shut or cut off. That is fitted all the same, since too few other "
            "points are left.",
            needed[0][0].where,
        )
    return needed


def _labelled(seen: _Seen) -> tuple[Looks, np.ndarray]:
    """The looks and their pixels. The eye trails moving dots by the lag that fits best."""
    times, each = collections.defaultdict(list), collections.defaultdict(list)
    for dot, time, look in seen:
        times[dot].append(time)
        each[dot].append(look)
    looks = Looks(*map(np.array, zip(*itertools.chain(*each.values()), strict=True)))
    plain = looks.inputs[:, :3]

    def pixels(lag: float) -> np.ndarray:
        return np.concatenate([dot.at(np.subtract(when, lag)) for dot, when in times.items()])

    def unexplained(pixels: np.ndarray) -> float:
        return np.abs(plain @ np.linalg.lstsq(plain, pixels, rcond=None)[0] - pixels).sum()

    lags = _LAGS_S if any(dot.role == "moving" for dot in times) else [0.0]
    return looks, min(map(pixels, lags), key=unexplained)
