"""Predictions as rows of a CSV file. docs/own-camera.md describes the columns."""

import contextlib
import csv
import io
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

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


@contextlib.contextmanager
def writing(path: epath.PathLike, columns: Sequence[str]) -> Iterator[Callable[[Row], None]]:
    """Yields a function that writes a row to a new file, or at once to standard output for `-`."""
    with contextlib.ExitStack() as stack:
        file = sys.stdout
        if path != "-":
            files.refuse_existing(path)
            binary = stack.enter_context(stack.enter_context(files.atomic(path)).open("wb"))
            file = stack.enter_context(io.TextIOWrapper(binary, "utf-8", "backslashreplace", ""))
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()

        def write(row: Row) -> None:
            writer.writerow(row)
            if path == "-":
                file.flush()

        yield write


def _direction(angles: np.ndarray) -> Row:
    return _cells(_ANGLES, np.degrees(angles), 3) | _cells(_VECTOR, to_vector(angles), 5)


def _cells(columns: Sequence[str], values: Iterable[float | None], digits: int) -> Row:
    """Values that are missing leave their cells empty."""
    pairs = zip(columns, values, strict=False)
    return {name: f"{x:z.{digits}f}" for name, x in pairs if x is not None and math.isfinite(x)}
