"""Random changes to faces, made on the device. Images are RGB from 0 to 255.

Only `mirror_images` changes the gaze. Table 6 of the paper names `scale_and_shift` and
`add_noise` without giving their sizes, so those are ours.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Shaped, UInt8

# Where `occlude` puts its top, bottom, left and right edges. The eyes stay in view.
_FARTHEST = np.array([0.22, 0.46, 0.13, 0.87])
_NEAREST = np.array([0.0, 0.75, 0.0, 1.0])


def mirror_images(images: ArrayLike, where: ArrayLike = True) -> Shaped[Array, "*batch H W C"]:
    """Flips `[..., H, W, C]` images left to right, where `[...]` is true; see `mirror_gaze`."""
    return jnp.where(jnp.asarray(where)[..., None, None, None], jnp.flip(images, axis=-2), images)


def degrade(
    key: Array, images: Shaped[Array, "B S S 3"], share: ArrayLike = 1.0
) -> Shaped[Array, "B S S 3"]:
    """Passes each image, with probability `share`, through a random camera of its own.

    A camera has blur, zoom, shift, colour, gamma, side light, haze and noise. The type is kept.
    """
    if images.ndim != 4 or images.shape[1:] != (images.shape[1], images.shape[1], 3):
        raise ValueError(f"images must have shape [B, S, S, 3], got {images.shape}")
    choice_key, camera_key = jax.random.split(key)
    chosen = jax.random.bernoulli(choice_key, share, (len(images), 1, 1, 1))
    degraded = jax.vmap(_random_camera)(jax.random.split(camera_key, len(images)), images / 255)
    return jnp.where(chosen, jnp.round(255 * jnp.clip(degraded, 0, 1)).astype(images.dtype), images)


def occlude(
    key: Array, images: UInt8[Array, "B S S 3"], share: ArrayLike
) -> UInt8[Array, "B S S 3"]:
    """Covers the margins of each image, with probability `share`, in black or one colour."""
    count, size = images.shape[:2]
    choice_key, edge_key, colour_key, black_key = jax.random.split(key, 4)
    edges = _NEAREST + (_FARTHEST - _NEAREST) * jax.random.uniform(edge_key, (count, 1, 1, 1, 4))
    top, bottom, left, right = jnp.unstack(edges * size, axis=-1)
    rows, columns = jnp.arange(size)[:, None, None], jnp.arange(size)[:, None]
    covered = (rows < top) | (rows >= bottom) | (columns < left) | (columns >= right)
    covered &= jax.random.bernoulli(choice_key, share, (count, 1, 1, 1))
    colours = jax.random.bits(colour_key, (count, 1, 1, 3), jnp.uint8)
    colours *= jax.random.bernoulli(black_key, 0.3, (count, 1, 1, 1))
    return jnp.where(covered, colours, images)


def jitter(key: Array, image: UInt8[Array, "S S 3"]) -> Float[Array, "S S 3"]:
    """The face as another fit of the detector might have cut it."""
    return scale_and_shift(key, image, zoom=0.08, shift=0.03)


def scale_and_shift(
    key: Array, image: UInt8[Array, "S S 3"], zoom: float = 0.2, shift: float = 0.1
) -> Float[Array, "S S 3"]:
    """Zooms about the centre and moves, by up to these shares of the size."""
    draws = jax.random.uniform(key, (3,), minval=-1)
    scale = jnp.full(2, 1 + zoom * draws[0])
    translation = len(image) * (shift * draws[1:] + (1 - scale) / 2)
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
