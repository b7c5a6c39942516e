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
from ruda_jax.io import encoding, files, photos, video
from ruda_jax.io.media import Photo, Recording
from ruda_jax.prediction.predictor import Prediction

_COLOURS = [(0, 255, 90), (255, 200, 0), (0, 200, 255), (255, 90, 220), (255, 80, 60)]


def annotate(prediction: Prediction) -> np.ndarray:
    """The frame, in RGB, with the gazes drawn. One into the lens has an arrow of no length."""
    image = prediction.frame.image.copy()
    for gaze in prediction.gazes:
        face, colour = gaze.face, _COLOURS[gaze.face.id % len(_COLOURS)]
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
) -> Iterator[Prediction]:
    """Passes the predictions on, and writes each annotated frame to its recording's path."""
    by_name = {recording.name: recording for recording in recordings}
    for name, frames in itertools.groupby(predictions, lambda each: each.frame.source):
        files.refuse_existing(paths[name])
        with files.atomic(paths[name]) as new, _writing(by_name[name], pathlib.Path(new)) as write:
            for prediction in frames:
                write(annotate(prediction), prediction.frame.time or 0)
                yield prediction


def _writing(
    recording: Recording, path: pathlib.Path
) -> contextlib.AbstractContextManager[Callable[[np.ndarray, float], object]]:
    if not isinstance(recording, Photo):
        return encoding.writing(path, recording)
    return contextlib.nullcontext(
        lambda image, _: path.write_bytes(photos.encode_photo(image, path.suffix))
    )
