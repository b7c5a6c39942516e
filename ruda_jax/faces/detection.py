"""Finding faces and five steady landmarks on each, with OpenCV's YuNet (Wu et al. 2023).

YuNet's landmarks wander by a tenth of the eye distance and lean towards an upright face. So each
face is cut out upright at one size and detected again, with its mirror image, until they settle.
It hardly sees roll, and fits an upright face even to an inverted one, with a somewhat lower score.
So the tilt is measured from the pixels, and a doubtful face is also tried the other ways up.
Points in a picture are complex numbers `x + iy` here, so that a product turns and scales them.
"""

import dataclasses
import os
import pathlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np

from ruda_jax.errors import UserError
from ruda_jax.faces.tilt import tilt
from ruda_jax.io import hub

YUNET = hub.File(
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    revision="3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
    sha256="8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)

# Where YuNet's landmarks lie on MPIIGaze's mean face, in mm: the middle of each eye, the tip of the
# nose and the mouth corners. The origin is that face's centre.
FIVE_POINT_FACE = np.array(
    [[-33.2, 0, 0], [33.2, 0, 0], [0, 38, -25], [-28, 67, 0], [28, 67, 0]]
) - (0, 22.87, 0)

_XY = np.array([1, 1j])
_FRONTAL_SPREAD_MM = np.std(FIVE_POINT_FACE[:, :2] @ _XY)
_MIRRORED = [1, 0, 2, 4, 3]
_CANDIDATE_SCORE, _FACE_SCORE = 0.5, 0.75
_SMALLEST_SEARCH, _COARSEST = 320, 240  # Pixels. Large or noisy faces show only in a coarse copy.
_BRIGHT, _MOST_GAIN = 60, 8  # Darker pictures are brightened to this; any more only raises noise.
_PATCH, _PATCH_PIXELS_PER_MM = 128, 0.55
_MIDDLE = (_PATCH - 1) / 2 * (1 + 1j)
_MOST_PASSES, _SETTLED = 4, 0.05  # A pass that turns or scales by less than this is the last.
_BOX_MM = 168  # The geometric mean of the sides of YuNet's box.
_UPRIGHT, _LEVEL = np.radians([10, 2])  # Less roll, or less tilt in the patch, is left as it is.
_SURE_SCORE, _TURNED_SCORE = 0.91, 0.8  # Fits that were the wrong way up scored up to 0.9.
_SCORE_NOISE, _ROUGH_LOSS = 0.015, 0.04  # The second is what 30 degrees of tilt can cost.
_TURNS = np.radians([0, 60, -60, 120, -120, 180])
_QUARTER_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 3: cv2.ROTATE_90_CLOCKWISE, 2: cv2.ROTATE_180}


@dataclasses.dataclass(frozen=True, eq=False)
class Detection:
    """A face in a picture, in pixels.

    Attributes:
      centre, size: `[2]` each, of its box. The size is across the face, and then along it.
      landmarks: `[5, 2]`, in the order of `FIVE_POINT_FACE`.
      score: the detector's confidence, up to 1.
    """

    centre: np.ndarray
    size: np.ndarray
    landmarks: np.ndarray
    score: float

    @property
    def box(self) -> np.ndarray:
        """Left, top, width and height, along the picture's axes."""
        size = self.size[::-1] if self.quarter_turns % 2 else self.size
        return np.concatenate([self.centre - size / 2, size])

    @property
    def roll(self) -> float:
        """Radians clockwise from upright."""
        return float(np.angle(_similarity(self)))

    @property
    def quarter_turns(self) -> int:
        return round(self.roll / (np.pi / 2))

    def overlaps(self, other: "Detection") -> bool:
        """Whether both are fits to one face."""
        reach = np.maximum(self.size, other.size) / 3
        return bool(np.all(np.abs(self.centre - other.centre) < reach))

    def agrees_with(self, other: "Detection") -> bool:
        """Whether both also have it the same way up."""
        return self.overlaps(other) and bool(np.cos(self.roll - other.roll) > np.cos(np.pi / 6))

    def moved(self, factor: complex, shift: complex) -> "Detection":
        """After every point `z` has gone to `factor * z + shift`. The box stays upright."""
        points = factor * (np.vstack([self.centre, self.landmarks]) @ _XY) + shift
        pixels = np.stack([points.real, points.imag], axis=-1)
        return Detection(pixels[0], abs(factor) * self.size, pixels[1:], self.score)


