"""Showing a network K random views of each face (Eq. 5 and 7)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Shaped

from ruda_jax.augmentation import add_noise, jitter, mirror_images, scale_and_shift
from ruda_jax.geometry import mirror_gaze
from ruda_jax.training.step import Estimator

_CHANGES = {"rotation": jitter, "geometry": scale_and_shift, "noise": add_noise}


class Views(NamedTuple):
    """Which views to draw.

    Attributes:
      number: K.
      mirror: flips every other view.
      consistency: `rotation`, or Table 6's `geometry` or `noise`, which turn nothing.
      jittered: also zooms and shifts each turned view a little.
    """

    number: int
    max_angle_deg: float
    mirror: bool = False
    consistency: str = "rotation"
    jittered: bool = False

    @classmethod
    def of(cls, settings: Any) -> "Views":
        """Those of a config's `train` or `adapt` section."""
        return cls(settings.views, settings.max_angle_deg, settings.mirror, settings.consistency)


class Seen(NamedTuple):
    """`gaze[b, k]` is for face `b` turned by `thetas[b, k]`, with any mirroring undone."""

    gaze: Float[Array, "B K 2"]
    thetas: Float[Array, "B K"]
    batch_stats: Any


def predict_views(
    estimator: Estimator,
    images: Shaped[Array, "B S S 3"],
    key: Array,
    views: Views,
    *,
    reach: ArrayLike = 1.0,
    with_original: bool = False,
    train: bool = False,
) -> Seen:
    """Draws the views of each face, and predicts on them as one batch.

    Args:
      reach: the share of `views.max_angle_deg` to use.
      with_original: puts the upright face first, as one more view.
    """
    angle_key, mirror_key, change_key = jax.random.split(key, 3)
    turning = views.consistency == "rotation"
    limit = math.radians(views.max_angle_deg) * reach * turning
    thetas = limit * jax.random.uniform(angle_key, (len(images), views.number), minval=-1)
    thetas = jnp.pad(thetas, ((0, 0), (int(with_original), 0)))
    changing = views.jittered or not turning
    if not (changing or views.mirror):
        output = estimator(images, thetas, train=train)
        return Seen(output.gaze, thetas, output.batch_stats)

    copies = jnp.repeat(images[:, None], thetas.shape[1], axis=1)
    if changing:
        change = jax.vmap(jax.vmap(_CHANGES[views.consistency]))
        changed = change(jax.random.split(change_key, thetas.shape), copies)
        copies = changed.at[:, 0].set(images) if with_original else changed
    # Every other view, so that a mean over views cancels what the mirror can reveal.
    first = jax.random.randint(mirror_key, (len(images), 1), 0, 2 if train else 1)
    mirrored = ((first + jnp.arange(thetas.shape[1])) % 2 == 1) & views.mirror
    turns = jnp.where(mirrored, -thetas, thetas).reshape(-1, 1) if turning else None
    output = estimator(jax.lax.collapse(mirror_images(copies, mirrored), 0, 2), turns, train=train)
    gaze = mirror_gaze(output.gaze.reshape(*thetas.shape, 2), mirrored)
    return Seen(gaze, thetas, output.batch_stats)
