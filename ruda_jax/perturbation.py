"""What Table 6 of the paper tries in place of rotation: changes that leave the gaze as it is.

The paper names them without giving their sizes, so those are ours.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8


def scale_and_shift(key: Array, image: UInt8[Array, "S S 3"]) -> Float[Array, "S S 3"]:
    """Zooms by up to a fifth about the centre, and moves by up to a tenth of the size."""
    zoom, *shift = jax.random.uniform(key, (3,), minval=-1)
    scale = jnp.full(2, 1 + 0.2 * zoom)
    translation = len(image) * (0.1 * jnp.stack(shift) + (1 - scale) / 2)
    return jax.image.scale_and_translate(
        image.astype(jnp.float32), image.shape, (0, 1), scale, translation, "linear"
    )


def add_noise(key: Array, image: UInt8[Array, "S S 3"]) -> Float[Array, "S S 3"]:
    """Adds one of uniform, Gaussian, Poisson and salt-and-pepper noise."""
    kind_key, uniform_key, normal_key = jax.random.split(key, 3)
    uniform = jax.random.uniform(uniform_key, image.shape, minval=-1)
    normal = jax.random.normal(normal_key, image.shape)
    kinds = [
        20 * uniform,
        12 * normal,
        jnp.sqrt(image.astype(jnp.float32)) * normal,  # Poisson, by its normal approximation.
        jnp.where(jnp.abs(uniform) > 0.98, 255 * jnp.sign(uniform), 0),
    ]
    noise = jax.lax.select_n(jax.random.randint(kind_key, (), 0, len(kinds)), *kinds)
    return jnp.clip(image + noise, 0, 255)
