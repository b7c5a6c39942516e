"""Advice for the failures that are the machine's, not the program's."""

import contextlib
import errno
import os
import re
from collections.abc import Iterator

from jax.errors import JaxRuntimeError

from ruda_jax.errors import UserError


@contextlib.contextmanager
def advice(*, memory: str, disk: str = "Make room.") -> Iterator[None]:
    """Turns a full disk or exhausted memory into a `UserError` that ends with what to do."""
    try:
        yield
    except (OSError, ValueError) as error:
        # TensorStore, which writes checkpoints, gives the system's error only in its message.
        found = re.search(r"os_error_code='(\d+)'", str(error))
        number = int(found[1]) if found else getattr(error, "errno", 0)
        if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UserError(f"the disk is full ({os.strerror(number)}). {disk}") from error
        if found:
            raise OSError(number, os.strerror(number)) from error
        raise
    except (MemoryError, JaxRuntimeError) as error:
        # XLA gives its status only in the message.
        exhausted = "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
        if exhausted or isinstance(error, MemoryError):
            raise UserError(f"out of memory. {memory}") from error
        raise


def diverged(step: int) -> UserError:
    return UserError(
        f"training diverged: the loss or the weights are not finite at step {step}, and were not "
        "saved. Lower the learning rate, and start again in another --workdir."
    )
