"""What a person should change about their seat and their light before they are filmed."""

from typing import NamedTuple

import cv2
import numpy as np

from ruda_jax.faces.detection import Detection, Detector

_FEWEST_PIXELS = 45  # Between the eyes.
_MARGIN = 0.2  # Of the picture's sides, for the middle of the face. Heads move.
_DARK, _DIM, _WHITE = 60, 120, 248  # Grey levels.
_MOST_BURNT, _MOST_UNEVEN = 0.25, 2.5


class Advice(NamedTuple):
    """`good` is None where it cannot be judged."""

    good: bool | None
    text: str


def judge(image: np.ndarray, detector: Detector | None) -> dict[str, Advice]:
    """Advice on the `face` and the `light` in one uint8 RGB frame."""
    height, width = image.shape[:2]
    faces = detector.detect(image, 320, turned=False) if detector is not None else []
    if detector is not None:
        seat = _seat(faces, np.array([width, height]))
    else:
        seat = Advice(None, "See that your whole face is in the middle of the picture.")
    # Without a face, the light is judged where one should be.
    box = np.array([0.4 * width, 0.25 * height, 0.2 * width, 0.5 * height])
    box = max((face.box for face in faces), key=lambda box: box[2], default=box)
    return {"face": seat, "light": _light(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), box)}


def _seat(faces: list[Detection], size: np.ndarray) -> Advice:
    if not faces:
        return Advice(False, "No face is in view. Sit in front of the camera.")
    if len(faces) > 1:
        return Advice(False, "More than one face is in view. Only you should be.")
    (face,) = faces
    if np.linalg.norm(face.landmarks[0] - face.landmarks[1]) < _FEWEST_PIXELS:
        return Advice(False, "Your face is small in the picture. Come closer.")
    if face.size[1] > 0.85 * size[1]:
        return Advice(False, "Your face fills the picture. Sit back a little.")
    if np.any(np.abs(face.centre / size - 0.5) > 0.5 - _MARGIN):
        return Advice(False, "Your face is near the edge. Move to the middle, or tilt the camera.")
    return Advice(True, "Your face is in clear view.")


def _light(grey: np.ndarray, box: np.ndarray) -> Advice:
    (left, top), (right, bottom) = (
        (box[:2] + box[2:] * shares).clip(0).astype(int) for shares in ((0.15, 0.25), (0.85, 0.7))
    )
    eyes = grey[top:bottom, left:right]
    if min(eyes.shape) < 2:
        return Advice(None, "The light is checked once your face is in view.")
    # The whites of the eyes and the shine of the skin depend little on its colour.
    highlights = np.percentile(eyes, 98)
    if highlights < _DIM and np.percentile(grey, 75) > 1.7 * _DIM:
        return Advice(False, "The light is behind you. Face the window or a lamp.")
    if highlights < _DARK:
        return Advice(False, "It is too dark. Switch on a lamp in front of you.")
    if np.mean(eyes >= _WHITE) > _MOST_BURNT:
        return Advice(False, "Your face is too bright. Soften the light.")
    darker, lighter = sorted(half.mean() for half in np.array_split(eyes, 2, axis=1))
    if lighter > _MOST_UNEVEN * darker:
        return Advice(False, "One side of your face is in shadow. Turn the light to the front.")
    return Advice(True, "The light is good.")
