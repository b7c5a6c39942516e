"""The classifier on pooled features that the adversarial methods play against."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

# ADDA's discriminator. Its one logit is the difference of the original's two.
_CLASSIFIER = nn.Sequential([nn.Dense(500), nn.relu, nn.Dense(500), nn.relu, nn.Dense(1)])


def initial(key: Array, features: int) -> Any:
    return _CLASSIFIER.init(key, jnp.zeros(features))


def domains(
    source: Float[Array, "S features"], target: Float[Array, "T features"]
) -> tuple[Float[Array, "N features"], Bool[Array, " N"]]:
    """Both domains' features, and which of them are the source's."""
    return jnp.concatenate([source, target]), jnp.arange(len(source) + len(target)) < len(source)


def telling(
    params: Any, features: Float[Array, "N features"], labels: Bool[Array, " N"]
) -> tuple[Array, Array]:
    """The classifier's cross-entropy, which trains only the classifier, and its accuracy."""
    logits = _logits(params, jax.lax.stop_gradient(features))
    entropy = optax.sigmoid_binary_cross_entropy(logits, labels)
    return entropy.mean(), jnp.mean((logits > 0) == labels)


def fooling(params: Any, features: Float[Array, "N features"], answer: ArrayLike = 0.5) -> Array:
    """The cross-entropy against the answer that the encoder wants, which trains only the encoder.

    Unlike a reversed gradient, it does not vanish once the classifier is sure.
    """
    logits = _logits(jax.lax.stop_gradient(params), features)
    return optax.sigmoid_binary_cross_entropy(logits, answer).mean()


def _logits(params: Any, features: Array) -> Array:
    return jnp.asarray(_CLASSIFIER.apply(params, features))[:, 0]
