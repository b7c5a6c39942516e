"""One pass of the network over several batches."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from ruda_jax.training.step import Estimator, Output


def predict_together(estimator: Estimator, *batches: UInt8[Array, "_ S S 3"]) -> list[Output]:
    """With BatchNorm frozen this equals a pass over each, and compiles the network only once."""
    gaze, features, batch_stats, _ = estimator(jnp.concatenate(batches))
    ends = np.cumsum([len(images) for images in batches[:-1]])
    parts = zip(jnp.split(gaze, ends), jnp.split(features, ends), strict=True)
    return [Output(*part, batch_stats) for part in parts]
