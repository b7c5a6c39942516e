"""Adapts a model to unlabelled faces from a new camera, and writes WORKDIR/model.

usage: ruda adapt --config=C --config.target=DIR [--model=M] --workdir=W

The target is a prepared dataset, a video, a folder of photos or videos, or a webcam's number.
--config.adapt.method may also be adda, dagen, gazeadv, gaze360 or rsd, which read --config.source
too, or a Python file of your own.

If a run is interrupted, the same command resumes it. Given more steps or epochs, it continues a
finished run, whose results move to WORKDIR/steps-N.
"""

from typing import TYPE_CHECKING

from absl import flags

from ruda_jax.cli import config_flag, host_flags, media_flags
from ruda_jax.cli.model_flag import ModelFlag
from ruda_jax.errors import UserError

if TYPE_CHECKING:
    from ruda_jax.models import Model

TAKES_ARGUMENTS = True

_CONFIG = config_flag.define("default")
_MODEL = ModelFlag()
_WORKDIR = flags.DEFINE_string(
    "workdir", None, "For checkpoints, logs and the model.", required=True
)
_SECONDS = media_flags.define_seconds("default: 60")


@host_flags.joined()
def main(argv: list[str]) -> None:
    config = config_flag.resolve(_CONFIG.value, argv)

    from ruda_jax import training
    from ruda_jax.experiments import comparisons
    from ruda_jax.runtime import devices

    devices.set_up()
    method = comparisons.find(config.adapt.method)
    model = _MODEL.load()
    if not config.target or media_flags.is_dataset(config.target):
        media_flags.refuse_for("a prepared dataset", _SECONDS)
    else:
        # Twice as many as adaptation draws, so that some stay unseen.
        config.target = _prepare(config.target, 2 * config.adapt.images, model)
    training.adapt(config, _WORKDIR.value, model, method)


def _prepare(media: str, count: int, model: "Model") -> str:
    """Cuts faces from the whole of the media into the work folder, once, and returns their path."""
    import jax
    from etils import epath

    from ruda_jax.data_prep.media import write_spread

    if jax.process_count() > 1:
        raise UserError("on several hosts the target must be a dataset. Run `ruda prepare media`.")
    path = epath.Path(_WORKDIR.value) / "target"
    options = {"seconds": _SECONDS.value, **media_flags.resolve(media)}
    write_spread(media, path, count, model.crop, model.network.image_size, **options)
    return str(path)
