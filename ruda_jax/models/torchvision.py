"""ResNet weights that are stored under torchvision's names, ImageNet's among them."""

import collections
import re
from collections.abc import Mapping

import numpy as np
from flax import traverse_util

from ruda_jax.errors import UserError
from ruda_jax.models import state_dicts
from ruda_jax.models.model import Network, Variables
from ruda_jax.models.resnet import ARCHITECTURES, BasicBlock, Bottleneck

IMAGENET_REPOSITORIES = {"resnet18": "timm/resnet18.tv_in1k", "resnet50": "timm/resnet50.tv_in1k"}
_PARTS_OF_RESNET18 = ("resnet8", "resnet10", "resnet14")
_NORM_NAMES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def imagenet_file(network: Network) -> str:
    """Downloads torchvision's ImageNet weights from the Hugging Face hub, once."""
    name = "resnet18" if network.architecture in _PARTS_OF_RESNET18 else network.architecture
    if name not in IMAGENET_REPOSITORIES or network.width != 64:
        raise UserError(
            "ImageNet weights exist at width 64 only. Set --config.model.weights=random."
        )
    repository = IMAGENET_REPOSITORIES[name]
    return state_dicts.download(
        repository, "model.safetensors", "fetch it yourself and pass --config.model.weights=FILE"
    )


def pretrained(network: Network, variables: Variables, file: str) -> Variables:
    """Takes the trunk from a torchvision file. A shallow ResNet takes ResNet-18's first blocks."""
    state = state_dicts.read(file).state
    if network.architecture in _PARTS_OF_RESNET18:
        state = {name: state[name] for name in state.keys() & tensor_names(variables)}
    return with_trunk(variables, state)


def architecture(state: Mapping[str, np.ndarray]) -> tuple[str, int]:
    """The name and width of the ResNet that a torchvision state dict belongs to."""
    stages = collections.Counter(
        found[1]
        for name in state
        if (found := re.fullmatch(r"layer(\d)\.\d+\.conv1\.weight", name))
    )
    block = Bottleneck if "layer1.0.conv3.weight" in state else BasicBlock
    depths = tuple(count for _, count in sorted(stages.items()))
    for name, design in ARCHITECTURES.items():
        if design == (block, depths) and np.ndim(state.get("conv1.weight", ())) == 4:
            return name, len(state["conv1.weight"])
    raise UserError(
        f"the weights are of another architecture, with {depths} blocks in its stages. "
        f"Those supported are {', '.join(ARCHITECTURES)}."
    )


def tensor_names(variables: Variables) -> set[str]:
    """What torchvision calls the tensors of this trunk."""
    return set(_trunk_names(variables).values())


def with_trunk(variables: Variables, state: Mapping[str, np.ndarray]) -> Variables:
    """Replaces everything but the head by the tensors of a torchvision state dict."""
    flat, names = traverse_util.flatten_dict(variables), _trunk_names(variables)
    if extra := [n for n in state if n.endswith("conv1.weight") and n not in names.values()]:
        raise UserError(f"the weights are of another architecture: they also have {extra[0]}.")
    for path, name in names.items():
        if name not in state:
            raise UserError(f"the weights are of another architecture: they lack {name}.")
        tensor = np.asarray(state[name], np.float32)
        tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor
        if tensor.shape != flat[path].shape:
            raise UserError(
                f"the weights are of another architecture: {name} has shape {state[name].shape}."
            )
        flat[path] = tensor
    return traverse_util.unflatten_dict(flat)


def _trunk_names(variables: Variables) -> dict[tuple[str, ...], str]:
    paths = traverse_util.flatten_dict(variables)
    return {path: _torchvision_name(path) for path in paths if path[1] not in ("head", "cues")}


def _torchvision_name(path: tuple[str, ...]) -> str:
    """`("params", "layer2_0", "conv1", "scale")` is `layer2.0.bn1.weight`."""
    _, *block, layer, leaf = path
    conv, norm = {"stem": ("conv1", "bn1"), "shortcut": ("downsample.0", "downsample.1")}.get(
        layer, (layer, layer.replace("conv", "bn"))
    )
    name = f"{conv}.weight" if leaf == "kernel" else f"{norm}.{_NORM_NAMES[leaf]}"
    return ".".join([*(part.replace("_", ".") for part in block), name])
