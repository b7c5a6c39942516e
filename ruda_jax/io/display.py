"""From a decoded picture to what a player shows."""

import collections
import dataclasses
import itertools
import struct
from collections.abc import Iterable, Iterator

import av
import av.filter
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

_WIDEST_PIXEL = 8  # Beyond this, the stated shape is a mistake.
_SAME_SHAPE = 0.02
_RIGHT_ANGLE = 0.9998  # The cosine of one degree.


@dataclasses.dataclass(frozen=True, eq=False)
class _Geometry:
    """`matrix` takes stored x and y to shown ones; `size` is before it, with square pixels."""

    window: tuple[slice, slice]
    size: tuple[int, int]
    matrix: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Picture:
    """A frame that is converted only if it is wanted."""

    frame: av.VideoFrame
    time: float
    stamp: int | None
    geometry: _Geometry


class Display:
    """Deinterlaces, crops, makes pixels square, turns and mirrors.

    Pictures whose resolution changes keep the first size, and so their coordinates. Ones of
    another shape keep their own.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        self._codec, self._reformatter = stream.cctx, VideoReformatter()
        self._crop = struct.unpack(
            "<4I", self._codec.coded_side_data.get("frame_cropping", bytes(16))
        )
        # The container's pixel shape overrules the codec's, which may change along the way.
        stated = float(stream.sample_aspect_ratio or 0)
        self._pixel = stated if stated != float(self._codec.sample_aspect_ratio or 0) else 0
        self._usual_pixel = stated or 1
        self._first_size: tuple[int, int] | None = None

    def pictures(self, decoded: Iterable[tuple[av.VideoFrame, float]]) -> Iterator[Picture]:
        for (*_, interlaced), run in itertools.groupby(self._measured(decoded), _form):
            yield from (_deinterlaced if interlaced else iter)(run)

    def rgb(self, picture: Picture) -> np.ndarray:
        """uint8 `[H, W, 3]`."""
        frame = self._reformatter.reformat(
            picture.frame, format="rgb24", interpolation="BICUBIC", threads=1
        )
        image: np.ndarray = frame.to_ndarray()[picture.geometry.window]
        size = picture.geometry.size
        if image.shape[1::-1] != size:
            shrinks = size[0] < image.shape[1]
            image = cv2.resize(
                image, size, None, 0, 0, cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
            )
        return np.ascontiguousarray(_turned(image, picture.geometry.matrix))

    def _measured(self, decoded: Iterable[tuple[av.VideoFrame, float]]) -> Iterator[Picture]:
        size = None
        for frame, time in decoded:
            if size != (frame.width, frame.height) or frame.key_frame:
                size, geometry = (frame.width, frame.height), self._geometry(frame)
            yield Picture(frame, time, frame.best_effort_timestamp, geometry)

    def _geometry(self, frame: av.VideoFrame) -> _Geometry:
        top, bottom, left, right = self._crop
        if top + bottom >= frame.height or left + right >= frame.width:
            top = bottom = left = right = 0
        window = slice(top, frame.height - bottom), slice(left, frame.width - right)
        pixel = self._pixel or float(self._codec.sample_aspect_ratio or self._usual_pixel)
        pixel = pixel if 1 / _WIDEST_PIXEL <= pixel <= _WIDEST_PIXEL else 1
        size = max(round((frame.width - left - right) * pixel), 1), frame.height - top - bottom
        first = self._first_size = self._first_size or size
        if abs(size[0] * first[1] / (size[1] * first[0]) - 1) < _SAME_SHAPE:
            size = first
        return _Geometry(window, size, _matrix(frame))


def _matrix(frame: av.VideoFrame) -> np.ndarray:
    # `frame.side_data` would tie the frame into a cycle, which only the garbage collector frees.
    side_data = SideDataContainer(frame)  # type: ignore[call-arg]
    if (data := side_data.get("DISPLAYMATRIX")) is None:
        return np.eye(2)
    matrix = np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2].T.astype(float)
    # Its scale is already in the pixel shape.
    return matrix / np.linalg.norm(matrix, axis=0) if np.linalg.det(matrix) else np.eye(2)


def _turned(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if np.abs(matrix[0]).max() < _RIGHT_ANGLE:
        centre = (np.array(image.shape[1::-1]) - 1) / 2
        affine = np.column_stack([matrix, centre - matrix @ centre])
        return cv2.warpAffine(image, affine, image.shape[1::-1])
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        image = cv2.transpose(image)
    across, down = matrix.sum(axis=1) < 0
    return cv2.flip(image, -1 if across and down else int(across)) if across or down else image


def _form(picture: Picture) -> tuple[int, int, str, bool]:
    frame = picture.frame
    return frame.width, frame.height, frame.format.name, frame.interlaced_frame


def _deinterlaced(pictures: Iterator[Picture]) -> Iterator[Picture]:
    """One whole picture for each pair of fields, at the time of the first."""
    first, graph = next(pictures), av.filter.Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{first.frame.width}x{first.frame.height}",
        pix_fmt=first.frame.format.name,
        colorspace=str(first.frame.colorspace),
        range=str(first.frame.color_range),
        time_base="1/1000",
    )
    graph.link_nodes(source, graph.add("bwdif", "send_frame"), graph.add("buffersink")).configure()
    waiting: collections.deque[Picture] = collections.deque()
    for picture in itertools.chain([first], pictures, [None]):
        graph.vpush(picture.frame if picture else None)
        waiting.extend([picture] if picture else [])
        while len(waiting) > (1 if picture else 0):  # The filter looks one picture ahead.
            yield dataclasses.replace(waiting.popleft(), frame=graph.vpull())
