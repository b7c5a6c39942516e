"""The paper's two steps for a network of your own, in Optax's style.

`apply(params, images[N, S, S, 3]) -> [N, 2]` gets float32 RGB from 0 to 255, and gives
`[yaw, pitch]` in radians. With `has_batch_stats` it is instead
`apply(params, batch_stats, images, train) -> (gaze, batch_stats)`.

Sharded arguments are followed: the views are split over the first axis of their mesh, or over
`data_axis`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from ruda_jax.training import objectives
from ruda_jax.training.step import (
    ROTATIONS,
    Batches,
    Estimator,
    Method,
    Metrics,
    Output,
    TrainState,
    advance,
    begin,
)
from ruda_jax.training.views import Views


class Trainer(NamedTuple):
    """`init(params, seed=0, batch_stats=None) -> state`, and the jitted `step`."""

    init: Callable[..., TrainState]
    step: Callable[..., tuple[TrainState, Metrics]]


def rat(
    apply: Callable[..., Any],
    optimizer: optax.GradientTransformation,
    views: int = 5,
    max_angle_deg: float = 90,
    *,
    mirror: bool = False,
    degrade: float = 0.0,
    ramp: optax.Schedule | None = None,
    loss: str = "distribution",
    has_batch_stats: bool = False,
    data_axis: str | tuple[str, ...] | None = None,
    rotation: str = "gather",
) -> Trainer:
    """Rotation-augmented training (Eq. 6): `step(state, images[B, S, S, 3], gaze[B, 2])`.

    The step returns the new state, and `loss` and `error_deg`. BatchNorm runs with `train=True`.

    Args:
      views: K, the turned copies of each face. With 0 this is plain supervised training.
      mirror: flips every other view.
      degrade: the share of faces that are seen through a random, worse camera.
      ramp: from the step, the share of `max_angle_deg` and `degrade` to use.
      loss: `distribution`, or Table 3's `l1` or `l2`.
      rotation: `gather`, or `products` for a device that gathers slowly.
    """
    _check_options(views, 0, max_angle_deg, loss, rotation, degrade=degrade)
    drawn = Views(views, max_angle_deg, mirror)
    objective = functools.partial(
        objectives.rat, views=drawn, loss=loss, degrade=degrade, ramp=ramp
    )
    method = Method(objective, {}, _on_network(optimizer))
    update = _update(method, apply, has_batch_stats, data_axis, rotation)

    @jax.jit
    def step(state: TrainState, images: Array, gaze: Array) -> tuple[TrainState, Metrics]:
        if gaze.shape != (len(_faces(images)), 2):
            raise ValueError(f"gaze must have shape {(len(images), 2)}, got {gaze.shape}")
        return update(state, {"source": {"image": images, "gaze": gaze}})

    return Trainer(functools.partial(_init, method, has_batch_stats), step)


def cgda(
    apply: Callable[..., Any],
    optimizer: optax.GradientTransformation,
    views: int = 20,
    max_angle_deg: float = 90,
    ema: float = 0.99,
    *,
    mirror: bool = False,
    loss: str = "distribution",
    has_batch_stats: bool = False,
    data_axis: str | tuple[str, ...] | None = None,
    rotation: str = "gather",
) -> Trainer:
    """Consistency-guided adaptation (Eq. 8 to 10): `step(state, images[B, S, S, 3])`.

    The step returns the new state, and `loss` and `spread_deg`. BatchNorm runs with `train=False`.
    `ema` is the momentum of `state.teacher`; the other options are those of `rat`.
    """
    _check_options(views, 1, max_angle_deg, loss, rotation, ema=ema)
    drawn = Views(views, max_angle_deg, mirror)
    objective = functools.partial(objectives.cgda, views=drawn, loss=loss)
    method = Method(objective, {}, _on_network(optimizer), ema)
    update = _update(method, apply, has_batch_stats, data_axis, rotation)

    @jax.jit
    def step(state: TrainState, images: Array) -> tuple[TrainState, Metrics]:
        return update(state, {"target": {"image": _faces(images)}})

    return Trainer(functools.partial(_init, method, has_batch_stats), step)


def _init(
    method: Method, has_batch_stats: bool, params: Any, seed: int = 0, batch_stats: Any = None
) -> TrainState:
    if has_batch_stats == (batch_stats is None):
        raise ValueError("has_batch_stats=True and init(params, batch_stats=...) go together")
    # Copies, so that the state can be donated: the teacher and the caller share `params`.
    return jax.tree.map(jnp.array, begin(method, params, batch_stats, seed))


def _update(
    method: Method,
    apply: Callable[..., Any],
    has_batch_stats: bool,
    data_axis: str | tuple[str, ...] | None,
    rotation: str,
) -> Callable[[TrainState, Batches], tuple[TrainState, Metrics]]:
    def network(variables: Any, images: Array, train: bool, mask: None) -> Output:
        params, images = variables["params"], images.astype(jnp.float32)
        if has_batch_stats:
            # A tree of its own, since NNX updates the statistics in place.
            batch_stats = jax.tree.map(lambda leaf: leaf, variables["batch_stats"])
            gaze, batch_stats = apply(params, batch_stats, images, train)
        else:
            gaze, batch_stats = apply(params, images), None
        if (shape := getattr(gaze, "shape", type(gaze).__name__)) != (len(images), 2):
            raise ValueError(f"apply must give gaze of shape {(len(images), 2)}, got {shape}")
        return Output(gaze, batch_stats=batch_stats)

    def on_any_devices(state: TrainState, batches: Batches) -> tuple[TrainState, Metrics]:
        mesh = jax.sharding.get_abstract_mesh()
        axis = PartitionSpec(data_axis or mesh.axis_names[:1])
        split = None if mesh.empty else NamedSharding(mesh, axis)
        return advance(method, Estimator(network, None, rotation, split), state, batches)

    def update(state: TrainState, batches: Batches) -> tuple[TrainState, Metrics]:
        meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves((batches, state)))
        mesh = next((m for m in meshes if not m.empty), jax.sharding.get_abstract_mesh())
        with jax.sharding.use_abstract_mesh(mesh):
            if not mesh.explicit_axes:
                return on_any_devices(state, batches)
            # Explicit axes would need a sharding stated for each gather and reshape.
            same = jax.tree.map(lambda x: jax.typeof(x).sharding.spec, state)
            automatic = jax.sharding.auto_axes(on_any_devices, out_sharding=(same, PartitionSpec()))
            return automatic(state, batches)

    return update


def _on_network(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Shows the optimiser `params` alone, so that its masks and labels have their structure."""

    def update(gradients: Any, state: Any, trained: Any) -> tuple[Any, Any]:
        updates, state = optimizer.update(gradients["network"], state, trained["network"])
        return {"network": updates, "extra": None}, state

    return optax.GradientTransformation(lambda trained: optimizer.init(trained["network"]), update)


def _faces(images: Array) -> Array:
    if images.ndim != 4 or images.shape[1:] != (images.shape[1], images.shape[1], 3):
        raise ValueError(f"images must have shape [B, S, S, 3], got {images.shape}")
    return images


def _check_options(
    views: int, fewest: int, max_angle_deg: float, loss: str, rotation: str, **shares: float
) -> None:
    if views < fewest:
        raise ValueError(f"views must be at least {fewest}, got {views}")
    if not 0 <= max_angle_deg <= 180:
        raise ValueError(f"max_angle_deg must be from 0 to 180, got {max_angle_deg}")
    for name, value, known in (
        ("loss", loss, objectives.VIEW_LOSSES),
        ("rotation", rotation, ROTATIONS),
    ):
        if value not in known:
            raise ValueError(f"{name} must be one of {', '.join(known)}, got {value!r}")
    for name, share in shares.items():
        if not 0 <= share <= 1:
            raise ValueError(f"{name} must be from 0 to 1, got {share}")
