"""The one training loop."""

import collections
import contextlib
import logging
from collections.abc import Mapping

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from ruda_jax.data import Dataset
from ruda_jax.data.batches import shuffled_batches
from ruda_jax.errors import Interrupted
from ruda_jax.io.signals import Deferral
from ruda_jax.models import Model
from ruda_jax.runtime import faults, hosts, sharding
from ruda_jax.runtime.checkpoints import Checkpoints
from ruda_jax.runtime.logs import Logs
from ruda_jax.runtime.workdir import Check
from ruda_jax.training.step import Method, Metrics, TrainState, initial_state, make_step

logger = logging.getLogger(__name__)

# The host reads a step's metrics only once this many later steps are queued, so that the device
# never waits for it.
_STEPS_AHEAD = 2


def fit(
    method: Method,
    start: Model,
    datasets: Mapping[str, Dataset],
    total_steps: int,
    config: ConfigDict,
    workdir: epath.Path,
    check_hold: Check = lambda: None,
) -> TrainState:
    """Runs `method` from `start`, or from the folder's newest checkpoint, to the last step.

    SIGTERM and Ctrl-C save the step in hand, then raise `Interrupted`.
    """
    mesh = sharding.all_devices()
    backend = sharding.backend_for(mesh, config.precision)
    step_function = make_step(method, start.network, backend, mesh, config.rotation)
    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(
            Checkpoints(workdir / "checkpoints", config.checkpoints_kept)
        )
        state = checkpoints.restore(initial_state(method, start.variables, config.seed, mesh))
        hosts.gather("restored")  # Unlike the devices, this waits however long the leader takes.
        state = sharding.replicate(sharding.from_leader(jax.device_get(state)), mesh)
        steps = range(int(state.step), total_steps)
        if steps.start:
            logger.info(f"Resuming from step {steps.start:,}.")
        streams = {
            name: shuffled_batches(
                datasets[name],
                size,
                start.network.image_size,
                rows=sharding.host_rows(size, mesh),
                steps=steps,
                seed=config.seed,
            )
            for name, size in method.batch_sizes.items()
        }
        for stream in streams.values():
            stack.callback(stream.close)
        images_per_step = sum(method.batch_sizes.values())
        logs = stack.enter_context(Logs(workdir, steps, images_per_step, config.log_every))
        queued: collections.deque[tuple[int, Metrics]] = collections.deque()
        signals = stack.enter_context(Deferral())

        for step in range(steps.start + 1, total_steps + 1):
            batches = {name: next(stream) for name, stream in streams.items()}
            state, metrics = step_function(state, sharding.global_batch(batches, mesh))
            queued.append((step, jax.copy_to_host_async(metrics)))
            # Only the leader saves, so the others carry on until it ends the run.
            stopping = signals.received is not None and hosts.is_leader()
            saving = stopping or step % config.checkpoint_every == 0 or step == total_steps
            checkpoints.check()
            check_hold()
            while len(queued) > (0 if saving else _STEPS_AHEAD):
                finished, metrics = jax.device_get(queued.popleft())
                if not np.isfinite(metrics["loss"]):
                    raise faults.diverged(finished)
                logs.record(finished, metrics)
            if saving:
                logs.flush()
                checkpoints.save(step, state)
            if stopping:
                break

        checkpoints.wait()
        if signals.received and hosts.is_leader():
            outcome = f"Step {int(state.step):,} is saved, and the same command resumes from it."
            raise Interrupted(signals.received, outcome)
    return state
