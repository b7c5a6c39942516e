"""Trains a gaze model on labelled faces, and writes WORKDIR/model.

usage: ruda train --config=C --config.source=DIR [--model=M] --workdir=W

If a run is interrupted, the same command resumes it. Given more steps or epochs, it continues a
finished run, whose results move to WORKDIR/steps-N.
"""

from absl import flags

from ruda_jax.cli import config_flag, host_flags
from ruda_jax.cli.model_flag import ModelFlag

TAKES_ARGUMENTS = True

_CONFIG = config_flag.define("default")
_MODEL = ModelFlag("training starts from --config.model")
_WORKDIR = flags.DEFINE_string(
    "workdir", None, "For checkpoints, logs and the model.", required=True
)


@host_flags.joined()
def main(argv: list[str]) -> None:
    config = config_flag.resolve(_CONFIG.value, argv)

    from ruda_jax import training
    from ruda_jax.runtime import devices

    devices.set_up()
    if not _MODEL.value:
        _MODEL.add_backbone()
    training.train(config, _WORKDIR.value, _MODEL.load() if _MODEL.value else None)
