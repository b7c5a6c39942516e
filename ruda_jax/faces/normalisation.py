"""Data normalisation: showing a face to a virtual camera that looks straight at it, and back.

The camera frame has x right, y down and z forward, in millimetres. All of it is float64 NumPy, so
that converters and live prediction need no JAX call per face.
"""

import dataclasses

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ruda_jax.crop import XGAZE_CROP, Crop
from ruda_jax.faces import lens
from ruda_jax.io.resize import resize_face


def to_angles(vector: ArrayLike) -> np.ndarray:
    """`ruda_jax.vector_to_angles` on the host: `[..., 3]` to `[..., 2]`."""
    x, y, z = np.moveaxis(np.asarray(vector, float), -1, 0)
    return np.stack([np.arctan2(-x, -z), np.arctan2(-y, np.hypot(x, z))], axis=-1)


def to_vector(angles: ArrayLike) -> np.ndarray:
    """`ruda_jax.angles_to_vector` on the host: `[..., 2]` to `[..., 3]`."""
    yaw, pitch = np.moveaxis(np.asarray(angles, float), -1, 0)
    return -np.stack([np.cos(pitch) * np.sin(yaw), np.sin(pitch), np.cos(pitch) * np.cos(yaw)], -1)


def scale_gaze(angles: ArrayLike, scale: ArrayLike) -> np.ndarray:
    """Turns `[..., 2]` labels of the 2018 form into the 2014 form; `1 / scale` turns them back."""
    vector = to_vector(angles)
    vector[..., 2] *= scale
    return to_angles(vector)


@dataclasses.dataclass(frozen=True, eq=False)
class Normalisation:
    """The virtual camera of one face.

    Attributes:
      rotation: `[3, 3]`, from the real camera's frame to the virtual one's.
      scale: the virtual camera's distance from the face over the real one's.
      warp: `[3, 3]` homography from real pixels, once undistorted, to normalised ones.
      size: of the normalised image.
      intrinsics: `[3, 3]` matrix of the real camera.
      distortion: its OpenCV coefficients, if the lens has any.
      fisheye: whether they are those of `cv2.fisheye`.
    """

    rotation: np.ndarray
    scale: float
    warp: np.ndarray
    size: int
    intrinsics: np.ndarray
    distortion: np.ndarray | None = None
    fisheye: bool = False

    def image(self, frame: np.ndarray) -> np.ndarray:
        """The `[size, size, C]` face, for datasets and prediction alike; black outside the frame.

        A face that is larger in the frame is sampled more finely and averaged down.
        """
        left, right = self.points_back([(0, 0), (self.size, 0)])
        fineness = int(np.clip(np.ceil(np.linalg.norm(right - left) / self.size - 0.25), 1, 8))
        finer = np.diag([fineness, fineness, 1.0])
        finer[:2, 2] = (fineness - 1) / 2
        # One map undistorts and warps, so the frame is resampled once and only at the face.
        from_rays, shape = finer @ self.warp @ self.intrinsics, (self.size * fineness,) * 2
        model = cv2.fisheye if self.fisheye else cv2
        x, y = model.initUndistortRectifyMap(
            self.intrinsics, self.distortion, from_rays, np.eye(3), shape, cv2.CV_32FC1
        )
        return resize_face(cv2.remap(frame, x, y, cv2.INTER_LINEAR), self.size)

    def points(self, pixels: ArrayLike) -> np.ndarray:
        """Where `[..., 2]` real pixels lie in the normalised image."""
        pixels = np.asarray(pixels, float)
        rays = lens.to_rays(pixels, self.intrinsics, self.distortion, self.fisheye)
        mapped = rays @ (self.warp @ self.intrinsics).T
        return (mapped[:, :2] / mapped[:, 2:]).reshape(pixels.shape)

    def points_back(self, pixels: ArrayLike) -> np.ndarray:
        """Where `[..., 2]` normalised pixels lie in the real image."""
        pixels = np.asarray(pixels, float)
        rays = _homogeneous(pixels) @ np.linalg.inv(self.warp @ self.intrinsics).T
        real = lens.to_pixels(rays, self.intrinsics, self.distortion, self.fisheye)
        return real.reshape(pixels.shape)

    def gaze(self, direction: ArrayLike, *, scaled: bool = False) -> np.ndarray:
        """The `[..., 2]` label for a `[..., 3]` direction in the real camera's frame.

        The label is only rotated (Zhang et al. 2018), unless `scaled` (Sugano et al. 2014).
        """
        angles = to_angles(np.asarray(direction) @ self.rotation.T)
        return scale_gaze(angles, self.scale) if scaled else angles

    def gaze_back(self, angles: ArrayLike, *, scaled: bool = False) -> np.ndarray:
        """The `[..., 3]` unit vector in the real camera's frame for a label or a prediction."""
        return to_vector(scale_gaze(angles, 1 / self.scale) if scaled else angles) @ self.rotation

    def head_pose(self, head_rotation: ArrayLike) -> np.ndarray:
        """`[yaw, pitch]` of the way the head faces, as the virtual camera sees it."""
        return self.gaze(-np.asarray(head_rotation)[:, 2])


def normalise(
    intrinsics: ArrayLike,
    head_rotation: ArrayLike,
    centre: ArrayLike,
    size: int = 224,
    crop: Crop = XGAZE_CROP,
    distortion: ArrayLike | None = None,
    fisheye: bool = False,
) -> Normalisation:
    """Aims a virtual camera at a face, level with its eyes.

    Args:
      intrinsics: `[3, 3]` matrix of the real camera.
      head_rotation: `[3, 3]`, head to camera. The head's x axis runs through the eyes towards the
        right of the image, and its z axis into the skull.
      centre: `[3]`, the face centre in mm.
      size: of the normalised image.
      crop: the virtual camera.
      distortion: the real camera's OpenCV coefficients.
      fisheye: whether they are those of `cv2.fisheye`.
    """
    if crop.distance_mm is None or crop.width_mm is None:
        raise ValueError(f"normalising needs a virtual camera, got {crop}")
    intrinsics, centre = np.array(intrinsics, float), np.asarray(centre, float)
    down = np.cross(centre, np.asarray(head_rotation)[:, 0])
    if not np.linalg.norm(down) > 0:
        raise ValueError(f"a face at {centre} with this head rotation cannot be normalised")
    axes = np.array([np.cross(down, centre), down, centre])
    rotation = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    scale = crop.distance_mm / float(np.linalg.norm(centre))
    focal = size * crop.distance_mm / crop.width_mm
    virtual = np.array([[focal, 0, size / 2], [0, focal, size / 2], [0, 0, 1]])
    warp = virtual @ np.diag([1, 1, scale]) @ rotation @ np.linalg.inv(intrinsics)
    given = np.array(0 if distortion is None else distortion, float)
    coefficients = given if fisheye or given.any() else None
    return Normalisation(rotation, scale, warp, size, intrinsics, coefficients, fisheye)


def _homogeneous(points: np.ndarray) -> np.ndarray:
    return np.insert(points.reshape(-1, 2), 2, 1, axis=1)
