"""GazeAdv (Wang et al., 2019): features that tell gaze, but not appearance or head pose."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from ruda_jax.experiments.comparisons import adversary
from ruda_jax.experiments.comparisons.joint import predict_together
from ruda_jax.training.methods import adam, l1
from ruda_jax.training.step import Batches, Context, Loss, Method

_OPPOSITION = 0.1


def loss(context: Context, batches: Batches) -> Loss:
    faces = batches["source"]
    source, target = predict_together(context.student, faces["image"], batches["target"]["image"])
    contests = {"domain": adversary.domains(source.features, target.features)}
    if "head_pose" in faces:  # Gaze360 has none, and the target's is a label like any other.
        turn = jnp.linalg.norm(faces["head_pose"], axis=-1)
        contests["pose"] = source.features, turn > jnp.median(turn)
    value, metrics = l1(source.gaze, faces["gaze"]), {}
    for name, (features, labels) in contests.items():
        telling, metrics[f"{name}_accuracy"] = adversary.telling(
            context.extra[name], features, labels
        )
        value += telling + _OPPOSITION * adversary.fooling(context.extra[name], features)
    return Loss(value, metrics)


def _classifiers(key: Array, features: int) -> dict[str, Any]:
    domain, pose = (adversary.initial(part, features) for part in jax.random.split(key))
    return {"domain": domain, "pose": pose}


def method(settings: ConfigDict, steps: int) -> Method:
    sizes = {"source": settings.batch_size, "target": settings.batch_size}
    return Method(loss, sizes, adam(settings, steps), extra=_classifiers)
