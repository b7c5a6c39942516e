"""Turns ETH-XGaze's, ptgaze's or L2CS-Net's weights into a model that every verb takes.

usage: ruda import --weights=FILE --output=DIR

The layout is recognised from the names of the tensors. Whatever order the original uses, the model
gives [yaw, pitch] in radians. A PyTorch file needs PyTorch, and only its tensors are loaded.
--order, --size and --crop are for weights that were trained otherwise than the published ones.
"""

from absl import flags

from ruda_jax.crop import CROPS
from ruda_jax.errors import UserError
from ruda_jax.io import files

_WEIGHTS = flags.DEFINE_string(
    "weights",
    None,
    "A safetensors or PyTorch file, or a Hugging Face name: OWNER/NAME or hf://OWNER/NAME/FILE.",
)
_OUTPUT = flags.DEFINE_string("output", None, "The new model's folder, local or gs://.")
_ORDER = flags.DEFINE_enum(
    "order", None, ["yaw,pitch", "pitch,yaw"], "The original's outputs: yaw,pitch or pitch,yaw."
)
_SIZE = flags.DEFINE_integer("size", None, "Side of its input, in pixels.", 8, 2048)
_CROP = flags.DEFINE_enum(
    "crop", None, list(CROPS), "How its faces were cut: camera (ETH-XGaze's), box or unknown."
)


def main(argv: list[str]) -> None:
    if not _WEIGHTS.value:
        raise UserError("--weights is missing. Name a file or a Hugging Face repository.")
    if not _OUTPUT.value:
        raise UserError("--output is missing. Name a folder for the new model.")
    output = _OUTPUT.value
    files.refuse_existing(output)

    from ruda_jax import models

    crop = CROPS[_CROP.value] if _CROP.value else None
    model = models.import_weights(
        _WEIGHTS.value, order=_ORDER.value, image_size=_SIZE.value, crop=crop
    )
    models.save(model, output)
    print(f"Wrote {output}. It gives [yaw, pitch] in radians.")
