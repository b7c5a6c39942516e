"""Fits one person's gaze to a screen, so that `ruda predict --screen` can give pixels.

usage: ruda calibrate [--model=M] --input=FOLDER --output=FILE.json
       ruda calibrate [--model=M] --input=VIDEO --points=FILE.csv --output=FILE.json

FOLDER is one that `ruda record` wrote. Or a CSV file lists the pixels that were looked at, nine or
more, and the seconds for which each was shown:

  start,end,x,y
  1.5,3.5,100,100

`duration` may stand for `end`, and one `frame` or `time_s` for both. A `role` is calibration,
moving or validation. For a folder of photos or videos, `source` names the file.
The errors are drawn in FILE.errors.png.
"""

import re

from absl import flags

from ruda_jax.cli import media_flags
from ruda_jax.cli.model_flag import ModelFlag
from ruda_jax.errors import UserError

_MODEL = ModelFlag()
_INPUT = flags.DEFINE_string(
    "input", None, "A participant's folder, a video, or a folder of photos.", required=True
)
_POINTS = flags.DEFINE_string("points", None, "The CSV file, unless --input is a participant's.")
_OUTPUT = flags.DEFINE_string("output", None, "A new JSON file.", required=True)
_PX = flags.DEFINE_string("screen_px", None, "The screen's width and height, as in 1920x1080.")
_MM = flags.DEFINE_string("screen_mm", None, "The same in millimetres, as in 531x299.")
_START = flags.DEFINE_float("video_start", 0, "Seconds on the points' clock at the first frame.")


def main(_: list[str]) -> None:
    from etils import epath

    from ruda_jax import prediction
    from ruda_jax.io import files
    from ruda_jax.prediction import calibration_report
    from ruda_jax.runtime import devices

    files.require_new_file(_OUTPUT.value, "screen.json")
    px, mm = _size(_PX), _size(_MM)
    devices.set_up()
    predictor = prediction.Predictor(_MODEL.load(), **media_flags.resolve(_INPUT.value))
    fit = prediction.calibrate(
        predictor, _INPUT.value, _POINTS.value, screen_px=px, screen_mm=mm, video_start=_START.value
    )
    prediction.save_screen(fit, predictor, _OUTPUT.value)
    calibration_report.draw(fit, picture := epath.Path(_OUTPUT.value).with_suffix(".errors.png"))
    print(f"{calibration_report.describe(fit)}\nWrote {_OUTPUT.value} and {picture}.")


def _size(flag: flags.FlagHolder) -> tuple[float, float] | None:
    if flag.value is None:
        return None
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?[xX,] ?(\d+\.?\d*)", flag.value)):
        raise UserError(f"--{flag.name} must be WIDTHxHEIGHT, and is {flag.value!r}.")
    return float(match[1]), float(match[2])
