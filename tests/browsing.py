"""Chromium with a file for its camera, and `ruda record` beside it.

Run as a script, this is `ruda` with a detector that is told where the film's face is.
"""

import contextlib
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from filming import KnownFace, person, pinhole

FRAME, SEAT = (640, 480), (0, 0, 450)
INTRINSICS = pinhole(*FRAME, focal=554.26)  # 60 degrees.
_BITS, _BLOCK = 10, 16
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]

# A witness that shares no code and no browser interface with the page. It reads each frame's
# number from the camera's pixels, and notes where the dot is whenever the document changes,
# with a time before that change and one after it.
WITNESS = """
const witness = (window.witness = {frames: [], dots: [], refused: [], shown: 0});
const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (wishes) => {
  const stream = await open(wishes);
  witness.track = stream.getVideoTracks()[0];
  const write = async (frame) => {
    const arrival = performance.now() / 1000, row = new Uint8Array(frame.allocationSize());
    await frame.copyTo(row);
    let number = 0;
    for (let bit = 0; bit < 10; bit++) number |= (row[16 * bit + 8] > 127) << bit;
    witness.frames.push([number, frame.timestamp / 1e6, arrival]);
    witness.shown = number;
    frame.close();
  };
  const processor = new MediaStreamTrackProcessor({track: witness.track, maxBufferSize: 30});
  processor.readable.pipeTo(new WritableStream({write}));
  return stream;
};
let entered = 0;
const animate = requestAnimationFrame;
window.requestAnimationFrame = (callback) => animate((time) => {
  entered = performance.now() / 1000;
  callback(time);
});
addEventListener("securitypolicyviolation", (event) => witness.refused.push(event.blockedURI));
addEventListener("DOMContentLoaded", () => {
  const dot = document.querySelector("#dot");
  new MutationObserver(() => {
    const now = performance.now() / 1000, box = dot.getBoundingClientRect();
    const place = [box.x + box.width / 2, box.y + box.height / 2];
    witness.dots.push([entered, now, ...place.map((value) => value * devicePixelRatio)]);
  }).observe(dot, {attributes: true});
});
"""


def write_film(path, images, rate):
    """A video for `--use-file-for-fake-video-capture`, with each frame's number along its top."""
    with path.open("wb") as file:
        file.write("YUV4MPEG2 W{} H{} F{}:1 Ip A1:1 C420jpeg\n".format(*FRAME, rate).encode())
        for number, image in enumerate(images):
            planes = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
            bits = (number >> np.arange(_BITS)) & 1
            planes[:_BLOCK, : _BITS * _BLOCK] = np.repeat(16 + 219 * bits, _BLOCK)
            file.write(b"FRAME\n" + planes.tobytes())
    return path


def painted_number(image):
    bits = image[_BLOCK // 2, _BLOCK // 2 :: _BLOCK][:_BITS].mean(axis=-1) > 127
    return int(bits @ (1 << np.arange(_BITS)))


def fake_camera(film):
    return ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={film}"]


@contextlib.contextmanager
def chromium(*flags):
    names = [os.environ.get("RUDA_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Chromium is not on PATH; install it, or name it in RUDA_CHROMIUM")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)  # Only a failure waits this long.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*_FLAGS, *flags])


@contextlib.contextmanager
def recording(folder, *options, command=("-m", "ruda_jax")):
    """`ruda record`, with its `url`. The hub is off, so it has no detector unless given one."""
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder.parent / "hub")}
    arguments = [sys.executable, *command, "record", f"--output={folder}", "--nobrowser", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, text=True, env=environment, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            process.url = line.split()[-1]
            yield process
        finally:
            process.kill()


def ending(process):
    """The exit status, and all that was printed."""
    text = "".join(process.communicate(timeout=90))
    assert "Traceback" not in text, text
    return process.returncode, text


if __name__ == "__main__":
    from ruda_jax.cli.main import main
    from ruda_jax.faces.detection import Detector

    known = KnownFace(person(SEAT, (0, 0, -1)), INTRINSICS)
    Detector.__init__, Detector.confirm = lambda *_: None, known.confirm
    Detector.detect = lambda *_, **__: [known.detection]
    main()
