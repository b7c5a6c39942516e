"""RSD (Chen et al., 2021): align the subspaces that the domains' features span, not their scale."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ruda_jax.errors import UserError
from ruda_jax.experiments.comparisons.joint import predict_together
from ruda_jax.geometry import angle_difference
from ruda_jax.numerics import safe_sqrt
from ruda_jax.training.methods import adam
from ruda_jax.training.step import Batches, Context, Loss, Method

_BETA, _GAMMA = 1e-3, 0.1


def loss(context: Context, batches: Batches) -> Loss:
    source, target = predict_together(
        context.student, batches["source"]["image"], batches["target"]["image"]
    )
    squared_error = jnp.mean(angle_difference(source.gaze, batches["source"]["gaze"]) ** 2)
    distance = _subspace_distance(source.features, target.features)
    return Loss(squared_error + _BETA * distance, {"subspace_distance": distance})


def _subspace_distance(
    source: Float[Array, "B features"], target: Float[Array, "B features"]
) -> Array:
    """The sines of the principal angles, and a penalty on matching bases of unequal rank."""
    count, width = source.shape
    if count >= width:
        raise UserError(
            f"rsd needs fewer faces in a batch than the network has features ({width}), or both "
            "span everything. Lower --config.adapt.batch_size."
        )
    ours, theirs = (jnp.linalg.svd(x.T, full_matrices=False)[0] for x in (source, target))
    overlap = jnp.matmul(ours.T, theirs, precision="highest")
    left, cosines, right_transposed = jnp.linalg.svd(overlap, full_matrices=False)
    mismatch = safe_sqrt(jnp.sum((jnp.abs(left) - jnp.abs(right_transposed.T)) ** 2))
    return safe_sqrt(1 - cosines**2).sum() + _GAMMA * mismatch


def method(settings: ConfigDict, steps: int) -> Method:
    sizes = {"source": settings.batch_size, "target": settings.batch_size}
    # The SVD has no gradient where singular values coincide, so such a step is skipped.
    return Method(loss, sizes, optax.apply_if_finite(adam(settings, steps), steps))
