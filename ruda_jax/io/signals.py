"""Putting off SIGTERM and Ctrl-C until the work in hand is saved."""

import signal
import threading
from typing import Any, ClassVar

SIGNALS = (signal.SIGINT, signal.SIGTERM)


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
