"""Gaze360's adaptation (Kellnhofer et al., 2019): pinball loss, a domain adversary and symmetry."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ruda_jax.experiments.comparisons import adversary
from ruda_jax.experiments.comparisons.joint import predict_together
from ruda_jax.geometry import angle_difference, mirror_gaze
from ruda_jax.metrics import angular_error
from ruda_jax.training.methods import adam
from ruda_jax.training.step import Batches, Context, Loss, Method, Output

_SOURCE_WEIGHT, _SYMMETRY_WEIGHT = 60.0, 3.0
_QUANTILE = 0.1
_FIRST_LOGIT = -3.4  # A spread of 0.1 radians, about a trained model's error.


def loss(context: Context, batches: Batches) -> Loss:
    images, head = batches["target"]["image"], context.extra["spread"]
    source, target, mirrored = predict_together(
        context.student, batches["source"]["image"], images, images[:, :, ::-1]
    )
    mirrored_back = mirror_gaze(mirrored.gaze)
    features, from_source = adversary.domains(source.features, target.features)
    telling, accuracy = adversary.telling(context.extra["domain"], features, from_source)
    value = (
        _SOURCE_WEIGHT * _pinball(head, source, batches["source"]["gaze"])
        + _SYMMETRY_WEIGHT * _pinball(head, target, mirrored_back)
        + adversary.fooling(context.extra["domain"], features)
        + telling
    )
    asymmetry = angular_error(target.gaze, mirrored_back).mean()
    return Loss(value, {"domain_accuracy": accuracy, "asymmetry_deg": asymmetry})


def _pinball(head: dict[str, Array], output: Output, labels: Float[Array, "B 2"]) -> Array:
    """Asks the gaze, less and plus a predicted spread, to be the 10% and 90% quantiles."""
    logits = jnp.sum(output.features * head["weights"], axis=-1, keepdims=True) + head["bias"]
    spread, residuals = jnp.pi * jax.nn.sigmoid(logits), angle_difference(labels, output.gaze)

    def cost(residuals: Array, level: float) -> Array:
        return jnp.maximum(level * residuals, (level - 1) * residuals).mean()

    return cost(residuals + spread, _QUANTILE) + cost(residuals - spread, 1 - _QUANTILE)


def _heads(key: Array, features: int) -> dict[str, Any]:
    spread = {"weights": jnp.zeros(features), "bias": jnp.float32(_FIRST_LOGIT)}
    return {"domain": adversary.initial(key, features), "spread": spread}


def method(settings: ConfigDict, steps: int) -> Method:
    sizes = {"source": settings.batch_size, "target": settings.batch_size}
    return Method(loss, sizes, adam(settings, steps), extra=_heads)
