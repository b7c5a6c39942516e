"""The step for one of our own networks, on all devices."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ruda_jax.models import Backend, Network
from ruda_jax.runtime import sharding
from ruda_jax.training.step import Batches, Estimator, Method, Output, TrainState, advance, begin


def forward(
    network: Network, backend: Backend, variables: Any, images: jax.Array, **options: Any
) -> Output:
    """With its first two arguments bound, an `Estimator`'s `apply`."""
    gaze, features, batch_stats = network.apply(variables, images, backend, **options)
    cues = network.read_cues(variables, features) if network.cues else None
    return Output(gaze, features, batch_stats, cues)


def initial_state(method: Method, network: Network, variables: Any, seed: int) -> TrainState:
    """In host memory; `sharding.replicate` puts it on the devices."""

    def start(variables: Any) -> TrainState:
        extra = None
        if method.extra:
            face = np.zeros((1, network.image_size, network.image_size, 3), np.uint8)
            output = jax.eval_shape(functools.partial(forward, network, Backend()), variables, face)
            extra = method.extra(jax.random.key(seed), output.features.shape[-1])
        return begin(method, variables["params"], variables.get("batch_stats", {}), seed, extra)

    return jax.device_get(jax.jit(start)(variables))


@functools.lru_cache(maxsize=1)
def make_step(
    method: Method, network: Network, backend: Backend, mesh: Mesh, rotation: str = "gather"
) -> Any:
    """Returns the jitted `step(state, batches) -> (state, metrics)`, which consumes its state.

    Batches may carry padding rows beyond the method's sizes, so that they split evenly.
    """
    if method.mirrors:
        network = dataclasses.replace(network, mirror=False)
    apply, split = functools.partial(forward, network, backend), sharding.split(mesh)
    estimator = Estimator(apply, None, rotation, split, mesh.size)

    def step(state: TrainState, batches: Batches) -> Any:
        batches = {
            name: {feature: rows[:size] for feature, rows in batches[name].items()}
            for name, size in method.batch_sizes.items()
        }
        return advance(method, estimator, state, batches)

    whole = sharding.replicated(mesh)
    return backend.jit(step, in_shardings=(whole, split), out_shardings=whole, donate_argnums=0)
