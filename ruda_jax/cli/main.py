"""The `ruda` command. Only the chosen verb is imported, so help is instant."""

import importlib
import io
import os
import signal
import sys

from ruda_jax.errors import Interrupted, UserError
from ruda_jax.io.signals import interrupting

# Verb: (module in this package, summary).
VERBS = {
    "demo": ("demo", "render faces, train, adapt and compare; needs no data"),
    "prepare": ("prepare", "convert a dataset into TFRecords"),
    "inspect": ("inspect", "show what a dataset holds"),
    "train": ("train", "train on labelled faces"),
    "adapt": ("adapt", "adapt a model to unlabelled faces"),
    "evaluate": ("evaluate", "measure a model's angular error"),
    "predict": ("predict", "write the gaze in photos, a video, a webcam or a dataset as CSV"),
    "record": ("record", "film a person who looks at calibration dots in the browser"),
    "calibrate": ("calibrate", "fit a person's gaze to a screen"),
    "study": ("study", "calibrate and predict for a folder of participants, with a report"),
    "import": ("import_weights", "turn PyTorch gaze weights into a model"),
    "export": ("export", "write a model as ONNX"),
    "reproduce": ("reproduce", "run the paper's tables, and write a report"),
}


def usage() -> str:
    verbs = "\n".join(f"  {verb:<10} {summary}" for verb, (_, summary) in VERBS.items())
    return (
        "Adapt a gaze model to a new camera from unlabelled faces.\n\n"
        f"usage: ruda VERB [options]\n\n{verbs}\n\n"
        "`ruda VERB --help` lists a verb's options."
    )


def main() -> None:
    verb, *arguments = sys.argv[1:] or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot spell every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            with interrupting(signal.SIGINT):
                _run(verb, arguments)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # As in `ruda --help | head`. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError) as error:
        sys.exit(f"ruda {verb}: {error}")
    except KeyboardInterrupt as stop:
        print(f"ruda {verb}: {str(stop) or 'interrupted.'}", file=sys.stderr)
        sys.exit(stop.status if isinstance(stop, Interrupted) else 130)


def _run(verb: str, arguments: list[str]) -> None:
    if verb in ("-h", "--help", "help"):
        print(usage())
        return
    if verb not in VERBS:
        sys.exit(f"ruda: there is no verb {verb!r}. Choose from: {', '.join(VERBS)}.")

    from ruda_jax.cli import runner

    runner.run(verb, importlib.import_module(f"ruda_jax.cli.{VERBS[verb][0]}"), arguments)
