"""Turns PyTorch gaze weights into a model. The original's conventions fold into the weights."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from ruda_jax.crop import Crop
from ruda_jax.errors import UserError
from ruda_jax.io import hub
from ruda_jax.models import layouts, state_dicts, trunks
from ruda_jax.models.layers import EPSILON
from ruda_jax.models.layouts import Layout
from ruda_jax.models.model import Model
from ruda_jax.models.network import Network, Variables
from ruda_jax.models.state_dicts import StateDict

_RADIANS_PER = {"radians": 1.0, "degrees": np.pi / 180}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # OpenCV's and Pillow's grey, from RGB.
_log = logging.getLogger(__name__)


def import_weights(
    source: epath.PathLike | hub.File,
    *,
    order: str | None = None,
    image_size: int | None = None,
    crop: Crop | None = None,
    labels: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    channels: str | None = None,
    units: str = "radians",
    activation: str = "relu",
    heads: int | None = None,
) -> Model:
    """A model that predicts what the original does, as `[yaw, pitch]` in radians.

    The options state how the original was trained, where its layout has other defaults or none.

    Args:
      source: a safetensors or PyTorch file, or a hub name: `OWNER/NAME`, `hf://OWNER/NAME/FILE`.
      order: its outputs: `yaw` and `pitch`, or `x`, `y` and `z` in the camera's frame, joined by
        commas. A `-` before one negates it, and `_` stands for an output to ignore.
      mean, std: one value or three, of pixels scaled to [0, 1], in the order of `channels`.
      labels: `rotated` or `scaled`, as `Model.labels`.
      channels: `rgb` or `bgr`. A first layer with one channel is fed grey.
      units: of its angles, `radians` or `degrees`.
      activation: between the layers of an MLP head; a key of `network.ACTIVATIONS`.
      heads: the attention heads of a ViT of an unusual width.
    """
    if channels not in (None, "rgb", "bgr") or units not in _RADIANS_PER:
        raise UserError("channels must be rgb or bgr, and units radians or degrees.")
    weights = state_dicts.read(source)
    try:
        state = layouts.with_named_children(weights.state)
        prefix = layouts.trunk_prefix(state)
        trunk = {n.removeprefix(prefix): x for n, x in state.items() if n.startswith(prefix)}
        architecture, width, fixed_size = trunks.describe(trunk, heads)
        network = Network(architecture, width, image_size or fixed_size or 224)
        shapes = network.shapes()
        taken = {prefix + name for name in {*trunks.tensor_names(shapes), "conv1.bias"}}
        layout = layouts.recognise(
            state, prefix, shapes["params"]["head"]["kernel"].shape[0], taken
        )

        first = "patch_embed.proj.weight" if fixed_size else "conv1.weight"
        if trunk[first].shape[1] == 1:
            layout, channels = dataclasses.replace(layout, mean=(0.0,), std=(1.0,)), "grey"
        stated: dict[str, Any] = {"order": order, "crop": crop, "mean": mean, "std": std}
        stated |= {"channels": channels, "labels": labels, "image_size": image_size or fixed_size}
        layout = dataclasses.replace(layout, **{k: v for k, v in stated.items() if v is not None})

        trunk[first] = _for_rgb(trunk[first], layout.channels)
        variables = trunks.with_trunk(shapes, trunk)
        _refuse_other_layers(layout, state, taken)
        variables["params"] |= _head(layout, state, _RADIANS_PER[units])
        network = _network(network, layout, variables, activation)
    except UserError as error:
        raise UserError(f"cannot import {source}: {error}") from None
    entry = {
        "action": "import",
        "source": weights.name,
        "sha256": weights.sha256,
        "layout": layout.name,
        "original_order": layout.order,
    }
    _report(layout, network, units)
    return Model(network, variables, layout.crop, (entry,), labels=layout.labels)


def _for_rgb(kernel: np.ndarray, channels: str) -> np.ndarray:
    """The first layer's OIHW kernel, as it acts on RGB."""
    if channels == "grey":
        return kernel.astype(np.float32) * _LUMA[:, None, None]
    return kernel[:, ::-1] if channels == "bgr" else kernel


def _network(bare: Network, layout: Layout, variables: Variables, activation: str) -> Network:
    counts = (1,) if layout.channels == "grey" else (1, 3)
    if len(layout.mean) not in counts or len(layout.std) not in counts:
        raise UserError("--mean and --std take one value, or three if the network sees colour.")
    if not all(0 <= x <= 1 for x in layout.mean) or not all(0 < x <= 1 for x in layout.std):
        raise UserError("--mean and --std are of pixels from 0 to 1. Divide yours by 255.")
    step = -1 if layout.channels == "bgr" else 1
    mean, std = (tuple(np.broadcast_to(x, 3)[::step].tolist()) for x in (layout.mean, layout.std))
    params = variables["params"]
    return dataclasses.replace(
        bare,
        image_size=layout.image_size,
        mean=mean,
        std=std,
        bins=layout.bins,
        hidden=tuple(len(params[f"hidden_{i}"]["bias"]) for i in range(len(layout.hidden))),
        activation=activation,
        vector=len(params["head"]["bias"]) == 3,
    )


