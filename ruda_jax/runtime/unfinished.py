"""The model that a checkpoint holds, so that a run can be judged before it ends."""

import dataclasses
import logging
from typing import Any

from etils import epath

from ruda_jax.crop import Crop
from ruda_jax.errors import UserError
from ruda_jax.io import files
from ruda_jax.models import Model, Network
from ruda_jax.runtime import checkpoints, workdir

logger = logging.getLogger(__name__)


def describe(model: Model) -> dict[str, Any]:
    """What a checkpoint must carry besides its arrays."""
    network, crop = dataclasses.asdict(model.network), dataclasses.asdict(model.crop)
    return {"network": network, "crop": crop, "labels": model.labels, "history": model.history}


def load_checkpoint(path: epath.PathLike, precision: str = "auto") -> Model:
    """Opens a checkpoint's folder, or the newest intact checkpoint of a work folder."""
    path = epath.Path(path)
    if (path / checkpoints.SEAL).exists():
        checkpoint = checkpoints.read(path)
    elif found := checkpoints.newest(path / workdir.CHECKPOINTS):
        checkpoint = found
    else:
        raise UserError(
            f"{path} has neither a model nor a checkpoint yet. Wait for the run to reach "
            "--config.checkpoint_every steps."
        )
    about = checkpoint.about or _from_version_1(checkpoint.folder)
    network, step = Network.from_json(about["network"]), int(checkpoint.arrays["step"])
    shapes = network.shapes()
    stored = checkpoint.like({**shapes, "params": {"network": shapes["params"]}})
    variables = {**stored, "params": stored["params"]["network"]}
    logger.info(f"Using the checkpoint of step {step:,}, in {checkpoint.folder}.")
    *earlier, last = about["history"]
    history = (*earlier, {**last, "checkpoint": step})
    labels = about.get("labels", "rotated")
    return Model(network, variables, Crop(**about["crop"]), history, precision, labels)


def _from_version_1(folder: epath.Path) -> dict[str, Any]:
    """Such a checkpoint leaves it to its work folder to say what the network is."""
    file = folder.resolve().parent.parent / workdir.RUN
    if not file.exists():
        raise UserError(f"{folder} does not describe its network. Put it back in its work folder.")
    run = workdir.migrated(files.read_json(file), file.parent)
    return {"network": run["network"], "crop": {}, "history": [run]}
