"""Calibrates and predicts for a folder of participants, and reports each recording's quality.

usage: ruda study [--model=M] --input=STUDY --output=RESULTS [--adapt] [--annotated]

STUDY has a folder for each person, with what `ruda record` wrote there and their other videos.
RESULTS gets gaze/PERSON/VIDEO.csv, summary.csv and report.html. A recording that fails is named
there. The same command goes on after a stop, and does only what is new or has changed.
"""

import collections
import os

from absl import flags

from ruda_jax.cli import config_flag, media_flags
from ruda_jax.cli.model_flag import ModelFlag
from ruda_jax.errors import UserError

TAKES_ARGUMENTS = True

_MODEL = ModelFlag()
_INPUT = flags.DEFINE_string("input", None, "The study's folder.", required=True)
_OUTPUT = flags.DEFINE_string("output", None, "A folder for the results.", required=True)
_ADAPT = flags.DEFINE_bool("adapt", False, "Adapt the model to each person first, by --config.")
_CONFIG = config_flag.define("default")
_ANNOTATED = flags.DEFINE_bool("annotated", False, "Also draw the gaze into a copy of each video.")
_LIMITS = {
    name: flags.DEFINE_float(f"poor_{name}", None, f"Flag a recording {text}.", 0, most)
    for name, text, most in [
        ("accuracy_deg", "that is less accurate (default: 3)", None),
        ("precision_deg", "that is less precise (default: 2)", None),
        ("data_loss", "that loses a larger share of its data (default: 0.2)", 1),
        ("rate_hz", "with fewer frames a second (default: 12)", None),
    ]
}


def main(argv: list[str]) -> None:
    config = config_flag.resolve(_CONFIG.value, argv)
    if not _ADAPT.value and (argv[1:] or _CONFIG.present):
        raise UserError("--config is for adaptation. Add --adapt, or leave it out.")
    if not os.path.isdir(_INPUT.value):
        raise UserError(f"--input={_INPUT.value} is not a folder. Give the study's.")

    import cv2
    import jax

    from ruda_jax import prediction, study
    from ruda_jax.runtime import devices

    devices.set_up()
    if jax.default_backend() == "cpu":
        cv2.setNumThreads(1)  # The network has the cores.
    limits = {name: flag.value for name, flag in _LIMITS.items() if flag.value is not None}
    people = study.run(
        prediction.Predictor(_MODEL.load(), **media_flags.resolve(_INPUT.value)),
        _INPUT.value,
        _OUTPUT.value,
        adapt=config if _ADAPT.value else None,
        annotated=_ANNOTATED.value,
        limits=study.Limits(**limits),
    )
    count = collections.Counter(result.status for each in people for result in each.results)
    report = os.path.join(_OUTPUT.value, study.running.REPORT)
    if count["failed"] == count.total():
        raise UserError(f"no recording gave a result. {report} says why.")
    print(f"{count['ok']} ok, {count['poor']} poor and {count['failed']} failed. Open {report}.")