class _Fit(NamedTuple):
    face: Detection
    roll: float  # According to the pixels.


class Detector:
    """YuNet from an ONNX file, or by default from its makers' Hugging Face repository."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        path = path or hub.download(YUNET, "fetch it yourself and pass --detector=FILE")
        self.path = pathlib.Path(path).expanduser()
        try:
            weights, nothing = np.fromfile(self.path, np.uint8), np.empty(0, np.uint8)
            # One network for searches and one for patches, since resizing one costs time.
            self._searcher, self._refiner = (
                cv2.FaceDetectorYN.create("onnx", weights, nothing, (32, 32), _CANDIDATE_SCORE)
                for _ in range(2)
            )
            _run(self._refiner, np.zeros((_PATCH, _PATCH, 3), np.uint8))
        except (OSError, cv2.error):
            raise UserError(
                f"--detector={self.path} is missing or is not a YuNet model. Give a file such "
                f"as {YUNET.name} from huggingface.co/{YUNET.repository}."
            ) from None

    def __reduce__(self) -> tuple[type, tuple[pathlib.Path]]:
        return Detector, (self.path,)

    def detect(
        self, image: np.ndarray, search_size: int = 640, turned: bool = True
    ) -> list[Detection]:
        """The faces in a uint8 RGB picture, from left to right.

        Args:
          search_size: the picture is searched at half its size, and with its longer side at most
            this. Faces that are then below about 12 pixels are missed.
          turned: if there is no face, search the picture each other way up. A small or dim face
            shows only when it is about upright.
        """
        faces = _distinct(self._search(image, search_size), lambda face: self._orient(image, face))
        middle = (np.array(image.shape[1::-1]) - 1) @ _XY / 2
        for turns, code in _QUARTER_TURNS.items() if turned else ():
            if faces:
                break
            view = cv2.rotate(image, code)
            shift = middle - 1j**turns * ((np.array(view.shape[1::-1]) - 1) @ _XY / 2)
            found = [face.moved(1j**turns, shift) for face in self._search(view, search_size)]
            faces = _distinct(found, lambda face: self._orient(image, face))
            faces = [face for face in faces if face.score >= _TURNED_SCORE]
        return faces

    def confirm(self, image: np.ndarray, candidates: Iterable[Detection]) -> list[Detection]:
        """The faces at about these places, from left to right. Far quicker than a search."""
        return _distinct(candidates, lambda face: self._level(image, face))

    def _search(self, image: np.ndarray, search_size: int) -> list[Detection]:
        longer = max(image.shape[:2])
        scale = np.clip(longer / 2, _SMALLEST_SEARCH, search_size) / longer
        candidates: list[Detection] = []
        small, shown = image, 1.0
        while min(image.shape[:2]) * scale >= 8:
            step = scale / shown
            small, shown = cv2.resize(small, None, None, step, step, cv2.INTER_AREA), scale
            found = _run(self._searcher, small)
            candidates += [face.moved(1 / scale, (0.5 / scale - 0.5) * (1 + 1j)) for face in found]
            if max(small.shape[:2]) <= _COARSEST:
                break
            scale /= 3
        return sorted(candidates, key=lambda face: -face.score)

    def _orient(self, image: np.ndarray, candidate: Detection) -> Detection | None:
        """The best fit at this place, whichever way up."""
        face = self._level(image, candidate)
        if face and face.score >= _SURE_SCORE:
            return face
        near, best = face or candidate, face
        scale = np.sqrt(near.size.prod()) / _BOX_MM / _PATCH_PIXELS_PER_MM
        glimpses = []
        for turn in _TURNS[1:] if face else _TURNS:
            factor = scale * np.exp(1j * (near.roll + turn))
            shift = near.centre @ _XY - factor * _MIDDLE
            if glimpse := self._central(_cut(image, factor, shift)):
                glimpses.append(glimpse.moved(factor, shift))
        needed = max(_TURNED_SCORE, face.score + _SCORE_NOISE if face else 0)
        for glimpse in sorted(glimpses, key=lambda each: -each.score)[:2]:
            rival = self._level(image, glimpse) if glimpse.score > needed - _ROUGH_LOSS else None
            if rival and rival.score > needed and not (face and rival.agrees_with(face)):
                best, needed = rival, rival.score
        return best

    def _level(self, image: np.ndarray, candidate: Detection) -> Detection | None:
        """Refines a face, and again from its true roll if that is another."""
        fit = self._refine(image, candidate)
        for _ in range(2):
            if not fit or abs(fit.roll) < _UPRIGHT:
                break
            turn = np.exp(1j * (fit.roll - fit.face.roll))
            if abs(np.angle(turn)) < _LEVEL:
                break
            pivot = np.mean(fit.face.landmarks @ _XY)
            level = self._refine(image, fit.face.moved(turn, pivot * (1 - turn)))
            if not level or level.face.score < fit.face.score - _SCORE_NOISE:
                break  # Those lines were not the face's.
            fit = level
        return fit.face if fit and fit.face.score >= _FACE_SCORE else None

    def _refine(self, image: np.ndarray, face: Detection) -> _Fit | None:
        """Better landmarks, or None if a closer look finds no face."""
        for _ in range(_MOST_PASSES):
            factor = _similarity(face) / _PATCH_PIXELS_PER_MM
            shift = np.mean(face.landmarks @ _XY) - factor * _MIDDLE
            patch = _cut(image, factor, shift)
            plain, mirrored = self._central(patch), self._central(patch[:, ::-1])
            views = [view for view in (plain, mirrored and _mirror(mirrored)) if view]
            if not views:
                return None
            columns = zip(*map(dataclasses.astuple, views), strict=True)
            mean = Detection(*(np.mean(column, axis=0) for column in columns))
            previous, face = face, mean.moved(factor, shift)
            drift = np.abs((face.landmarks - previous.landmarks).mean(0)).max() / face.size[0]
            if abs(_similarity(face) / _similarity(previous) - 1) + drift < _SETTLED:
                break
        return _Fit(face, previous.roll + tilt(patch))

    def _central(self, patch: np.ndarray) -> Detection | None:
        faces = _run(self._refiner, patch)
        central = (face for face in faces if np.abs(face.centre - _PATCH / 2).max() < _PATCH / 4)
        return next(central, None)


def _run(network: cv2.FaceDetectorYN, image: np.ndarray) -> list[Detection]:
    """The faces in an RGB picture, the most confident first."""
    network.setInputSize((image.shape[1], image.shape[0]))
    gain = np.clip(_BRIGHT / (image[::8, ::8].max() + 1.0), 1, _MOST_GAIN)  # For dim rooms.
    rows = network.detect(cv2.convertScaleAbs(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), alpha=gain))[
        1
    ]
    return [
        Detection(row[:2] + row[2:4] / 2, row[2:4], row[4:14].reshape(5, 2), row[14])
        for row in ([] if rows is None else rows.astype(float))
    ]


def _similarity(face: Detection) -> complex:
    """The face's roll, and its pixels per mm."""
    points = face.landmarks @ _XY
    # A turned head shears the landmarks, so only the lines of the eyes and mouth give the roll.
    level = points[1] - points[0] + points[4] - points[3]
    return np.exp(1j * np.angle(level)) * points.std() / _FRONTAL_SPREAD_MM


