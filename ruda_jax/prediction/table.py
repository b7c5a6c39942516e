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
from ruda_jax.io.tables import as_text
from ruda_jax.models import Model
from ruda_jax.prediction.predictor import Prediction, Predictor
from ruda_jax.prediction.uncertainty import uncertainty

Row = dict[str, str]
Write = Callable[[Row], None]

_BOX = ["box_x_px", "box_y_px", "box_width_px", "box_height_px"]
_ANGLES = ["yaw_deg", "pitch_deg"]
_VECTOR = ["gaze_x", "gaze_y", "gaze_z"]
_ORIGIN = ["origin_x_mm", "origin_y_mm", "origin_z_mm"]
_MODEL_ANGLES = ["model_yaw_deg", "model_pitch_deg"]
_UNCERTAINTY = ["uncertainty_deg"]
_SCREEN = ["screen_x_px", "screen_y_px"]


def media_columns(predictor: Predictor) -> list[str]:
    return [
        *("source", "frame", "time_s", "face"),
        *_BOX + _ANGLES + _VECTOR + _ORIGIN + _MODEL_ANGLES,
        *(_UNCERTAINTY if predictor.uncertainty else ()),
        *(_SCREEN if predictor.screen else ()),
    ]


def media_rows(prediction: Prediction) -> list[Row]:
    """A row for each face, or one that is empty from `face` on."""
    frame = prediction.frame
    place = {"source": as_text(frame.source), "frame": str(frame.index)}
    place |= _cells(["time_s"], [frame.time], 3)
    return [
        place
        | {"face": str(gaze.face.id)}
        | _cells(_BOX, gaze.face.detection.box, 1)
        | _direction(gaze.angles)
        | _cells(_ORIGIN, gaze.face.origin, 1)
        | _cells(_MODEL_ANGLES, np.degrees(gaze.model_angles), 3)
        | _cells(_UNCERTAINTY, [gaze.uncertainty_deg], 3)
        | _cells(_SCREEN, () if gaze.pixel is None else gaze.pixel, 1)
        for gaze in prediction.gazes
    ] or [place]


def dataset_columns(with_uncertainty: bool) -> list[str]:
    return ["id", "subject", *_ANGLES, *_VECTOR, *(_UNCERTAINTY if with_uncertainty else ())]


def dataset_rows(model: Model, dataset: Dataset, with_uncertainty: bool) -> Iterator[Row]:
    """A row for each stored face, in the frame of its virtual camera."""
    from ruda_jax.training.evaluation import predict_each  # Loads Grain, which media never need.

    faces = zip(dataset.ids, dataset.subjects, predict_each(model, dataset), strict=True)
    for index, (name, subject, angles) in enumerate(faces):
        spread = uncertainty(model, [dataset[index]["image"]]) if with_uncertainty else ()
        names = {"id": as_text(name), "subject": as_text(subject)}
        yield names | _direction(angles) | _cells(_UNCERTAINTY, spread, 3)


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


def _cells(columns: Sequence[str], values: Iterable[float | None], digits: int) -> Row:
    """Values that are missing leave their cells empty."""
    pairs = zip(columns, values, strict=False)
    return {name: f"{x:z.{digits}f}" for name, x in pairs if x is not None and math.isfinite(x)}
