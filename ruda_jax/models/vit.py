"""timm's vision transformer (Dosovitskiy et al., 2021) in Flax, without its head."""

import functools
import re

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from ruda_jax.models.fast import Backend

# Name: (blocks, attention heads, side of a patch). The heads are 64 wide, and ViT-H's 80.
VITS = {
    "vit_ti16": (12, 3, 16),
    "vit_s16": (12, 6, 16),
    "vit_b16": (12, 12, 16),
    "vit_l16": (24, 16, 16),
    "vit_h14": (32, 16, 14),
}
_ANY_SHAPE = re.compile("vit" + r"_([1-9]\d?)" * 3)
_SMALL = nn.initializers.normal(0.02)
_LayerNorm = functools.partial(nn.LayerNorm, epsilon=1e-6, use_fast_variance=False)


def design(name: str) -> tuple[int, ...] | None:
    """Blocks, heads and patch, for a key of `VITS` or for `vit_BLOCKS_HEADS_PATCH`."""
    spelt_out = _ANY_SHAPE.fullmatch(name)
    return tuple(map(int, spelt_out.groups())) if spelt_out else VITS.get(name)


class Block(nn.Module):
    heads: int
    backend: Backend

    @nn.compact
    def __call__(self, x: Float[Array, "N T C"]) -> Float[Array, "N T C"]:
        _, tokens, channels = x.shape
        width, precision = channels // self.heads, self.backend.precision
        dense = functools.partial(
            nn.Dense, dtype=self.backend.dtype, precision=precision, kernel_init=_SMALL
        )
        y = dense(3 * channels, name="qkv")(_LayerNorm(name="norm1")(x))
        y = y.reshape(-1, tokens, 3 * self.heads, width).swapaxes(1, 2)
        query, key, value = jnp.split(y, 3, axis=1)
        scores = jnp.matmul(query * width**-0.5, key.swapaxes(2, 3), precision=precision)
        weights = jax.nn.softmax(scores.astype(jnp.float32)).astype(value.dtype)
        y = jnp.matmul(weights, value, precision=precision).swapaxes(1, 2)
        x += dense(channels, name="proj")(y.reshape(-1, tokens, channels))
        y = dense(4 * channels, name="fc1")(_LayerNorm(name="norm2")(x))
        return x + dense(channels, name="fc2")(nn.gelu(y, approximate=False))


class ViT(nn.Module):
    """Gives the class token's features. The tokens stay in float32 between the layers.

    Attributes:
      architecture: see `design`.
      width: channels of each attention head.
    """

    architecture: str
    width: int = 64
    backend: Backend = Backend()

    @nn.compact
    def __call__(
        self, images: Float[Array, "N H W 3"], *, train: bool = False, mask: Array | None = None
    ) -> Float[Array, "N features"]:
        depth, heads, side = design(self.architecture) or ()
        channels, rows, columns = heads * self.width, *(n // side for n in images.shape[1:3])
        patches = images[:, : rows * side, : columns * side]
        patches = patches.reshape(-1, rows, side, columns, 3 * side).swapaxes(2, 3)
        embed = nn.Dense(
            channels, dtype=self.backend.dtype, precision=self.backend.precision, name="patches"
        )
        x = embed(patches.reshape(-1, rows * columns, 3 * side**2))
        x += self.param("positions", _SMALL, (rows, columns, channels)).reshape(1, -1, channels)
        token = self.param("class_token", _SMALL, (1, 1, channels))
        x = jnp.concatenate([jnp.broadcast_to(token, (x.shape[0], 1, channels)), x], axis=1)
        for index in range(depth):
            x = Block(heads, self.backend, name=f"block_{index}")(x)
        return _LayerNorm(name="norm")(x[:, 0])
