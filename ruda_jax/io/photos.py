"""The one reader and writer of image files. Pictures are uint8 RGB `[H, W, 3]`."""

import collections
import contextlib
import dataclasses
import logging
import math
import os
import pathlib
import re
import struct
import warnings
from collections.abc import Iterable, Iterator

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import pillow_heif

from ruda_jax.errors import Unreadable
from ruda_jax.io.frames import Frame, MediaFile

_logger = logging.getLogger(__name__)
pillow_heif.register_heif_opener()

SUFFIX = re.compile(r"\.(avif|bmp|hei[cf]|hif|jfif|jpe?g|p[gnp]m|png|tiff?|webp)$", re.IGNORECASE)
WRITABLE = (".jpg", ".jpeg", ".png", ".webp")
_BY_PILLOW = ("AVIF", "HEIF", "WEBP")  # OpenCV lacks these, or leaves them sideways.
_REDUCED = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}
_WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
_HOT_SHARE = 0.001  # Of the pixels: stuck ones and glints, which say nothing about the depth.
_PHOTOS_MEASURED = 64


class Depth:
    """The white of an input's deep photos, since cameras put 10, 12 or 14 bits into 16-bit files.

    Files of one type share it, so that a dark photo stays dark. It is measured on photos from all
    through the input, when the first deep one is read.
    """

    def __init__(self, paths: Iterable[str | os.PathLike[str]] = ()) -> None:
        by_type = collections.defaultdict(list)
        for path in paths:
            by_type[_type(path)].append(path)
        self._samples = {
            suffix: alike[:: math.ceil(len(alike) / _PHOTOS_MEASURED)]
            for suffix, alike in by_type.items()
        }
        self._whites: dict[tuple[str, np.dtype], float] = {}

    def white(self, path: pathlib.Path, image: np.ndarray) -> float:
        own, kind = _white(image), (_type(path), image.dtype)
        if kind not in self._whites:
            self._whites[kind] = max(self._sampled_whites(*kind), default=0)
        shared = self._whites[kind] or own
        if own > 2 * shared:
            _logger.warning(
                "%s uses more bits than the other photos, so it has its own scale.", path
            )
            return own
        return shared

    def _sampled_whites(self, suffix: str, dtype: np.dtype) -> Iterator[float]:
        for path in self._samples.get(suffix, ()):
            with contextlib.suppress(Unreadable):  # It is reported in its turn.
                if (image := _decode(pathlib.Path(path))).dtype == dtype:
                    yield _white(image)


@dataclasses.dataclass(frozen=True)
class Photo(MediaFile):
    depth: Depth | None = dataclasses.field(default=None, compare=False, repr=False)
    length = 1

    def read(self) -> np.ndarray:
        return read_photo(self.path, depth=self.depth)

    def frames(self, indices: Iterable[int] | None = None, seek: bool = False) -> Iterator[Frame]:
        if indices is None or 0 in indices:
            yield Frame(self.read(), self.name)


def read_photo(
    path: pathlib.Path, needed_px: int | None = None, depth: Depth | None = None
) -> np.ndarray:
    """Upright, without alpha, and in 8 bits. Raises `Unreadable`.

    Args:
      needed_px: lets a JPEG be decoded at a fraction of its size, with this longer side at least.
      depth: that of the input which it belongs to; by default, its own.
    """
    image = _decode(path, needed_px)
    if image.dtype == np.uint8:
        return image
    white = (depth or Depth()).white(path, image)
    return np.rint(np.clip(image * np.float32(255 / white), 0, 255)).astype(np.uint8)


def upright(photo: PIL.Image.Image) -> np.ndarray:
    """The RGB of an 8-bit picture, turned as its EXIF tag says."""
    image, orientation = np.array(photo.convert("RGB")), None
    # Pillow's `exif_transpose` also rewrites the other tags, and fails on any that is malformed.
    with contextlib.suppress(IndexError, SyntaxError, struct.error):
        orientation = photo.getexif().get(PIL.ExifTags.Base.Orientation)
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    down, across = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return np.ascontiguousarray(image[:: -1 if down else 1, :: -1 if across else 1])


def encode_photo(image: np.ndarray, suffix: str) -> bytes:
    """The content of a file that ends in one of `WRITABLE`. A JPEG has quality 95."""
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def _decode(path: pathlib.Path, needed_px: int | None = None) -> np.ndarray:
    """Upright RGB, in the file's own type of number."""
    try:
        flags = cv2.IMREAD_UNCHANGED  # For TIFF, whose floats OpenCV reads in no other way.
        # Pillow reads the header alone, and refuses absurd sizes. It does not know every TIFF.
        with (
            contextlib.suppress(PIL.UnidentifiedImageError),
            warnings.catch_warnings(action="ignore"),
            PIL.Image.open(path) as header,
        ):
            if header.format in _BY_PILLOW:
                return upright(header)
            if header.format != "TIFF":
                flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
            if needed_px and header.format in ("JPEG", "MPO"):
                spare = max(header.size) / needed_px
                flags = next((mode for by, mode in _REDUCED.items() if by <= spare), flags)
        image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    except PIL.Image.DecompressionBombError:
        raise Unreadable(f"{path} has more than 178 megapixels") from None
    except (cv2.error, EOFError, RuntimeError, SyntaxError, ValueError):  # As each codec has it.
        image = None
    except OSError as error:
        if error.strerror:
            raise Unreadable(f"{path} cannot be read ({error.strerror})") from None
        image = None
    if image is None:
        raise Unreadable(f"{path} is cut short or is not an image")
    if image.dtype.kind == "f":
        image = np.nan_to_num(image, posinf=0, neginf=0)
    if image.shape[2:] == (3,) and image.dtype == np.uint8:
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, image)
    image = np.atleast_3d(image)
    return image.take([2, 1, 0] if image.shape[2] > 2 else [0, 0, 0], axis=2)


def _white(image: np.ndarray) -> float:
    top = float(np.quantile(image.max(axis=2), 1 - _HOT_SHARE, method="lower"))
    if image.dtype.kind == "f" and top < _WHITES[0] / 8:  # From 0 to 1, or somewhat over.
        return max(top, 1)
    return next((white for white in _WHITES if white >= top), top)


def _type(path: str | os.PathLike[str]) -> str:
    return os.path.splitext(path)[1].lower()
