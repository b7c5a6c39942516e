"""A stand-in for the OS lock in a bucket: a file that its holder keeps changing.

No clocks are compared. A lease that stays the same for a while was left by a killed run.
"""

import contextlib
import logging
import threading
import time
import uuid

from etils import epath

from ruda_jax.errors import UserError

logger = logging.getLogger(__name__)

_RENEW_S = 5.0
_STALE_S = 30.0


class InUse(UserError):
    def __init__(self, folder: epath.Path):
        super().__init__(
            f"another run is using {folder} right now. Stop it, or choose another --workdir."
        )


class Lease:
    """Holds a remote folder inside `with`. Call `check` before writing there."""

    def __init__(self, workdir: epath.Path):
        # In a folder that nothing lists, because gcsfs answers from the listings it has seen.
        self._workdir, self._file = workdir, workdir / ".lease" / "holder"
        self._token = uuid.uuid4().hex
        self._renewed, self._lost = 0.0, False
        self._renewing, self._released = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def check(self) -> None:
        """Raises if another run has taken over, as it may after this one was suspended."""
        if time.monotonic() - self._renewed > _STALE_S / 2:
            self._renew()
        if self._lost:
            raise InUse(self._workdir)

    def _keep(self) -> None:
        while not self._released.wait(_RENEW_S):
            with contextlib.suppress(Exception):  # If it goes on failing, `check` raises it.
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            self._lost = self._lost or not self._read().startswith(self._token)
            if not self._lost:
                self._write()

    def _read(self) -> str:
        try:
            return self._file.read_text()
        except FileNotFoundError:
            return ""

    def _write(self) -> None:
        now = time.monotonic()
        self._file.write_text(f"{self._token} {now}")
        self._renewed = now

    def __enter__(self) -> "Lease":
        if seen := self._read():
            logger.info(f"Watching for {_STALE_S:.0f} s whether a run still uses {self._workdir}.")
            deadline = time.monotonic() + _STALE_S
            while time.monotonic() < deadline and self._read() == seen:
                time.sleep(_RENEW_S / 2)
            if self._read() not in (seen, ""):
                raise InUse(self._workdir)
        self._write()
        time.sleep(_RENEW_S / 5)  # Of two runs that start together, the later writer stays.
        self._renew()
        self.check()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._thread.join()
        if self._read().startswith(self._token):
            self._file.unlink()
