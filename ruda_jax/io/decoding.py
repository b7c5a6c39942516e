"""A video file's pictures with their times, past any damage, which is named."""

import contextlib
import dataclasses
import errno
import logging
import math
import pathlib
from collections.abc import Iterator

import av
import av.logging
from av.container import InputContainer
from av.stream import Disposition

from ruda_jax.errors import Unreadable

_logger = logging.getLogger(__name__)

USUAL_RATE = 30.0
_MOST_FAILED_READS = 1000  # In a row.
_NOT_MEDIA = "is cut short, or is not a photo or a video"
_UNSUPPORTED = "is in a video format or colour space that FFmpeg cannot decode"
_MOST_NAMED = 5
_LAST_PACKETS = 3  # Damage this near the end is a cut.
_GAP_STEPS = 1.75  # Film on video alternates steps of 2 and 3 fields.
_AVI_CHUNK_HEADER = 8
_TRANSPORT_PACKET_BYTES = (188, 192, 204)


@dataclasses.dataclass
class Damage:
    """What was wrong with a file. A stretch runs from the last good picture to the next key frame.

    Attributes:
      stretches: `[start, end]` in seconds. The end is infinite until that key frame comes.
      cut_at: the time of the last picture, if the file ends early.
      unplaced: the container skipped something, without saying where.
    """

    stretches: list[list[float]] = dataclasses.field(default_factory=list)
    cut_at: float | None = None
    unplaced: bool = False

    @property
    def ongoing(self) -> bool:
        return bool(self.stretches) and self.stretches[-1][1] == math.inf

    def describe(self) -> str:
        places = [
            f"from {start:.2f} s to {f'{end:.2f} s' if end < math.inf else 'the end'}"
            for start, end in self.stretches[:_MOST_NAMED]
        ]
        if more := self.stretches[_MOST_NAMED:]:
            places.append(f"and in {len(more)} more places")
        faults = [f"is damaged {', '.join(places)}"] if places else []
        if self.cut_at is not None:
            faults.append(f"seems cut short after {self.cut_at:.2f} s")
        return " and ".join(faults)


