"""Which tensors of a PyTorch checkpoint are the trunk and the head, and how they were fed."""

import dataclasses
import re

import numpy as np

from ruda_jax.crop import XGAZE_CROP, Crop
from ruda_jax.errors import UserError
from ruda_jax.io.files import natural_order
from ruda_jax.models import trunks
from ruda_jax.models.network import IMAGENET_MEAN, IMAGENET_STD, Bins
from ruda_jax.models.state_dicts import StateDict


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a project names and feeds its network.

    Attributes:
      trunk: the prefix of the backbone's tensors.
      heads: the last linear layers, side by side, whose outputs together are in `order`.
      order: None if only the user can know it.
      hidden: linear layers between the trunk and the heads, in turn.
      unused: modules that are saved but play no part in a prediction.
      mean, std: of pixels scaled to [0, 1], in the order of `channels`.
    """

    name: str
    trunk: str
    heads: tuple[str, ...]
    order: str | None
    image_size: int = 224
    crop: Crop = XGAZE_CROP
    bins: Bins | None = None
    hidden: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    channels: str = "rgb"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    labels: str = "rotated"


def _binned(project: str, heads: tuple[str, str], unused: tuple[str, ...] = ()) -> list[Layout]:
    return [
        Layout(
            f"{project} ({data})",
            "",
            heads,
            "yaw,pitch",
            448,
            crop,
            bins,
            unused=unused,
            labels=labels,
        )
        for data, crop, labels, bins in (
            ("Gaze360", Crop("box"), "rotated", Bins(90, first_deg=-180.0, step_deg=4.0)),
            # These are trained on GazeHub's copy.
            ("MPIIFaceGaze", XGAZE_CROP, "scaled", Bins(28, first_deg=-42.0, step_deg=3.0)),
        )
    ]


_PUREGAZE = Layout(
    "PureGaze",
    trunk="feature.",
    heads=("gazeEs.fc",),
    order="pitch,yaw",
    unused=("deconv",),
    channels="bgr",
    mean=(0.0,),
    std=(1.0,),
)
LAYOUTS = (
    Layout("ETH-XGaze", "gaze_network.", ("gaze_fc.0",), "pitch,yaw", unused=("gaze_network.fc",)),
    Layout("UniGaze", "vit.", ("gaze_fc",), "pitch,yaw", unused=("vit.head",)),
    Layout("ptgaze", "", ("fc",), "pitch,yaw"),
    # L2CS-Net's layers have the right names; its scripts swap them.
    *_binned("L2CS-Net", ("fc_yaw_gaze", "fc_pitch_gaze"), unused=("fc_finetune",)),
    *_binned("yakhyo", ("fc_yaw", "fc_pitch")),
    _PUREGAZE,
    # No weights of this one are published, and the order follows the labels that it learnt from.
    dataclasses.replace(_PUREGAZE, heads=("gazeEs.fc2",), hidden=("gazeEs.fc1",), order=None),
)
OWN = "a network of your own"

_CHILDREN = {"0": "conv1", "1": "bn1", "4": "layer1", "5": "layer2", "6": "layer3", "7": "layer4"}


def with_named_children(state: StateDict) -> StateDict:
    """Restores the names that `nn.Sequential(*resnet.children())` turns into numbers."""
    for marker in [name for name in state if re.search(r"(^|\.)4\.0\.conv1\.weight$", name)]:
        prefix = marker.removesuffix("4.0.conv1.weight")
        if np.ndim(state.get(f"{prefix}0.weight", ())) == 4:
            child = re.compile(rf"^({re.escape(prefix)})([014-7])(?=\.)")
            state = {child.sub(lambda m: m[1] + _CHILDREN[m[2]], n): x for n, x in state.items()}
    return state


def trunk_prefix(state: StateDict) -> str:
    """What stands before the backbone's names, wrappers such as `model_state.module.` included."""
    found = sorted(
        name.removesuffix(marker)
        for name in state
        for marker in trunks.MARKERS
        if name.endswith(marker)
    )
    if "params/head/kernel" in state:
        raise UserError("it is part of a model of ours already. Pass its folder as --model.")
    if not found:
        named = f"its tensors are named like {min(state)!r}" if state else "it has no weights"
        raise UserError(
            f"it is not a ResNet under torchvision's names, nor a ViT under timm's; {named}."
        )
    if len(found) > 1:
        raise UserError(
            f"it holds several networks, under {found[0]!r} and {found[1]!r}. "
            "Save the `state_dict()` of one alone."
        )
    return found[0]


