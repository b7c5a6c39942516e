"""One known 3D scene, built backwards from its answer and without any of the package's code.

A virtual camera, a head pose and a gaze are chosen first. Everything that a dataset would store
follows from them. The face is three coloured discs, so place, orientation and colour all show.
"""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

GAZE, HEAD = np.array([0.31, -0.17]), np.array([-0.22, 0.12])  # [yaw, pitch]
DISTANCE = 480.0
INTRINSICS = np.array([[610.0, 0, 325], [0, 605, 236], [0, 0, 1]])
DISTORTION = np.array([-0.3, 0.2, 0.002, -0.003, 0.0])
FRAME_SIZE = (640, 480)
DISCS_MM = np.array([[-30.0, -25], [30, -25], [0, 40]])  # Red, green and blue.
_DISC_RADIUS_MM = 10


def direction(yaw, pitch):
    return Rotation.from_euler("YX", [yaw, -pitch]).apply([0, 0, -1])


TO_CAMERA = Rotation.from_euler("yxz", [14, -8, 25], degrees=True).as_matrix()
CENTRE = TO_CAMERA @ [0, 0, DISTANCE]
HEAD_ROTATION = TO_CAMERA @ Rotation.from_euler("YX", HEAD * [1, -1]).as_matrix()
TARGET = CENTRE + 400 * TO_CAMERA @ direction(*GAZE)
SCALE = 600 / DISTANCE
_x, _y, _z = direction(*GAZE) * [1, 1, SCALE]
SCALED_GAZE = np.array([np.arctan(_x / _z), np.arctan(-_y / np.hypot(_x, _z))])


def project(points, distortion=None):
    zero = np.zeros(3)
    return cv2.projectPoints(np.array(points, float), zero, zero, INTRINSICS, distortion)[0][:, 0]


def _paint(shape, to_pixels):
    image = np.full((*shape, 3), 40, np.uint8)
    turn = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    outline = _DISC_RADIUS_MM * np.column_stack([np.cos(turn), np.sin(turn)])
    for colour, centre in zip(255 * np.eye(3), DISCS_MM, strict=True):
        corners = np.rint(16 * to_pixels(centre + outline)).astype(np.int32)
        cv2.fillPoly(image, [corners], colour.tolist(), cv2.LINE_AA, 4)
    return image


def frame_bgr(distortion=None):
    """What the real camera sees."""

    def to_pixels(mm):
        return project(np.insert(mm, 2, DISTANCE, axis=1) @ TO_CAMERA.T, distortion)

    return _paint(FRAME_SIZE[::-1], to_pixels)[..., ::-1].copy()


def patch_bgr(size=224):
    """What the virtual camera sees: 140 mm across."""
    return _paint((size, size), lambda mm: size * (0.5 + mm / 140))[..., ::-1].copy()


def assert_shows_face(image, mirrored=False, pixels=1.0):
    """The red, green and blue discs are where an upright RGB face has them."""
    size = len(image)
    expected = size * (0.5 + DISCS_MM * [-1 if mirrored else 1, 1] / 140)
    found = [np.argwhere(image[..., channel] > 150).mean(axis=0)[::-1] for channel in range(3)]
    np.testing.assert_allclose(found, expected, atol=pixels + mirrored)


def assert_angles(actual, expected):
    np.testing.assert_allclose(np.degrees(actual), np.degrees(expected), atol=0.01)


def assert_known_scene(dataset, count, gaze=GAZE, head=HEAD):
    assert len(dataset) == count
    for sample in dataset:
        assert_shows_face(sample["image"])
        assert_angles(sample["gaze"], gaze)
        if head is not None:
            assert_angles(sample["head_pose"], head)
