"""The saved model: `model.json` describes it, and `weights.safetensors` holds the numbers."""

import dataclasses
import hashlib

import jax
import numpy as np
import safetensors.numpy
from etils import epath
from flax import traverse_util

from ruda_jax.crop import Crop
from ruda_jax.errors import UserError
from ruda_jax.io import files
from ruda_jax.models.model import Model
from ruda_jax.models.network import Network

FORMAT_VERSION = 1
_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"
_ENTRY = {"max_angle_deg": float | int | None, "ids": list | None, "brightness": dict | None}


def exists(directory: epath.PathLike) -> bool:
    return (epath.Path(directory) / _DESCRIPTION).exists()


def fingerprint(model: Model) -> str:
    """Identifies the weights."""
    return _digest(_serialise(model))


def save(model: Model, directory: epath.PathLike) -> None:
    """Writes a model. The description goes last, so an interrupted save is never a model."""
    directory = epath.Path(directory)
    if exists(directory):
        raise UserError(f"{directory} already holds a model. Choose another folder.")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(model.variables)):
        raise UserError(f"the weights are not all finite, so {directory} was not written.")
    weights = _serialise(model)
    with files.atomic(directory / _WEIGHTS) as temporary:
        temporary.write_bytes(weights)
    description = {
        "format_version": FORMAT_VERSION,
        "input": "RGB, divided by 255, less mean, over std",
        "output": "[yaw, pitch] in radians",
        "network": dataclasses.asdict(model.network),
        "crop": dataclasses.asdict(model.crop),
        "labels": model.labels,
        "weights_digest": _digest(weights),
        "history": model.history,
    }
    files.write_json(directory / _DESCRIPTION, description)


def load(directory: epath.PathLike, precision: str = "auto") -> Model:
    """Opens a saved model, or the model of a finished work folder."""
    directory = epath.Path(directory)
    if not exists(directory) and exists(directory / "model"):
        directory /= "model"
    if not exists(directory):
        raise UserError(
            f"{directory} is not a saved model: it has no {_DESCRIPTION}. Name the folder "
            "that a finished `ruda train`, `ruda adapt` or `ruda import` wrote."
        )
    description = files.read_json(directory / _DESCRIPTION)
    try:
        if description["format_version"] > FORMAT_VERSION:
            raise UserError("a newer ruda_jax wrote it; upgrade to open it")
        network, crop = Network.from_json(description["network"]), Crop(**description["crop"])
        history, digest = tuple(description["history"]), description["weights_digest"]
        shapes = jax.tree.map(np.shape, network.shapes())
    except (AttributeError, KeyError, TypeError, UserError) as error:
        reason = error if isinstance(error, UserError) else repr(error)
        raise UserError(f"{directory / _DESCRIPTION} cannot be used: {reason}.") from None
    files.require_form(description["history"], [_ENTRY], directory / _DESCRIPTION, "history")
    path = directory / _WEIGHTS
    if not path.exists() or _digest(weights := path.read_bytes()) != digest:
        raise UserError(f"{path} is missing, damaged or cut short. Copy it again.")
    variables = traverse_util.unflatten_dict(safetensors.numpy.load(weights), sep="/")
    variables.setdefault("batch_stats", {})
    if jax.tree.map(np.shape, variables) != shapes:
        raise UserError(
            f"{directory / _DESCRIPTION} describes another network than {_WEIGHTS} holds. "
            "Restore it from a copy, or undo the changes to its backbone's code."
        )
    return Model(network, variables, crop, history, precision, description.get("labels", "rotated"))


def _serialise(model: Model) -> bytes:
    flat = traverse_util.flatten_dict(model.variables, sep="/")
    return safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in flat.items()})


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
