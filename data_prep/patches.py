"""HDF5 files of one subject's normalised faces: BGR images, and `[pitch, yaw]` in radians."""

import dataclasses
import functools
import math
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cv2
import h5py
import numpy as np

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data import Sample, Source, Unit, Unreadable
from ruda_jax.data.source import USUAL_SIZE, Item, unit_size

_LARGEST_CACHE = 512 << 20
_DAMAGE = (OSError, KeyError, RuntimeError)  # What h5py raises for a broken file.


@dataclasses.dataclass(frozen=True)
class Keys:
    """Where a format keeps things. Angles are a dataset's name and the column of their pitch."""

    images: str
    gaze: tuple[str, int]
    head_pose: tuple[str, int]
    channels_first: bool = False


@dataclasses.dataclass(frozen=True)
class _File:
    path: pathlib.Path
    name: str
    keys: Keys
    count: int
    image_size: int
    cache_bytes: int
    labelled: bool


def source(
    root: pathlib.Path,
    splits: Mapping[str, Sequence[pathlib.Path]],
    keys: Keys,
    size: int | None,
    settings: Mapping[str, Any],
    published: Mapping[str, int],
) -> Source:
    """Checks every file first, so that a broken download is named before hours of work."""
    units, good, left_out = [], [], []
    for split, paths in splits.items():
        files = []
        for path in paths:
            try:
                files.append(_survey(path, path.relative_to(root).as_posix(), keys))
            except Unreadable as problem:
                left_out.append(problem)
        if any(file.labelled for file in files):
            lacking = [file for file in files if not file.labelled]
            left_out += [Unreadable(f"{file.path} lacks {keys.gaze[0]}") for file in lacking]
            files = [file for file in files if file.labelled]
        step = unit_size(sum(file.count for file in files))
        for file in files:
            for start in range(0, file.count, step):
                rows = range(file.count)[start : start + step]
                units.append(Unit(functools.partial(_read, file, rows), len(rows), split))
        good += files
    size = size or min([USUAL_SIZE, *(file.image_size for file in good)])
    inputs = [file.path for file in good]
    return Source(units, size, XGAZE_CROP, settings, inputs, left_out, published)


def _survey(path: pathlib.Path, name: str, keys: Keys) -> _File:
    if not path.is_file():
        raise Unreadable(f"{path} is missing")
    try:
        with h5py.File(path, locking=False) as file:
            if keys.images not in file:
                raise Unreadable(f"{path} lacks {keys.images}")
            images = file[keys.images]
            if images.ndim != 4 or images.shape[1 if keys.channels_first else 3] != 3:
                raise Unreadable(f"{path}: {keys.images} has shape {images.shape}")
            for key, column in (keys.gaze, keys.head_pose):
                shape = file[key].shape if key in file else None
                if shape and (len(shape) != 2 or shape[0] != len(images) or shape[1] < column + 2):
                    raise Unreadable(f"{path}: {key} has shape {shape}, for {len(images)} faces")
            # A chunk can span many faces. Unless it stays cached, it is unpacked once for each.
            span = images.chunks[0] if images.chunks else 1
            cache = min(
                2 * span * math.prod(images.shape[1:]) * images.dtype.itemsize, _LARGEST_CACHE
            )
            labelled = keys.gaze[0] in file
            return _File(path, name, keys, len(images), images.shape[2], cache, labelled)
    except _DAMAGE as error:
        raise Unreadable(f"{path} is cut short or is not HDF5 ({error})") from None


def _read(file: _File, rows: range) -> Iterator[Item]:
    keys = file.keys
    cache = {"rdcc_nbytes": file.cache_bytes, "rdcc_nslots": 100_003}
    try:
        with h5py.File(file.path, locking=False, **cache) as data:
            images = data[keys.images]
            gazes, heads = (_angles(data, *key, rows) for key in (keys.gaze, keys.head_pose))
            for row, gaze, head in zip(rows, gazes, heads, strict=True):
                if gaze is not None and not np.isfinite(gaze).all():
                    yield Unreadable(f"{file.path}: the gaze in row {row} is not a number")
                    continue
                try:
                    image = _rgb(images[row], keys.channels_first)
                except _DAMAGE as error:
                    yield Unreadable(f"{file.path}: row {row} is damaged ({error})")
                    continue
                known = head is not None and np.isfinite(head).all()
                yield Sample(
                    image, f"{file.name}#{row}", file.path.stem, gaze, head if known else None
                )
    except _DAMAGE as error:
        yield Unreadable(f"{file.path} is damaged ({error})")


def _angles(data: h5py.File, key: str, column: int, rows: range) -> Sequence[np.ndarray | None]:
    if key not in data:
        return [None] * len(rows)
    return data[key][rows.start : rows.stop, column : column + 2][:, ::-1]


def _rgb(patch: np.ndarray, channels_first: bool) -> np.ndarray:
    if patch.dtype != np.uint8:
        patch = np.rint(patch).clip(0, 255).astype(np.uint8)
    return (
        cv2.merge(list(patch[::-1])) if channels_first else cv2.cvtColor(patch, cv2.COLOR_BGR2RGB)
    )
