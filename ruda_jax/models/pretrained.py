"""A new model to train: random, or with a trunk that has learnt from other pictures."""

import dataclasses
from collections.abc import Sequence

from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.io import hub
from ruda_jax.models import backbones, state_dicts, trunks
from ruda_jax.models.model import Model
from ruda_jax.models.network import WHOLE_FACE, Network

# Torchvision's first ImageNet weights, and Google's AugReg ViTs, as timm publishes them.
IMAGENET = {
    "resnet18": hub.File(
        "timm/resnet18.tv_in1k",
        revision="bbd144b3e5565108aad885f145491d11bc6ce807",
        sha256="694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
    ),
    "resnet34": hub.File(
        "timm/resnet34.tv_in1k",
        revision="1b7b21cca82ff974d341713f777bf740c2db38c4",
        sha256="0bb82595a564991a9d424708b33f5d843f5aaed7f6c0886ff10849ff97022235",
    ),
    "resnet50": hub.File(
        "timm/resnet50.tv_in1k",
        revision="78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        sha256="5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    ),
    "vit_ti16": hub.File(
        "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        revision="7d3afdd0cf93ad84d986eb2d6bcc5812ebd0b106",
        sha256="fecf81b492bd13ee7a5297cb74d1d417aac8bf7e1b7d96aed89c4691984587ed",
    ),
    "vit_s16": hub.File(
        "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
        revision="7e2c55630205e1266030f18370f4c6ed1a514b52",
        sha256="79c03c635cdfd798a364a9d8c4e5c0b7255b975ea2c9616046d4f77ab01435aa",
    ),
}
_PARTS_OF_RESNET18 = ("resnet8", "resnet10", "resnet14")


def new(
    architecture: str = "resnet18",
    width: int = 64,
    image_size: int = 224,
    *,
    window: Sequence[float] = WHOLE_FACE,
    cues: bool = False,
    mirror: bool = False,
    weights: str = "imagenet",
    standardise: bool = False,
    seed: int = 0,
) -> Model:
    """The model that a config's `model` section describes; `Network` explains its fields.

    Args:
      architecture: a name, or a Python file that defines `backbone`, which is then run.
      weights: `imagenet`, `random`, or a file or hub name with torchvision's or timm's names.
      standardise: by ImageNet's mean and deviation. Otherwise pixels stay in [0, 1].
    """
    if architecture.endswith(".py"):
        architecture = backbones.add_backbone_file(architecture)
    network = Network(
        architecture, width, image_size, window=tuple(window), cues=cues, mirror=mirror
    )
    if not standardise:
        network = dataclasses.replace(network, mean=(0.0,) * 3, std=(1.0,) * 3)
    variables = network.init(seed)
    if weights != "random":
        if "backbone" in variables["params"]:
            raise UserError(
                f"{architecture} sets its own first weights. Use --config.model.weights=random."
            )
        state = state_dicts.read(imagenet_file(network) if weights == "imagenet" else weights).state
        if architecture in _PARTS_OF_RESNET18:  # These take its first blocks.
            state = {name: state[name] for name in state.keys() & trunks.tensor_names(variables)}
        variables = trunks.with_trunk(variables, state)
    entry = {"action": "initialise", "weights": epath.Path(weights).name}
    return Model(network, variables, history=(entry,))


def imagenet_file(network: Network) -> str:
    name = "resnet18" if network.architecture in _PARTS_OF_RESNET18 else network.architecture
    if name not in IMAGENET or network.width != 64:
        raise UserError(
            f"ImageNet weights exist for {', '.join([*_PARTS_OF_RESNET18, *IMAGENET])}, at width "
            "64 only. Set --config.model.weights=random, or name a file."
        )
    fix = "fetch it yourself and pass --config.model.weights=FILE"
    return str(hub.download(IMAGENET[name], fix))
