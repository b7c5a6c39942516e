"""From a frame with known 3D geometry to a normalised sample."""

from typing import NamedTuple

import numpy as np

from ruda_jax.data import Sample
from ruda_jax.faces.normalisation import normalise


class Scene(NamedTuple):
    """A face and what it looks at, in the camera's frame and in mm."""

    id: str
    subject: str
    head_rotation: np.ndarray
    centre: np.ndarray
    target: np.ndarray
    intrinsics: np.ndarray
    distortion: np.ndarray | None = None

    def sample(self, frame: np.ndarray, size: int, labels: str) -> Sample:
        view = normalise(
            self.intrinsics, self.head_rotation, self.centre, size, distortion=self.distortion
        )
        gaze = view.gaze(self.target - self.centre, scaled=labels == "scaled")
        head_pose = view.head_pose(self.head_rotation)
        return Sample(view.image(frame), self.id, self.subject, gaze, head_pose)