def _cut(image: np.ndarray, factor: complex, shift: complex) -> np.ndarray:
    """The patch whose pixel `z` shows `factor * z + shift`, supersampled where that shrinks."""
    fineness = int(np.clip(round(abs(factor)), 1, 8))
    step = factor / fineness
    start = shift - step * (fineness - 1) / 2 * (1 + 1j)
    matrix = np.array([[step.real, -step.imag, start.real], [step.imag, step.real, start.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fine = cv2.warpAffine(image, matrix, (_PATCH * fineness, _PATCH * fineness), flags=flags)
    return cv2.resize(fine, (_PATCH, _PATCH), interpolation=cv2.INTER_AREA)


def _mirror(face: Detection) -> Detection:
    flipped = np.vstack([face.centre, face.landmarks[_MIRRORED]]) * (-1, 1) + (_PATCH - 1, 0)
    return Detection(flipped[0], face.size, flipped[1:], face.score)


def _distinct(
    candidates: Iterable[Detection], fit: Callable[[Detection], Detection | None]
) -> list[Detection]:
    """The faces that these lead to, each once, from left to right."""
    faces: list[Detection] = []
    for candidate in candidates:
        if not any(map(candidate.overlaps, faces)):
            face = fit(candidate)
            if face and not any(map(face.overlaps, faces)):
                faces.append(face)
    return sorted(faces, key=lambda face: face.centre[0])
