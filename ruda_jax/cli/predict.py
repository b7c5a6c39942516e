"""Writes the gaze of every face in photos, a video, a webcam or a dataset to a CSV file.

usage: ruda predict [--model=M] --input=PATH --output=FILE.csv [--annotated=FILE]

A blink and a frame with no face keep their row, with no gaze. Ctrl-C ends a webcam's recording.
If a run on files is stopped, the same command goes on from the file in hand.
"""

import hashlib
import logging
import os
import pathlib
from typing import TYPE_CHECKING, Any

from absl import flags

import ruda_jax
from ruda_jax.cli import media_flags, runner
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
_ONE_PERSON = flags.DEFINE_bool("one_person", False, "For --screen: all files show one person.")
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
        files.require_new_file(_OUTPUT.value, "gaze.csv")
    devices.set_up()
    model = _MODEL.load()
    (_predict_dataset if media_flags.is_dataset(_INPUT.value) else _predict_media)(model)
    if _OUTPUT.value != "-":
        _logger.info("Wrote %s.", _OUTPUT.value)


def _predict_dataset(model: "Model") -> None:
    from ruda_jax.prediction import outputs
    from ruda_jax.training import selection

    media_flags.refuse_for("a prepared dataset", _ANNOTATED, _SCREEN, _SECONDS)
    dataset = selection.select(_INPUT.value, _SPLIT.value, _SUBJECTS.value, _IDS.value)
    selection.report_differences(model, dataset)
    outputs.write_dataset(model, dataset, _OUTPUT.value, _request(model), _UNCERTAINTY.value)


def _predict_media(model: "Model") -> None:
    import cv2
    import jax

    from ruda_jax.io.media import Webcam, find_media
    from ruda_jax.prediction import Predictor, calibration, load_screen, outputs

    if _SPLIT.value or _SUBJECTS.value or _IDS.value:
        raise UserError("--split, --subjects and --ids choose from a prepared dataset. Drop them.")
    recordings, annotated = find_media(_INPUT.value, _SECONDS.value), _annotated()
    if annotated and pathlib.Path(_INPUT.value).resolve() in annotated.resolve().parents:
        # What a stopped run drew inside the input is not more input.
        inside = annotated.resolve().relative_to(pathlib.Path(_INPUT.value).resolve())
        recordings = [r for r in recordings if not pathlib.Path(r.name).is_relative_to(inside)]
        if not recordings:
            raise UserError(f"--annotated={annotated} already exists. Choose another name.")
    predictor = Predictor(
        model, **media_flags.resolve(_INPUT.value), uncertainty=_UNCERTAINTY.value
    )
    if _SCREEN.value:
        if not _ONE_PERSON.value:
            calibration.refuse_several_people(recordings)
        predictor.screen = load_screen(_SCREEN.value, predictor)
    if not isinstance(recordings[0], Webcam) and jax.default_backend() == "cpu":
        cv2.setNumThreads(1)  # The network has the cores, and OpenCV's idle threads would spin.
    request = _request(model)
    outputs.write_media(predictor, recordings, _OUTPUT.value, request, annotated, _SKIP.value)


def _annotated() -> pathlib.Path | None:
    from ruda_jax.io import files

    if not _ANNOTATED.value:
        return None
    path = pathlib.Path(_ANNOTATED.value)
    if files.is_remote(_ANNOTATED.value) or path.resolve() == pathlib.Path(_OUTPUT.value).resolve():
        raise UserError("--annotated must be a local path, other than --output.")
    return path


def _request(model: "Model") -> dict[str, Any]:
    """What decides the rows: the model, and every option, with a file standing for its content."""
    from ruda_jax.data import layout
    from ruda_jax.models import storage

    identity = layout.digest(storage.fingerprint(model), repr(model))
    request: dict[str, Any] = {"model": identity, "version": ruda_jax.__version__}
    for flag in runner.options():
        if flag.name in (_INPUT.name, _ANNOTATED.name):
            request[flag.name] = flag.value and os.path.realpath(flag.value)
        elif flag.name not in (_MODEL.flag.name, _OUTPUT.name, _SKIP.name):
            request[flag.name] = flag.value
            if isinstance(flag.value, str) and os.path.isfile(flag.value):
                content = pathlib.Path(flag.value).read_bytes()
                request[flag.name] = hashlib.sha256(content).hexdigest()[:16]
    return request
