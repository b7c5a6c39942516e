"""Turns a PyTorch ResNet's or ViT's gaze weights into a model that every verb takes.

usage: ruda import --weights=FILE --output=DIR

ETH-XGaze's, ptgaze's, L2CS-Net's, yakhyo's, PureGaze's and UniGaze's layouts are recognised from
the names of the tensors. For weights of your own, the other options state how they were trained.
The model takes RGB and gives [yaw, pitch] in radians, whatever the original does.
A PyTorch file needs PyTorch, and only its tensors are loaded.

Given a saved model, it writes a copy that records the --crop or --labels that you state.
"""

import dataclasses

from absl import flags

from ruda_jax.crop import CROPS, LABEL_FORMS
from ruda_jax.errors import UserError
from ruda_jax.io import files

_WEIGHTS = flags.DEFINE_string(
    "weights",
    None,
    "A safetensors or PyTorch file, or a Hugging Face name: OWNER/NAME or hf://OWNER/NAME/FILE.",
)
_OUTPUT = flags.DEFINE_string("output", None, "The new model's folder, local or gs://.")
_ORDER = flags.DEFINE_string(
    "order",
    None,
    "Its outputs: yaw,pitch or pitch,yaw, or x,y,z for a vector with x right, y down and z away "
    "from the camera. A - negates one and _ ignores one, as in -x,-y,z or yaw,pitch,_.",
)
_UNITS = flags.DEFINE_enum("units", "radians", ["radians", "degrees"], "Of its angles.")
_SIZE = flags.DEFINE_integer("size", None, "Side of its input, in pixels.", 8, 2048)
_CROP = flags.DEFINE_enum(
    "crop", None, list(CROPS), "How its faces were cut: camera (ETH-XGaze's), box or unknown."
)
_LABELS = flags.DEFINE_enum(
    "labels", None, LABEL_FORMS, "Its labels' form: rotated (Zhang 2018) or scaled (Sugano 2014)."
)
_CHANNELS = flags.DEFINE_enum("channels", None, ["rgb", "bgr"], "Of its input.")
_MEAN = flags.DEFINE_list(
    "mean", None, "Taken off pixels from 0 to 1: one value or three. ImageNet's, or 0 for grey."
)
_STD = flags.DEFINE_list("std", None, "What they are then divided by. ImageNet's, or 1 for grey.")
_ACTIVATION = flags.DEFINE_string(
    "activation", "relu", "Within an MLP head: relu, leaky_relu, gelu, silu, tanh or none."
)
_HEADS = flags.DEFINE_integer("heads", None, "Attention heads, for a ViT of an unusual width.", 1)


def main(argv: list[str]) -> None:
    if not _WEIGHTS.value:
        raise UserError("--weights is missing. Name a file or a Hugging Face repository.")
    if not _OUTPUT.value:
        raise UserError("--output is missing. Name a folder for the new model.")
    output = _OUTPUT.value
    files.refuse_existing(output)

    from ruda_jax import models

    if _is_saved(_WEIGHTS.value):
        _restate(_WEIGHTS.value, output)
        return
    model = models.import_weights(
        _WEIGHTS.value,
        order=_ORDER.value,
        image_size=_SIZE.value,
        crop=CROPS.get(_CROP.value or ""),
        labels=_LABELS.value,
        mean=_numbers(_MEAN),
        std=_numbers(_STD),
        channels=_CHANNELS.value,
        units=_UNITS.value,
        activation=_ACTIVATION.value,
        heads=_HEADS.value,
    )
    models.save(model, output)
    print(f"Wrote {output}. It gives [yaw, pitch] in radians.")


def _is_saved(name: str) -> bool:
    from ruda_jax.models import storage

    return not name.startswith("hf://") and any(map(storage.exists, (name, f"{name}/model")))


def _restate(folder: str, output: str) -> None:
    from ruda_jax import models

    others = _ORDER, _UNITS, _SIZE, _CHANNELS, _MEAN, _STD, _ACTIVATION, _HEADS
    if any(flag.present for flag in others) or not (_CROP.value or _LABELS.value):
        raise UserError(f"{folder} is a saved model already. Give only --crop or --labels for it.")
    model = models.load(folder)
    crop, labels = CROPS.get(_CROP.value or "", model.crop), _LABELS.value or model.labels
    models.save(dataclasses.replace(model, crop=crop, labels=labels), output)
    print(f"Wrote {output}: faces cut by {crop}, and {labels} labels.")


def _numbers(flag: flags.FlagHolder) -> list[float] | None:
    try:
        return None if flag.value is None else [float(text) for text in flag.value]
    except ValueError:
        raise UserError(f"--{flag.name} takes numbers, as in --{flag.name}=0.5,0.5,0.5.") from None
