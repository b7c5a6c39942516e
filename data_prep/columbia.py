"""The Columbia Gaze Data Set (Smith et al. 2013): portraits whose file names are their labels."""

import functools
import pathlib
import re

import numpy as np

from ruda_jax.data import Sample, Skipped, Source, units_of
from ruda_jax.data.source import DEFAULT_SPLIT, USUAL_SIZE, Item
from ruda_jax.data_prep import folders
from ruda_jax.faces.camera import FieldOfView
from ruda_jax.faces.detection import Detector
from ruda_jax.faces.finder import FaceFinder
from ruda_jax.faces.normalisation import normalise
from ruda_jax.io.frames import Frame
from ruda_jax.io.photos import read_photo

PHOTOGRAPHS = 5_880
# The person, the head's turn, and the gaze's vertical and horizontal angle in degrees.
_NAME = r"(\d+)_2m_(-?\d+)P_(-?\d+)V_(-?\d+)H\.jpe?g"
# No calibration is published. Labels are relative to the line of sight, so any long lens will do.
_LENS = FieldOfView(15)
# Such a picture is under four faces wide, so it need not be decoded at more than five.
_FACES_ACROSS = 5


def source(
    input: pathlib.Path, *, size: int = USUAL_SIZE, detector: Detector | None = None
) -> Source:
    """Finds the face in each photograph, and cuts it as `ruda predict` would."""
    root = folders.locate(input, _holds_people, "0001/0001_2m_0P_0V_0H.jpg")
    pictures = [p for person in _people(root) for p in folders.matching(person, r".*\.jpe?g")]
    labelled = [p for p in pictures if re.fullmatch(_NAME, p.name, re.IGNORECASE)]
    finder = FaceFinder(detector, _LENS, size=size)
    return Source(
        units_of(labelled, functools.partial(_convert, finder)),
        size,
        finder.crop,
        {"format": "columbia", "labels": "rotated"},
        inputs=labelled,
        left_out=[Skipped("no label in the name", len(pictures) - len(labelled))],
        published={DEFAULT_SPLIT: PHOTOGRAPHS},
    )


def _people(root: pathlib.Path) -> list[pathlib.Path]:
    return folders.matching(root, r"\d+")


def _holds_people(root: pathlib.Path) -> bool:
    return any(folders.matching(person, _NAME) for person in _people(root))


def _convert(finder: FaceFinder, path: pathlib.Path) -> Item:
    faces = finder.find(Frame(read_photo(path, _FACES_ACROSS * max(finder.size, USUAL_SIZE))))
    if not faces:
        return Skipped("no face")
    face = max(faces, key=lambda face: face.detection.size[0])
    subject, *degrees = re.findall(_NAME, path.name, re.IGNORECASE)[0]
    turn, vertical, horizontal = np.radians(np.array(degrees, float))
    # Zero looks into the lens. The angles are level with the room, and the cut with the head.
    level = normalise(np.eye(3), np.eye(3), face.origin)
    directions = level.gaze_back([(-horizontal, vertical), (-turn, 0)])
    gaze, head_pose = face.normalisation.gaze(directions)
    return Sample(face.image, f"{path.parent.name}/{path.name}", subject, gaze, head_pose)
