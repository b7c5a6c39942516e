import cv2
import jax
import numpy as np
import pytest

import ruda_jax as ruda

THETAS = np.array([[0, 0.3, -1.2], [np.pi / 2, 2.5, -np.pi]])


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((32, 32, 3), np.uint8), ((21, 34, 1), np.uint8), ((16, 9, 5), np.float32)],
)
def test_matches_opencv(shape, dtype):
    images = np.random.default_rng(0).uniform(0, 255, (2, *shape)).astype(dtype)
    views = ruda.rotate_images(images, THETAS)
    assert (views.shape, views.dtype) == ((2, 3, *shape), np.float32)
    height, width, channels = shape
    for b, k, c in np.ndindex(2, 3, channels):
        centre = ((width - 1) / 2, (height - 1) / 2)
        matrix = cv2.getRotationMatrix2D(centre, -np.degrees(THETAS[b, k]), 1)
        expected = cv2.warpAffine(np.float32(images[b, ..., c]), matrix, (width, height))
        # Before version 5, OpenCV rounds positions to 1/32 of a pixel.
        tolerance = 0.01 if cv2.getVersionMajor() >= 5 else 8
        np.testing.assert_allclose(views[b, k, ..., c], expected, atol=tolerance)


def test_zero_is_exact_and_a_quarter_turn_is_clockwise():
    image = np.random.default_rng(1).integers(256, size=(1, 12, 12, 3), dtype=np.uint8)
    same, turned = ruda.rotate_images(image, [[0, np.pi / 2]])[0]
    np.testing.assert_array_equal(same, image[0])
    np.testing.assert_allclose(turned, np.rot90(image[0], -1), atol=1e-2)


@pytest.mark.parametrize("gaze", [(0.5, 0.2), (-0.3, -0.6)])
def test_a_drawn_gaze_ray_lands_where_rotate_gaze_says(gaze):
    def tip(angles):
        yaw, pitch = angles
        return 31.5 - 35 * np.array([np.cos(pitch) * np.sin(yaw), np.sin(pitch)])

    grid = np.stack(np.meshgrid(np.arange(64), np.arange(64)), axis=-1)
    along = np.linspace([31.5, 31.5], tip(gaze), 40)
    ray = sum(np.exp(-np.sum((grid - point) ** 2, axis=-1) / 4) for point in along)
    views = ruda.rotate_images(ray[None, ..., None], THETAS.reshape(1, -1))[0]
    for theta, view in zip(THETAS.ravel(), np.asarray(views), strict=True):
        midpoint = np.sum(grid * view, axis=(0, 1)) / view.sum()
        expected = tip(np.asarray(ruda.rotate_gaze(gaze, theta)))
        np.testing.assert_allclose(2 * midpoint - 31.5, expected, atol=0.05)


def test_the_gradient_by_the_angle_matches_differences():
    ramp = np.broadcast_to(np.arange(16.0)[:, None, None], (1, 16, 16, 1))

    def probe(theta):
        return ruda.rotate_images(ramp, theta.reshape(1, 1))[0, 0, 7, 11, 0]

    difference = (probe(np.float32(0.31)) - probe(np.float32(0.29))) / 0.02
    assert jax.grad(probe)(np.float32(0.3)) == pytest.approx(float(difference), rel=1e-2)
