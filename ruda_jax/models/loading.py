"""Finding the model that a user means: a folder, a published model's name, or the bundled one."""

import dataclasses
import logging
import os
import pathlib
from typing import NamedTuple

from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.io import hub
from ruda_jax.models import storage
from ruda_jax.models.importing import import_weights
from ruda_jax.models.model import Model

_log = logging.getLogger(__name__)


class Published(NamedTuple):
    file: hub.File
    terms: str


BUNDLED = pathlib.Path(__file__).parent / "bundled"
PUBLISHED = {
    "ptgaze": Published(
        hub.File(
            "hysts/ptgaze-eth-xgaze-resnet18",
            revision="5b6aebd02c7a612b50afb2e48c453f23533b8de3",
            sha256="d1c91b2aa6a0c73856c16890d337afdecdb05563ed52182dfdb77742f1c856bc",
        ),
        "a ResNet-18 by hysts, trained on ETH-XGaze, whose licence adds to CC BY-NC-SA 4.0",
    ),
    "l2cs": Published(
        hub.File(
            "py-feat/l2cs",
            "l2cs_gaze360_resnet50.safetensors",
            revision="241076966f03b197773ce75d23adc60299473ccd",
            sha256="75405bdc01f7086b3887280fe50c28a14bc62463a53fa749781e4a3cf98eca0e",
        ),
        "Py-Feat's copy of L2CS-Net, trained on Gaze360, which is licensed for research only",
    ),
    "unigaze": Published(
        hub.File(
            "UniGaze/UniGaze-models",
            "unigaze_b16_joint.safetensors",
            revision="d3f8335cd4b7d249adbc32389986ce49b52f6f72",
            sha256="2580d707b1395840ecabe7906e2cb35705f38c4ddb0be9c3c38ebb2d5546ffb8",
        ),
        "UniGaze-B by Qin, Zhang and Sugano, under the ModelGo licence MG-NC-RAI-2.0",
    ),
}


def load(directory: epath.PathLike | None = None, precision: str = "auto") -> Model:
    """Opens a saved model or a work folder's, or for `bundled` or None the bundled model.

    A name in `PUBLISHED` is downloaded once, unless a folder has that name.
    """
    if directory is None or (directory == "bundled" and not os.path.isdir(directory)):
        if not storage.exists(BUNDLED):
            raise UserError("this copy of ruda_jax lacks its bundled model. Name one with --model.")
        return storage.load(BUNDLED, precision)
    name = os.fspath(directory)
    if os.path.dirname(name) or os.path.isdir(name):
        return storage.load(directory, precision)
    if name not in PUBLISHED:
        raise UserError(
            f"{name!r} is not a saved model's folder, nor one of the published models: "
            f"{', '.join(PUBLISHED)}. A file of weights needs `ruda import` first."
        )
    file, terms = PUBLISHED[name]
    _log.warning(
        f"{name} is {terms}. Commercial use is not allowed, nor of models adapted from it. "
        f"See huggingface.co/{file.repository}."
    )
    return dataclasses.replace(import_weights(file), precision=precision)
