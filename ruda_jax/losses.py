"""The pseudo label and the distribution loss (sections 4.2.2 and 4.2.3 of the paper).

`predictions[b, k]` is the gaze predicted for image `b` turned clockwise by `thetas[b, k]`.
Everything is in radians.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ruda_jax.geometry import angle_difference, angles_to_vector, rotate_back, vector_to_angles
from ruda_jax.numerics import as_float, safe_sqrt


def _views(predictions: ArrayLike, thetas: ArrayLike) -> tuple[Array, Array]:
    predictions, thetas = as_float(predictions), as_float(thetas)
    if thetas.ndim != 2 or predictions.shape != (*thetas.shape, 2) or thetas.shape[1] == 0:
        raise ValueError(
            "predictions and thetas must have shapes [B, K, 2] and [B, K] with K >= 1, "
            f"got {predictions.shape} and {thetas.shape}"
        )
    return predictions, thetas


@jax.jit
def pseudo_label(predictions: ArrayLike, thetas: ArrayLike) -> Float[Array, "B 2"]:
    """Eq. 9: the mean direction of the rotated-back predictions. No gradient passes through it.

    Args:
      predictions: `[B, K, 2]`, usually the teacher's.
      thetas: `[B, K]`.
    """
    upright = angles_to_vector(rotate_back(*_views(predictions, thetas)))
    return jax.lax.stop_gradient(vector_to_angles(upright.mean(axis=1)))


@jax.jit
def distribution_loss(
    predictions: ArrayLike, thetas: ArrayLike, targets: ArrayLike
) -> Float[Array, " B"]:
    """Eq. 11: `L_mean + L_std` of each image's rotated-back predictions.

    Both terms are taken per angle, then averaged over yaw and pitch.

    Args:
      predictions: `[B, K, 2]`.
      thetas: `[B, K]`.
      targets: `[B, 2]` gaze of the upright images: labels or pseudo labels.
    """
    predictions, thetas = _views(predictions, thetas)
    targets = as_float(targets)
    if targets.shape != (len(thetas), 2):
        raise ValueError(f"targets must have shape {(len(thetas), 2)}, got {targets.shape}")
    return jax.vmap(_one_image_loss)(predictions, thetas, targets)


def _one_image_loss(predictions: Array, thetas: Array, target: Array) -> Array:
    residuals = angle_difference(rotate_back(predictions, thetas), target)
    return jnp.mean(jnp.abs(residuals).mean(axis=0) + safe_sqrt(residuals.var(axis=0)))
