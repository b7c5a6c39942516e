"""MPIIFaceGaze: the raw release, normalised here, or the authors' normalised `.mat` files."""

import dataclasses
import functools
import pathlib

import cv2
import numpy as np

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data import Sample, Skipped, Source, Unreadable, units_of
from ruda_jax.data.source import DEFAULT_SPLIT, USUAL_SIZE
from ruda_jax.data_prep import folders, matlab, patches
from ruda_jax.data_prep.scenes import Scene
from ruda_jax.errors import UserError
from ruda_jax.io.photos import read_photo
from ruda_jax.io.tables import parse_number, read_fields

PHOTOGRAPHS, LISTED_SAMPLES = 37_667, 45_000
_FIELDS = 28
_KEYS = patches.Keys("Data/data", ("Data/label", 0), ("Data/label", 2), channels_first=True)


def source(
    input: pathlib.Path,
    *,
    size: int | None = None,
    labels: str = "rotated",
    sample_list: pathlib.Path | None = None,
) -> Source:
    """Reads whichever release `input` holds.

    Args:
      labels: `rotated` or `scaled`; raw release only.
      sample_list: MPIIGaze's lists of 3,000 samples per subject. Those listed for the right eye
        are mirrored, as in GazeHub. Without it, every photograph is taken once and unmirrored.
    """
    root = folders.locate(
        input, lambda f: bool(_raw_subjects(f) or _mat_files(f)), "p00/p00.txt or p00.mat"
    )
    if _raw_subjects(root):
        return _raw(root, size or USUAL_SIZE, labels, sample_list)
    if sample_list or labels != "rotated":
        raise UserError(f"{root} is already normalised. Leave out --sample_list and --labels.")
    settings = {"format": "mpiifacegaze", "release": "normalised", "labels": "given"}
    splits, published = {DEFAULT_SPLIT: _mat_files(root)}, {DEFAULT_SPLIT: LISTED_SAMPLES}
    return patches.source(root, splits, _KEYS, size, settings, published)


def _mat_files(root: pathlib.Path) -> list[pathlib.Path]:
    return folders.matching(root, r"p\d+\.mat")


def _raw_subjects(root: pathlib.Path) -> list[pathlib.Path]:
    subjects = [folder for folder in folders.matching(root, r"p\d+") if folder.is_dir()]
    return subjects if any(_annotations(folder).exists() for folder in subjects) else []


def _annotations(subject: pathlib.Path) -> pathlib.Path:
    return subject / f"{subject.name}.txt"


def _raw(root: pathlib.Path, size: int, labels: str, sample_list: pathlib.Path | None) -> Source:
    lists = _find_lists(sample_list) if sample_list else None
    rows: list[tuple[Scene, bool]] = []
    inputs: list[pathlib.Path] = []
    left_out: list[Skipped | Unreadable] = []
    for subject in _raw_subjects(root):
        needed = [_annotations(subject), subject / "Calibration" / "Camera.mat"]
        needed += [lists / f"{subject.name}.txt"] if lists else []
        try:
            if missing := [path for path in needed if not path.is_file()]:
                raise Unreadable(f"{missing[0]} is missing")
            scenes = _read_scenes(subject.name, needed[0], needed[1])
            chosen = _read_list(needed[2]) if lists else [(name, False) for name in scenes]
            if not (scenes and chosen):
                raise Unreadable(f"{needed[2] if scenes else needed[0]} is empty")
        except Unreadable as problem:
            left_out.append(problem)
            continue
        rows += [(scenes[name], mirrored) for name, mirrored in chosen if name in scenes]
        left_out.append(Skipped("listed, not annotated", sum(n not in scenes for n, _ in chosen)))
        inputs += needed
    settings = {"format": "mpiifacegaze", "release": "raw", "labels": labels, "list": bool(lists)}
    units = units_of(rows, functools.partial(_convert, root, size, labels))
    published = {DEFAULT_SPLIT: LISTED_SAMPLES if lists else PHOTOGRAPHS}
    return Source(units, size, XGAZE_CROP, settings, inputs, left_out, published)


def _read_scenes(subject: str, path: pathlib.Path, calibration: pathlib.Path) -> dict[str, Scene]:
    camera = matlab.load(calibration, ("cameraMatrix", "distCoeffs"))
    lens = (camera["cameraMatrix"], camera["distCoeffs"])
    scenes = {}
    for where, fields in read_fields(path):
        if len(fields) != _FIELDS:
            raise UserError(
                f"{where} has {len(fields)} fields instead of {_FIELDS}. "
                "Restore the file from the download."
            )
        name = fields[0].replace("\\", "/")
        numbers = [parse_number(field, where) for field in fields[15:27]]
        turn, _, centre, target = np.reshape(numbers, (4, 3))
        if centre[2] <= 0:
            raise UserError(f"{where}: the face is not in front of the camera. Remove that row.")
        rotation = cv2.Rodrigues(turn)[0]
        scenes[name] = Scene(f"{subject}/{name}", subject, rotation, centre, target, *lens)
    return scenes


def _find_lists(path: pathlib.Path) -> pathlib.Path:
    """Takes the lists' own folder, or MPIIGaze's. Its `annotation for face image` is not it."""
    places = [*path.glob("*/sample list for eye image"), path / "sample list for eye image", path]
    for place in places:
        if folders.matching(place, r"p\d+\.txt"):
            return place
    raise UserError(
        f"--sample_list={path} has no p00.txt. "
        "Give MPIIGaze's `Evaluation Subset/sample list for eye image` folder."
    )


def _read_list(path: pathlib.Path) -> list[tuple[str, bool]]:
    """Each listed image, and whether it is mirrored."""
    chosen = []
    for where, fields in read_fields(path):
        if len(fields) != 2 or fields[1].lower() not in ("left", "right"):
            raise UserError(f"{where} should be like `day08/0069.jpg left`. Check --sample_list.")
        chosen.append((fields[0].replace("\\", "/"), fields[1].lower() == "right"))
    return chosen


def _convert(root: pathlib.Path, size: int, labels: str, row: tuple[Scene, bool]) -> Sample:
    scene, mirrored = row
    sample = scene.sample(read_photo(root / scene.id), size, labels)
    if not mirrored:
        return sample
    gaze, head_pose = np.array([sample.gaze, sample.head_pose]) * [-1, 1]
    image = cv2.flip(np.asarray(sample.image), 1)
    return dataclasses.replace(sample, image=image, gaze=gaze, head_pose=head_pose)