class Decoder:
    """An open file. Times are seconds from the start of its earliest stream, as in a player."""

    def __init__(self, path: pathlib.Path, container: InputContainer, errors: list[str]) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or Disposition.attached_pic in stream.disposition:
            fault = "holds no video, only sound" if container.streams.audio else _NOT_MEDIA
            raise Unreadable(f"{path} {fault}")
        if stream.cctx is None:
            raise Unreadable(f"{path} {_UNSUPPORTED}")
        self.path, self.container, self.stream, self.damage = path, container, stream, Damage()
        self.start = (container.start_time or 0) / av.time_base
        # MPEG streams restart their clock where recordings were joined, and have no index.
        self.may_restart = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
        self._time, self._shift, self._reached, self._good_packets = -math.inf, 0.0, 0.0, 0
        self._ended_early, self._sought, self._damaged_until = False, False, -math.inf
        self._longest_gap = [0.0, 0.0]
        self._index_holds = container.format.name == "avi"
        # Opening has read the first seconds for good, unless the file is indexed or is rewound.
        if not (stream.frames or self.may_restart):
            self._ended_early = any(map(_is_early_end, errors))
            self.damage.unplaced = not all(map(_is_early_end, errors))

    def packets(self) -> Iterator[av.Packet]:
        """Those of every stream, without the empty ones."""
        packets, failures = self.container.demux(), 0
        while failures < _MOST_FAILED_READS:
            try:
                with _errors() as errors:
                    packet = next(packets, None)
            except av.FFmpegError:
                self._note_damage()
                packets, failures = self.container.demux(), failures + 1
                continue
            for error in errors.get(self.container.format.name, ()):
                if _is_early_end(error):
                    self._ended_early = True
                else:
                    self._note_damage()
            if packet is None:
                return
            if packet.size:
                failures, stamp = 0, packet.dts if packet.pts is None else packet.pts
                end = ((stamp or 0) + (packet.duration or 0)) * float(packet.time_base)
                self._reached = max(self._reached, end)
                yield packet

    def pictures(self) -> Iterator[tuple[av.VideoFrame, float]]:
        """Each picture that can be decoded from here on, and its time."""
        for packet in self.packets():
            if packet.stream_index == self.stream.index:
                self._good_packets += 1
                if packet.is_corrupt or self._leaves_index(packet):
                    self._note_damage(packet)
                yield from self._decode(packet)
        usual = self._longest_step
        yield from self._decode(None)
        # An MPEG stream states no length. But the last pictures wait for ones that are stored after
        # them and shown before, so a cut leaves a gap among them.
        self._ended_early |= self.may_restart and 0 < _GAP_STEPS * usual < self._longest_step
        if self._time == -math.inf:
            raise Unreadable(f"{self.path} has no frame that can be decoded")
        self._check_end()

    def seek(self, stamp: int) -> None:
        """Makes the next call of `pictures` start at the key frame with this timestamp."""
        self.container.seek(stamp, stream=self.stream)
        self._sought = True

    def report(self) -> None:
        if self.damage.unplaced and not self.damage.stretches:
            self.damage.stretches.append(self._longest_gap)  # The likeliest place.
        if self._time > -math.inf and (faults := self.damage.describe()):
            _logger.warning("%s %s. Using the frames that can be decoded.", self.path, faults)

    @property
    def _longest_step(self) -> float:
        return self._longest_gap[1] - self._longest_gap[0]

    def _decode(self, packet: av.Packet | None) -> Iterator[tuple[av.VideoFrame, float]]:
        try:
            pictures = self.stream.decode(packet)
        except av.FFmpegError:
            self._note_damage(packet)
            return
        for picture in pictures:
            time, self._sought = self._time_of(picture), False
            if picture.is_corrupt or picture.decode_error_flags:
                self._note_damage()
            elif picture.key_frame and self.damage.ongoing and time > self._damaged_until:
                self.damage.stretches[-1][1] = time
            if self._longest_step < time - self._time < math.inf:
                self._longest_gap = [self._time, time]
            self._time = time
            yield picture, time

    def _time_of(self, picture: av.VideoFrame) -> float:
        following = max(self._time + 1 / float(self.stream.guessed_rate or USUAL_RATE), 0)
        if picture.best_effort_timestamp is None:  # Bare streams have no clock.
            return following
        time = self._seconds(picture.best_effort_timestamp)
        if self.may_restart and time < self._time:
            self._shift, time = self._shift + following - time, following
        return max(round(time, 6), 0.0)

    def _seconds(self, stamp: int) -> float:
        return stamp * float(self.stream.time_base) - self.start + self._shift

    def _leaves_index(self, packet: av.Packet) -> bool:
        """AVI's reader passes over damage in silence, and numbers on as if nothing were lost."""
        if not self._index_holds:
            return False
        entries = self.stream.index_entries
        entry = (
            entries[entries.search_timestamp(packet.dts or 0, any_frame=True)] if entries else None
        )
        if entry and entry.timestamp == packet.dts:
            self._index_holds = (packet.pos or 0) <= entry.pos + _AVI_CHUNK_HEADER + entry.size
        return not self._index_holds

    def _note_damage(self, packet: av.Packet | None = None) -> None:
        if self._sought:  # Pictures just after a key frame may refer to ones before it.
            return
        if not self.damage.ongoing:
            self.damage.stretches.append([max(self._time, 0), math.inf])
        self._good_packets = 0
        if packet is not None and packet.pts is not None:
            self._damaged_until = self._seconds(packet.pts) + 1e-6

    def _check_end(self) -> None:
        container, size = self.container, self.path.stat().st_size
        stated = 0.0
        if container.format.name == "avi":  # Its duration is scaled to the bytes that are left.
            stated = self.stream.frames * float(self.stream.time_base)
        elif container.duration_estimation_method == "stream":
            stated = (container.duration or 0) / av.time_base
        # The last picture may be shown for longer than its packet says.
        slack = 1 + self._longest_step
        torn = container.format.name == "mpegts" and all(size % n for n in _TRANSPORT_PACKET_BYTES)
        broken_off = self.damage.ongoing and self._good_packets < _LAST_PACKETS
        if broken_off or torn or self._ended_early or self._reached < stated - slack:
            self.damage.cut_at = self._time
        if broken_off and self._time - self.damage.stretches[-1][0] < 1:
            self.damage.stretches.pop()


@contextlib.contextmanager
def opening(path: pathlib.Path) -> Iterator[Decoder]:
    """Reads that one file, and nothing that a playlist in it points to. Raises `Unreadable`."""
    try:
        # Given the name, FFmpeg would read meaning into it.
        with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
            with _errors() as errors:
                container = av.open(file, "r", container_options={"protocol_whitelist": "none"})
            with container:
                yield Decoder(path, container, errors.get(container.format.name, []))
    except av.FFmpegError as error:
        fault = _UNSUPPORTED if error.errno == errno.ENOTSUP else _NOT_MEDIA
        raise Unreadable(f"{path} {fault}") from None
    except OSError as error:
        raise Unreadable(f"{path} cannot be read ({error.strerror or error})") from None


@contextlib.contextmanager
def _errors() -> Iterator[dict[str, list[str]]]:
    """FFmpeg's messages by their source, once the block ends. Some damage shows only in them."""
    level, skip_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    errors: dict[str, list[str]] = {}
    try:
        with av.logging.Capture() as logs:
            yield errors
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skip_repeated)
    for severity, source, message in logs:
        if severity <= av.logging.ERROR or message.startswith("Packet corrupt"):
            errors.setdefault(source, []).append(message)


def _is_early_end(error: str) -> bool:
    return "ended prematurely" in error
