"""The paper's three ways to train. Each takes its section of the config and the run's length."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

from ruda_jax.errors import UserError
from ruda_jax.geometry import angle_difference
from ruda_jax.losses import distribution_loss, pseudo_label
from ruda_jax.metrics import angular_error, rotation_spread
from ruda_jax.training.step import Batches, Context, Loss, Method


def supervised(settings: ConfigDict, steps: int) -> Method:
    """Eq. 4: L1 on upright images."""

    def loss(context: Context, batches: Batches) -> Loss:
        images, labels = batches["source"]["image"], batches["source"]["gaze"]
        gaze, _, batch_stats = context.student(images, train=True)
        return Loss(
            l1(gaze, labels), {"error_deg": angular_error(gaze, labels).mean()}, batch_stats
        )

    return Method(loss, {"source": settings.batch_size}, adam(settings, steps))


def rat(settings: ConfigDict, steps: int) -> Method:
    """Eq. 6, rotation-augmented training: L1 on each image and `L_D` on its K turned views."""

    def loss(context: Context, batches: Batches) -> Loss:
        images, labels = batches["source"]["image"], batches["source"]["gaze"]
        thetas = random_angles(context.key, len(images), settings)
        with_upright = jnp.pad(thetas, ((0, 0), (1, 0)))
        gaze, _, batch_stats = context.student(images, with_upright, train=True)
        upright, turned = gaze[:, 0], gaze[:, 1:]
        value = l1(upright, labels) + distribution_loss(turned, thetas, labels).mean()
        return Loss(value, {"error_deg": angular_error(upright, labels).mean()}, batch_stats)

    return Method(loss, {"source": settings.batch_size}, adam(settings, steps))


def cgda(settings: ConfigDict, steps: int) -> Method:
    """Eq. 9 and 10, consistency-guided adaptation: `L_D` against the teacher's pseudo label."""

    def loss(context: Context, batches: Batches) -> Loss:
        images = batches["target"]["image"]
        student_key, teacher_key = jax.random.split(context.key)
        thetas = random_angles(student_key, len(images), settings)
        teacher_thetas = random_angles(teacher_key, len(images), settings)
        labels = pseudo_label(context.teacher(images, teacher_thetas).gaze, teacher_thetas)
        gaze = context.student(images, thetas).gaze
        value = distribution_loss(gaze, thetas, labels).mean()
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


def random_angles(key: Array, count: int, settings: ConfigDict) -> Array:
    """`[count, K]` angles in radians, uniform within the configured range."""
    limit = math.radians(settings.max_angle_deg)
    return jax.random.uniform(key, (count, settings.views), minval=-limit, maxval=limit)


def adam(settings: ConfigDict, steps: int) -> optax.GradientTransformation:
    peak, rate = settings.learning_rate, settings.learning_rate
    if settings.schedule == "cosine":
        rate = optax.warmup_cosine_decay_schedule(peak / 25, peak, steps // 10, steps)
    return optax.adam(rate, *settings.betas)
