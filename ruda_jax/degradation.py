"""Random imitations of a worse camera, made on the device. None of them changes the gaze."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, UInt8


def degrade(
    key: Array, images: UInt8[Array, "B S S 3"], share: ArrayLike
) -> UInt8[Array, "B S S 3"]:
    """Passes each image, with probability `share`, through a random camera of its own."""
    choice_key, camera_key = jax.random.split(key)
    chosen = jax.random.bernoulli(choice_key, share, (len(images), 1, 1, 1))
    degraded = jax.vmap(_random_camera)(jax.random.split(camera_key, len(images)), images / 255)
    return jnp.where(chosen, jnp.round(255 * jnp.clip(degraded, 0, 1)).astype(jnp.uint8), images)


def _random_camera(key: Array, image: Float[Array, "S S 3"]) -> Float[Array, "S S 3"]:
    settings_key, noise_key = jax.random.split(key)
    draws = iter(jax.random.uniform(settings_key, (32,)))

    def uniform(low: float, high: float, count: int = 1) -> Array:
        return low + (high - low) * jnp.stack([next(draws) for _ in range(count)])

    size = len(image)
    blur, zoom = uniform(0.003, 0.015), jnp.exp(uniform(-0.08, 0.08))
    rows, columns = (_resampling(size, blur, zoom, uniform(-0.03, 0.03)) for _ in range(2))
    image = jnp.einsum("yi,ijc,xj->yxc", rows, image, columns, precision="highest")

    grey = jnp.sum(image * jax.nn.softmax(uniform(-1, 1, 3)), axis=-1, keepdims=True)
    saturation = jnp.maximum(uniform(-0.5, 1.3), 0)
    image = grey + saturation * (image - grey)
    image = jnp.clip(image, 1e-3, 1) ** jnp.exp(uniform(-0.4, 0.4))

    across = jnp.linspace(-1, 1, size)[:, None]
    light = uniform(-0.5, 0.5) * across + uniform(-0.3, 0.3) * across[:, None]
    cast = saturation * uniform(-0.2, 0.2, 3)
    haze = jnp.maximum(uniform(-0.3, 0.4), 0)
    image = (image + haze * (0.6 - image)) * jnp.exp(uniform(-0.9, 0.3) + light + cast)
    return image + uniform(0, 0.04) * jax.random.normal(noise_key, (size, size, 1))


def _resampling(size: int, blur: Array, zoom: Array, shift: Array) -> Float[Array, "S S"]:
    """Blurs, zooms and shifts along one axis; `blur` and `shift` are fractions of the size."""
    position = (jnp.arange(size) - (size - 1) / 2) / size
    distance = (position[:, None] * zoom + shift - position) / blur
    return jax.nn.softmax(-0.5 * distance**2, axis=1)