def _refuse_other_layers(layout: Layout, state: StateDict, taken: set[str]) -> None:
    """Leaving out a layer that the original runs would give wrong angles without a sign."""
    norms = filter(None, (_norm_after(name, state) for name in layout.hidden))
    known = tuple(f"{name}." for name in (*layout.hidden, *layout.heads, *layout.unused, *norms))
    for leaf in ".weight", ".bias", ".running_var":
        if others := [
            n for n in state.keys() - taken if n.endswith(leaf) and not n.startswith(known)
        ]:
            known_to = "a plain trunk and MLP" if layout.name == layouts.OWN else layout.name
            raise UserError(f"it has a layer that {known_to} lacks: {min(others)!r}.")


def _head(layout: Layout, state: StateDict, radians_per_unit: float) -> dict[str, StateDict]:
    """Flax dense layers. The last gives yaw's outputs first, or x, y and z."""
    layers = {f"hidden_{i}": _linear(name, state) for i, name in enumerate(layout.hidden)}
    last = np.concatenate([_linear(name, state) for name in layout.heads])
    if layout.bins:
        if layout.order not in ("yaw,pitch", "pitch,yaw"):
            raise UserError("its angles are binned, so --order must be yaw,pitch or pitch,yaw.")
        layers["head"] = np.roll(last, 0 if layout.order == "yaw,pitch" else len(last) // 2, axis=0)
    else:
        layers["head"] = _selection(layout.order, len(last)) @ last * radians_per_unit
    return {
        name: {"kernel": rows[:, :-1].T.astype(np.float32), "bias": rows[:, -1].astype(np.float32)}
        for name, rows in layers.items()
    }


def _selection(order: str | None, outputs: int) -> np.ndarray:
    """The matrix that takes the original's outputs to `[yaw, pitch]` or `[x, y, z]`."""
    given = (order or "").split(",")
    for wanted in ["yaw", "pitch"], ["x", "y", "z"]:
        named = [name.removeprefix("-") for name in given if name != "_"]
        if len(given) == outputs and sorted(named) == sorted(wanted):
            return np.array([[(x == name) - (x == f"-{name}") for x in given] for name in wanted])
    examples = {2: "yaw,pitch or --order=pitch,yaw", 3: "x,y,z or --order=yaw,pitch,_"}[outputs]
    cause = f"{order!r} does not name" if order else "its tensors do not show the order of"
    raise UserError(f"{cause} its {outputs} outputs. State them, as in --order={examples}.")


def _linear(name: str, state: StateDict) -> np.ndarray:
    """A row of weights, then the bias, for each output, with any BatchNorm after it folded in."""
    weight = state[f"{name}.weight"].astype(np.float64)
    bias = state.get(f"{name}.bias", np.zeros(len(weight))).astype(np.float64)
    if norm := _norm_after(name, state):
        gain = state[f"{norm}.weight"] / np.sqrt(np.float64(state[f"{norm}.running_var"]) + EPSILON)
        weight = weight * gain[:, None]
        bias = (bias - state[f"{norm}.running_mean"]) * gain + state[f"{norm}.bias"]
    return np.column_stack([weight, bias])


def _norm_after(name: str, state: StateDict) -> str | None:
    """The next module of a `Sequential`, if that is a BatchNorm."""
    parent, dot, index = name.rpartition(".")
    norm = f"{parent}{dot}{int(index) + 1}" if index.isdecimal() else None
    leaves = ("weight", "bias", "running_mean", "running_var")
    return norm if all(f"{norm}.{leaf}" in state for leaf in leaves) else None


def _report(layout: Layout, network: Network, units: str) -> None:
    mean, std = (",".join(f"{x:g}" for x in values) for values in (layout.mean, layout.std))
    head = f", {network.activation}, ".join([*layout.hidden, " and ".join(layout.heads)])
    _log.info(
        f"Read as {layout.name}: {network.architecture}, then {head}. It takes "
        f"{network.image_size} px {layout.channels} faces cut by {layout.crop}, with mean {mean} "
        f"and deviation {std}, and gives {layout.order}{'' if network.vector else f' in {units}'}."
    )
    if layout.name == layouts.OWN:
        _log.warning("Weights do not show these settings. Check them; see `ruda import --help`.")
