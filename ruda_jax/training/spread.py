"""How well a model agrees with itself over turned and mirrored views of a face (Eq. 1)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from numpy.typing import ArrayLike

from ruda_jax.augmentation import jitter, mirror_images
from ruda_jax.geometry import mirror_gaze
from ruda_jax.io.resize import resize_face
from ruda_jax.metrics import rotation_spread
from ruda_jax.models import Model
from ruda_jax.rotation import rotate_images


def over_views(
    model: Model,
    faces: Sequence[np.ndarray],
    thetas: ArrayLike,
    mirrored: ArrayLike = False,
    batch_size: int | None = None,
    jittered: bool = False,
) -> tuple[Float[np.ndarray, "N K 2"], Float[np.ndarray, " N"]]:
    """Each view's gaze in radians, and each face's `rotation_spread` in degrees.

    Args:
      faces: uint8 RGB squares.
      thetas: `[K]` or `[N, K]` radians.
      mirrored: `[K]`, the views to flip once they are turned.
      jittered: zooms and shifts every view but the first a little, the same in each call.
    """
    angles = np.broadcast_to(np.asarray(thetas, np.float32), (len(faces), np.shape(thetas)[-1]))
    flips, size = np.broadcast_to(mirrored, angles.shape[1]), model.network.image_size
    # Face by face, so that the number of faces never causes a compilation.
    views = [
        _views(resize_face(face, size), angles[index], flips, index if jittered else None)
        for index, face in enumerate(faces)
    ]
    gaze = model.predict(np.concatenate(views), batch_size).reshape(*angles.shape, 2)
    spread = [_spread(g, a, flips) for g, a in zip(gaze, angles, strict=True)]
    return gaze, np.array(spread)


@jax.jit
def _views(
    face: UInt8[Array, "S S 3"], thetas: Array, flips: Array, jitter_seed: int | None
) -> UInt8[Array, "K S S 3"]:
    turned = rotate_images(face[None], thetas[None])[0]
    if jitter_seed is not None:
        keys = jax.random.split(jax.random.key(jitter_seed), len(thetas) - 1)
        turned = turned.at[1:].set(jax.vmap(jitter)(keys, turned[1:]))
    return mirror_images(jnp.rint(turned).astype(jnp.uint8), flips)


@jax.jit
def _spread(gaze: Float[Array, "K 2"], thetas: Array, flips: Array) -> Array:
    return rotation_spread(mirror_gaze(gaze, flips)[None], thetas[None])[0]
