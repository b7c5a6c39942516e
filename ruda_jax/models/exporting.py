"""Writes a model as ONNX, once ONNX Runtime has agreed with JAX on it."""

import dataclasses
import importlib.util
import json
import pathlib
import tempfile
from typing import TYPE_CHECKING

import jax
import numpy as np
from etils import epath
from jax import Array

from ruda_jax.errors import UserError
from ruda_jax.io import files
from ruda_jax.io.resize import resize_face
from ruda_jax.models import storage
from ruda_jax.models.fast import Backend
from ruda_jax.models.model import Model

if TYPE_CHECKING:
    import onnx

_MOST_BYTES = 2**31  # Of a protocol buffer.
TOLERANCE_DEG = 0.01
_INPUT, _OUTPUT = "faces", "gaze"


def export_onnx(model: Model, path: epath.PathLike) -> float:
    """Writes one file that takes uint8 RGB `faces [batch, S, S, 3]` to `gaze [batch, 2]`.

    Returns:
      The largest difference between ONNX Runtime and JAX on test images, in degrees.
    """
    if epath.Path(path).is_dir():
        raise UserError(f"{path} is a folder. Name a file, such as gaze.onnx.")
    files.refuse_existing(path)
    for package in ("onnx", "onnxruntime"):
        if importlib.util.find_spec(package) is None:
            raise UserError(
                f"export needs {package}. Install ruda_jax with its `onnx` extra, "
                "or run `pip install onnx onnxruntime`."
            )
    if sum(leaf.nbytes for leaf in jax.tree.leaves(model.variables)) >= _MOST_BYTES:
        raise UserError("its weights exceed the 2 GB of one ONNX file. Export a smaller model.")
    with files.atomic(path, replace=False) as temporary:
        exported = _simplified(_convert(model))
        for key, value in _conventions(model).items():
            exported.metadata_props.add(key=key, value=value)
        temporary.write_bytes(exported.SerializeToString())
        difference = _difference_deg(model, temporary.read_bytes())
        if not difference <= TOLERANCE_DEG:
            raise UserError(
                f"ONNX Runtime differs from JAX by {difference:.3g} degrees, over the limit of "
                f"{TOLERANCE_DEG}, so {path} was not written."
            )
    return difference


def _convert(model: Model) -> "onnx.ModelProto":
    from ruda_jax.models import onnx_graph

    def gaze(faces: Array) -> Array:
        return model.network.apply(model.variables, faces, Backend())[0]

    size = model.network.image_size
    return onnx_graph.convert(
        gaze, jax.ShapeDtypeStruct((size, size, 3), np.uint8), (_INPUT, _OUTPUT)
    )


def _simplified(exported: "onnx.ModelProto") -> "onnx.ModelProto":
    """Folds BatchNorm's constants and cancels transposes, for runtimes that would not."""
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Errors only: it would list each constant that it drops.
    # The basic level uses standard operators only.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(pathlib.Path(folder, "model.onnx"))
        try:
            onnxruntime.InferenceSession(
                exported.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # Its errors share no narrower type.
            raise UserError(
                "ONNX Runtime cannot run this backbone. Let it compute in `backend.dtype`, with "
                f"ordinary Flax layers. The reason given was: {error}"
            ) from None
        simplified = onnx.load(options.optimized_model_filepath)
    del simplified.opset_import[:]  # It lists all of ONNX Runtime's own domains, used or not.
    simplified.opset_import.extend(exported.opset_import)
    return simplified


def _conventions(model: Model) -> dict[str, str]:
    """What a deployment must know. The history stays out, since it can name the user's images."""
    return {
        "input": "uint8 RGB faces [batch, height, width, 3], 0 to 255; scaling is in the graph",
        "output": "[yaw, pitch] in radians; positive yaw is to the image's left, positive pitch up",
        "gaze_vector": "(-cos(pitch) sin(yaw), -sin(pitch), -cos(pitch) cos(yaw)) in the frame "
        "of the crop: x right, y down, z forward",
        "image_size": str(model.network.image_size),
        "crop": json.dumps(dataclasses.asdict(model.crop)),
        "labels": model.labels,
        "architecture": model.network.architecture,
        "weights_digest": storage.fingerprint(model),
    }


def _difference_deg(model: Model, exported: bytes) -> float:
    """Compares batches of one and of three, on smooth images: noise drives angles out of range."""
    import onnxruntime

    coarse = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    faces = np.stack([resize_face(face, model.network.image_size) for face in coarse])
    session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
    actual = [session.run([_OUTPUT], {_INPUT: batch})[0] for batch in (faces[:1], faces[1:])]
    expected = dataclasses.replace(model, precision="float32").predict(faces)
    return float(np.degrees(np.abs(np.concatenate(actual) - expected).max()))
