"""Orbax checkpoints of the train state."""

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.training.step import TrainState


class Checkpoints:
    """Saves in the background, keeps the newest few, and waits for the last on leaving `with`."""

    def __init__(self, directory: epath.Path, kept: int):
        policy = ocp.checkpoint_managers.preservation_policy.LatestN(kept)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policy, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(directory, options=options)

    def restore(self, initial: TrainState) -> TrainState:
        """The newest saved state, or `initial` if there is none."""
        step = self._manager.latest_step()
        if step is None:
            return initial
        return self._manager.restore(step, args=ocp.args.StandardRestore(initial))

    def save(self, step: int, state: TrainState) -> None:
        if not _is_finite(state):
            raise diverged(step)
        self._manager.save(step, args=ocp.args.StandardSave(state), force=True)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()


def diverged(step: int) -> UserError:
    return UserError(
        f"training diverged: the loss or the weights are not finite at step {step}, and were not "
        "saved. Lower the learning rate, and start again in another --workdir."
    )


def _is_finite(state: TrainState) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(state)))