def recognise(state: StateDict, trunk: str, features: int, taken: set[str]) -> Layout:
    """The layout, with its layers under their whole names.

    Args:
      features: how many the trunk gives.
      taken: the names of the trunk's tensors.
    """
    linear = {  # Name: (outputs, inputs).
        name.removesuffix(".weight"): state[name].shape
        for name in sorted(state.keys() - taken, key=natural_order)
        if name.endswith(".weight") and state[name].ndim == 2
    }
    for layout in (layout for layout in LAYOUTS if trunk.endswith(layout.trunk)):
        hidden, heads, unused = (
            tuple(trunk.removesuffix(layout.trunk) + name for name in names)
            for names in (layout.hidden, layout.heads, layout.unused)
        )
        width = _width_after(hidden, linear, features)
        rows = layout.bins.count if layout.bins else 2
        if all(linear.get(head) == (rows, width) for head in heads):
            return dataclasses.replace(layout, hidden=hidden, heads=heads, unused=unused)

    if [outputs for outputs, _ in linear.values()] in ([], [1000]):
        raise UserError(
            "it is an ImageNet classifier or a bare trunk, and predicts no gaze. To train from it, "
            "pass the file to `ruda train` as --config.model.weights=FILE."
        )
    classifiers = tuple(n for n in (f"{trunk}fc", f"{trunk}head") if linear.get(n, [0])[0] == 1000)
    for unused in (), classifiers:
        layers = {name: shape for name, shape in linear.items() if name not in unused}
        if own := _own(layers, features):
            return dataclasses.replace(own, unused=unused)
    found = ", ".join(f"{name}.weight {shape}" for name, shape in list(linear.items())[:4])
    raise UserError(
        f"its head is of an unknown layout: {found}. Its linear layers must lead, one after "
        f"another, from the trunk's {features} features to two angles or a 3D vector."
    )


def _own(linear: dict[str, tuple[int, ...]], features: int) -> Layout | None:
    """Chains the layers by their shapes, and where those leave a choice, by their names."""
    yaws, pitches = ([n for n in linear if angle in n.lower()] for angle in ("yaw", "pitch"))
    # Further layers named after one angle would be its own branch, and not links of the chain.
    pair = yaws + pitches if len(yaws) == len(pitches) == 1 and yaws != pitches else []
    left, chain, width = [name for name in linear if name not in pair], [], features
    while fitting := [name for name in left if linear[name][1] == width]:
        name = min(fitting, key=lambda name: linear[name][0] != linear[name][1])
        chain.append(name)
        left.remove(name)
        width = linear[name][0]
    if left:
        return None
    if pair and all(linear[name] == (1, width) for name in pair):
        return Layout(OWN, "", tuple(pair), "yaw,pitch", crop=Crop(), hidden=tuple(chain))
    if chain and not pair and width in (2, 3):
        order = "x,y,z" if width == 3 else None
        return Layout(OWN, "", (chain[-1],), order, crop=Crop(), hidden=tuple(chain[:-1]))
    return None


def _width_after(names: tuple[str, ...], linear: dict[str, tuple[int, ...]], width: int) -> int:
    """Zero if the layers are missing or do not fit one another."""
    for name in names:
        width = linear[name][0] if name in linear and linear[name][1] == width else 0
    return width
