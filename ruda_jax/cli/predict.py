"""Writes the gaze of every face in photos, a video, a webcam or a dataset to a CSV file.

usage: ruda predict [--model=M] --input=PATH --output=FILE.csv [--annotated=FILE]

A frame with no face gets one row that is empty from `face` on. Ctrl-C ends a webcam's recording.
"""

import logging
import pathlib
from typing import TYPE_CHECKING

from absl import flags

from ruda_jax.cli import media_flags
from ruda_jax.cli.model_flag import ModelFlag
from ruda_jax.errors import UserError

if TYPE_CHECKING:
    from ruda_jax.models import Model

_MODEL = ModelFlag()
_INPUT = flags.DEFINE_string(
    "input",
    None,
    "A photo, a video, a folder of them, a webcam's number, or a prepared dataset.",
    required=True,
)
_OUTPUT = flags.DEFINE_string(
    "output", None, "A new CSV file, or - for standard output.", required=True
)
_ANNOTATED = flags.DEFINE_string(
    "annotated", None, "Also draw the gazes: a new .jpg, .png, .mp4 or .avi file, or a folder."
)
_UNCERTAINTY = flags.DEFINE_bool(
    "uncertainty", False, "Add each face's spread over eight rotated views, in degrees."
)
_SCREEN = flags.DEFINE_string("screen", None, "From `ruda calibrate`: add the pixel looked at.")
_SECONDS = media_flags.define_seconds("default: until Ctrl-C")
_SKIP = flags.DEFINE_bool("skip_unreadable", False, "Leave out corrupt files of a folder.")
_SPLIT = flags.DEFINE_string("split", None, "For a dataset that has several.")
_SUBJECTS = flags.DEFINE_string("subjects", "", "For a dataset: only a,b,c or those in @FILE.")
_IDS = flags.DEFINE_string("ids", "", "For a dataset: only these faces, listed in the same way.")

_logger = logging.getLogger(__name__)


def main(_: list[str]) -> None:
    from ruda_jax.io import files
    from ruda_jax.runtime import devices

    if _OUTPUT.value != "-":
        if pathlib.Path(_OUTPUT.value).is_dir() or not _OUTPUT.value:
            raise UserError(f"--output={_OUTPUT.value} is a folder. Name a file, as in gaze.csv.")
        files.refuse_existing(_OUTPUT.value)
    devices.set_up()
    model = _MODEL.load()
    (_predict_dataset if media_flags.is_dataset(_INPUT.value) else _predict_media)(model)
    if _OUTPUT.value != "-":
        _logger.info("Wrote %s.", _OUTPUT.value)


def _predict_dataset(model: "Model") -> None:
    import tqdm

    from ruda_jax.prediction import table
    from ruda_jax.training import selection

    media_flags.refuse_for("a prepared dataset", _ANNOTATED, _SCREEN, _SECONDS)
    dataset = selection.select(_INPUT.value, _SPLIT.value, _SUBJECTS.value, _IDS.value)
    selection.report_differences(model, dataset)
    rows = table.dataset_rows(model, dataset, _UNCERTAINTY.value)
    with table.writing(_OUTPUT.value, table.dataset_columns(_UNCERTAINTY.value)) as write:
        for row in tqdm.tqdm(rows, "predict", len(dataset), unit=" faces", delay=1):
            write(row)


def _predict_media(model: "Model") -> None:
    import cv2
    import jax
    import tqdm

    from ruda_jax.io import files
    from ruda_jax.io.media import Webcam, find_media, until_interrupted
    from ruda_jax.prediction import Predictor, annotation, load_screen, table

    if _SPLIT.value or _SUBJECTS.value or _IDS.value:
        raise UserError("--split, --subjects and --ids choose from a prepared dataset. Drop them.")
    recordings = find_media(_INPUT.value, _SECONDS.value)
    predictor = Predictor(
        model, **media_flags.resolve(_INPUT.value), uncertainty=_UNCERTAINTY.value
    )
    if _SCREEN.value:
        predictor.screen = load_screen(_SCREEN.value, predictor)
    predictions = predictor.media(recordings, skip_unreadable=_SKIP.value)
    if isinstance(recordings[0], Webcam):
        predictions = until_interrupted(predictions)
    elif jax.default_backend() == "cpu":
        cv2.setNumThreads(1)  # The network has the cores, and OpenCV's idle threads would spin.
    if _ANNOTATED.value:
        if files.is_remote(_ANNOTATED.value) or _ANNOTATED.value == _OUTPUT.value:
            raise UserError("--annotated must be a local path, other than --output.")
        paths = annotation.plan(recordings, pathlib.Path(_ANNOTATED.value))
        predictions = annotation.saving(predictions, recordings, paths)

    frames = faces = empty = 0
    total = sum(recording.length for recording in recordings) or None
    with table.writing(_OUTPUT.value, table.media_columns(predictor)) as write:
        for prediction in tqdm.tqdm(predictions, "predict", total, unit=" frames", delay=1):
            for row in table.media_rows(prediction):
                write(row)
            frames, faces = frames + 1, faces + len(prediction.gazes)
            empty += not prediction.gazes
    _logger.info(f"{faces:,} faces in {frames:,} frames; no face in {empty:,} of them.")
