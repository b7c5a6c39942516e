"""Writes a model as one ONNX file, after checking it against JAX with ONNX Runtime.

usage: ruda export [--model=M] --output=FILE.onnx

The file takes uint8 RGB `faces` [batch, S, S, 3] to `gaze` [batch, 2]: yaw and pitch in radians.
It needs the `onnx` extra.
"""

from absl import flags

from ruda_jax.cli.model_flag import ModelFlag
from ruda_jax.errors import UserError

_MODEL = ModelFlag()
_OUTPUT = flags.DEFINE_string("output", None, "The new ONNX file, local or gs://.")


def main(argv: list[str]) -> None:
    if not _OUTPUT.value:
        raise UserError("--output is missing. Name a file, such as gaze.onnx.")

    from ruda_jax import models
    from ruda_jax.io import files

    files.require_new_file(_OUTPUT.value, "gaze.onnx")
    model = _MODEL.load()
    difference = models.export_onnx(model, _OUTPUT.value)
    size = model.network.image_size
    print(
        f"Wrote {_OUTPUT.value}: uint8 RGB [batch, {size}, {size}, 3] to [yaw, pitch] in radians. "
        f"ONNX Runtime is within {difference:.1g} degrees of JAX."
    )
