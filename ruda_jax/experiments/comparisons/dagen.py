"""DAGEN (Guo et al., 2020): a target face's features should mix as its gaze does.

The predicted gaze is written as a blend of nearby source labels, and the same blend of those
faces' features is the target's goal.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int
from ml_collections import ConfigDict

from ruda_jax.experiments.comparisons.joint import predict_together
from ruda_jax.geometry import angle_difference
from ruda_jax.metrics import angular_error
from ruda_jax.training.methods import adam
from ruda_jax.training.step import Batches, Context, Loss, Method

_NEIGHBOURS = 4
_RADIUS = 0.15  # Radians, in yaw and in pitch.
_RIDGE = 1e-3  # Four offsets in a plane have a singular Gram matrix.
_SOURCE_BATCH = 64  # A small one would seldom hold four neighbours.


def loss(context: Context, batches: Batches) -> Loss:
    labels = batches["source"]["gaze"]
    source, target = predict_together(
        context.student, batches["source"]["image"], batches["target"]["image"]
    )
    chosen, weights, usable = _blends(context.key, jax.lax.stop_gradient(target.gaze), labels)
    goals = jnp.sum(weights[..., None] * source.features[chosen], axis=1)
    distances = jnp.abs(target.features - goals).mean(axis=1)
    embedding = jnp.where(usable, distances, 0).sum() / jnp.maximum(usable.sum(), 1)
    value = jnp.radians(angular_error(source.gaze, labels)).mean() + embedding
    return Loss(value, {"embedding_distance": embedding, "share_used": usable.mean()})


def _blends(
    key: Array, gaze: Float[Array, "T 2"], labels: Float[Array, "S 2"]
) -> tuple[Int[Array, "T 4"], Float[Array, "T 4"], Bool[Array, " T"]]:
    """Random neighbours of each gaze, their weights, and whether there were enough of them."""
    near = jnp.abs(angle_difference(gaze[:, None], labels)).max(axis=-1) < _RADIUS
    _, chosen = jax.lax.top_k(near + jax.random.uniform(key, near.shape), _NEIGHBOURS)
    offsets = angle_difference(gaze[:, None], labels[chosen])
    gram = jnp.sum(offsets[:, :, None] * offsets[:, None], axis=-1) + _RIDGE * jnp.eye(_NEIGHBOURS)
    weights = jnp.linalg.solve(gram, jnp.ones(_NEIGHBOURS))
    return chosen, weights / weights.sum(axis=1, keepdims=True), near.sum(axis=1) >= _NEIGHBOURS


def method(settings: ConfigDict, steps: int) -> Method:
    sizes = {"source": max(_SOURCE_BATCH, settings.batch_size), "target": settings.batch_size}
    return Method(loss, sizes, adam(settings, steps))
