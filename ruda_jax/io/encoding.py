"""The one writer of video: H.264, with the timing and the sound of what was read."""

import collections
import contextlib
import fractions
import itertools
import math
import pathlib
import statistics
from collections.abc import Callable, Generator, Iterator
from typing import Literal

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.stream import Disposition

from ruda_jax.errors import UserError
from ruda_jax.io import decoding
from ruda_jax.io.video import Video, Webcam

_FORMATS = {".mp4": "mp4", ".mkv": "matroska", ".mov": "mov", ".avi": "avi"}
WRITABLE = tuple(_FORMATS)
_TICKS, _AVI_TICKS = 90_000, 240  # In a second. AVI stores every tick, with a picture or without.
_SAMPLES = 48_000
_LONGEST_SLIP = _SAMPLES // 20  # Sound that falls further behind its clock gets silence.
_BT709, _LIMITED_RANGE = 1, 1


@contextlib.contextmanager
def writing(
    path: pathlib.Path, source: Video | Webcam
) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Yields a function that adds an RGB picture at a time. `path` ends in one of `WRITABLE`."""
    form = _FORMATS[path.suffix.lower()]
    options = {"movflags": "+faststart"} if form in ("mp4", "mov") else {}
    with contextlib.ExitStack() as stack:
        with _explained(path):
            output = av.open(str(path.absolute()), "w", form, container_options=options)
        stack.callback(_abandon, output)
        ticks, sound = fractions.Fraction(_AVI_TICKS if form == "avi" else _TICKS), None
        if isinstance(source, Video):
            with decoding.opening(source.path) as decoder:
                rate = decoder.stream.guessed_rate
                if form == "avi" and 0 < float(rate) < _AVI_TICKS:
                    ticks = fractions.Fraction(rate.numerator, rate.denominator)
                if any(stream.cctx for stream in decoder.container.streams.audio):
                    sound = stack.enter_context(contextlib.closing(_sound(source.path)))
        writer = _Writer(output, ticks, sound)

        def write(image: np.ndarray, time: float) -> None:
            with _explained(path):
                writer.add(image, time)

        yield write
        with _explained(path):
            writer.finish(whole=writer.count >= source.length)
            output.close()


class _Writer:
    def __init__(
        self, output: OutputContainer, ticks: fractions.Fraction, sound: Iterator[np.ndarray] | None
    ) -> None:
        self.count, self._output, self._ticks, self._sound = 0, output, ticks, sound
        # With reordered frames, MP4 misstates the length of a video whose rate varies.
        options = {"preset": "veryfast", "crf": "20", "bf": "0"}
        rate = ticks if ticks < _TICKS else round(decoding.USUAL_RATE)
        self._video = output.add_stream("libx264", rate, options, time_base=1 / ticks)
        # AVI cannot state AAC's lead-in, which would delay the pictures.
        codec: Literal["aac", "pcm_s16le"] = "pcm_s16le" if output.format.name == "avi" else "aac"
        self._audio = output.add_stream(codec, _SAMPLES, layout="stereo") if sound else None
        self._stamps: collections.deque[int] = collections.deque(maxlen=16)
        self._samples = 0

    def add(self, image: np.ndarray, time: float) -> None:
        codec = self._video.cctx
        if not self.count:
            codec.width, codec.height = (side + side % 2 for side in image.shape[1::-1])
            codec.pix_fmt, codec.color_range = "yuv420p", _LIMITED_RANGE
            codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        frame = av.VideoFrame.from_ndarray(_fitted(image, codec.width, codec.height), "rgb24")
        frame = frame.reformat(
            format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG", threads=1
        )
        earliest = self._stamps[-1] + 1 if self._stamps else 0
        self._stamps.append(max(round(time * self._ticks), earliest))
        frame.pts, frame.time_base, frame.duration = self._stamps[-1], 1 / self._ticks, self._step()
        self._output.mux(self._video.encode(frame))
        self._add_sound(time)
        self.count += 1

    def finish(self, whole: bool) -> None:
        """The sound ends with the pictures, unless they are those of the `whole` source."""
        if self.count:
            self._output.mux(self._video.encode())
            self._add_sound(math.inf if whole else float(self._stamps[-1] / self._ticks))
            if self._audio:
                self._output.mux(self._audio.encode())

    def _step(self) -> int:
        """The usual ticks between pictures. Only the last one is shown for that long."""
        steps = [later - earlier for earlier, later in itertools.pairwise(self._stamps)]
        return math.ceil(statistics.median(steps or [self._ticks / decoding.USUAL_RATE]))

    def _add_sound(self, until: float) -> None:
        while self._audio and self._sound and self._samples < until * _SAMPLES:
            if (block := next(self._sound, None)) is None:
                return
            frame = av.AudioFrame.from_ndarray(block, "fltp", "stereo")
            frame.sample_rate, frame.pts = _SAMPLES, self._samples
            frame.time_base = fractions.Fraction(1, _SAMPLES)
            self._output.mux(self._audio.encode(frame))
            self._samples += block.shape[1]


def _fitted(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """With bars if it has another shape. An odd side, which H.264 forbids, gains a pixel."""
    if not (0 <= width - image.shape[1] <= 1 and 0 <= height - image.shape[0] <= 1):
        scale = min(width / image.shape[1], height / image.shape[0])
        size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    down, across = height - image.shape[0], width - image.shape[1]
    margins = down // 2, down - down // 2, across // 2, across - across // 2
    return cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT)


def _sound(path: pathlib.Path) -> Generator[np.ndarray, None, None]:
    """Blocks of float32 `[2, N]` without a break from time 0: pauses and damage are silence."""
    with decoding.opening(path) as decoder:
        count = 0
        for _, run in itertools.groupby(_audio_frames(decoder), _form):
            resampler = av.AudioResampler("fltp", "stereo", _SAMPLES)
            for frame in run:
                due = (
                    count if frame.time is None else round((frame.time - decoder.start) * _SAMPLES)
                )
                if due - count > (_LONGEST_SLIP if count else 0):
                    for start in range(count, due, _SAMPLES):
                        yield np.zeros((2, min(due - start, _SAMPLES)), np.float32)
                    count = due
                for block in resampler.resample(frame):
                    count += block.samples
                    yield np.nan_to_num(block.to_ndarray())


def _audio_frames(decoder: decoding.Decoder) -> Iterator[av.AudioFrame]:
    streams = [stream for stream in decoder.container.streams.audio if stream.cctx]
    stream = max(streams, key=lambda each: Disposition.default in each.disposition)
    for packet in decoder.packets():
        if packet.stream_index == stream.index:
            with contextlib.suppress(av.FFmpegError):
                yield from stream.decode(packet)


def _form(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


@contextlib.contextmanager
def _explained(path: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise UserError(
            f"no video can be written in {path.parent} ({error.strerror}). "
            "Make room there, or choose another place."
        ) from None


def _abandon(output: OutputContainer) -> None:
    with contextlib.suppress(av.FFmpegError):  # The first error is the one to show.
        output.close()
