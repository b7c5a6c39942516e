"""Copies of the media with each face's box, id and steadied gaze drawn on them."""

import contextlib
import itertools
import pathlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import cv2
import numpy as np

from ruda_jax.errors import UserError
from ruda_jax.faces.drawing import draw_gaze
from ruda_jax.faces.normalisation import normalise, to_vector
from ruda_jax.faces.screen import Screen
from ruda_jax.io import encoding, files, photos, video
from ruda_jax.io.media import Photo, Recording
from ruda_jax.prediction.predictor import Gaze, Prediction

_COLOURS = [(0, 255, 90), (255, 200, 0), (0, 200, 255), (255, 90, 220), (255, 80, 60)]
_INSET = 0.3  # Of the frame's side.
_USUAL_SCREEN_PX = 1920, 1080  # For a calibration that was not told the size.


def annotate(prediction: Prediction, screen: Screen | None = None) -> np.ndarray:
    """The frame, in RGB, with the gazes drawn. One into the lens has an arrow of no length."""
    image = prediction.frame.image.copy()
    if screen:
        _draw_screen(image, prediction.gazes, screen.size_px)
    for gaze in prediction.gazes:
        face, colour = gaze.face, _colour(gaze)
        left, top, width, height = np.rint(face.detection.box).astype(int).tolist()
        line, lettering = max(1, round(width / 120)), max(0.4, width / 300)
        label = str(face.id)
        if gaze.blink:
            label += "  blink"
        elif gaze.uncertainty_deg is not None:
            label += f"  spread {gaze.uncertainty_deg:.1f} deg"
        cv2.rectangle(image, (left, top), (left + width, top + height), colour, line)
        corner = (max(left, 0), max(top - 4 * line, round(25 * lettering)))
        cv2.putText(
            image, label, corner, cv2.FONT_HERSHEY_SIMPLEX, lettering, colour, line, cv2.LINE_AA
        )
        if gaze.blink:
            continue
        vector = gaze.vector if gaze.smooth_angles is None else to_vector(gaze.smooth_angles)
        along_sight = normalise(np.eye(3), np.eye(3), face.origin).gaze(vector)
        eyes = face.detection.landmarks[:2].mean(0)
        image = draw_gaze(image, along_sight, colour, eyes, max(1.2 * width, 110))
    return image


def _draw_screen(
    image: np.ndarray, gazes: Sequence[Gaze], size_px: tuple[float, float] | None
) -> None:
    """A small screen at the top left, as its viewer sees it. A point beyond it is a ring."""
    size = np.array(size_px or _USUAL_SCREEN_PX)
    scale = _INSET * np.min(image.shape[1::-1] / size)
    unit = max(1, round(scale * size[0] / 120))
    corner = np.full(2, 5 * unit)
    (left, top), (right, bottom) = np.rint([corner, corner + scale * size]).astype(int).tolist()
    image[top:bottom, left:right] //= 4
    cv2.rectangle(image, (left, top), (right, bottom), (255, 255, 255), (unit + 1) // 2)
    located = [(each.smooth_pixel, each) for each in gazes if each.smooth_pixel is not None]
    for line, (pixel, gaze) in enumerate(located):
        inside = pixel.clip(0, size)
        centre = np.rint(corner + scale * inside).astype(int).tolist()
        stroke = cv2.FILLED if np.all(inside == pixel) else unit
        cv2.circle(image, centre, 4 * unit, _colour(gaze), stroke, cv2.LINE_AA)
        lettering = max(0.35, 0.22 * unit)
        place = left + 3 * unit, bottom - 3 * unit - round(30 * lettering * line)
        text, font = "{:z.0f}, {:z.0f} px".format(*pixel), cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(image, text, place, font, lettering, (255, 255, 255), 1, cv2.LINE_AA)


def _colour(gaze: Gaze) -> tuple[int, int, int]:
    return _COLOURS[gaze.face.id % len(_COLOURS)]


def plan(
    recordings: Sequence[Recording], path: pathlib.Path, resumed: bool = False
) -> dict[str, pathlib.Path]:
    """The file for each recording's name: `path` if it is named like media, or else one in it."""
    if not resumed:
        files.refuse_existing(path)
    suffixes = {r.name: (photos if isinstance(r, Photo) else encoding).WRITABLE for r in recordings}
    if path.is_dir() or not (photos.SUFFIX.match(path.suffix) or video.SUFFIX.match(path.suffix)):
        return {
            name: path / (name if name.endswith(usable) else name + usable[0])
            for name, usable in suffixes.items()
        }
    if len(recordings) > 1:
        raise UserError(f"--annotated={path} names one file for several. Name a folder instead.")
    ((name, usable),) = suffixes.items()
    if path.suffix.lower() not in usable:
        raise UserError(f"--annotated={path} must end in one of {', '.join(usable)} for {name}.")
    return {name: path}


def saving(
    predictions: Iterable[Prediction],
    recordings: Sequence[Recording],
    paths: dict[str, pathlib.Path],
    screen: Screen | None = None,
) -> Iterator[Prediction]:
    """Passes the predictions on, and writes each annotated frame to its recording's path."""
    by_name = {recording.name: recording for recording in recordings}
    for name, frames in itertools.groupby(predictions, lambda each: each.frame.source):
        files.refuse_existing(paths[name])
        with files.atomic(paths[name]) as new, _writing(by_name[name], pathlib.Path(new)) as write:
            for prediction in frames:
                write(annotate(prediction, screen), prediction.frame.time or 0)
                yield prediction


def _writing(
    recording: Recording, path: pathlib.Path
) -> contextlib.AbstractContextManager[Callable[[np.ndarray, float], object]]:
    if not isinstance(recording, Photo):
        return encoding.writing(path, recording)
    return contextlib.nullcontext(
        lambda image, _: path.write_bytes(photos.encode_photo(image, path.suffix))
    )
