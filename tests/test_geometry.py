import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import ruda_jax as ruda

RNG = np.random.default_rng(0)
ANGLES = RNG.uniform([-3.1, -1.5], [3.1, 1.5], (200, 2))
THETAS = RNG.uniform(-np.pi, np.pi, 200)
SINGULAR = np.float32([[0, 0], [0, np.pi / 2], [0.3, -np.pi / 2], [np.pi, 0], [-np.pi, 0.2]])


def vectors(angles):
    """Straight at the camera, pitched about x, then yawed about y."""
    yaw, pitch = np.reshape(angles, (-1, 2)).T
    turned = Rotation.from_euler("xy", np.stack([-pitch, yaw], axis=1)).apply([0, 0, -1])
    return turned.reshape(*np.shape(angles)[:-1], 3)


def upright(predictions, thetas):
    back = Rotation.from_rotvec(-thetas.reshape(-1, 1) * [0, 0, 1])
    return back.apply(vectors(predictions).reshape(-1, 3)).reshape(*thetas.shape, 3)


def angles_of(vector):
    x, y, z = np.moveaxis(vector / np.linalg.norm(vector, axis=-1, keepdims=True), -1, 0)
    return np.stack([np.arctan2(-x, -z), np.arcsin(-y)], axis=-1)


def test_worked_examples():
    assert ruda.rotate_gaze([0.3, 0.1], np.pi / 2) == pytest.approx([-0.104642, 0.298455], abs=1e-6)
    expected = [-0.294044, -0.099833, -0.950564]
    assert ruda.angles_to_vector([0.3, 0.1]) == pytest.approx(expected, abs=1e-6)


def test_conversions_match_scipy():
    np.testing.assert_allclose(ruda.angles_to_vector(ANGLES), vectors(ANGLES), atol=1e-6)
    np.testing.assert_allclose(ruda.vector_to_angles(7 * vectors(ANGLES)), ANGLES, atol=1e-5)
    expected = Rotation.from_rotvec(THETAS[:, None] * [0, 0, 1]).as_matrix()
    np.testing.assert_allclose(ruda.rotation_matrix(THETAS), expected, atol=1e-6)


def test_rotate_back_undoes_rotate_gaze():
    turned = jax.jit(jax.vmap(ruda.rotate_gaze))(ANGLES, THETAS)
    np.testing.assert_allclose(ruda.rotate_back(turned, THETAS), ANGLES, atol=1e-4)


def test_angular_error_is_exact_from_tiny_to_opposite():
    cosines = np.sum(vectors(ANGLES) * vectors(ANGLES[::-1]), axis=1)
    errors = ruda.angular_error(ANGLES, ANGLES[::-1])
    np.testing.assert_allclose(errors, np.degrees(np.arccos(cosines)), atol=1e-3)
    errors = ruda.angular_error([[1e-5, 0], [np.pi, 0], [0, 0]], [0, 0])
    np.testing.assert_allclose(errors, [np.degrees(1e-5), 180, 0], rtol=1e-4)


@pytest.mark.parametrize("views", [1, 20])
def test_loss_label_and_spread_match_float64(views):
    predictions = RNG.uniform([-3, -1.2], [3, 1.2], (30, views, 2))
    thetas, targets = RNG.uniform(-1.5, 1.5, (30, views)), ANGLES[:30]
    back = upright(predictions, thetas)
    residuals = angles_of(back) - targets[:, None]
    residuals[..., 0] = (residuals[..., 0] + np.pi) % (2 * np.pi) - np.pi
    loss = (np.abs(residuals).mean(axis=1) + residuals.std(axis=1)).mean(axis=1)
    label = angles_of(back.mean(axis=1))
    apart = np.degrees(np.arccos(np.clip(np.sum(back * vectors(label)[:, None], -1), -1, 1)))

    np.testing.assert_allclose(
        ruda.distribution_loss(predictions, thetas, targets), loss, atol=1e-5
    )
    np.testing.assert_allclose(ruda.pseudo_label(predictions, thetas), label, atol=1e-4)
    spread = np.sqrt(np.mean(apart**2, axis=1))
    np.testing.assert_allclose(ruda.rotation_spread(predictions, thetas), spread, atol=1e-2)


def test_loss_does_not_jump_where_yaw_wraps():
    predictions = np.array([[[np.pi - 0.01, 0], [0.01 - np.pi, 0]]])
    loss = ruda.distribution_loss(predictions, np.zeros((1, 2)), [[np.pi, 0]])
    assert loss == pytest.approx([0.01], abs=1e-5)


@pytest.mark.parametrize("views", [1, 3])
def test_gradients_are_finite_at_singular_points(views):
    def everything(angles, thetas):
        predictions = jnp.repeat(angles[:, None], views, axis=1)
        return (
            ruda.distribution_loss(predictions, thetas, angles).sum()
            + ruda.rotation_spread(predictions, thetas).sum()
            + ruda.angular_error(angles, angles).sum()
            + ruda.rotate_gaze(angles, thetas[:, 0] + np.pi / 2).sum()
        )

    gradients = jax.jit(jax.grad(everything, (0, 1)))(SINGULAR, np.zeros((5, views), np.float32))
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_vector_to_angles_has_finite_gradients_at_the_poles_and_zero():
    poles = np.float32([[0, 1, 0], [0, -1, 0], [0, 0, 0]])
    assert np.isfinite(jax.jit(jax.jacobian(ruda.vector_to_angles))(poles)).all()


def test_no_gradient_passes_through_the_pseudo_label():
    gradient = jax.grad(lambda x: ruda.pseudo_label(x, np.ones((2, 3))).sum())(np.ones((2, 3, 2)))
    assert not gradient.any()


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("angles_to_vector", [(4, 3)]),
        ("vector_to_angles", [(4, 2)]),
        ("rotate_gaze", [(4, 2), (3,)]),
        ("angular_error", [(4, 2), (3, 2)]),
        ("pseudo_label", [(4, 5, 2), (4, 1)]),
        ("pseudo_label", [(4, 0, 2), (4, 0)]),
        ("distribution_loss", [(4, 5, 3), (4, 5), (4, 2)]),
        ("distribution_loss", [(4, 5, 2), (4, 5), (1, 2)]),
        ("rotate_images", [(8, 8, 3), (8, 1)]),
        ("rotate_images", [(2, 8, 8, 3), (3, 1)]),
    ],
)
def test_wrong_shapes_raise(name, shapes):
    with pytest.raises(ValueError, match="hape"):
        getattr(ruda, name)(*map(np.zeros, shapes))


def test_the_loss_needs_only_jax():
    script = (
        "import sys, jax; before = dict(jax.config.values)\n"
        "from ruda_jax import distribution_loss, rotate_images\n"
        "assert not {'flax', 'cv2', 'grain', 'orbax', 'optax'} & set(sys.modules)\n"
        "assert before == jax.config.values"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
