"""Fits one person's gaze to a screen, so that `ruda predict --screen` can give pixels.

usage: ruda calibrate [--model=M] --input=VIDEO --points=FILE.csv --output=FILE.json

The CSV file lists frames and the pixel that was looked at in each. Use nine points or more:

  frame,screen_x_px,screen_y_px
  45,100,100

`time_s` may stand for `frame`. For a folder of photos or videos, `source` names the file.
"""

from absl import flags

from ruda_jax.cli import media_flags
from ruda_jax.cli.model_flag import ModelFlag

_MODEL = ModelFlag()
_INPUT = flags.DEFINE_string("input", None, "A video, or a folder of photos.", required=True)
_POINTS = flags.DEFINE_string("points", None, "The CSV file.", required=True)
_OUTPUT = flags.DEFINE_string("output", None, "A new JSON file.", required=True)


def main(_: list[str]) -> None:
    from ruda_jax import prediction
    from ruda_jax.io import files
    from ruda_jax.runtime import devices

    files.require_new_file(_OUTPUT.value, "screen.json")
    devices.set_up()
    predictor = prediction.Predictor(_MODEL.load(), **media_flags.resolve(_INPUT.value))
    fit = prediction.calibrate(predictor, _INPUT.value, _POINTS.value)
    prediction.save_screen(fit, predictor, _OUTPUT.value)
    print(
        f"Mean error on points left out of the fit: {fit.error_deg:.2f} degrees, "
        f"{fit.error_px:.0f} px.\nWrote {_OUTPUT.value}."
    )
