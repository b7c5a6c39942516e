"""Head pose from facial landmarks, for any rigid face model."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

# MPIIGaze's mean face (Zhang et al. 2015), in mm: four eye corners from the left of the image to
# the right, then the two mouth corners. The mean of the posed points is its face centre.
SIX_POINT_FACE = np.array(
    [
        [-45.096768, -0.483773, 2.397030],
        [-21.312858, 0.483773, -2.397030],
        [21.312858, 0.483773, -2.397030],
        [45.096768, -0.483773, 2.397030],
        [-26.299577, 68.595035, 0.0],
        [26.299577, 68.595035, 0.0],
    ]
)


class HeadPose(NamedTuple):
    """Takes the head's frame to the camera's: `rotation` is `[3, 3]`, `translation` `[3]` in mm."""

    rotation: np.ndarray
    translation: np.ndarray

    def place(self, points: ArrayLike) -> np.ndarray:
        """Where `[..., 3]` points of the face model are in the camera's frame."""
        return np.asarray(points) @ self.rotation.T + self.translation


def solve_head_pose(
    model: ArrayLike,
    landmarks: ArrayLike,
    intrinsics: ArrayLike,
    distortion: ArrayLike | None = None,
) -> HeadPose:
    """The pose that projects a face model closest to its landmarks.

    Args:
      model: `[N, 3]` points in mm, at least four: x to the image's right, y down, z into the skull.
      landmarks: `[N, 2]` pixels.
      intrinsics: `[3, 3]` camera matrix.
      distortion: OpenCV coefficients.

    Raises:
      ValueError: if the points fix no pose.
    """
    model, landmarks = np.array(model, float, order="C"), np.array(landmarks, float, order="C")
    if model.shape[1:] != (3,) or landmarks.shape != (len(model), 2) or len(model) < 4:
        raise ValueError(f"need [N, 3] and [N, 2], N >= 4; got {model.shape} and {landmarks.shape}")
    lens = np.zeros(5) if distortion is None else np.asarray(distortion, float)
    scene = (model, landmarks, np.asarray(intrinsics, float), lens)
    try:
        # A face is nearly flat, so a second pose fits almost as well. SQPnP finds the better one.
        found, turn, shift = cv2.solvePnP(*scene, flags=cv2.SOLVEPNP_SQPNP)
        _, turn, shift = cv2.solvePnP(*scene, turn, shift, useExtrinsicGuess=True)
    except cv2.error:
        found = False
    if not (found and np.isfinite(turn).all() and shift.item(2) > 0):
        raise ValueError("no head pose fits these landmarks")
    return HeadPose(cv2.Rodrigues(turn)[0], shift.ravel())
