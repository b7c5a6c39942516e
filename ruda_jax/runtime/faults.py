"""Advice for the failures that are the machine's, not the program's."""

import contextlib
import re
from collections.abc import Iterator

from ruda_jax.errors import UserError
from ruda_jax.runtime import hosts

# TensorStore and XLA say what went wrong only in their text, and both call it RESOURCE_EXHAUSTED.
_FULL_DISK = re.compile("No space left|quota exceeded|File too large")
_FULL_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory|MemoryError")
_BROKEN_LINK = re.compile("Gloo .*(Connection (closed|reset)|Broken pipe)", re.DOTALL)


@contextlib.contextmanager
def advice(*, memory: str, disk: str = "Make room.") -> Iterator[None]:
    """Turns a full disk or exhausted memory into a `UserError` that ends with what to do."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        text = " ".join(f"{type(cause).__name__} {cause}" for cause in _causes(error))
        if found := _FULL_DISK.search(text):
            raise UserError(f"the disk is full ({found[0]}). {disk}") from error
        if _FULL_MEMORY.search(text):
            raise UserError(f"out of memory. {memory}") from error
        if _BROKEN_LINK.search(text):
            raise UserError(hosts.LOST) from error
        raise


def diverged(step: int) -> UserError:
    return UserError(
        f"training diverged: the loss or the weights are not finite at step {step}, and were not "
        "saved. Lower the learning rate, and start again in another --workdir."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
