"""Turns published gaze weights into a model, recognising their layout from the tensors' names."""

import dataclasses
import logging

import numpy as np
from etils import epath

from ruda_jax.crop import XGAZE_CROP, Crop
from ruda_jax.errors import UserError
from ruda_jax.models import state_dicts, trunks
from ruda_jax.models.model import Model
from ruda_jax.models.network import Bins, Network
from ruda_jax.models.state_dicts import StateDict

ORDERS = ("yaw,pitch", "pitch,yaw")
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a project names and feeds a torchvision ResNet. All take RGB, scaled as for ImageNet.

    Attributes:
      trunk: the prefix of the ResNet's tensors.
      heads: linear layers on the pooled features, whose outputs together are in `order`.
      unused: layers that are saved but play no part in a prediction.
    """

    name: str
    trunk: str
    heads: tuple[str, ...]
    order: str
    image_size: int
    crop: Crop
    bins: Bins | None = None
    unused: tuple[str, ...] = ()


_L2CS = Layout(
    "L2CS-Net (Gaze360)",
    trunk="",
    heads=("fc_yaw_gaze", "fc_pitch_gaze"),  # These names are right; its scripts swap them.
    order="yaw,pitch",
    image_size=448,
    crop=Crop("box"),
    bins=Bins(90, first_deg=-180.0, step_deg=4.0),
    unused=("fc_finetune",),
)
LAYOUTS = (
    Layout(
        "ETH-XGaze",
        trunk="gaze_network.",
        heads=("gaze_fc.0",),
        order="pitch,yaw",
        image_size=224,
        crop=XGAZE_CROP,
        unused=("gaze_network.fc",),
    ),
    Layout("ptgaze", trunk="", heads=("fc",), order="pitch,yaw", image_size=224, crop=XGAZE_CROP),
    _L2CS,
    dataclasses.replace(
        _L2CS,
        name="L2CS-Net (MPIIFaceGaze)",
        crop=XGAZE_CROP,
        bins=Bins(28, first_deg=-42.0, step_deg=3.0),
    ),
)
_SUPPORTED = "The layouts known are ETH-XGaze's, ptgaze's and L2CS-Net's"


def import_weights(
    source: epath.PathLike,
    *,
    order: str | None = None,
    image_size: int | None = None,
    crop: Crop | None = None,
) -> Model:
    """A model that predicts what the original does, as `[yaw, pitch]` in radians.

    Args:
      source: a safetensors or PyTorch file, or a hub name: `OWNER/NAME`, `hf://OWNER/NAME/FILE`.
      order, image_size, crop: for weights that were trained otherwise than the published ones of
        their layout. `order` is that of the original's outputs, one of `ORDERS`.
    """
    if order not in (None, *ORDERS):
        raise UserError(f"order must be {' or '.join(map(repr, ORDERS))}, got {order!r}.")
    weights = state_dicts.read(source)
    try:
        layout, wrapper = _recognise(weights.state)
        state = _under(wrapper, weights.state)
        order = order or layout.order
        trunk = _under(layout.trunk, state)
        network = Network(
            *trunks.describe(trunk)[:2], image_size or layout.image_size, bins=layout.bins
        )
        variables = trunks.with_trunk(network.shapes(), trunk)
        _refuse_other_layers(layout, wrapper, weights.state, trunks.tensor_names(variables))
        variables["params"]["head"] = _head(layout, state, order, variables["params"]["head"])
    except UserError as error:
        raise UserError(f"cannot import {source}: {error}") from None
    entry = {
        "action": "import",
        "source": weights.name,
        "sha256": weights.sha256,
        "layout": layout.name,
        "original_order": order,
    }
    model = Model(network, variables, crop or layout.crop, (entry,))
    _log.info(
        "Read as %s: %s, %d px RGB faces cut by %s, outputs in the order %s.",
        *(layout.name, network.architecture, network.image_size, model.crop, order),
    )
    return model


def _recognise(state: StateDict) -> tuple[Layout, str]:
    """The layout, and what wrappers have put before its names, such as `model_state.module.`."""
    marker = "layer1.0.conv1.weight"
    trunks = sorted(name.removesuffix(marker) for name in state if name.endswith(marker))
    if not trunks:
        found = f"its tensors are named like {min(state)!r}" if state else "it has no weights"
        raise UserError(f"it is not a ResNet under torchvision's names; {found}. {_SUPPORTED}.")
    if len(trunks) > 1:
        raise UserError(
            f"it holds several networks, under {trunks[0]!r} and {trunks[1]!r}. "
            "Save the `state_dict()` of one alone."
        )
    for layout in LAYOUTS:
        wrapper = trunks[0].removesuffix(layout.trunk)
        rows = (layout.bins.count if layout.bins else 2,)
        if trunks[0].endswith(layout.trunk) and all(
            np.shape(state.get(f"{wrapper}{head}.bias", ())) == rows for head in layout.heads
        ):
            return layout, wrapper
    heads = {
        name.removesuffix(".weight"): len(tensor)
        for name, tensor in sorted(state.items())
        if name.endswith(".weight") and tensor.ndim == 2
    }
    if list(heads.values()) in ([], [1000]):
        raise UserError(
            "it is an ImageNet classifier or a bare trunk, and predicts no gaze. To train from it, "
            "pass the file to `ruda train` as --config.model.weights=FILE."
        )
    found = ", ".join(f"{name!r} ({rows} outputs)" for name, rows in list(heads.items())[:4])
    raise UserError(f"its head is of an unknown layout: {found}. {_SUPPORTED}.")


def _under(prefix: str, state: StateDict) -> StateDict:
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}


def _refuse_other_layers(
    layout: Layout, wrapper: str, state: StateDict, trunk_names: set[str]
) -> None:
    """Leaving out a layer that the original runs would give wrong angles without a sign."""
    known = {wrapper + layout.trunk + name for name in trunk_names}
    known |= {f"{wrapper}{layer}.weight" for layer in layout.heads + layout.unused}
    if others := [name for name in state if name.endswith(".weight") and name not in known]:
        raise UserError(f"it has a layer that {layout.name} lacks: {min(others)!r}. {_SUPPORTED}.")


def _head(layout: Layout, state: StateDict, order: str, expected: StateDict) -> StateDict:
    """One Flax dense layer, with yaw's outputs first."""
    features, outputs = expected["kernel"].shape
    for head in layout.heads:
        if np.shape(state.get(f"{head}.weight", ())) != (outputs // len(layout.heads), features):
            raise UserError(f"{head}.weight is missing or does not fit {features} features.")

    def joined(leaf: str) -> np.ndarray:
        rows = np.concatenate([state[f"{head}.{leaf}"] for head in layout.heads]).astype("float32")
        return rows if order == "yaw,pitch" else np.roll(rows, outputs // 2, axis=0)

    return {"kernel": joined("weight").T, "bias": joined("bias")}
