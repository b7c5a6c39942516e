"""The one training loop."""

import collections
import contextlib
import dataclasses
import logging
from typing import Any

import jax
import numpy as np

from ruda_jax.data.batches import shuffled_batches
from ruda_jax.errors import Interrupted
from ruda_jax.io.signals import Deferral
from ruda_jax.models import Backend, Model
from ruda_jax.runtime import checkpoints, faults, hosts, sharding, unfinished
from ruda_jax.runtime.logs import Logs
from ruda_jax.runtime.workdir import CHECKPOINTS, Workdir
from ruda_jax.training.compiled import initial_state, make_step
from ruda_jax.training.run import Run
from ruda_jax.training.step import Metrics, TrainState

logger = logging.getLogger(__name__)

# The host reads a step's metrics only once this many later steps are queued, so that the device
# never waits for it.
_STEPS_AHEAD = 2


def fit(run: Run, start: Model, work: Workdir, notes: dict[str, Any]) -> Model:
    """Goes from `start`, or from the folder's newest checkpoint, to the run's last step.

    SIGTERM and Ctrl-C save the step in hand, then raise `Interrupted`.

    Args:
      notes: for the model's history, beside the run's record.
    """
    faces = " and ".join(f"{len(data):,} {role} faces" for role, data in run.datasets.items())
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    logger.info(f"{run.record['method']}: {run.steps:,} steps on {faces}, on {devices}.")
    lengths = {"continued_from": work.continued_from} if work.continued_from else {}
    model = dataclasses.replace(start, history=(*start.history, run.record | notes | lengths))
    state = _resumed(initial_state(run.method, model.network, model.variables, run.seed), work)
    state = jax.device_get(_take_steps(run, model, state, work))
    variables = {"params": state.params, "batch_stats": state.batch_stats}
    return dataclasses.replace(model, variables=variables)


def _take_steps(run: Run, model: Model, state: TrainState, work: Workdir) -> TrainState:
    mesh, steps = sharding.all_devices(), range(int(state.step), run.steps)
    backend = Backend.default(model.precision, mesh.size)
    advance = make_step(run.method, model.network, backend, mesh, run.rotation)
    state, sizes = sharding.replicate(state, mesh), run.method.batch_sizes
    queued: collections.deque[tuple[int, Metrics]] = collections.deque()
    with contextlib.ExitStack() as stack:
        saver = checkpoints.Saver(
            work.path / CHECKPOINTS, run.checkpoints_kept, unfinished.describe(model)
        )
        stack.enter_context(saver)
        streams = {
            name: shuffled_batches(
                run.datasets[name],
                size,
                model.network.image_size,
                rows=sharding.host_rows(size, mesh),
                steps=steps,
                seed=run.seed,
            )
            for name, size in sizes.items()
        }
        logs = Logs(work.path, steps, sum(sizes.values()), run.log_every)
        for resource in (*streams.values(), logs):
            stack.callback(resource.close)
        signals = stack.enter_context(Deferral())

        for step in range(steps.start + 1, run.steps + 1):
            batches = {name: next(stream) for name, stream in streams.items()}
            state, metrics = advance(state, sharding.global_batch(batches, mesh))
            queued.append((step, jax.copy_to_host_async(metrics)))
            # Only the leader saves, so the others carry on until it ends the run.
            stopping = signals.received is not None and hosts.is_leader()
            saving = stopping or step % run.checkpoint_every == 0 or step == run.steps
            saver.check()
            work.check()
            while len(queued) > (0 if saving else _STEPS_AHEAD):
                finished, metrics = jax.device_get(queued.popleft())
                if not np.isfinite(metrics["loss"]):
                    raise faults.diverged(finished)
                logs.record(finished, metrics)
            if saving:
                logs.flush()
                saver.save(step, _as_stored(state))
            if stopping:
                break

        saver.wait()
        if signals.received and hosts.is_leader():
            outcome = f"Step {int(state.step):,} is saved, and the same command resumes from it."
            raise Interrupted(signals.received, outcome)
    return state


def _resumed(state: TrainState, work: Workdir) -> TrainState:
    if hosts.is_leader() and (checkpoint := checkpoints.newest(work.path / CHECKPOINTS)):
        stored = checkpoint.like(_as_stored(state))
        trained, average = stored.pop("params"), stored.pop("teacher")
        state = TrainState(
            **stored, params=trained["network"], extra=trained["extra"], average=average
        )
        logger.info(f"Resuming from step {state.step:,}.")
    hosts.gather("restored")  # Unlike the devices, this waits however long the leader takes.
    return sharding.from_leader(state)


def _as_stored(state: TrainState) -> dict[str, Any]:
    """Under the names of the checkpoint format."""
    same = {name: getattr(state, name) for name in ("step", "seed", "batch_stats", "optimizer")}
    return {**same, "params": state.trained, "teacher": state.average}
