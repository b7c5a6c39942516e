"""Ctrl-C, SIGTERM and a closed terminal: stopping at once, or when the work in hand is saved."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, ClassVar

from ruda_jax.errors import Interrupted

SIGNALS = [signal.SIGINT, signal.SIGTERM]
# Windows has none, and `nohup` asks that it be ignored.
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
    SIGNALS.append(signal.SIGHUP)
_RETRY_S = 0.01


@contextlib.contextmanager
def interrupting(*numbers: signal.Signals) -> Iterator[None]:
    """Inside `with`, these signals raise `Interrupted`, wherever the main thread is.

    Python's own `KeyboardInterrupt` is dropped if it lands in a callback of the garbage collector,
    as JAX has, and becomes an `ImportError` if it lands in a library that is loading.
    """
    received: list[signal.Signals] = []

    def interrupt(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        raise Interrupted(received[-1])

    def retry(dropped: Any) -> None:
        if received and isinstance(dropped.exc_value, KeyboardInterrupt):
            threading.Timer(_RETRY_S, _thread.interrupt_main, received[-1:]).start()
        else:
            hook(dropped)

    hook, sys.unraisablehook = sys.unraisablehook, retry
    handlers = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    except Exception:
        if received:
            raise Interrupted(received[-1]) from None
        raise
    finally:
        sys.unraisablehook = hook
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)


class Deferral:
    """Inside `with`, a signal only sets `received`. A second Ctrl-C interrupts at once."""

    current: ClassVar["Deferral | None"] = None

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._handlers: dict[signal.Signals, Any] = {}

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)
        self.received = signal.Signals(number)

    def __enter__(self) -> "Deferral":
        if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
            self._handlers = {number: signal.signal(number, self._note) for number in SIGNALS}
        Deferral.current = self
        return self

    def __exit__(self, *_: object) -> None:
        Deferral.current = None
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
