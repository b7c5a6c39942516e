"""The exceptions that the command line shows without a traceback."""

import logging
import signal


class UserError(ValueError):
    """A mistake the user can put right. The message names the file or option, and the fix."""


class Unreadable(UserError):
    """A missing or corrupt file among many."""

    def skip_or_stop(self, skip: bool) -> None:
        if not skip:
            raise UserError(
                f"{self}. Replace it, or pass --skip_unreadable to leave such files out."
            ) from None
        logging.getLogger(__name__).warning("Skipping: %s.", self)


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work in good order. `status` is the shell's usual exit code for it."""

    def __init__(self, received: signal.Signals, outcome: str = ""):
        super().__init__(f"stopped by {received.name}. {outcome}".strip())
        self.received, self.status = received, 128 + received
