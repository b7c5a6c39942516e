"""Moving a ResNet's first BatchNorm statistics towards those of a new camera.

Those layers see colour, contrast and sharpness. Deeper ones see gaze, so re-estimating them on a
camera with a narrow range of gaze would erase the signal.
"""

import contextlib
import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from ruda_jax.data import Dataset
from ruda_jax.data.batches import shuffled_batches
from ruda_jax.models import Backend, Model, Network
from ruda_jax.models.layers import MOMENTUM
from ruda_jax.training.compiled import forward
from ruda_jax.training.step import Estimator
from ruda_jax.training.views import Views, predict_views

_BATCH = 50
_EARLY_LAYERS = ("stem", "layer1")


def refresh_statistics(model: Model, faces: Dataset, settings: ConfigDict) -> Model:
    """`refreshed`, by a config's `adapt` section."""
    return refreshed(model, faces, settings.refresh, Views.of(settings))


def refreshed(model: Model, faces: Dataset, share: float, views: Views) -> Model:
    """Blends in a share of the statistics of all these faces, and of one view of each."""
    step = _make_step(model.network, Backend.default(model.precision), views._replace(number=1))
    steps, size = range(-(-len(faces) // _BATCH)), model.network.image_size
    batches = shuffled_batches(faces, _BATCH, size, rows=range(_BATCH), steps=steps, seed=0)
    with contextlib.closing(batches):
        updates = [step(model.variables, batch["image"], i) for i, batch in enumerate(batches)]

    def blend(old: np.ndarray, *new: jax.Array) -> np.ndarray:
        return old + share * (np.mean(new, axis=0) - old) / (1 - MOMENTUM)  # An update's reach.

    statistics = model.variables["batch_stats"]
    statistics = statistics | jax.tree.map(blend, _early(statistics), *updates)
    return dataclasses.replace(model, variables={**model.variables, "batch_stats": statistics})


@functools.lru_cache(maxsize=1)
def _make_step(network: Network, backend: Backend, views: Views) -> Any:
    def step(variables: Any, images: jax.Array, seed: int) -> Any:
        estimator = Estimator(functools.partial(forward, network, backend), variables)
        key = jax.random.key(seed)
        seen = predict_views(estimator, images, key, views, with_original=True, train=True)
        return _early(seen.batch_stats)

    return backend.jit(step)


def _early(statistics: dict[str, Any]) -> dict[str, Any]:
    return {name: layer for name, layer in statistics.items() if name.startswith(_EARLY_LAYERS)}
