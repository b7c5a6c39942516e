"""Drawing how a person is filmed: pose, gaze, framing, room, light and camera."""

import dataclasses

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data_prep.rendering import studio
from ruda_jax.data_prep.rendering.canvas import Canvas, Light, as_field
from ruda_jax.data_prep.rendering.drawn import orientation
from ruda_jax.faces.detection import FIVE_POINT_FACE
from ruda_jax.faces.head_pose import solve_head_pose
from ruda_jax.faces.normalisation import Normalisation, normalise, to_angles, to_vector

_NEAREST_MM, _FARTHEST_MM = 250, 2500
_WIDEST_HEAD_POSE = np.array([1, 0.7])  # Yaw and pitch in radians.
_EYE_RANGE_DEG = np.array([[-45, -45], [45, 28]])  # The least and the most yaw and pitch.
# How YuNet misplaces the eyes, the nose and the mouth corners of these faces.
_LANDMARK_BIAS_MM = np.outer([0, 0, 3, -4, -4], (0, 1, 0))
_LANDMARK_NOISE_MM = np.array([[2.3], [2.3], [3.5], [3.0], [3.0]])
_POORLY_FRAMED = 0.15  # The share of faces on which a detector does much worse.


@dataclasses.dataclass(frozen=True)
class Shot:
    """A head before the virtual camera that normalisation aims at it, in that camera's frame.

    Attributes:
      intrinsics: `[3, 3]`.
      rotation, position: take the head's frame to the camera's.
      target: `[3]` mm, the point that is looked at.
      centre: `[3]` mm, the face centre at which gaze is taken to start.
    """

    intrinsics: np.ndarray
    rotation: np.ndarray
    position: np.ndarray
    target: np.ndarray
    centre: np.ndarray

    @property
    def gaze(self) -> np.ndarray:
        return to_angles(self.target - self.centre)

    @property
    def head_pose(self) -> np.ndarray:
        return to_angles(-self.rotation[:, 2])


def draw_shot(landmarks: np.ndarray, size: int, rng: np.random.Generator) -> Shot:
    """Poses a head with these `[5, 3]` landmarks, and frames it as `FaceFinder` would."""
    head = np.radians(rng.normal(0, (22, 11)) * rng.choice([0.6, 1, 1.4]))
    head = head.clip(-_WIDEST_HEAD_POSE, _WIDEST_HEAD_POSE)
    rotation = orientation(*head) @ Rotation.from_euler("z", rng.normal(0, 0.1)).as_matrix()
    distance = float(np.exp(rng.uniform(np.log(_NEAREST_MM), np.log(_FARTHEST_MM))))
    position = np.array([0, 0, distance])

    view = _draw_framing(landmarks, rotation, position, size, rng)
    intrinsics = view.warp @ view.rotation.T
    rotation, position = view.rotation @ rotation, view.rotation @ position
    centre = position[2] * np.array([0, 0, 1])
    # People mostly look at things about as far away as the camera, such as its screen.
    reach = max(distance * np.exp(rng.normal(0, 0.35)), 200)
    target = centre + reach * _draw_gaze(rotation, rng)
    return Shot(intrinsics / intrinsics[2, 2], rotation, position, target, centre)


def _draw_framing(
    landmarks: np.ndarray,
    rotation: np.ndarray,
    position: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> Normalisation:
    """The virtual camera that a detector's landmarks would give, for a real focal length of 1."""
    slip = 2.5 if rng.random() < _POORLY_FRAMED else 1
    misplaced = landmarks + rng.normal(_LANDMARK_BIAS_MM, slip**0.5 * _LANDMARK_NOISE_MM)
    seen = misplaced @ rotation.T + position
    pose = solve_head_pose(FIVE_POINT_FACE, seen[:, :2] / seen[:, 2:], np.eye(3))
    # Other tools scale a face by the distance between its eyes, which shrinks as the head turns.
    foreshortening = np.hypot(*rotation[:2, 0]) ** max(rng.uniform(-0.8, 1.4), 0)
    width_mm = studio.WIDTH_MM * foreshortening * np.exp(rng.normal(0, 0.05 * slip))
    crop = dataclasses.replace(XGAZE_CROP, width_mm=width_mm)
    return normalise(np.eye(3), *pose, size, crop)


def _draw_gaze(rotation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A unit vector: near where the head faces, or near the camera and the screen below it."""
    while True:
        angles = np.radians(rng.normal((0, -2), (16, 12)) * rng.choice([0.6, 0.9, 1.4]))
        if rng.random() < 0.15:  # At a tablet, a phone or a keyboard.
            angles[1] = np.radians(rng.uniform(-50, -10))
        gaze = to_vector(angles) if rng.random() < 0.55 else rotation @ to_vector(angles)
        in_head = np.degrees(to_angles(gaze @ rotation))
        if np.all((_EYE_RANGE_DEG[0] < in_head) & (in_head < _EYE_RANGE_DEG[1])):
            return gaze


def draw_blink(rng: np.random.Generator) -> float:
    """How far the eyes are closed, from 0 to 1."""
    return min(rng.uniform(0.2, 1.6), 1.0) if rng.random() < 0.06 else 0.0


def draw_light(rng: np.random.Generator) -> Light:
    lamp = 0.95 * rng.uniform() ** 1.5
    right, down = rng.normal((0, -0.5), (0.9, 0.7))
    return Light((right, down, -1.0), 1.3 * lamp, 1 - lamp)


def draw_room(size: int, rng: np.random.Generator) -> np.ndarray:
    """A wall, with the edges of some furniture."""
    room = studio.backdrop(size, rng)
    for _ in range(rng.integers(6)):
        start, end = rng.integers(-size // 2, 3 * size // 2, (2, 2)).tolist()
        cv2.rectangle(room, start, end, (rng.uniform(0, 255) * rng.uniform(0.7, 1, 3)).tolist(), -1)
    return cv2.convertScaleAbs(cv2.blur(room, (3, 3)), alpha=rng.uniform(0.05, 1.5))


def record(canvas: Canvas, rng: np.random.Generator) -> np.ndarray:
    """The picture as a camera exposes it, and at times as a poor or distant one saves it."""
    size = canvas.pixels.shape[-1]
    middle = canvas.pixels[:, size // 4 : -size // 4, size // 4 : -size // 4].mean()
    canvas.pixels[...] *= (0.55 / middle) ** rng.uniform(0, 0.8) * np.exp(rng.normal(0, 0.15))
    canvas.pixels[...] *= as_field(np.exp(rng.normal(0, 0.05, 3)))
    if rng.random() < 0.2:  # A monochrome camera, or an infrared one, which sees mostly red.
        canvas.pixels[...] = (canvas.pixels * as_field(rng.dirichlet((3, 3, 1)))).sum(axis=0)
    image = canvas.photograph()
    if rng.random() < 0.75:
        return image
    side = int(rng.uniform(50, 150))
    sensor = studio.Sensor(blur_mm=rng.uniform(0.1, 1.2), noise=8 * rng.uniform() ** 2)
    small = sensor.record(cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA), rng)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.uniform(40, 95))]
    jpeg = cv2.imencode(".jpg", small[..., ::-1], quality)[1]
    return cv2.resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)), (size, size))
