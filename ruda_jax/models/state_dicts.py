"""Reads other people's weights from a file or the Hugging Face hub, without running their code."""

import contextlib
import hashlib
import io
import os
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import safetensors
from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.io import files, hub

StateDict = dict[str, np.ndarray]

MAX_BYTES = 4 * 10**9  # A ViT-H takes 2.5 GB.
_HUB_FILES = {"py-feat/l2cs": "l2cs_gaze360_resnet50.safetensors"}
_HUB_NAME = re.compile(r"(hf://)?(?P<repository>\w[\w.-]*/\w[\w.-]*)(?(1)(/(?P<file>.+))?)")
_WEIGHT_SUFFIXES = (".bin", ".ckpt", ".pkl", ".pt", ".pth", ".safetensors", ".tar")
_FLOAT_TYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": jnp.bfloat16}
_EXPORT = "Import the PyTorch `state_dict()` that it was made from."
# What else people pass as weights, by how the file starts.
_OTHER_FORMATS = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the weights. Run `git lfs pull`.",
    rb"(?i)\s*<(!doctype|html)": "is damaged: it holds a web page. Download it again.",
    rb"\x08[\x01-\x1f][\x12\x3a]": f"is an ONNX model, which cannot be imported. {_EXPORT}",
    rb"....TFL3": f"is a TensorFlow Lite model, which cannot be imported. {_EXPORT}",
    rb"\x89HDF": "is an HDF5 file, as Keras writes. Only PyTorch's weights can be imported.",
    rb"\x1f\x8b\x08": "is compressed by gzip. Unpack it, and pass the weights inside.",
}


class Weights(NamedTuple):
    """Floating-point tensors by name, and where they came from, free of any local folder."""

    state: StateDict
    name: str
    sha256: str


def read(source: epath.PathLike | hub.File) -> Weights:
    """Reads a safetensors or PyTorch file, `OWNER/NAME` or `hf://OWNER/NAME/FILE`."""
    source = source if isinstance(source, hub.File) else _locate(os.fspath(source))
    if isinstance(source, hub.File):
        fix = "fetch it yourself and pass the file to `ruda import`"
        path, name = epath.Path(hub.download(source, fix)), str(source)
    else:
        path, name = source, source.name
    source = str(source)
    if files.size(path) > MAX_BYTES:
        raise _too_large(source)
    data = path.read_bytes()
    is_safetensors = data[8:9] == b"{"
    if not is_safetensors and (problem := _other_format(data)):
        raise UserError(f"{source} {problem}")
    is_safetensors |= path.suffix == ".safetensors"
    state = (_from_safetensors if is_safetensors else _from_pytorch)(data, source)
    return Weights(state, name, hashlib.sha256(data).hexdigest())


def _locate(source: str) -> epath.Path | hub.File:
    found = _HUB_NAME.fullmatch(source)
    # A mistyped path should be reported as one, not sent to the hub.
    looks_local = source.lower().endswith(_WEIGHT_SUFFIXES) or os.path.isdir(source.split("/")[0])
    if found and (source.startswith("hf://") or not looks_local):
        repository = found["repository"]
        name = found["file"] or _HUB_FILES.get(repository, "model.safetensors")
        return hub.File(repository, name)
    if "://" in source and not source.startswith("gs://"):
        raise UserError(f"{source} is not a file or a hub name. Download it, and pass the file.")
    path = epath.Path(source).expanduser()
    if not path.exists() or path.is_dir():
        raise UserError(
            f"{source} is not a file. Name a weights file, or hf://OWNER/NAME/FILE on the hub."
        )
    return path


def _other_format(data: bytes) -> str | None:
    for start, problem in _OTHER_FORMATS.items():
        if re.match(start, data[:100], re.DOTALL):
            return problem
    with contextlib.suppress(zipfile.BadZipFile):
        members = {name.rpartition("/")[2] for name in zipfile.ZipFile(io.BytesIO(data)).namelist()}
        if "constants.pkl" in members:
            return f"is a TorchScript program, which would have to be run. {_EXPORT}"
        if "data.pkl" not in members:
            return "is a zip archive, and not PyTorch's. If it holds the weights, unpack it."
    return None


def _from_safetensors(data: bytes, source: epath.PathLike) -> StateDict:
    try:
        tensors = safetensors.deserialize(data)  # `safetensors.numpy` cannot read bfloat16.
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{source} is not a whole safetensors file ({error}). Download it again."
        ) from None
    return {
        name: np.frombuffer(tensor["data"], _FLOAT_TYPES[tensor["dtype"]]).reshape(tensor["shape"])
        for name, tensor in tensors
        if tensor["dtype"] in _FLOAT_TYPES
    }


def _from_pytorch(data: bytes, source: epath.PathLike) -> StateDict:
    try:
        import torch
    except ImportError:
        raise UserError(
            f"{source} is not safetensors, and reading a PyTorch file needs PyTorch. "
            "Run `pip install torch`."
        ) from None
    if torch.__version__ < "2.6":  # PyTorch's version string compares as a version.
        raise UserError(
            f"PyTorch {torch.__version__} can be made to run code by a file (CVE-2025-32434), so "
            f"{source} was not opened. Run `pip install --upgrade torch`."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            checkpoint = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        tensors = {
            name: value.detach()
            for name, value in _flatten(checkpoint, (), set())
            if isinstance(value, torch.Tensor) and value.is_floating_point()
        }
        # Views can claim far more numbers than the file holds.
        if 4 * sum(tensor.numel() for tensor in tensors.values()) <= MAX_BYTES:
            return {name: tensor.float().numpy() for name, tensor in tensors.items()}
    except Exception as error:  # Damage surfaces as nearly any type.
        if found := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise UserError(
                f"{source} holds a Python object ({found[1]}), and loading that could run code. "
                "Ask its author for the `state_dict()` alone, or for safetensors."
            ) from None
        raise UserError(
            f"{source} is damaged, or is not a PyTorch file of weights alone. Download it again."
        ) from None
    raise _too_large(source)


def _flatten(value: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Leaves by dotted name, so that a wrapper such as `{"model": ...}` is one more prefix."""
    if not isinstance(value, Mapping):
        yield ".".join(path), value
    elif id(value) not in seen:  # A pickled dict can contain itself.
        seen.add(id(value))
        for key, item in value.items():
            yield from _flatten(item, (*path, str(key)), seen)


def _too_large(source: epath.PathLike) -> UserError:
    return UserError(f"{source} is over {MAX_BYTES / 1e9:g} GB. Save one network's weights alone.")
