"""Random hiding of parts of a face, as frame edges, masks and hats do. The eyes stay in view."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, UInt8

# Top, bottom, left and right. A normalised face has its eyes a third of the way down.
_FARTHEST = np.array([0.22, 0.46, 0.13, 0.87])
_NEAREST = np.array([0.0, 0.75, 0.0, 1.0])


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
