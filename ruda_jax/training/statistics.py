"""Moving the first layers' BatchNorm statistics towards those of a new camera.

Those layers see colour, contrast and sharpness. Deeper ones see gaze, so re-estimating them on a
camera with a narrow range of gaze would erase the signal.
"""

import contextlib
import dataclasses
import functools
from typing import Any

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict, FrozenConfigDict

from ruda_jax.data import Dataset
from ruda_jax.data.batches import shuffled_batches
from ruda_jax.models import Backend, Model, Network
from ruda_jax.models.layers import MOMENTUM
from ruda_jax.runtime import sharding
from ruda_jax.training.step import Estimator
from ruda_jax.training.views import predict_views

_FACES = 48
_EARLY_LAYERS = ("stem", "layer1")


def refresh_statistics(
    model: Model, faces: Dataset, settings: ConfigDict, rotation: str = "gather"
) -> Model:
    """Blends in a share, `settings.refresh`, of the statistics of these faces and their views."""
    mesh = sharding.all_devices()
    rows, size = sharding.host_rows(_FACES, mesh), model.network.image_size
    batches = shuffled_batches(faces, _FACES, size, rows=rows, steps=range(1), seed=0)
    with contextlib.closing(batches):
        images = sharding.global_batch(next(batches)["image"], mesh)
    views = FrozenConfigDict({**settings.to_dict(), "views": 1})
    backend = sharding.backend_for(mesh, model.precision)
    step = _make_step(model.network, backend, mesh, rotation, views)
    updated = jax.device_get(step(sharding.replicate(model.variables, mesh), images))
    share = settings.refresh / (1 - MOMENTUM)  # One update has gone only that far.
    statistics = dict(model.variables["batch_stats"])
    for layer in [name for name in statistics if name.startswith(_EARLY_LAYERS)]:
        statistics[layer] = jax.tree.map(
            lambda old, new: old + share * (new - old), statistics[layer], updated[layer]
        )
    return dataclasses.replace(model, variables={**model.variables, "batch_stats": statistics})


@functools.lru_cache(maxsize=1)
def _make_step(
    network: Network, backend: Backend, mesh: Mesh, rotation: str, settings: FrozenConfigDict
) -> Any:
    def step(variables: Any, images: jax.Array) -> Any:
        estimator, key = Estimator(network, variables, backend, mesh, rotation), jax.random.key(0)
        views = predict_views(
            estimator, images[:_FACES], key, settings, with_original=True, train=True
        )
        return views.batch_stats

    return backend.jit(step, out_shardings=sharding.replicated(mesh))
