"""Errors as people read them, in degrees."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ruda_jax.geometry import angles_to_vector, rotate_back
from ruda_jax.losses import pseudo_label
from ruda_jax.numerics import safe_sqrt


def angular_error(a: ArrayLike, b: ArrayLike) -> Float[Array, "*batch"]:
    """The angle in degrees between `[..., 2]` gazes; their leading axes broadcast."""
    u, v = jnp.broadcast_arrays(angles_to_vector(a), angles_to_vector(b))
    # arccos of the dot product alone would lose small angles to rounding.
    sine = safe_sqrt(jnp.sum(jnp.cross(u, v) ** 2, axis=-1))
    return jnp.degrees(jnp.arctan2(sine, jnp.sum(u * v, axis=-1)))


def rotation_spread(predictions: ArrayLike, thetas: ArrayLike) -> Float[Array, " B"]:
    """How far a model is from Eq. 1, measured without labels.

    Args:
      predictions: `[B, K, 2]` gaze predicted for the turned images.
      thetas: `[B, K]` radians.

    Returns:
      The root mean square angle, in degrees, of the rotated-back predictions from their mean.
    """
    centre = pseudo_label(predictions, thetas)
    errors = angular_error(rotate_back(predictions, thetas), centre[:, None])
    return safe_sqrt(jnp.mean(errors**2, axis=1))
