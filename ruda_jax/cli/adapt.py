"""Adapts a model to unlabelled faces from a new camera, and writes WORKDIR/model.

usage: ruda adapt --config=C --config.target=DIR --model=M --workdir=W

If a run is interrupted, the same command resumes it.
"""

from absl import flags

from ruda_jax.cli import config_flag

TAKES_ARGUMENTS = True

_CONFIG = config_flag.define("default")
_MODEL = flags.DEFINE_string("model", None, "The saved model to adapt.", required=True)
_WORKDIR = flags.DEFINE_string(
    "workdir", None, "For checkpoints, logs and the model.", required=True
)


def main(argv: list[str]) -> None:
    config = config_flag.resolve(_CONFIG.value, argv)

    from ruda_jax import models, training
    from ruda_jax.training import devices

    devices.set_up()
    training.adapt(config, _WORKDIR.value, models.load(_MODEL.value))
