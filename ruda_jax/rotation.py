"""Turning batches of images on the device (Eq. 2 of the paper)."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, Shaped

from ruda_jax.numerics import as_float


@jax.jit
def rotate_images(images: ArrayLike, thetas: ArrayLike) -> Float[Array, "B K H W C"]:
    """Turns each image clockwise, as displayed, by each of its angles.

    The centre is pixel `((W-1)/2, (H-1)/2)`. Sampling is bilinear, and black outside the image.

    Args:
      images: `[B, H, W, C]` of any real type.
      thetas: `[B, K]` radians.

    Returns:
      float32 views on the input's scale.
    """
    images, thetas = jnp.asarray(images), as_float(thetas)
    if images.ndim != 4 or thetas.ndim != 2 or len(images) != len(thetas):
        raise ValueError(
            "images and thetas must have shapes [B, H, W, C] and [B, K], "
            f"got {images.shape} and {thetas.shape}"
        )
    sources = jnp.repeat(jnp.arange(len(images)), thetas.shape[1])
    views = rotated_views(images, sources, thetas.ravel())
    return views.reshape(*thetas.shape, *images.shape[1:])


def rotated_views(
    images: Shaped[Array, "B H W C"], sources: Int[Array, " N"], thetas: Float[Array, " N"]
) -> Float[Array, "N H W C"]:
    """View `n` is `images[sources[n]]` turned by `thetas[n]`: the form that shards evenly."""
    height, width = images.shape[1:3]
    x, y = source_positions(jnp.arange(width), jnp.arange(height)[:, None], thetas, height, width)
    return _sample(images, sources, x, y)


def source_positions(
    columns: Array, rows: Array, thetas: Float[Array, " N"], height: int, width: int
) -> tuple[Array, Array]:
    """The `[N, ., .]` x and y in the image of a 2D grid of pixels in each turned view."""
    centre_x, centre_y = (width - 1) / 2, (height - 1) / 2
    right, down = columns - centre_x, rows - centre_y
    cos, sin = jnp.cos(thetas)[:, None, None], jnp.sin(thetas)[:, None, None]
    x = centre_x + cos * right + sin * down
    y = centre_y - sin * right + cos * down
    return x.astype(jnp.float32), y.astype(jnp.float32)


def _sample(images: Array, sources: Array, x: Array, y: Array) -> Array:
    """Bilinear samples at `[N, H, W]` pixel positions."""
    height, width, channels = images.shape[1:]
    # With a black border, clamping the position is all the edge handling there is.
    bordered = jnp.pad(images, ((0, 0), (1, 2), (1, 2), (0, 0)))
    x, y = jnp.clip(x, -1, width), jnp.clip(y, -1, height)
    left, top = jnp.floor(x), jnp.floor(y)
    row = width + 3
    corner = (sources[:, None, None] * (height + 3) + top.astype(int) + 1) * row
    corner += left.astype(int) + 1

    pixels = bordered.reshape(-1, channels)
    packed = images.dtype == jnp.uint8 and channels <= 4
    if packed:  # One 32-bit load then fetches a whole pixel.
        shifts = 8 * jnp.arange(channels, dtype=jnp.uint32)
        planes = (pixels[:, c].astype(jnp.uint32) << 8 * c for c in range(channels))
        pixels = functools.reduce(jnp.bitwise_or, planes)

    def fetch(offset: int) -> Array:
        values = pixels.at[corner + offset].get(mode="clip", wrap_negative_indices=False)
        if packed:
            values = (values[..., None] >> shifts & 0xFF).astype(jnp.int32)
        return values.astype(jnp.float32)

    def blend(a: Array, b: Array, weight: Array) -> Array:
        return a + (b - a) * weight[..., None]

    upper = blend(fetch(0), fetch(1), x - left)
    lower = blend(fetch(row), fetch(row + 1), x - left)
    return blend(upper, lower, y - top)
