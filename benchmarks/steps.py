"""Times the RAT, CGDA and prediction steps beside PyTorch's, on whatever device there is.

    python benchmarks/steps.py [--tasks rat cgda] [--architectures resnet18] [--sizes 224]

Each measurement has a process of its own, so that the libraries never share the device.
"""

import argparse
import concurrent.futures
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Task: images per step on an accelerator, the same on CPU, and K.
TASKS = {"rat": (80, 4, 5), "cgda": (10, 1, 20), "predict": (256, 16, 1)}
_ROUNDS, _ROUND_SECONDS = 5, 0.5


class Case(NamedTuple):
    task: str
    architecture: str
    size: int
    batch: int

    def images(self) -> np.ndarray:
        shape = (self.batch, self.size, self.size, 3)
        return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def milliseconds(step: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """The median of several rounds, each of which queues its steps and then waits once."""

    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            result = step()
        wait(result)
        return (time.perf_counter() - start) / count

    run(3)  # Compiles and tunes.
    count = max(1, round(_ROUND_SECONDS / run(1)))
    run(2 * count - 1)  # Uses up whatever a loader has prefetched meanwhile.
    return 1000 * statistics.median(run(count) for _ in range(_ROUNDS))


def our_step(case: Case) -> Callable[[], Any]:
    from ruda_jax import configs
    from ruda_jax.models import Backend, Network
    from ruda_jax.runtime import sharding
    from ruda_jax.training import methods
    from ruda_jax.training.compiled import initial_state, make_step

    network, backend = Network(case.architecture, image_size=case.size), Backend.default()
    mesh, variables = sharding.all_devices(), network.init(0)
    batch = {"image": case.images(), "gaze": np.zeros((case.batch, 2), np.float32)}
    batch = {
        k: np.resize(v, (sharding.padded_size(len(v), mesh), *v.shape[1:]))
        for k, v in batch.items()
    }
    batch = sharding.global_batch(batch, mesh)
    if case.task == "predict":
        predict = backend.jit(
            lambda variables, images: network.apply(variables, images, backend)[0]
        )
        variables = sharding.replicate(variables, mesh)
        return lambda: predict(variables, batch["image"])

    settings = configs.load("paper")["train" if case.task == "rat" else "adapt"]
    settings.batch_size = case.batch
    method = getattr(methods, case.task)(settings, 1000)
    state = sharding.replicate(initial_state(method, network, variables, 0), mesh)
    step_function = make_step(method, network, backend, mesh)

    def step() -> Any:
        nonlocal state
        state, _ = step_function(state, dict.fromkeys(method.batch_sizes, batch))
        return state

    return step


def measure(case: Case, implementation: str) -> float:
    if implementation == "ours":
        import jax

        from ruda_jax.runtime import devices

        devices.set_up()
        return milliseconds(our_step(case), jax.block_until_ready)
    import torch_peers

    multiprocessing.set_start_method("fork", force=True)  # PyTorch's default for its loaders.
    views, tuned = TASKS[case.task][2], implementation == "tuned"
    step = torch_peers.make_step(case.task, case.architecture, case.images(), views, tuned)
    return milliseconds(step, torch_peers.wait)


def device_name() -> str:
    import jax

    return jax.devices()[0].device_kind


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--architectures", nargs="+", default=["resnet18"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[224])
    parser.add_argument(
        "--peers", nargs="*", choices=["plain", "tuned"], default=["plain", "tuned"]
    )
    options = parser.parse_args()

    device = in_new_process(device_name)
    print(f"Milliseconds per step on {device}; in brackets, how many times faster ours is.\n")
    print("| task | network | size | batch | ours |", *(f"{peer} |" for peer in options.peers))
    print("|---" * (5 + len(options.peers)) + "|")
    for architecture, size, task in itertools.product(
        options.architectures, options.sizes, options.tasks
    ):
        case = Case(task, architecture, size, TASKS[task][device == "cpu"])
        ours = in_new_process(measure, case, "ours")
        theirs = [in_new_process(measure, case, peer) for peer in options.peers]
        cells = [*case, f"{ours:.1f}", *(f"{peer:.1f} ({peer / ours:.2f}x)" for peer in theirs)]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
