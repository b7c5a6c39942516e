"""A run as a value: what the loop needs of a config, and the record that identifies it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from ruda_jax.data import Dataset
from ruda_jax.models import Model, storage
from ruda_jax.training.step import Method


@dataclasses.dataclass(frozen=True)
class Run:
    """The last four fields do not decide the weights, so they may change on resuming.

    Attributes:
      record: all that does decide them, as `run.json` and the model's history have it.
    """

    method: Method
    datasets: Mapping[str, Dataset]
    steps: int
    seed: int
    record: dict[str, Any]
    rotation: str
    log_every: int
    checkpoint_every: int
    checkpoints_kept: int


def plan(
    action: str,
    config: ConfigDict,
    method: Method,
    start: Model,
    datasets: Mapping[str, Dataset],
    steps: int,
) -> Run:
    """`action` is `train` or `adapt`, which is also the config's section."""
    record = {
        "action": action,
        **{name: value for name, value in config[action].to_dict().items() if name != "report"},
        **({"method_code": method.code} if method.code else {}),
        "steps": steps,
        "seed": config.seed,
        "precision": start.precision,
        "network": dataclasses.asdict(start.network),
        "starting_weights": storage.fingerprint(start)[:16],
        **{role: {"count": len(d), "fingerprint": d.fingerprint} for role, d in datasets.items()},
    }
    pace = config.log_every, config.checkpoint_every, config.checkpoints_kept
    return Run(method, datasets, steps, config.seed, record, config.rotation, *pace)
