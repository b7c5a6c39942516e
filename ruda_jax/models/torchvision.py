"""ResNet weights that are stored under torchvision's names, ImageNet's among them."""

from collections.abc import Mapping

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from flax import traverse_util

from ruda_jax.errors import UserError
from ruda_jax.models.model import Network, Variables

IMAGENET_REPOSITORIES = {"resnet18": "timm/resnet18.tv_in1k", "resnet50": "timm/resnet50.tv_in1k"}
_NORM_NAMES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def imagenet_file(network: Network) -> str:
    """Downloads torchvision's ImageNet weights from the Hugging Face hub, once."""
    import huggingface_hub

    if network.architecture not in IMAGENET_REPOSITORIES or network.width != 64:
        raise UserError(
            "ImageNet weights exist for resnet18 and resnet50 at width 64 only. "
            "Set --config.model.weights=random."
        )
    repository = IMAGENET_REPOSITORIES[network.architecture]
    try:
        return huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except OSError as error:
        raise UserError(
            f"could not download {repository} ({type(error).__name__}). Fetch its "
            "model.safetensors from huggingface.co and pass --config.model.weights=FILE."
        ) from None


def read_safetensors(path: epath.PathLike) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(epath.Path(path).read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is not a whole safetensors file ({error}).") from None


def with_trunk(variables: Variables, state: Mapping[str, np.ndarray]) -> Variables:
    """Replaces everything but the head by the tensors of a torchvision state dict."""
    flat = traverse_util.flatten_dict(variables)
    names = {path: _torchvision_name(path) for path in flat if path[1] != "head"}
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


def _torchvision_name(path: tuple[str, ...]) -> str:
    """`("params", "layer2_0", "conv1", "scale")` is `layer2.0.bn1.weight`."""
    _, *block, layer, leaf = path
    conv, norm = {"stem": ("conv1", "bn1"), "shortcut": ("downsample.0", "downsample.1")}.get(
        layer, (layer, layer.replace("conv", "bn"))
    )
    name = f"{conv}.weight" if leaf == "kernel" else f"{norm}.{_NORM_NAMES[leaf]}"
    return ".".join([*(part.replace("_", ".") for part in block), name])
