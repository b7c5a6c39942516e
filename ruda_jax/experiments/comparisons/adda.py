"""ADDA (Tzeng et al., 2017): make target features pass for those of the frozen source encoder."""

from ml_collections import ConfigDict

from ruda_jax.experiments.comparisons import adversary
from ruda_jax.training.methods import adam
from ruda_jax.training.step import Batches, Context, Loss, Method


def loss(context: Context, batches: Batches) -> Loss:
    """There is no gaze loss, so the head stays the source model's."""
    source = context.teacher(batches["source"]["image"]).features
    target = context.student(batches["target"]["image"]).features
    telling, accuracy = adversary.telling(context.extra, *adversary.domains(source, target))
    fooling = adversary.fooling(context.extra, target, answer=1.0)
    return Loss(telling + fooling, {"domain_accuracy": accuracy})


def method(settings: ConfigDict, steps: int) -> Method:
    sizes = {"source": settings.batch_size, "target": settings.batch_size}
    # At a momentum of 1 the teacher stays the source model.
    return Method(loss, sizes, adam(settings, steps), ema=1.0, extra=adversary.initial)
