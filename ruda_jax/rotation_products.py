"""Image rotation by matrix products alone, for devices that gather slowly.

Each square tile of a view comes from a small patch of the image. Products with one-hot matrices
cut out the patches, and products with bilinear weights sample them.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from ruda_jax.rotation import source_positions

_TILE = 16
_PATCH = math.ceil((_TILE - 1) * math.sqrt(2)) + 2  # A tile's diagonal, and a pixel on each side.


def rotated_views(
    images: Shaped[Array, "B H W C"], sources: Int[Array, " N"], thetas: Float[Array, " N"]
) -> Float[Array, "N H W C"]:
    """The same views as `rotation.rotated_views`, to rounding."""
    count, (height, width, channels) = len(thetas), images.shape[1:]
    down, across = -(-height // _TILE), -(-width // _TILE)
    # bfloat16 holds every uint8 exactly, and the TPU multiplies it in a single pass.
    dtype = jnp.bfloat16 if images.dtype == jnp.uint8 else jnp.float32

    def pick(subscripts: str, indices: Array, size: int, values: Array) -> Array:
        one_hot = jax.nn.one_hot(indices, size, dtype=dtype)  # All zero, so black, outside.
        precision = "highest" if dtype == jnp.float32 else None
        return jnp.einsum(subscripts, one_hot, values, precision=precision)

    chosen = pick("nb,bhwc->nhwc", sources, len(images), images.astype(dtype))
    rows, columns = jnp.divmod(jnp.arange(_TILE**2), _TILE)
    columns += _TILE * jnp.arange(across)[:, None]

    def band(top: Array) -> Array:
        """One row of tiles `t`, each of pixels `p`, from patches of `y` by `x`."""
        x, y = source_positions(columns, top + rows, thetas, height, width)
        (patch_x, weights_x), (patch_y, weights_y) = _patch(x), _patch(y)
        strips = pick("ntyh,nhwc->ntywc", patch_y, height, chosen)
        patches = pick("ntxw,ntywc->ntxyc", patch_x, width, strips).astype(jnp.float32)
        lines = jnp.einsum("ntpx,ntxyc->ntpyc", weights_x, patches, precision="highest")
        return jnp.sum(lines * weights_y[..., None], axis=-2)

    # Band by band, which bounds the memory.
    tiles = jax.lax.map(band, _TILE * jnp.arange(down))
    tiles = tiles.reshape(down, count, across, _TILE, _TILE, channels).transpose(1, 0, 3, 2, 4, 5)
    return tiles.reshape(count, down * _TILE, across * _TILE, channels)[:, :height, :width]


def _patch(positions: Float[Array, "N T P"]) -> tuple[Array, Array]:
    """Along one axis: each tile's `[N, T, patch]` pixels, and their `[N, T, P, patch]` weights."""
    pixels = jnp.floor(positions.min(axis=-1, keepdims=True)) + jnp.arange(_PATCH)
    weights = jnp.maximum(1 - jnp.abs(positions[..., None] - pixels[..., None, :]), 0)
    return pixels.astype(int), weights
