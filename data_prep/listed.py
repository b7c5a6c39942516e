"""What the formats that list ready-cut faces in a table have in common."""

import functools
import itertools
import os
import pathlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ruda_jax.data import Sample, Unit, Unreadable, units_of
from ruda_jax.data.source import USUAL_SIZE
from ruda_jax.io.photos import Depth, Photo, read_photo

_FACES_MEASURED = 50


class Face(NamedTuple):
    """One row. Paths stay text, which matters in a list of 750,000."""

    folder: pathlib.Path
    name: str
    subject: str
    gaze: tuple[float, float] | None
    head_pose: tuple[float, float] | None = None


def units(splits: Mapping[str, Sequence[Face]]) -> list[Unit]:
    depth = Depth(os.path.join(f.folder, f.name) for faces in splits.values() for f in faces)
    convert = functools.partial(_to_sample, depth)
    return [unit for name, faces in splits.items() for unit in units_of(faces, convert, name)]


def _to_sample(depth: Depth, face: Face) -> Sample:
    photo = Photo(face.folder / face.name, face.name, depth)
    return Sample(photo, face.name, face.subject, face.gaze, face.head_pose)


def own_size(faces: Iterable[Face]) -> int:
    """The size that the first faces share, so that they need no encoding; otherwise 224."""
    shapes: set[int] = set()
    for face in itertools.islice(faces, _FACES_MEASURED):
        try:
            shapes.update(read_photo(face.folder / face.name).shape[:2])
        except Unreadable:
            continue  # The writer reports it.
    return shapes.pop() if len(shapes) == 1 else USUAL_SIZE
