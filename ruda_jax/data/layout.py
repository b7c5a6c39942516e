"""The files of a stored dataset. docs/formats.md describes the format."""

import hashlib
import json
from typing import Any

import numpy as np
from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.io import files

FORMAT_VERSION = 1
MANIFEST = "ruda_dataset.json"  # Written last: a dataset without it is incomplete.
PROGRESS = "ruda_unfinished"  # What a conversion needs in order to resume.
LABELS = ("gaze", "head_pose", "eye_opening")  # Pairs. Every record has room for the first two.
OFFSETS = np.dtype([("shard", "<u4"), ("length", "<u4"), ("offset", "<u8")])
_SPLIT_FORM = {
    "count": int,
    "angles": [str],
    "shard_lengths": [int],
    "shard_bytes": [int],
    "images_digest": str,
    "labels_digest": str,
}
_FORM = {
    "image_size": int,
    "crop": {"kind": str, "distance_mm": float | int | None, "width_mm": float | int | None},
    "settings": dict,
    "skipped": {str: int},
    "splits": {str: _SPLIT_FORM},
}


def shard_name(split: str, index: int, count: int) -> str:
    return f"faces-{split}.tfrecord-{index:05d}-of-{count:05d}"


def offsets_name(split: str) -> str:
    return f"{split}.offsets.npy"


def labels_name(split: str) -> str:
    return f"{split}.labels.npy"


def digest(*parts: Any) -> str:
    """A short hash of arrays and JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(np.ascontiguousarray(part).view(np.uint8).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:16]


def read_manifest(path: epath.Path) -> dict[str, Any]:
    """Raises `UserError` unless `path` is a complete dataset that this release can read."""
    if not (path / MANIFEST).exists():
        if (path / PROGRESS).exists():
            raise UserError(
                f"{path} is incomplete. Run its `ruda prepare` command again to finish."
            )
        problem = "is not a prepared dataset" if path.exists() else "does not exist"
        raise UserError(f"{path} {problem}. Give the --output folder of `ruda prepare`.")
    manifest = files.read_json(path / MANIFEST)
    files.require_form(manifest, {"format_version": int}, path / MANIFEST)
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has dataset format {manifest['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade ruda_jax."
        )
    files.require_form(manifest, _FORM, path / MANIFEST)
    return manifest
