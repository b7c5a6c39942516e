"""Gaze360: the frames that have a face box, cut out as GazeHub does it."""

import functools
import pathlib
from typing import NamedTuple

import cv2
import numpy as np

from ruda_jax.crop import Crop
from ruda_jax.data import Sample, Skipped, Source, Unreadable, units_of
from ruda_jax.data.source import USUAL_SIZE, Item
from ruda_jax.data_prep import folders, matlab
from ruda_jax.errors import UserError
from ruda_jax.faces.normalisation import to_angles
from ruda_jax.io.photos import read_photo

COUNTS = {"train": 84_902, "val": 11_318, "test": 16_031, "unused": 12_580}
_INDICES = ("recording", "person_identity", "frame", "split")
_VECTORS = ("gaze_dir", "person_head_bbox", "person_face_bbox")


class _Frame(NamedTuple):
    """`box` is the face's `[x, y, width, height]`, as fractions of the head's image."""

    name: str
    box: list[float]
    gaze: list[float]


def source(input: pathlib.Path, *, size: int = USUAL_SIZE) -> Source:
    root = folders.locate(input, lambda f: (f / "metadata.mat").is_file(), "metadata.mat and imgs/")
    path = root / "metadata.mat"
    metadata = matlab.load(path, ("recordings", "splits", *_INDICES, *_VECTORS))
    recordings, split_names = (
        [np.ravel(cell)[0].strip() for cell in metadata[key].flat]
        for key in ("recordings", "splits")
    )
    recording, person, frame, split = (metadata[key].ravel().astype(int) for key in _INDICES)
    direction, head, face = (metadata[key].astype(float) for key in _VECTORS)

    rows = np.flatnonzero((face != -1).any(axis=1))
    with np.errstate(all="ignore"):
        boxes = np.hstack([face[:, :2] - head[:, :2], face[:, 2:]]) / np.tile(head[:, 2:], 2)
    gazes = to_angles(direction * [-1, -1, 1])  # Gaze360's x points left and its y up.
    valid = np.isfinite(np.hstack([boxes, gazes])).all(axis=1) & direction.any(axis=1)
    left_out: list[Skipped | Unreadable] = [Skipped("no face box", len(face) - len(rows))]
    for row in rows[~valid[rows]]:
        left_out.append(Unreadable(f"{path}: the gaze or a box in row {row} is not a number"))

    splits: dict[str, list[_Frame]] = {name: [] for name in split_names}
    for row in rows[valid[rows]].tolist():
        if not (0 <= recording[row] < len(recordings) and 0 <= split[row] < len(split_names)):
            raise UserError(
                f"{path}: row {row} has an unknown recording or split. Download it again."
            )
        name = f"{recordings[recording[row]]}/head/{person[row]:06d}/{frame[row]:06d}.jpg"
        splits[split_names[split[row]]].append(
            _Frame(name, boxes[row].tolist(), gazes[row].tolist())
        )
    convert = functools.partial(_convert, root / "imgs", max(size, USUAL_SIZE))
    units = [unit for name, frames in splits.items() for unit in units_of(frames, convert, name)]
    return Source(units, size, Crop("box"), {"format": "gaze360"}, [path], left_out, COUNTS)


def _convert(folder: pathlib.Path, size: int, frame: _Frame) -> Item:
    head = read_photo(folder / frame.name)
    height, width = head.shape[:2]
    x, y, w, h = np.multiply(frame.box, [width, height] * 2).astype(int).tolist()
    radius = max(w, h, 0) // 2
    left, top = max(x + w // 2 - radius, 0), max(y + h // 2 - radius, 0)
    window = head[top : top + 2 * radius, left : left + 2 * radius]
    if not window.size:
        return Skipped("face box outside the image")
    # Gaze360 does not identify people, so its recordings stand in for them.
    subject = frame.name.split("/")[0]
    return Sample(cv2.resize(window, (size, size)), frame.name, subject, frame.gaze)
