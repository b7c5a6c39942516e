"""The exceptions that the command line shows without a traceback."""

import signal


class UserError(ValueError):
    """A mistake the user can put right. The message names the file or option, and the fix."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work in good order. `status` is the shell's usual exit code for it."""

    def __init__(self, received: signal.Signals, outcome: str = ""):
        super().__init__(f"stopped by {received.name}. {outcome}".strip())
        self.status = 128 + received
