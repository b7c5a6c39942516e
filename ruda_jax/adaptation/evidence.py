"""What can be said about an adaptation without labels.

Lower spread alone proves nothing, because a collapsed model has none. And an error that turns and
mirrors with the face, such as every eye seeming to look upwards, shows in none of these figures.
"""

import contextlib
import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict, FrozenConfigDict

from ruda_jax.data import Dataset
from ruda_jax.data.batches import ordered_batches
from ruda_jax.metrics import angular_error, rotation_spread
from ruda_jax.models import Backend, Model, Network
from ruda_jax.runtime import sharding
from ruda_jax.training.step import Estimator
from ruda_jax.training.views import predict_views

WITNESSES = 100  # The most faces that evidence is gathered on.
_VIEWS, _BATCH = 3, 10
_LEAST_SCALE = 0.85
_MOST_NOISE = 0.5
_MOST_SPREAD = 1.1


@dataclasses.dataclass(frozen=True)
class Behaviour:
    """A model on some faces: its `[N, 2]` gaze in radians, and `[N]` spread over views."""

    gaze: np.ndarray
    spread_deg: np.ndarray

    @property
    def range_deg(self) -> float:
        """The root mean square distance of the predictions from their mean."""
        return float(np.degrees(np.sqrt(self.gaze.var(axis=0).sum())))


@dataclasses.dataclass(frozen=True)
class Evidence:
    before: Behaviour
    after: Behaviour

    def figures(self) -> dict[str, float]:
        return {
            "spread_before_deg": float(self.before.spread_deg.mean()),
            "spread_after_deg": float(self.after.spread_deg.mean()),
            "range_before_deg": self.before.range_deg,
            "range_after_deg": self.after.range_deg,
            "moved_deg": float(np.mean(jax.jit(angular_error)(self.before.gaze, self.after.gaze))),
        }

    def harm(self) -> str | None:
        """Why the adapted model looks worse than its start, if it does."""
        before, after = self.before, self.after
        # Noise widens the range too, and losing that is the point of adapting. But a bias adds to
        # the spread and not to the range, so only so much is put down to noise.
        noise = min(np.sqrt(np.mean(before.spread_deg**2)), _MOST_NOISE * before.range_deg)
        signal = np.sqrt(before.range_deg**2 - noise**2)
        if after.range_deg < _LEAST_SCALE * signal:
            return (
                f"its predictions shrank to {after.range_deg / before.range_deg:.0%} of their range"
            )
        if after.spread_deg.mean() > _MOST_SPREAD * before.spread_deg.mean():
            return "its views of a face agree less than before"
        return None


def witnesses(faces: Dataset) -> Dataset:
    return faces.select(np.sort(np.random.default_rng(0).permutation(len(faces))[:WITNESSES]))


def observe(model: Model, faces: Dataset, config: ConfigDict) -> Behaviour:
    """Predicts on each face, upright and in a few turned and mirrored views: the same each call."""
    mesh = sharding.all_devices()
    backend = sharding.backend_for(mesh, model.precision)
    step = _make_step(model.network, backend, mesh, config.rotation, config.adapt.max_angle_deg)
    variables, rows = sharding.replicate(model.variables, mesh), sharding.host_rows(_BATCH, mesh)
    batches = ordered_batches(faces, _BATCH, model.network.image_size, rows=rows)
    with contextlib.closing(batches):
        parts = [step(variables, sharding.global_batch(batch["image"], mesh)) for batch in batches]
    return Behaviour(*(np.concatenate(part)[: len(faces)] for part in zip(*parts, strict=True)))


@functools.lru_cache(maxsize=1)
def _make_step(
    network: Network, backend: Backend, mesh: Mesh, rotation: str, max_angle_deg: float
) -> Any:
    settings = FrozenConfigDict(
        {"views": _VIEWS, "max_angle_deg": max_angle_deg, "mirror": True, "consistency": "rotation"}
    )

    def step(variables: Any, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        estimator, key = Estimator(network, variables, backend, mesh, rotation), jax.random.key(0)
        gaze, thetas, _ = predict_views(
            estimator, images[:_BATCH], key, settings, with_original=True
        )
        return gaze[:, 0], rotation_spread(gaze, thetas)

    return backend.jit(step, out_shardings=sharding.replicated(mesh))
