"""Times both ways of turning images, alone and inside the paper's two steps, on one host.

    python benchmarks/rotation.py [--size 224] [--batch 80] [--alone]

Give the faster one to `ruda train` and `ruda adapt` as --config.rotation.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from steps import milliseconds

from ruda_jax import configs
from ruda_jax.models import Backend, Network
from ruda_jax.runtime import devices, sharding
from ruda_jax.training import methods
from ruda_jax.training.compiled import initial_state, make_step
from ruda_jax.training.step import ROTATIONS, Method


def faces(count: int, size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)


def turning(rotation: str, count: int, views: int, size: int) -> Callable[[], Any]:
    mesh = sharding.all_devices()
    rows = np.arange(sharding.padded_size(count * views, mesh))
    sources, thetas = rows // views % count, np.float32(np.pi * (rows / len(rows) - 0.5))
    return functools.partial(
        jax.jit(ROTATIONS[rotation], out_shardings=sharding.split(mesh)),
        sharding.replicate(faces(count, size), mesh),
        *sharding.global_batch((sources, thetas), mesh),
    )


def stepping(rotation: str, method: Method, size: int) -> Callable[[], Any]:
    mesh, network = sharding.all_devices(), Network(image_size=size)
    function = make_step(method, network, Backend.default("auto", mesh.size), mesh, rotation)
    state = sharding.replicate(initial_state(method, network, network.init(0), 0), mesh)
    ((role, count),) = method.batch_sizes.items()
    count = sharding.padded_size(count, mesh)
    batch = {"image": faces(count, size), "gaze": np.zeros((count, 2), np.float32)}
    batches = sharding.global_batch({role: batch}, mesh)

    def step() -> Any:
        nonlocal state
        state, metrics = function(state, batches)
        return metrics

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=224, help="of the faces, in pixels")
    parser.add_argument("--batch", type=int, default=80, help="images in a training step")
    parser.add_argument("--alone", action="store_true", help="leave out the ResNet-18 steps")
    options = parser.parse_args()
    devices.set_up()
    config = configs.load("paper")
    config.train.batch_size = options.batch
    cases = {"turning": functools.partial(turning, count=options.batch, views=config.train.views)}
    if not options.alone:
        cases["RAT step"] = functools.partial(stepping, method=methods.rat(config.train, 1000))
        cases["CGDA step"] = functools.partial(stepping, method=methods.cgda(config.adapt, 1000))

    print(f"{jax.device_count()} x {jax.devices()[0].device_kind}, {options.size} px")
    for name, case in cases.items():
        for rotation in ROTATIONS:
            time = milliseconds(case(rotation, size=options.size), jax.block_until_ready)
            print(f"{name:<10} {rotation:<9} {time:9.2f} ms", flush=True)


if __name__ == "__main__":
    main()
