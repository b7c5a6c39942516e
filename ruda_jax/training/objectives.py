"""What the built-in methods minimise. With its options bound, each is the loss of a `Method`."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ruda_jax import augmentation
from ruda_jax.geometry import angle_difference, mirror_gaze, rotate_gaze
from ruda_jax.losses import distribution_loss, pseudo_label
from ruda_jax.metrics import angular_error, rotation_spread
from ruda_jax.numerics import unfused
from ruda_jax.training.step import Batches, Context, Loss
from ruda_jax.training.views import Views, predict_views

_CUE_WEIGHT = 0.25


def rat(
    context: Context,
    batches: Batches,
    *,
    views: Views,
    loss: str,
    degrade: float,
    ramp: optax.Schedule | None,
) -> Loss:
    """Eq. 6, rotation-augmented training: L1 on each face and `L_D` on its K turned views.

    With no view it is Eq. 4, plain supervised training.

    Args:
      degrade: the share of faces that are seen through a random camera.
      ramp: from the step, the share of that and of the angles to use.
    """
    images, labels = batches["source"]["image"], batches["source"]["gaze"]
    camera_key, view_key = jax.random.split(context.key)
    reach = ramp(context.step) if ramp else 1.0
    if degrade:
        images = augmentation.degrade(camera_key, images, degrade * reach)
    gaze, thetas, batch_stats = predict_views(
        context.student, images, view_key, views, reach=reach, with_original=True, train=True
    )
    value = l1(gaze[:, 0], labels)
    if views.number:
        value += VIEW_LOSSES[loss](gaze[:, 1:], thetas[:, 1:], labels).mean()
    return Loss(value, {"error_deg": angular_error(gaze[:, 0], labels).mean()}, batch_stats)


def cgda(
    context: Context, batches: Batches, *, views: Views, loss: str, teacher: Views | None = None
) -> Loss:
    """Eq. 9 and 10, consistency-guided adaptation: `L_D` against the teacher's pseudo label.

    Args:
      teacher: the teacher's views, if they are not drawn as the student's are.
    """
    images = batches["target"]["image"]
    student_key, teacher_key = (jax.random.fold_in(context.key, i) for i in (1, 2))
    seen = predict_views(context.teacher, images, teacher_key, teacher or views)
    labels = pseudo_label(seen.gaze, seen.thetas)
    gaze, thetas, _ = predict_views(context.student, images, student_key, views)
    value = VIEW_LOSSES[loss](gaze, thetas, labels).mean()
    return Loss(value, {"spread_deg": rotation_spread(gaze, thetas).mean()})


def augmented(
    context: Context, batches: Batches, *, views: Views, degrade: float, occlude: float
) -> Loss:
    """L1 on faces that are mirrored, degraded, partly hidden and turned, and on any cues."""
    batch = batches["source"]
    mirror_key, camera_key, cover_key, angle_key = jax.random.split(context.key, 4)
    count = len(batch["image"])
    mirrored = jax.random.bernoulli(mirror_key, 0.5 * views.mirror, (count,))
    thetas = math.radians(views.max_angle_deg) * jax.random.uniform(angle_key, (count,), minval=-1)

    def as_seen(angles: Array) -> Array:
        return rotate_gaze(mirror_gaze(angles, mirrored), thetas)

    images = augmentation.mirror_images(batch["image"], mirrored)
    # A batch is in random order, so its first faces will do, and the others cost nothing.
    if worse := round(degrade * count):
        images = images.at[:worse].set(unfused(augmentation.degrade, camera_key, images[:worse]))
    images = augmentation.occlude(cover_key, images, occlude)
    output = context.student(images, thetas[:, None], train=True)
    gaze, labels = output.gaze[:, 0], as_seen(batch["gaze"])
    value = l1(gaze, labels)
    if output.cues and batch.keys() >= {"head_pose", "eye_opening"}:
        opening = jnp.where(mirrored[:, None], batch["eye_opening"][:, ::-1], batch["eye_opening"])
        value += _CUE_WEIGHT * l1(output.cues.head_pose[:, 0], as_seen(batch["head_pose"]))
        value += _CUE_WEIGHT * jnp.abs(output.cues.eye_opening[:, 0] - opening).mean()
    return Loss(value, {"error_deg": angular_error(gaze, labels).mean()}, output.batch_stats)


def l1(gaze: Array, labels: Array) -> Array:
    return jnp.abs(angle_difference(gaze, labels)).mean()


def _against_turned_labels(penalty: Callable, gaze: Array, thetas: Array, labels: Array) -> Array:
    return penalty(angle_difference(gaze, rotate_gaze(labels[:, None], thetas))).mean(axis=(1, 2))


# Table 3: `L_D`, and the plain losses that it is compared with.
VIEW_LOSSES: dict[str, Callable[[Array, Array, Array], Array]] = {
    "distribution": distribution_loss,
    "l1": functools.partial(_against_turned_labels, jnp.abs),
    "l2": functools.partial(_against_turned_labels, jnp.square),
}
