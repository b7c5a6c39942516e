"""The one exception that the command line shows without a traceback."""


class UserError(ValueError):
    """A mistake the user can put right. The message names the file or option, and the fix."""
