"""OpenCV's two lens models: the standard one, and the fisheye (Kannala and Brandt 2006)."""

from collections.abc import Callable

import cv2
import numpy as np

_STILL = np.zeros(3), np.zeros(3)


def to_rays(
    pixels: np.ndarray, intrinsics: np.ndarray, distortion: np.ndarray | None, fisheye: bool
) -> np.ndarray:
    """The `[N, 3]` points at depth 1 that are seen at `[..., 2]` pixels."""
    undistort: Callable = cv2.fisheye.undistortPoints if fisheye else cv2.undistortPoints
    points = undistort(np.array(pixels, float).reshape(-1, 1, 2), intrinsics, distortion)
    return np.insert(points.reshape(-1, 2), 2, 1, axis=1)


def to_pixels(
    rays: np.ndarray, intrinsics: np.ndarray, distortion: np.ndarray | None, fisheye: bool
) -> np.ndarray:
    """The `[N, 2]` pixels at which `[N, 3]` points are seen."""
    project: Callable = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
    return project(rays[:, None], *_STILL, intrinsics, distortion)[0].reshape(-1, 2)
