"""Gaze directions, and how they turn with the image (section 3 of the paper).

Angles are `[yaw, pitch]` in radians. Vectors are in the camera frame: x right, y down, z forward.
Products are written elementwise, because a default matrix product is bfloat16 on TPU.
"""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ruda_jax.numerics import as_float, safe_arctan2, safe_sqrt


def _checked(values: ArrayLike, count: int, name: str) -> Array:
    values = as_float(values)
    if values.shape[-1:] != (count,):
        raise ValueError(f"{name} must have shape [..., {count}], got {values.shape}")
    return values


def _components(values: ArrayLike, count: int, name: str) -> tuple[Array, ...]:
    return jnp.unstack(_checked(values, count, name), axis=-1)


def angles_to_vector(angles: ArrayLike) -> Float[Array, "*batch 3"]:
    """Turns `[..., 2]` angles into unit vectors; `[0, 0]` looks into the camera, along -z."""
    yaw, pitch = _components(angles, 2, "angles")
    level = jnp.cos(pitch)
    return -jnp.stack([level * jnp.sin(yaw), jnp.sin(pitch), level * jnp.cos(yaw)], axis=-1)


def vector_to_angles(vector: ArrayLike) -> Float[Array, "*batch 2"]:
    """Turns `[..., 3]` vectors, which need not be unit length, into angles."""
    x, y, z = _components(vector, 3, "vector")
    return jnp.stack([safe_arctan2(-x, -z), safe_arctan2(-y, safe_sqrt(x * x + z * z))], axis=-1)


def rotation_matrix(theta: ArrayLike) -> Float[Array, "*batch 3 3"]:
    """Eq. 3: what happens to gaze vectors when the image turns clockwise by `theta` radians."""
    theta = as_float(theta)
    cos, sin, zero, one = (
        jnp.cos(theta),
        jnp.sin(theta),
        jnp.zeros_like(theta),
        jnp.ones_like(theta),
    )
    entries = jnp.stack([cos, -sin, zero, sin, cos, zero, zero, zero, one], axis=-1)
    return entries.reshape(*theta.shape, 3, 3)


def rotate_gaze(angles: ArrayLike, theta: ArrayLike) -> Float[Array, "*batch 2"]:
    """The gaze of a face after its image has turned clockwise by `theta`.

    Args:
      angles: `[..., 2]`.
      theta: `[...]` radians; broadcasts against the leading axes of `angles`.
    """
    vector, matrix = angles_to_vector(angles), rotation_matrix(theta)
    jnp.broadcast_shapes(vector.shape[:-1], matrix.shape[:-2])  # Raises ValueError on a mismatch.
    return vector_to_angles(jnp.sum(matrix * vector[..., None, :], axis=-1))


def rotate_back(angles: ArrayLike, theta: ArrayLike) -> Float[Array, "*batch 2"]:
    """The paper's SRM: takes the gaze seen in a turned image back to the upright one."""
    return rotate_gaze(angles, -as_float(theta))


def mirror_gaze(angles: ArrayLike, where: ArrayLike = True) -> Float[Array, "*batch 2"]:
    """The `[..., 2]` gaze after images are flipped left to right, where `[...]` is true."""
    # Here and below the pair stays whole: OpenCV 4 cannot run an export with arrays of one axis.
    flipped = as_float(jnp.asarray(where, bool))[..., None]
    return _checked(angles, 2, "angles") * (1 - flipped * jnp.array([2, 0], flipped.dtype))


def angle_difference(a: ArrayLike, b: ArrayLike) -> Float[Array, "*batch 2"]:
    """`a - b` for `[..., 2]` angles, with yaw wrapped to [-pi, pi)."""
    difference = _checked(as_float(a) - as_float(b), 2, "angles")
    turns = jnp.floor(difference / (2 * jnp.pi) + 0.5)
    return difference - turns * jnp.array([2 * jnp.pi, 0], turns.dtype)
