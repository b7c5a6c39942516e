"""The paper's three ways to train. Each takes its section of the config and the run's length."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

from ruda_jax.augmentation import degrade
from ruda_jax.errors import UserError
from ruda_jax.geometry import angle_difference, rotate_back, rotate_gaze
from ruda_jax.losses import distribution_loss, pseudo_label
from ruda_jax.metrics import angular_error, rotation_spread
from ruda_jax.training.step import Batches, Context, Loss, Method
from ruda_jax.training.views import predict_views


def supervised(settings: ConfigDict, steps: int) -> Method:
    """Eq. 4: L1 on upright faces, which is RAT without any turned view."""
    return rat(ConfigDict({**settings.to_dict(), "views": 0}), steps)


def rat(settings: ConfigDict, steps: int) -> Method:
    """Eq. 6, rotation-augmented training: L1 on each face and `L_D` on its K turned views."""

    def loss(context: Context, batches: Batches) -> Loss:
        images, labels = batches["source"]["image"], batches["source"]["gaze"]
        camera_key, view_key = jax.random.split(context.key)
        start, end = settings.ramp
        reach = jnp.clip((context.step / steps - start) / (end - start), 0, 1) if end else 1.0
        if settings.degrade:
            images = degrade(camera_key, images, settings.degrade * reach)
        gaze, thetas, batch_stats = predict_views(
            context.student, images, view_key, settings, reach=reach, with_original=True, train=True
        )
        value = l1(gaze[:, 0], labels)
        if settings.views:
            value += VIEW_LOSSES[settings.loss](gaze[:, 1:], thetas[:, 1:], labels).mean()
        return Loss(value, {"error_deg": angular_error(gaze[:, 0], labels).mean()}, batch_stats)

    return Method(loss, {"source": settings.batch_size}, adam(settings, steps))


def cgda(settings: ConfigDict, steps: int) -> Method:
    """Eq. 9 and 10, consistency-guided adaptation: `L_D` against the teacher's pseudo label."""

    def loss(context: Context, batches: Batches) -> Loss:
        images = batches["target"]["image"]
        student_key, teacher_key = (jax.random.fold_in(context.key, i) for i in (1, 2))
        seen = predict_views(context.teacher, images, teacher_key, settings)
        labels = pseudo_label(seen.gaze, seen.thetas)
        gaze, thetas, _ = predict_views(context.student, images, student_key, settings)
        value = VIEW_LOSSES[settings.loss](gaze, thetas, labels).mean()
        if settings.anchor:
            value += settings.anchor * shrinkage(rotate_back(gaze, thetas), labels)
        return Loss(value, {"spread_deg": rotation_spread(gaze, thetas).mean()})

    return Method(loss, {"target": settings.batch_size}, adam(settings, steps), settings.ema)


MethodFactory = Callable[[ConfigDict, int], Method]
TRAINING: dict[str, MethodFactory] = {"supervised": supervised, "rat": rat}
ADAPTATION: dict[str, MethodFactory] = {"cgda": cgda}


def named(methods: dict[str, MethodFactory], settings: ConfigDict, phase: str) -> MethodFactory:
    if settings.method not in methods:
        raise UserError(
            f"--config.{phase}.method must be one of {', '.join(methods)}, not {settings.method!r}."
        )
    return methods[settings.method]


def l1(gaze: Array, labels: Array) -> Array:
    return jnp.abs(angle_difference(gaze, labels)).mean()


def shrinkage(upright: Array, labels: Array) -> Array:
    """How far from 1 the slope of `[B, K, 2]` predictions against their `[B, 2]` labels is.

    The cheapest way to lower `L_std` is to shrink every prediction, and this charges for that.
    """
    centred = angle_difference(labels, labels[0])
    centred -= centred.mean(axis=0)
    residuals = angle_difference(upright, labels[:, None]).mean(axis=1)
    # The floor, about a degree squared, is for batches in which everybody looks the same way.
    return jnp.abs(jnp.mean(residuals * centred)) / (jnp.mean(centred**2) + 3e-4)


def _against_turned_labels(penalty: Callable, gaze: Array, thetas: Array, labels: Array) -> Array:
    return penalty(angle_difference(gaze, rotate_gaze(labels[:, None], thetas))).mean(axis=(1, 2))


# Table 3: `L_D`, and the plain losses that it is compared with.
VIEW_LOSSES: dict[str, Callable[[Array, Array, Array], Array]] = {
    "distribution": distribution_loss,
    "l1": functools.partial(_against_turned_labels, jnp.abs),
    "l2": functools.partial(_against_turned_labels, jnp.square),
}


def adam(settings: ConfigDict, steps: int) -> optax.GradientTransformation:
    rate = settings.learning_rate
    if settings.schedule == "cosine":
        rate = optax.warmup_cosine_decay_schedule(rate / 25, rate, steps // 10, steps)
    return optax.adam(rate, *settings.betas)
