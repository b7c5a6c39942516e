"""Ctrl-C, SIGTERM and a closed terminal: stopping at once, or when the work in hand is saved."""

import _thread
import contextlib
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, ClassVar

from ruda_jax.errors import Interrupted

SIGNALS = [signal.SIGINT, signal.SIGTERM]
# Windows has none, and `nohup` asks that it be ignored.
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
    SIGNALS.append(signal.SIGHUP)
_RETRY_S, _LONGEST_IMPORT_S = 0.01, 3.0
_IMPORTER = "<frozen importlib._bootstrap>"


@contextlib.contextmanager
def interrupting(*numbers: signal.Signals) -> Iterator[None]:
    """Inside `with`, these signals raise `Interrupted`, wherever the main thread is.

    Python's own `KeyboardInterrupt` is dropped if it lands in a callback of the garbage collector,
    as JAX has, and a library that is loading may print it as a traceback. These wait a moment.
    """
    received, first_at = signal.SIGINT, 0.0
    timers: list[threading.Timer] = []

    def again() -> None:
        timers.append(threading.Timer(_RETRY_S, _thread.interrupt_main, [received]))
        timers[-1].start()

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal received, first_at
        received, first_at = signal.Signals(number), first_at or time.monotonic()
        callers = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        if _IMPORTER not in callers or time.monotonic() - first_at > _LONGEST_IMPORT_S:
            raise Interrupted(received)
        again()

    def unraisable(dropped: Any) -> None:
        if isinstance(dropped.exc_value, Interrupted):
            again()
        else:
            hook(dropped)

    hook, sys.unraisablehook = sys.unraisablehook, unraisable
    handlers = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for timer in timers[-1:]:
            timer.cancel()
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
