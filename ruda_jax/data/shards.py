"""Writing one unit of work as one shard, with a receipt that shows it is done."""

import collections
import dataclasses
import hashlib
import io
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from etils import epath
from numpy.typing import ArrayLike

from ruda_jax.data import images, layout, records
from ruda_jax.data.source import Sample, Skipped, Unit
from ruda_jax.errors import Unreadable, UserError
from ruda_jax.io import files

_UNKNOWN = (math.nan, math.nan)
_ROUNDING = 1e-3  # Labels written with few digits may pass pi by this much.


def check_angles(angles: ArrayLike, where: str) -> tuple[float, float]:
    """Returns `(yaw, pitch)`, or raises `UserError` if they cannot be such angles in radians."""
    yaw, pitch = np.asarray(angles, float).tolist()
    if not (abs(yaw) <= math.pi + _ROUNDING and abs(pitch) <= math.pi / 2 + _ROUNDING):
        finite = math.isfinite(yaw + pitch)
        cause = "degrees, or swapped" if finite else "missing. Correct or remove that sample"
        raise UserError(
            f"{where}: yaw {yaw:g} and pitch {pitch:g} are not angles in radians; "
            f"they look {cause}."
        )
    return yaw, pitch


def tally(
    counts: collections.Counter[str], item: Skipped | Unreadable, skip_unreadable: bool
) -> None:
    """Counts something left out, or stops the run at an unreadable file."""
    if isinstance(item, Skipped):
        counts[item.reason] += item.count
    else:
        item.skip_or_stop(skip_unreadable)
        counts["unreadable file"] += 1


@dataclasses.dataclass(frozen=True)
class Receipt:
    """What a finished shard holds. `columns` has each record's length, names and labels."""

    columns: dict[str, np.ndarray]
    skipped: dict[str, int]
    images_digest: str

    def save(self, path: epath.Path) -> None:
        about = json.dumps([self.skipped, self.images_digest])
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, about=about, **self.columns)
        with files.atomic(path) as temporary:
            temporary.write_bytes(buffer.getvalue())

    @classmethod
    def load(cls, path: epath.Path) -> "Receipt":
        columns = dict(np.load(io.BytesIO(path.read_bytes())))
        skipped, images_digest = json.loads(columns.pop("about").item())
        return cls(columns, skipped, images_digest)


@dataclasses.dataclass(frozen=True)
class ShardJob:
    unit: Unit
    path: epath.Path
    image_size: int
    lossless: bool
    skip_unreadable: bool

    @property
    def receipt_path(self) -> epath.Path:
        return self.path.parent / layout.PROGRESS / f"{self.path.name}.npz"

    def run(self, tick: Callable[[], object]) -> None:
        """Writes the shard and then its receipt, calling `tick` after every item."""
        columns: dict[str, list[Any]] = collections.defaultdict(list)
        skipped: collections.Counter[str] = collections.Counter()
        hasher = hashlib.sha256()
        with files.atomic(self.path) as temporary, temporary.open("wb") as shard:
            for item in self.unit.read():
                if not isinstance(item, Sample):
                    tally(skipped, item, self.skip_unreadable)
                elif image := self._image(item, skipped):
                    names, labels = _names(item), _labels(item)
                    record = records.encode({"image": image, **names}, labels)
                    shard.write(record)
                    hasher.update(image)
                    for name, value in {"length": len(record), **names, **labels}.items():
                        columns[name].append(value)
                tick()
        arrays = {
            "length": np.array(columns["length"], np.uint32),
            **{name: np.array(columns[name], np.bytes_) for name in ("id", "subject")},
            **{name: np.array(columns[name], np.float32).reshape(-1, 2) for name in layout.LABELS},
        }
        Receipt(arrays, skipped, hasher.hexdigest()).save(self.receipt_path)

    def _image(self, sample: Sample, skipped: collections.Counter[str]) -> bytes | None:
        try:
            return images.encode(sample.image, self.image_size, self.lossless)
        except Unreadable as problem:
            tally(skipped, problem, self.skip_unreadable)
            return None


def _names(sample: Sample) -> dict[str, bytes]:
    names = {"id": sample.id, "subject": sample.subject}
    return {name: str(text).encode(errors="backslashreplace") for name, text in names.items()}


def _labels(sample: Sample) -> dict[str, Any]:
    # TFDS has one schema for all splits, so unknown angles are stored as NaN.
    angles = {"gaze": sample.gaze, "head_pose": sample.head_pose}
    labels: dict[str, Any] = {
        name: _UNKNOWN if value is None else check_angles(value, f"the {name} of {sample.id}")
        for name, value in angles.items()
    }
    if sample.eye_opening is not None:
        labels["eye_opening"] = np.reshape(sample.eye_opening, 2).tolist()
    return labels
