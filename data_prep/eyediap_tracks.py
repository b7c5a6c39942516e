"""The text files of one EYEDIAP recording, joined by frame and brought into the camera's frame."""

import dataclasses
import logging
import pathlib
import re

import numpy as np

from ruda_jax.data import Skipped, Unreadable
from ruda_jax.data_prep.scenes import Scene
from ruda_jax.errors import UserError
from ruda_jax.io.tables import parse_number, read_fields, read_lines

_logger = logging.getLogger(__name__)
_MM = 1000
_HEAD_AXES = np.diag([1, -1, -1])  # EYEDIAP's head has y up and z out of the face.
_LARGEST_EYE_ERROR_PX = 5
_STATES = {"BK": "blink", "NL": "not looking at the target"}


@dataclasses.dataclass(frozen=True)
class Tracks:
    """`scenes` has the usable frames by number; `length` is how many frames were tracked."""

    scenes: dict[int, Scene]
    length: int
    resolution: tuple[int, int]
    files: list[pathlib.Path]
    left_out: list[Skipped | Unreadable]


@dataclasses.dataclass(frozen=True)
class _Camera:
    """`rotation` and `translation` take the camera's frame to the world's, in metres."""

    resolution: tuple[int, int]
    intrinsics: np.ndarray
    rotation: np.ndarray
    translation: np.ndarray

    def from_world(self, points: np.ndarray) -> np.ndarray:
        return _MM * (points - self.translation) @ self.rotation


class _Track:
    """One tracking file. Values are parsed only for the frames that are asked for."""

    def __init__(self, path: pathlib.Path) -> None:
        self.path = path
        rows = (line.partition(";") for line in read_lines(path))
        self.rows = {int(frame): rest for frame, _, rest in rows if frame.strip().isdecimal()}
        if not self.rows:
            raise Unreadable(f"{path} has no rows of numbers separated by semicolons")

    def values(self, frame: int, first: int, count: int) -> np.ndarray | None:
        """Fields from `first` on, the frame number being field 0; None if absent, empty or zero."""
        fields = self.rows.get(frame, "").split(";")[first - 1 : first - 1 + count]
        if len(fields) < count or not all(field.strip() for field in fields):
            return None
        try:
            values = np.array([parse_number(field, "") for field in fields])
        except UserError:
            raise Unreadable(f"{self.path}: a value of frame {frame} is not a number") from None
        return values if values.any() else None


def read(folder: pathlib.Path, ball: bool, stride: int, states: pathlib.Path | None) -> Tracks:
    """Reads every `stride`th frame; with a file of `states`, only those that it marks OK."""
    target_file = "ball_tracking.txt" if ball else "screen_coordinates.txt"
    names = ("rgb_vga_calibration.txt", "head_pose.txt", "eye_tracking.txt", target_file)
    files = [folder / name for name in names]
    if missing := [path for path in files if not path.is_file()]:
        raise Unreadable(f"{missing[0]} is missing")
    camera, tracks = _read_camera(files[0]), [_Track(path) for path in files[1:]]
    state_of = (
        {f[0].lstrip("0") or "0": f[-1].upper() for _, f in read_fields(states)} if states else None
    )
    tracked = {frame for track in tracks for frame in track.rows}

    scenes: dict[int, Scene] = {}
    left_out: list[Skipped | Unreadable] = []
    for frame in sorted(frame for frame in tracked if frame % stride == 0):
        state = "OK" if state_of is None else state_of.get(str(frame), "")
        try:
            if state != "OK":
                left_out.append(Skipped(_STATES.get(state, "other or no gaze state")))
            elif isinstance(found := _scene(folder.name, frame, camera, tracks, ball), Scene):
                scenes[frame] = found
            else:
                left_out.append(found)
        except Unreadable as problem:
            left_out.append(problem)
    _check_projection(camera, tracks[1], list(scenes))
    files += [states] if states else []
    return Tracks(scenes, max(tracked) + 1, camera.resolution, files, left_out)


def _read_camera(path: pathlib.Path) -> _Camera:
    text = re.sub(r"\[\w+\]", " ", "".join(read_lines(path)))
    values = np.array([parse_number(field, str(path)) for field in text.replace(";", " ").split()])
    if len(values) != 23:
        raise Unreadable(f"{path} does not hold a resolution, intrinsics, R and T")
    (width, height), intrinsics, rotation, translation = np.split(values, [2, 11, 20])
    resolution = int(width), int(height)
    return _Camera(resolution, intrinsics.reshape(3, 3), rotation.reshape(3, 3), translation)


def _scene(
    recording: str, frame: int, camera: _Camera, tracks: list[_Track], ball: bool
) -> Scene | Skipped:
    heads, eyes, targets = tracks
    rotation, position = heads.values(frame, 1, 9), heads.values(frame, 10, 3)
    left, right = eyes.values(frame, 13, 3), eyes.values(frame, 16, 3)
    target = targets.values(frame, 7 if ball else 3, 3)
    if rotation is None or position is None:
        return Skipped("no head pose")
    if left is None or right is None:
        return Skipped("no eye positions")
    if target is None:
        return Skipped("no target")
    return Scene(
        id=f"{recording}/{frame}",
        subject=f"p{recording.split('_')[0]}",
        head_rotation=camera.rotation.T @ rotation.reshape(3, 3) @ _HEAD_AXES,
        centre=camera.from_world(((left + right) / 2 + position) / 2),
        # Unlike everything else, a point on the screen is given in the camera's frame.
        target=camera.from_world(target) if ball else _MM * target,
        intrinsics=camera.intrinsics,
    )


def _check_projection(camera: _Camera, eyes: _Track, frames: list[int]) -> None:
    """The eyes are given in 3D and in pixels, which puts the calibration to the test."""
    errors = []
    for frame in frames[:100]:
        pixels, centres = eyes.values(frame, 1, 4), eyes.values(frame, 13, 6)
        if pixels is not None and centres is not None:
            rays = camera.from_world(centres.reshape(2, 3)) @ camera.intrinsics.T
            offsets = rays[:, :2] / rays[:, 2:] - pixels.reshape(2, 2)
            errors.append(np.linalg.norm(offsets.mean(axis=0)))
    if errors and np.median(errors) > _LARGEST_EYE_ERROR_PX:
        _logger.warning(
            "%s: the eyes project %.0f px from their stated pixels. Check the calibration file.",
            eyes.path,
            np.median(errors),
        )
