"""Data parallelism: the state is replicated, and every batch is split over all devices."""

from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def all_devices() -> Mesh:
    """Every device of every host, each host's together so that it reads one run of the batch."""
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    return Mesh(np.array(devices), ("batch",))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def split(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec("batch"))


def padded_size(count: int, mesh: Mesh) -> int:
    """The least size, from `count` up, that divides among the devices."""
    return count + -count % mesh.size


def host_rows(count: int, mesh: Mesh) -> range:
    """The rows of a padded global batch that this host supplies."""
    per_device = padded_size(count, mesh) // mesh.size
    ours = [i for i, d in enumerate(mesh.devices) if d.process_index == jax.process_index()]
    return range(ours[0] * per_device, (ours[-1] + 1) * per_device)


def global_batch(local: Any, mesh: Mesh) -> Any:
    """Joins every host's `host_rows` into arrays that are split over the devices."""
    return jax.make_array_from_process_local_data(split(mesh), local)


def from_leader(tree: Any) -> Any:
    """Host 0's arrays, on every host. The others pass any of the same shapes."""
    return multihost_utils.broadcast_one_to_all(tree)


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Copies host arrays, which all hosts must hold alike, to every device."""
    # np.array copies: on CPU the device would share the caller's memory, and donation reuses it.
    copies = jax.tree.map(np.array, tree)
    return jax.make_array_from_process_local_data(replicated(mesh), copies)
