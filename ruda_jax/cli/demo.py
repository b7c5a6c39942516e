"""Renders faces, trains on one camera, adapts to another without labels, and compares the errors.

usage: ruda demo [--workdir=W] [--config.seed=N]

It needs no data and downloads nothing. The same command resumes, or shows the finished result.
Other settings get a folder of their own inside the work folder.
"""

from absl import flags

from ruda_jax.cli import config_flag

TAKES_ARGUMENTS = True

_CONFIG = config_flag.define("demo")
_WORKDIR = flags.DEFINE_string("workdir", "runs/demo", "For the faces, models and results.")


def main(argv: list[str]) -> None:
    config = config_flag.resolve(_CONFIG.value, argv)

    from ruda_jax.experiments import demo
    from ruda_jax.runtime import devices

    devices.set_up()
    print(demo.describe(demo.run(config, _WORKDIR.value)))
