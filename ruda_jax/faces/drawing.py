"""Gaze arrows on images."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

_SUBPIXEL_BITS = 4


def draw_gaze(
    image: np.ndarray,
    angles: ArrayLike,
    colour: tuple[int, int, int],
    origin: ArrayLike | None = None,
    length: float | None = None,
) -> np.ndarray:
    """Returns a copy of an RGB image with an arrow along the gaze, seen from the camera.

    Args:
      image: uint8 `[H, W, 3]`.
      angles: `[yaw, pitch]` in radians.
      colour: RGB.
      origin: pixel `(x, y)`; by default between the eyes of a normalised face.
      length: in pixels, of a gaze at right angles to the camera; by default 0.8 of the width.
    """
    height, width = image.shape[:2]
    yaw, pitch = np.asarray(angles)
    length = length or 0.8 * width
    start = np.array([width / 2, height / 3] if origin is None else origin, float)
    end = start - length * np.array([math.cos(pitch) * math.sin(yaw), math.sin(pitch)])
    tail, tip = np.rint(np.array([start, end]) * 2**_SUBPIXEL_BITS).astype(int).tolist()
    thickness = max(1, round(length / 70))
    return cv2.arrowedLine(
        image.copy(), tail, tip, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS, tipLength=0.2
    )
