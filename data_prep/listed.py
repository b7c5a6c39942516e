"""What the formats that list ready-cut faces in a table have in common."""

import itertools
import pathlib
from collections.abc import Iterable
from typing import NamedTuple

from ruda_jax.data import Sample, Unreadable
from ruda_jax.data.source import USUAL_SIZE
from ruda_jax.io.photos import read_photo

_FACES_MEASURED = 50


class Face(NamedTuple):
    """One row. Paths stay text, which matters in a list of 750,000."""

    folder: pathlib.Path
    name: str
    subject: str
    gaze: tuple[float, float] | None
    head_pose: tuple[float, float] | None = None


def to_sample(face: Face) -> Sample:
    return Sample(face.folder / face.name, face.name, face.subject, face.gaze, face.head_pose)


def own_size(faces: Iterable[Face]) -> int:
    """The size that the first faces share, so that they need no encoding; otherwise 224."""
    shapes: set[int] = set()
    for face in itertools.islice(faces, _FACES_MEASURED):
        try:
            shapes.update(read_photo(face.folder / face.name).shape[:2])
        except Unreadable:
            continue  # The writer reports it.
    return shapes.pop() if len(shapes) == 1 else USUAL_SIZE
