"""Shows calibration dots in your browser, and films the person who looks at them.

usage: ruda record --output=STUDY/PERSON [--screen_size=15.6in]

The folder gets calibration.webm, points.csv and screen.json, for `ruda calibrate --input=FOLDER`.
The page is served to this machine alone, and loads nothing from elsewhere.
"""

import contextlib
import logging
import pathlib
import re
import shlex
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from typing import TYPE_CHECKING

from absl import flags

from ruda_jax.errors import Interrupted, UserError
from ruda_jax.io import signals
from ruda_jax.recording import dots

if TYPE_CHECKING:
    from ruda_jax.faces.detection import Detector
    from ruda_jax.recording.session import Outcome

_OUTPUT = flags.DEFINE_string("output", None, "The person's folder.", required=True)
_SCREEN_SIZE = flags.DEFINE_string(
    "screen_size", None, "As in 15.6in or 344x194mm, without the bezel. Otherwise the page asks."
)
_RESOLUTION = flags.DEFINE_string(
    "resolution", "1280x720", "What to ask of the camera. Match the person's other videos."
)
_DOT_SECONDS = flags.DEFINE_float(
    "dot_seconds", dots.DOT_SECONDS, "How long each fixed dot stays.", 0.1, 10
)
_MOVING_SECONDS = flags.DEFINE_float(
    "moving_seconds", dots.MOVING_SECONDS, "How long the moving dot stays; 0 leaves it out.", 0, 300
)
_DETECTOR = flags.DEFINE_string(
    "detector", None, "To check the face: a YuNet ONNX file. By default it is downloaded, once."
)
_BROWSER = flags.DEFINE_bool("browser", True, "Open the page. --nobrowser only prints its address.")
_PORT = flags.DEFINE_integer("port", 0, "A fixed port, as for an SSH tunnel.", 0, 65_535)

_logger = logging.getLogger(__name__)
_SLOW_RATE = 15


def main(_: list[str]) -> None:
    from ruda_jax.recording import take
    from ruda_jax.recording.server import Server
    from ruda_jax.recording.session import Session

    size = None if _SCREEN_SIZE.value is None else take.ScreenSize.parse(_SCREEN_SIZE.value)
    sequence, resolution = dots.sequence(_DOT_SECONDS.value, _MOVING_SECONDS.value), _resolution()
    with _writable(_OUTPUT.value) as folder:
        take.refuse_recorded(folder)
        session = Session(folder, sequence, _detector(), size, resolution)
        with Server(session, _PORT.value) as server, signals.Deferral() as deferral:
            print(f"The page is at {server.url}", flush=True)
            if _BROWSER.value:  # Some browsers do not return until they are closed.
                threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
            while not (session.over.wait(0.1) or deferral.received):
                pass
            outcome = session.end("interrupted")
    if outcome.cause == "interrupted" and deferral.received:
        raise Interrupted(deferral.received, _what_is_kept(outcome, folder))
    if outcome.cause:
        raise UserError(f"{outcome.cause}. {_what_is_kept(outcome, folder)}")
    if outcome.rate < _SLOW_RATE:
        _logger.warning("That is few frames. Try more light, or a lower --resolution.")
    print(
        f"Wrote {folder}: {outcome.kept}, at {outcome.rate:.0f} frames a second. Next:\n"
        f"ruda calibrate --input={shlex.quote(str(folder))} --output=fit.json"
    )


def _what_is_kept(outcome: "Outcome", folder: pathlib.Path) -> str:
    if not outcome.kept:
        return f"Nothing was added to {folder}."
    return f"{folder} keeps what was filmed: {outcome.kept}. To start again, name another folder."


def _resolution() -> list[int]:
    if not (match := re.fullmatch(r"([1-9]\d{1,3})x([1-9]\d{1,3})", _RESOLUTION.value)):
        raise UserError(f"--resolution is in pixels, as in 1280x720; got {_RESOLUTION.value}.")
    return [int(side) for side in match.groups()]


@contextlib.contextmanager
def _writable(name: str) -> Iterator[pathlib.Path]:
    """Fails before anybody sits down, and leaves no empty folder to be taken for a participant."""
    folder = pathlib.Path(name)
    if not name or "://" in name or folder.is_file():
        raise UserError(f"--output={name} is not a local folder. Name one, as in study/p01.")
    new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"--output={name} cannot be written ({error.strerror}).") from None
    try:
        yield folder
    finally:
        if new:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _detector() -> "Detector | None":
    from ruda_jax.faces.detection import Detector

    try:
        return Detector(_DETECTOR.value)
    except UserError as error:
        if _DETECTOR.value:
            raise
        _logger.warning("Recording without a check of the face: %s", error)
        return None
