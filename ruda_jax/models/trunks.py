"""Backbones as PyTorch stores them: a ResNet under torchvision's names, or a ViT under timm's."""

import collections
import math
import re

import jax
import numpy as np
from flax import traverse_util

from ruda_jax.errors import UserError
from ruda_jax.models.network import Variables
from ruda_jax.models.resnet import RESNETS, BasicBlock, Bottleneck
from ruda_jax.models.state_dicts import StateDict
from ruda_jax.models.vit import VITS

# Every trunk has one of these tensors.
MARKERS = ("layer1.0.conv1.weight", "blocks.0.attn.qkv.weight")

_OTHER = "the weights are of another architecture"
_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_RESNET_LAYERS = {"stem": ("conv1", "bn1"), "shortcut": ("downsample.0", "downsample.1")}
_VIT_LAYERS = {
    "class_token": "cls_token",
    "positions": "pos_embed",
    "patches": "patch_embed.proj",
    "qkv": "attn.qkv",
    "proj": "attn.proj",
    "fc1": "mlp.fc1",
    "fc2": "mlp.fc2",
}
# Of a deeper trunk, or of a ViT with layer scales or further tokens.
_TELLING = ("conv1.weight", "qkv.weight", ".gamma", "_token")


def describe(state: StateDict, heads: int | None = None) -> tuple[str, int, int | None]:
    """A trunk's architecture and width, and the image size if the weights fix one.

    Args:
      heads: a ViT's attention heads, which its tensors do not show. The usual sizes are known.
    """
    if MARKERS[1] in state:
        return _describe_vit(state, heads)
    stages = collections.Counter(
        found[1]
        for name in state
        if (found := re.fullmatch(r"layer(\d)\.\d+\.conv1\.weight", name))
    )
    block = Bottleneck if "layer1.0.conv3.weight" in state else BasicBlock
    depths = tuple(count for _, count in sorted(stages.items()))
    for name, design in RESNETS.items():
        if design == (block, depths) and np.ndim(state.get("conv1.weight", ())) == 4:
            return name, len(state["conv1.weight"]), None
    raise UserError(
        f"{_OTHER}, with {depths} blocks in its stages. Those supported are {', '.join(RESNETS)}."
    )


def tensor_names(variables: Variables) -> set[str]:
    """What PyTorch calls the tensors of this trunk."""
    return set(_trunk_names(variables).values())


def with_trunk(variables: Variables, state: StateDict) -> Variables:
    """Replaces everything but the head by the tensors of a state dict."""
    flat = traverse_util.flatten_dict(variables, keep_empty_nodes=True)
    names = _trunk_names(variables)
    if extra := {n for n in state if n.endswith(_TELLING)} - {*names.values(), "mask_token"}:
        raise UserError(f"{_OTHER}: they also have {min(extra)}.")
    if missing := [name for name in names.values() if name not in state]:
        raise UserError(f"{_OTHER}: they lack {missing[0]}.")
    if "positions" in variables["params"]:
        state = state | _vit_inputs(state, variables["params"]["positions"].shape[:2])
    elif "conv1.bias" in state:  # Of a stem that replaced torchvision's; BatchNorm takes it in.
        state = state | {"bn1.running_mean": state["bn1.running_mean"] - state["conv1.bias"]}
    for path, name in names.items():
        tensor = np.asarray(state[name], np.float32)
        tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor
        tensor = tensor.T if tensor.ndim == 2 else tensor
        if tensor.shape != flat[path].shape:
            raise UserError(f"{_OTHER}: {name} has shape {state[name].shape}.")
        flat[path] = tensor
    return traverse_util.unflatten_dict(flat)


def _describe_vit(state: StateDict, heads: int | None) -> tuple[str, int, int]:
    grid = _grid(state)
    channels, _, _, patch = state["patch_embed.proj.weight"].shape
    depth = sum(name.endswith(".attn.qkv.weight") for name in state)
    usual = {192: 3, 384: 6, 768: 12, 1024: 16, 1280: 16}
    heads = heads or usual.get(channels)
    if not heads or channels % heads:
        raise UserError(f"say how many attention heads share its {channels} channels: --heads=N.")
    names = {design: name for name, design in VITS.items()}
    name = names.get((depth, heads, patch), f"vit_{depth}_{heads}_{patch}")
    return name, channels // heads, grid * patch


def _grid(state: StateDict) -> int:
    """How many patches lie along each side of the image that a ViT was trained on."""
    for name, axes in ("patch_embed.proj.weight", 4), ("pos_embed", 3), ("cls_token", 3):
        if np.ndim(state.get(name, ())) != axes:
            raise UserError(f"{_OTHER}: they lack a plain ViT's {name}.")
    _, places, channels = state["pos_embed"].shape
    grid = math.isqrt(places)
    if places != grid**2 + 1 or state["cls_token"].shape != (1, 1, channels):
        raise UserError(f"{_OTHER}: pos_embed is not for a class token and a square of patches.")
    return grid


def _vit_inputs(state: StateDict, shape: tuple[int, int]) -> StateDict:
    """Our class token includes its position, and the other positions are resized to our grid."""
    grid, kernel = _grid(state), state["patch_embed.proj.weight"]
    first, others = np.split(state["pos_embed"][0].astype(np.float32), [1])
    positions = others.reshape(grid, grid, -1)
    if shape != (grid, grid):
        positions = np.asarray(jax.image.resize(positions, (*shape, others.shape[1]), "cubic"))
    return {
        "cls_token": state["cls_token"] + first,
        "pos_embed": positions,
        "patch_embed.proj.weight": kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1),
    }


def _trunk_names(variables: Variables) -> dict[tuple[str, ...], str]:
    name = _resnet_name if "stem" in variables["params"] else _vit_name
    paths = traverse_util.flatten_dict(variables)
    return {p: name(*p[1:]) for p in paths if not p[1].startswith(("head", "hidden", "cues"))}


def _resnet_name(*path: str) -> str:
    """`layer2_0, conv1, scale` is `layer2.0.bn1.weight`."""
    *block, layer, leaf = path
    conv, norm = _RESNET_LAYERS.get(layer, (layer, layer.replace("conv", "bn")))
    parts = (part.replace("_", ".") for part in block)
    return ".".join([*parts, conv if leaf == "kernel" else norm, _LEAVES[leaf]])


def _vit_name(*path: str) -> str:
    """`block_2, qkv, kernel` is `blocks.2.attn.qkv.weight`."""
    names = _VIT_LAYERS | _LEAVES
    return ".".join(names.get(part, part.replace("block_", "blocks.")) for part in path)
