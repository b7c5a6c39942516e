"""Showing a network K random views of each face (Eq. 5 and 7)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, UInt8
from ml_collections import ConfigDict

from ruda_jax.augmentation import add_noise, scale_and_shift
from ruda_jax.geometry import mirror_gaze
from ruda_jax.training.step import Estimator

_IN_PLACE_OF_ROTATION = {"geometry": scale_and_shift, "noise": add_noise}


class Views(NamedTuple):
    """`gaze[b, k]` is for face `b` turned by `thetas[b, k]`, with any mirroring undone."""

    gaze: Float[Array, "B K 2"]
    thetas: Float[Array, "B K"]
    batch_stats: Any


def predict_views(
    estimator: Estimator,
    images: UInt8[Array, "B S S 3"],
    key: Array,
    settings: ConfigDict,
    *,
    reach: ArrayLike = 1.0,
    with_original: bool = False,
    train: bool = False,
) -> Views:
    """Draws `settings.views` views of each face, and predicts on them as one batch.

    Args:
      reach: the share of `settings.max_angle_deg` to use.
      with_original: puts the upright face first, as one more view.
    """
    angle_key, mirror_key, change_key = jax.random.split(key, 3)
    turning = settings.consistency == "rotation"
    limit = math.radians(settings.max_angle_deg) * reach * turning
    thetas = limit * jax.random.uniform(angle_key, (len(images), settings.views), minval=-1)
    thetas = jnp.pad(thetas, ((0, 0), (int(with_original), 0)))
    if turning and not settings.mirror:
        gaze, _, batch_stats = estimator(images, thetas, train=train)
        return Views(gaze, thetas, batch_stats)

    copies = jnp.repeat(images[:, None], thetas.shape[1], axis=1)
    if not turning:
        change = jax.vmap(jax.vmap(_IN_PLACE_OF_ROTATION[settings.consistency]))
        changed = change(jax.random.split(change_key, thetas.shape), copies)
        copies = changed.at[:, 0].set(images) if with_original else changed
    # Every other view, so that a mean over views cancels what the mirror can reveal.
    first = jax.random.randint(mirror_key, (len(images), 1), 0, 2 if train else 1)
    mirrored = ((first + jnp.arange(thetas.shape[1])) % 2 == 1) & settings.mirror
    copies = jnp.where(mirrored[..., None, None, None], jnp.flip(copies, axis=3), copies)
    turns = jnp.where(mirrored, -thetas, thetas).reshape(-1, 1) if turning else None
    gaze, _, batch_stats = estimator(jax.lax.collapse(copies, 0, 2), turns, train=train)
    gaze = gaze.reshape(*thetas.shape, 2)
    return Views(jnp.where(mirrored[..., None], mirror_gaze(gaze), gaze), thetas, batch_stats)
