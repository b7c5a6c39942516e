"""Supervised training on one changed view of each face: how the bundled model is made."""

import math

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from ruda_jax.augmentation import degrade, occlude
from ruda_jax.geometry import mirror_gaze, rotate_gaze
from ruda_jax.metrics import angular_error
from ruda_jax.training.methods import adam, l1
from ruda_jax.training.step import Batches, Context, Loss, Method

_CUE_WEIGHT = 0.25


def augmented(settings: ConfigDict, steps: int) -> Method:
    """L1 on faces that are mirrored, degraded, partly hidden and turned, and on any cues."""

    def loss(context: Context, batches: Batches) -> Loss:
        batch, student = batches["source"], context.student
        mirror_key, camera_key, cover_key, angle_key = jax.random.split(context.key, 4)
        count = len(batch["image"])
        mirrored = jax.random.bernoulli(mirror_key, 0.5 * settings.mirror, (count, 1))
        limit = math.radians(settings.max_angle_deg)
        thetas = limit * jax.random.uniform(angle_key, (count, 1), minval=-1)

        def as_seen(angles: jax.Array) -> jax.Array:
            return rotate_gaze(jnp.where(mirrored, mirror_gaze(angles), angles), thetas[:, 0])

        images = jnp.where(mirrored[..., None, None], batch["image"][:, :, ::-1], batch["image"])
        images = occlude(cover_key, degrade(camera_key, images, settings.degrade), settings.occlude)
        gaze, features, batch_stats = student(images, thetas, train=True)
        labels = as_seen(batch["gaze"])
        value = l1(gaze[:, 0], labels)
        if student.network.cues:
            cues = student.network.read_cues(student.variables, features[:, 0])
            opening = jnp.where(mirrored, batch["eye_opening"][:, ::-1], batch["eye_opening"])
            value += _CUE_WEIGHT * l1(cues.head_pose, as_seen(batch["head_pose"]))
            value += _CUE_WEIGHT * jnp.abs(cues.eye_opening - opening).mean()
        return Loss(value, {"error_deg": angular_error(gaze[:, 0], labels).mean()}, batch_stats)

    return Method(loss, {"source": settings.batch_size}, adam(settings, steps))
