"""Adapts a model to unlabelled faces from a new camera, and writes WORKDIR/model.

usage: ruda adapt --config=C --config.target=DIR [--model=M] --workdir=W
       ruda adapt [--config.target=DIR] --labelled=DIR [--model=M] --workdir=W

The target is a prepared dataset, a video, a folder of photos or videos, or a webcam's number.
For faces that are already cut, see `ruda prepare faces` and `ruda prepare csv`.
--config.adapt.method may also be adda, dagen, gazeadv, gaze360 or rsd, which read --config.source
too, or a Python file of your own.

With --labelled, a last layer is fitted to those faces, on the starting model or on the one adapted
to the target. Cross-validation chooses, and gives the error to expect.

If a run is interrupted, the same command resumes it. Given more steps or epochs, it continues a
finished run, whose results move to WORKDIR/steps-N.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from absl import flags

from ruda_jax.cli import config_flag, host_flags, media_flags
from ruda_jax.cli.model_flag import ModelFlag
from ruda_jax.errors import UserError

if TYPE_CHECKING:
    from etils import epath

    from ruda_jax.models import Model

TAKES_ARGUMENTS = True
_SOME_STEPS = 100  # To make a method only to ask what it reads.

_CONFIG = config_flag.define("default")
_MODEL = ModelFlag()
_WORKDIR = flags.DEFINE_string(
    "workdir", None, "For checkpoints, logs and the model.", required=True
)
_SECONDS = media_flags.define_seconds("default: 60")
_LABELLED = flags.DEFINE_string("labelled", None, "A dataset of a few faces with their gaze.")
_NARROWING = [
    flags.DEFINE_string("labelled_split", None, "Needed if that dataset has several."),
    flags.DEFINE_string(
        "labelled_subjects", None, "Only these: a,b,c or @FILE with one to a line."
    ),
    flags.DEFINE_string("labelled_ids", None, "Only these faces, listed in the same way."),
]


@host_flags.joined()
def main(argv: list[str]) -> None:
    config = config_flag.resolve(_CONFIG.value, argv)

    from ruda_jax import training
    from ruda_jax.adaptation import labels
    from ruda_jax.experiments import comparisons
    from ruda_jax.runtime import devices
    from ruda_jax.training import selection

    devices.set_up()
    method = comparisons.find(config.adapt.method)
    asked = any(argument.partition("=")[0] == "--config.source" for argument in argv)
    if asked and config.source and "source" not in method(config.adapt, _SOME_STEPS).batch_sizes:
        raise UserError(
            f"the method {config.adapt.method} does not read --config.source. Leave it out."
        )
    model = _MODEL.load()
    is_media = config.target and not media_flags.is_dataset(config.target)
    if not is_media:
        media_flags.refuse_for("a prepared dataset", _SECONDS)

    def without_labels(workdir: "epath.PathLike") -> "Model":
        with contextlib.ExitStack() as stack:
            if is_media:
                # Twice as many as adaptation draws, so that some stay unseen.
                faces = _prepared(config.target, workdir, 2 * config.adapt.images, model)
                config.target = stack.enter_context(faces)
            return training.adapt(config, workdir, model, method)

    if not _LABELLED.value:
        media_flags.refuse("a run without --labelled", *_NARROWING)
        without_labels(_WORKDIR.value)
        return
    labelled = selection.select(_LABELLED.value, *(flag.value or "" for flag in _NARROWING))
    start = dataclasses.replace(model, precision=config.precision)
    fitted = labels.adapt(
        start, labelled, _WORKDIR.value, without_labels if config.target else None
    )
    print(f"{labels.describe(fitted)}\nThe model is in {_WORKDIR.value}.")


@contextlib.contextmanager
def _prepared(media: str, workdir: "epath.PathLike", count: int, model: "Model") -> Iterator[str]:
    """Cuts faces from the whole of the media into the work folder, once, and yields their path.

    No face is left in a folder that turns out to be another run's.
    """
    import jax
    from etils import epath

    from ruda_jax.data_prep.media import write_spread
    from ruda_jax.io.folders import Taken
    from ruda_jax.runtime.workdir import refuse_other_work

    if jax.process_count() > 1:
        raise UserError("on several hosts the target must be a dataset. Run `ruda prepare media`.")
    path = epath.Path(workdir) / "target"
    refuse_other_work(path.parent, "adapt")
    is_new = not path.exists()
    options = {"seconds": _SECONDS.value, **media_flags.resolve(media)}
    write_spread(media, path, count, model.crop, model.network.image_size, **options)
    try:
        yield str(path)
    except Taken:
        if is_new:
            path.rmtree()
        raise
