"""One sitting: what the page's messages mean, and how it ends."""

import dataclasses
import io
import json
import logging
import pathlib
import threading
from collections.abc import Sequence
from typing import Any

import av
import numpy as np
from PIL import Image

from ruda_jax.errors import UserError
from ruda_jax.faces.detection import Detector
from ruda_jax.recording import advice
from ruda_jax.recording.dots import Dot
from ruda_jax.recording.take import BadMessage, ScreenSize, Take

_logger = logging.getLogger(__name__)

_LARGEST_PICTURE = 8192  # Pixels along a side.
_TROUBLES = {
    "refused": "The browser may not use the camera. Allow that in the page, and try again there.",
    "missing": "The browser finds no camera. Connect one, and try again in the page.",
    "busy": "The camera gives no picture. Close other programs that use it, and try again.",
    "format": "The browser cannot encode this camera's pictures. Choose another in the page.",
    "unsupported": "This browser cannot record. Open the address in a recent Chrome or Edge.",
}
_ENDINGS = {
    "complete": "",
    "stopped": "the recording was stopped in the page",
    "camera": "the camera stopped",
    "failed": "the browser could not go on recording",
}


class Conflict(Exception):
    """A message that comes at the wrong time."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`cause` says why it ended early, and is empty otherwise. `kept` is empty if nothing was."""

    cause: str
    kept: str = ""
    rate: float = 0.0


class Session:
    """Safe to call from the server's threads. `over` is set once there is an `outcome`."""

    def __init__(
        self,
        folder: pathlib.Path,
        dots: Sequence[Dot],
        detector: Detector | None = None,
        size: ScreenSize | None = None,
        resolution: Sequence[int] = (1280, 720),
    ) -> None:
        self.settings = {
            "dots": [dot._asdict() for dot in dots],
            "resolution": list(resolution),
            "askSize": size is None,
        }
        self.outcome: Outcome | None = None
        self.over, self._lock = threading.Event(), threading.RLock()
        self._folder, self._dots, self._detector, self._size = folder, dots, detector, size
        self._take: Take | None = None

    def receive(self, name: str, body: bytes) -> dict[str, Any]:
        """Acts on a message, and gives the answer. Raises `BadMessage` or `Conflict`."""
        with self._lock:
            if self.outcome:
                raise Conflict
            if name == "check":
                verdicts = advice.judge(_picture(body), self._detector)
                return {subject: verdict._asdict() for subject, verdict in verdicts.items()}
            try:
                self._act(name, body)
            except (OSError, av.FFmpegError) as error:
                self.end(f"nothing more could be written in {self._folder} ({error.strerror})")
            return {"outcome": self.outcome and dataclasses.asdict(self.outcome)}

    def _act(self, name: str, body: bytes) -> None:
        if name == "trouble":
            _logger.warning(_look_up(_TROUBLES, body))
        elif name == "start" and not self._take:
            self._take = Take(self._folder, _json(body), self._size)
            _logger.info("Recording.")
        elif name == "frames" and self._take:
            self._take.add_frames(body)
        elif name == "points" and self._take:
            self._take.add_points(_json(body))
        elif name == "finish":
            self.end(_look_up(_ENDINGS, body))
        else:
            raise Conflict

    def answered(self) -> None:
        """The server stops only after it has told the page the outcome."""
        if self.outcome:
            self.over.set()

    def page_closed(self) -> None:
        with self._lock:
            if self.outcome:
                return
            if self._take:
                self.end("the page was closed")
                self.over.set()
            else:
                _logger.info("The page was closed. Open the address again, or press Ctrl-C.")

    def end(self, cause: str) -> Outcome:
        """Saves what there is. Only the first call counts."""
        with self._lock:
            self.outcome = self.outcome or self._save(cause)
            return self.outcome

    def _save(self, cause: str) -> Outcome:
        try:
            roles = self._take.save() if self._take else []
        except (UserError, OSError) as error:
            return Outcome(f"the recording could not be saved: {str(error).rstrip('.')}")
        if not (roles and self._take):
            return Outcome(cause or "the camera gave no pictures")
        planned = [dot.role for dot in self._dots]
        kept = [
            f"{roles.count(role)} of {planned.count(role)} {role} dots"
            for role in ("calibration", "validation")
        ]
        return Outcome(cause, " and ".join(kept), self._take.rate)


def _json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise BadMessage from None


def _look_up(texts: dict[str, str], body: bytes) -> str:
    """The page only names a text, so nothing of its own reaches the terminal."""
    if (name := body.decode(errors="replace")) not in texts:
        raise BadMessage
    return texts[name]


def _picture(body: bytes) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(body), formats=["JPEG"]) as picture:
            if max(picture.size) <= _LARGEST_PICTURE:
                return np.asarray(picture.convert("RGB"))
    except (OSError, Image.DecompressionBombError):
        pass
    raise BadMessage
