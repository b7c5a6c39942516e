"""What every verb shares: flag parsing, help and the log.

A verb is a module with a docstring, absl flags and `main(argv)`. It sets `TAKES_ARGUMENTS` if it
reads `argv`, and imports heavy modules inside `main`, so that its help is instant.
"""

import logging
import os
import re
import sys
from types import ModuleType

from absl import app, flags

from ruda_jax.errors import UserError

_HOME = re.compile(r"^(--[\w.]+=@?)~(?=/|$)")


def run(verb: str, module: ModuleType, arguments: list[str]) -> None:
    """Runs `module.main` as an absl app."""
    if {"-h", "--help"} & set(arguments):
        print(_help(module))
        return
    # Otherwise epath imports TensorFlow wherever it happens to be installed.
    os.environ.setdefault("EPATH_USE_TF", "0")
    # We report damaged media ourselves. OpenCV reads this as it loads, and workers inherit it.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")

    # The shell leaves a `~` after `=` as it is.
    arguments = [_HOME.sub(lambda m: m[1] + os.path.expanduser("~"), text) for text in arguments]

    def parse(argv: list[str]) -> list[str]:
        try:
            # Overrides of a config are left in `argv`, for `config_flag.resolve`.
            argv = flags.FLAGS(argv, known_only="config" in flags.FLAGS)
        except flags.Error as error:
            cause = re.sub(r"flag (--\w+)=None: .*", r"\1 is required", str(error))
            raise UserError(f"{cause}. See `ruda {verb} --help`.") from None
        if argv[1:] and not getattr(module, "TAKES_ARGUMENTS", False):
            raise UserError(f"unexpected argument {argv[1]!r}. Options look like --name=value.")
        return argv

    def main(argv: list[str]) -> None:
        _show_our_messages()
        module.main(argv)

    try:
        app.run(main, argv=[f"ruda {verb}", *arguments], flags_parser=parse)
    except ImportError as error:
        if getattr(error.__cause__, "name", None) != "gcsfs":
            raise
        sys.exit(f"ruda {verb}: gs:// needs the gcs extra. In the checkout: pip install '.[gcs]'")
    except _bucket_errors() as error:
        sys.exit(f"ruda {verb}: Cloud Storage failed ({error}). Check the path and your login.")


def _bucket_errors() -> tuple[type[Exception], ...]:
    """None unless a bucket has been used: the libraries are optional, and slow to import."""
    if "gcsfs" not in sys.modules:
        return ()
    from gcsfs.retry import HttpError
    from google.auth.exceptions import GoogleAuthError

    return HttpError, GoogleAuthError


def options() -> list[flags.Flag]:
    """The verb's own flags, without those of absl and other libraries."""
    ours = [name for name in flags.FLAGS.flags_by_module_dict() if name.startswith("ruda_jax.")]
    return [flag for name in ours for flag in flags.FLAGS.get_flags_for_module(name)]


def _help(module: ModuleType) -> str:
    lines = [module.__doc__ or "", "options:"]
    for flag in options():
        default = f" (default: {flag.default})" if flag.default else ""
        text = flags.text_wrap(f"{flag.help}{default}", 100, indent=" " * 6)
        lines.append(f"  --{flag.name}\n{text}")
    return "\n".join(lines)


def _show_our_messages() -> None:
    """Prints the library's log as plain lines, and keeps other libraries to warnings."""
    logging.getLogger().setLevel(logging.WARNING)
    for name in "absl", "gcsfs":  # They log each error that they raise.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logger = logging.getLogger("ruda_jax")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False
