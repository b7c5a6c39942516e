"""Predictions as rows of a CSV file. docs/own-camera.md describes the columns."""

import contextlib
import csv
import io
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO

import numpy as np
from etils import epath

from ruda_jax.data import Dataset
from ruda_jax.faces.normalisation import to_vector
from ruda_jax.io import files
from ruda_jax.io.frames import Frame
from ruda_jax.io.tables import as_text
from ruda_jax.models import Model
from ruda_jax.prediction.blinks import are_shut
from ruda_jax.prediction.predictor import Gaze, Prediction, Predictor
from ruda_jax.prediction.uncertainty import uncertainty

Row = dict[str, str]
Write = Callable[[Row], None]

_READ_AT_ONCE = 256
_BOX = ["box_x_px", "box_y_px", "box_width_px", "box_height_px"]
_ANGLES = ["yaw_deg", "pitch_deg"]
_VECTOR = ["gaze_x", "gaze_y", "gaze_z"]
_ORIGIN = ["origin_x_mm", "origin_y_mm", "origin_z_mm"]
_MODEL_ANGLES = ["model_yaw_deg", "model_pitch_deg"]
_UNCERTAINTY = ["uncertainty_deg"]
_SCREEN = ["screen_x_px", "screen_y_px"]
_OPENING = ["eye_opening_left", "eye_opening_right"]
_HEAD = ["head_yaw_deg", "head_pitch_deg", "head_roll_deg"]
_SMOOTH_ANGLES = ["smooth_yaw_deg", "smooth_pitch_deg"]
_SMOOTH_SCREEN = ["smooth_x_px", "smooth_y_px"]


def media_columns(predictor: Predictor) -> list[str]:
    return [
        *("source", "frame", "time_s", "face"),
        *_BOX + _ANGLES + _VECTOR + _ORIGIN + _MODEL_ANGLES,
        *(_UNCERTAINTY if predictor.uncertainty else ()),
        *(_SCREEN if predictor.screen else ()),
        *("valid", "blink", *_OPENING, "detection_score", *_HEAD, *_SMOOTH_ANGLES),
        *(_SMOOTH_SCREEN if predictor.screen else ()),
    ]


def media_rows(prediction: Prediction) -> list[Row]:
    """A row for each face, or one that is empty from `face` on. A blink's has no gaze."""
    place = frame_cells(prediction.frame)
    return [place | _face_cells(gaze) for gaze in prediction.gazes] or [place]


def frame_cells(frame: Frame) -> Row:
    place = {"source": as_text(frame.source), "frame": str(frame.index)}
    return place | _cells(["time_s"], [frame.time], 3)


def _face_cells(gaze: Gaze) -> Row:
    face = gaze.face
    row = (
        _cells(["face", "valid", "blink"], [face.id, gaze.valid, gaze.blink], 0)
        | _cells(_BOX, face.detection.box, 1)
        | _cells(_ORIGIN, face.origin, 1)
        | _cells(_OPENING, gaze.eye_opening, 3)
        | _cells(["detection_score"], [face.detection.score], 3)
        | _cells(_HEAD, np.degrees([*gaze.head_angles, face.detection.roll]), 1)
    )
    if gaze.blink:
        return row
    if gaze.smooth_angles is not None:
        row |= _cells(_SMOOTH_ANGLES, np.degrees(gaze.smooth_angles), 3)
    return (
        row
        | _direction(gaze.angles)
        | _cells(_MODEL_ANGLES, np.degrees(gaze.model_angles), 3)
        | _cells(_UNCERTAINTY, [gaze.uncertainty_deg], 3)
        | _cells(_SCREEN, gaze.pixel, 1)
        | _cells(_SMOOTH_SCREEN, gaze.smooth_pixel, 1)
    )


def dataset_columns(with_uncertainty: bool, with_cues: bool = False) -> list[str]:
    return [
        *("id", "subject", *_ANGLES, *_VECTOR),
        *(_UNCERTAINTY if with_uncertainty else ()),
        *(("blink", *_OPENING, *_HEAD[:2]) if with_cues else ()),
    ]


def dataset_rows(model: Model, dataset: Dataset, with_uncertainty: bool) -> Iterator[Row]:
    """A row for each stored face, in the frame of its virtual camera."""
    faces = zip(dataset.ids, dataset.subjects, _stored_cells(model, dataset), strict=True)
    for index, (name, subject, cells) in enumerate(faces):
        spread = uncertainty(model, [dataset[index]["image"]]) if with_uncertainty else ()
        names = {"id": as_text(name), "subject": as_text(subject)}
        yield names | cells | _cells(_UNCERTAINTY, spread, 3)


def _stored_cells(model: Model, dataset: Dataset) -> Iterator[Row]:
    """Shut eyes keep their gaze here, since these rows are scored against labels."""
    from ruda_jax.training.evaluation import predict_each  # Loads Grain, which media never need.

    if not model.network.cues:
        yield from map(_direction, predict_each(model, dataset))
        return
    for start in range(0, len(dataset), _READ_AT_ONCE):
        indices = range(len(dataset))[start : start + _READ_AT_ONCE]
        reading = model.read([dataset[index]["image"] for index in indices])
        assert reading.cues
        faces = zip(reading.gaze, are_shut(reading), *reading.cues, strict=True)
        for angles, shut, head_pose, opening in faces:
            cues = _cells(_OPENING, opening, 3) | _cells(_HEAD, np.degrees(head_pose), 1)
            yield _direction(angles) | _cells(["blink"], [int(shut)], 0) | cues


def encode(rows: Iterable[Row], columns: Sequence[str]) -> bytes:
    """Lines of CSV in UTF-8, the same on every system."""
    text = io.StringIO()
    csv.DictWriter(text, columns, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def header(columns: Sequence[str]) -> bytes:
    return encode([{name: name for name in columns}], columns)


@contextlib.contextmanager
def writing(path: epath.PathLike, columns: Sequence[str]) -> Iterator[Write]:
    """Yields a function that writes a row at once: to a new file, or to standard output for `-`.

    This is for rows that cannot be made again, so the file stays, however the work ends.
    """
    with contextlib.ExitStack() as stack:
        file = None

        def write(row: Row) -> None:
            nonlocal file
            if file is None:  # A run that fails before its first row leaves the name free.
                file = sys.stdout.buffer if path == "-" else stack.enter_context(_created(path))
                file.write(header(columns))
            file.write(encode([row], columns))
            file.flush()

        yield write


def _created(path: epath.PathLike) -> IO[bytes]:
    files.refuse_existing(path)
    epath.Path(path).parent.mkdir(parents=True, exist_ok=True)
    return epath.Path(path).open("wb") if files.is_remote(path) else open(path, "xb")


def _direction(angles: np.ndarray) -> Row:
    return _cells(_ANGLES, np.degrees(angles), 3) | _cells(_VECTOR, to_vector(angles), 5)


def _cells(columns: Sequence[str], values: Iterable[float | None] | None, digits: int) -> Row:
    """Values that are missing leave their cells empty."""
    pairs = zip(columns, () if values is None else values, strict=False)
    return {name: f"{x:z.{digits}f}" for name, x in pairs if x is not None and math.isfinite(x)}
