import cv2
import numpy as np
import pytest
import scene

from ruda_jax.crop import Crop
from ruda_jax.faces.head_pose import SIX_POINT_FACE, solve_head_pose
from ruda_jax.faces.normalisation import normalise, to_angles, to_vector

# The camera of MPIIFaceGaze's p00 (Zhang, Sugano, Fritz and Bulling).
P00 = [[994.735326, 0, 624.663441], [0, 998.166468, 364.087426], [0, 0, 1]]
P00_DISTORTION = [-0.163219, 0.667834, -0.001219, -0.003032, -1.021599]


def close(actual, expected, tolerance=2e-6):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)


def test_worked_example_of_a_mpiifacegaze_row():
    head = cv2.Rodrigues(np.array([-0.232179, 0.055685, 0.018205]))[0]
    centre = np.array([27.792112, 23.422692, 524.537075])
    direction = [11.040978, 166.869249, -27.728178] - centre
    view = normalise(P00, head, centre)
    close(view.scale, 1.141130)
    close(view.rotation[:2], [[0.998502, 0.011769, -0.053430], [-0.014121, 0.998938, -0.043858]])
    close(to_angles(direction), [0.030322, -0.254015])
    close(to_vector(view.gaze(direction)), [0.025348, 0.293871, -0.955509])
    close(view.gaze(direction), [-0.026523, -0.298274])
    close(view.gaze(direction, scaled=True), [-0.023244, -0.263194])
    close(view.head_pose(head), [0.003837, 0.187968])
    landmarks = view.points([[594, 366], [762, 368], [726, 496]])
    close(landmarks, [[40.90, 76.94], [182.71, 76.94], [153.56, 184.31]], 0.01)


def test_worked_example_of_head_pose_from_landmarks():
    landmarks = [(551, 408), (603, 405), (698, 398), (755, 393), (603, 566), (724, 557)]
    pose = solve_head_pose(SIX_POINT_FACE, landmarks, P00, P00_DISTORTION)
    centre = pose.place(SIX_POINT_FACE).mean(axis=0)
    close(cv2.Rodrigues(pose.rotation)[0].ravel(), [-0.116592, 0.145203, -0.078258], 1e-4)
    close(pose.translation, [11.53, 16.15, 431.66], 0.02)
    close(centre, [13.12, 38.79, 428.89], 0.02)
    gaze = normalise(P00, pose.rotation, centre).gaze([-127.790719, 4.621111, -12.025310] - centre)
    close(gaze, [0.278182, 0.008020], 2e-5)


@pytest.mark.parametrize(
    ("vector", "angles"),
    [
        ((0.140813, -0.319697, -0.936998), (-0.149164, 0.325409)),
        ((-0.430951, 0.325467, -0.841637), (0.473232, -0.331506)),
        ((-0.294044, -0.099833, -0.950564), (0.3, 0.1)),
    ],
)
def test_published_vectors_and_angles(vector, angles):
    close(to_angles(vector), angles)
    close(to_vector(angles), vector)


@pytest.mark.parametrize("distortion", [None, scene.DISTORTION])
def test_known_scene_there_and_back(distortion):
    view = normalise(scene.INTRINSICS, scene.HEAD_ROTATION, scene.CENTRE, distortion=distortion)
    scene.assert_shows_face(view.image(scene.frame_bgr(distortion)[..., ::-1]), pixels=0.5)
    close(view.rotation, scene.TO_CAMERA.T)
    close(view.head_pose(scene.HEAD_ROTATION), scene.HEAD)
    direction = (scene.TARGET - scene.CENTRE) / 400
    close(view.gaze(direction), scene.GAZE)
    close(view.gaze_back(scene.GAZE), direction)
    close(view.gaze_back(scene.SCALED_GAZE, scaled=True), direction)
    discs = np.insert(scene.DISCS_MM, 2, scene.DISTANCE, axis=1) @ scene.TO_CAMERA.T
    real, normalised = scene.project(discs, distortion), 112 + 1.6 * scene.DISCS_MM
    close(view.points(real), normalised, 0.01)
    close(view.points_back(normalised), real, 0.01)
    assert view.points_back([112, 112]).shape == (2,)


@pytest.mark.parametrize("points", [4, 5, 68])
def test_head_pose_of_any_face_model(points):
    model = np.random.default_rng(points).uniform(-1, 1, (points, 3)) * [50, 50, 15]
    landmarks = scene.project(model @ scene.HEAD_ROTATION.T + scene.CENTRE, scene.DISTORTION)
    pose = solve_head_pose(model, landmarks, scene.INTRINSICS, scene.DISTORTION)
    close(pose.rotation, scene.HEAD_ROTATION, 1e-4)
    close(pose.translation, scene.CENTRE, 0.01)


def test_impossible_geometry_is_refused():
    with pytest.raises(ValueError, match="no head pose"):
        solve_head_pose(SIX_POINT_FACE, np.zeros((6, 2)), P00)
    with pytest.raises(ValueError, match="N >= 4"):
        solve_head_pose(SIX_POINT_FACE, np.zeros((5, 2)), P00)
    with pytest.raises(ValueError, match="cannot be normalised"):
        normalise(P00, np.eye(3), [0, 0, 0])
    with pytest.raises(ValueError, match="virtual camera"):
        normalise(P00, np.eye(3), [0, 0, 500], crop=Crop("box"))
