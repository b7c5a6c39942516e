"""The flags that spread `train`, `adapt` and `evaluate` over several hosts."""

import contextlib
import logging
import os
import re
import sys
from collections.abc import Iterator

from absl import flags

from ruda_jax.errors import UserError

_DISTRIBUTED = flags.DEFINE_bool(
    "distributed", False, "Join the other hosts of this Cloud TPU slice, Slurm or Open MPI job."
)
_COORDINATOR = flags.DEFINE_string(
    "coordinator", None, "To join hosts by hand: host 0's IP address and a free port, as IP:PORT."
)
_HOSTS = flags.DEFINE_integer("hosts", None, "With --coordinator: how many there are.", 1)
_INDEX = flags.DEFINE_integer("host_index", None, "With --coordinator: this one, from 0.", 0)


@contextlib.contextmanager
def joined() -> Iterator[None]:
    """Goes round all of a verb's work, so that a mistake on one host ends the others too."""
    coordinator, count, index = _COORDINATOR.value, _HOSTS.value, _INDEX.value
    if (coordinator, count, index) != (None, None, None):
        if coordinator is None or count is None or index is None:
            raise UserError("--coordinator, --hosts and --host_index go together. Give all three.")
        if not (found := re.fullmatch(r"[^/\s]+:(\d+)", coordinator)) or int(found[1]) > 65535:
            raise UserError(f"--coordinator must look like 10.0.0.1:8476, not {coordinator!r}.")
        if index >= count:
            raise UserError(f"--host_index counts from 0, so it must be below --hosts={count}.")
    elif not _DISTRIBUTED.value:
        yield
        return

    from ruda_jax.runtime import hosts

    # Gloo, which links CPUs, chats on stdout, where it would spoil --json.
    sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    with hosts.joined(coordinator, count, index):
        if not hosts.is_leader():
            logging.getLogger("ruda_jax").setLevel(logging.WARNING)
        yield
