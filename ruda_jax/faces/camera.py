"""The real camera: read from an OpenCV calibration file, or assumed from a field of view."""

import dataclasses
import itertools
import math
import os
import pathlib
import re
from collections.abc import Iterator
from xml.etree import ElementTree

import cv2
import numpy as np
import yaml

from ruda_jax.errors import UserError
from ruda_jax.io.tables import parse_number, read_lines

# Keys are matched in lower case, without punctuation.
_KEYS = {
    "camera_matrix": r"cameramatrix|intrinsics?(matrix)?|k|mtx",
    "distortion_coefficients": r"(cam|camera)?dist(ortion)?(coef(f|fs|s|ficients))?|d",
    "image_width": r"(image)?width",
    "image_height": r"(image)?height",
    "fisheye": r"(fisheye|distortion)model",
}
_STANDARD_LENS = "|0|false|plumb_bob|rational_polynomial"
_DISTORTION_COUNTS = (4, 5, 8, 12, 14)
_MOST_WORDS = 20
_LARGEST_FILE = 10_000_000  # OpenCV's tools also save every chessboard corner.
_MOST_OFF_CENTRE = 0.1  # Of the picture's side; further means another resolution.


@dataclasses.dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera with OpenCV's lens model.

    Attributes:
      intrinsics: `[3, 3]` camera matrix, in pixels.
      distortion: OpenCV's coefficients.
      size: `(width, height)` of the pictures that it was calibrated on, if known.
      name: for messages.
    """

    intrinsics: np.ndarray
    distortion: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(5))
    size: tuple[int, int] | None = None
    name: str = "the camera"

    def at_size(self, width: int, height: int) -> "Camera":
        """This camera for pictures of that size. Only a known size of the same shape is scaled."""
        size = np.array([width, height])
        if self.size is None:
            centre = self.intrinsics[:2, 2]
            if np.abs(centre / size - 0.5).max() > _MOST_OFF_CENTRE:
                raise UserError(
                    f"{self.name} seems to be for pictures of about {2 * centre[0]:.0f}x"
                    f"{2 * centre[1]:.0f}, and these are {width}x{height}. Calibrate at this "
                    "resolution, or add the image_width and image_height that the file is for."
                )
            return self
        scale = size / self.size
        if not math.isclose(*scale, rel_tol=0.01):
            raise UserError(
                f"{self.name} is for pictures of {self.size[0]}x{self.size[1]}, and these are "
                f"{width}x{height}, another shape. Calibrate at this resolution and orientation."
            )
        resize = np.diag([*scale, 1])
        resize[:2, 2] = (scale - 1) / 2  # Pixel centres are at whole numbers.
        return Camera(resize @ self.intrinsics, self.distortion, (width, height), self.name)

    def describe(self) -> list[float]:
        """All its numbers, by which to tell cameras apart."""
        return np.concatenate([self.intrinsics.ravel(), self.distortion, self.size or ()]).tolist()

    def ray(self, pixel: np.ndarray) -> np.ndarray:
        """The `[3]` point at depth 1 that is seen at `(x, y)`."""
        point = cv2.undistortPoints(pixel.reshape(1, 1, 2), self.intrinsics, self.distortion)
        return np.append(point, 1)


@dataclasses.dataclass(frozen=True)
class FieldOfView:
    """An uncalibrated camera that sees `degrees` along the longer side of its pictures."""

    degrees: float = 60.0

    def __post_init__(self) -> None:
        if not 2 <= self.degrees <= 150:
            raise UserError(f"--field_of_view is in degrees, from 2 to 150; got {self.degrees:g}.")

    def at_size(self, width: int, height: int) -> Camera:
        focal = max(width, height) / 2 / math.tan(math.radians(self.degrees) / 2)
        intrinsics = [[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]
        return Camera(np.array(intrinsics), size=(width, height))

    def describe(self) -> list[float]:
        return [float(self.degrees)]


def read_camera(path: str | os.PathLike[str]) -> Camera:
    """Reads a calibration in XML, YAML or JSON, as OpenCV and ROS write them."""
    path = pathlib.Path(path).expanduser()
    entries = _read_entries(path)
    if not re.fullmatch(_STANDARD_LENS, "".join(entries.get("fisheye", ())), re.IGNORECASE):
        raise UserError(f"{path} is not for OpenCV's standard lens model. Calibrate with that one.")

    def numbers(key: str, *counts: int) -> np.ndarray:
        if key not in entries:
            raise UserError(f"{path} has no {key}. Add it, as OpenCV's calibration writes it.")
        values = np.array([parse_number(word, f"{path}, {key}") for word in entries[key]])
        if len(values) not in counts:
            expected = " or ".join(map(str, counts))
            raise UserError(f"{path}: {key} must be {expected} numbers, with decimal points.")
        return values

    matrix = numbers("camera_matrix", 9).reshape(3, 3)
    if min(matrix[0, 0], matrix[1, 1]) <= 0 or not np.allclose(np.tril(matrix)[2], (0, 0, 1)):
        raise UserError(f"{path}: camera_matrix must be fx 0 cx, 0 fy cy, 0 0 1, row by row.")
    size = None
    if entries.keys() & {"image_width", "image_height"}:
        size = int(numbers("image_width", 1)[0]), int(numbers("image_height", 1)[0])
        if not (0 < matrix[0, 2] < size[0] and 0 < matrix[1, 2] < size[1]):
            raise UserError(f"{path}: camera_matrix does not fit its image_width and image_height.")
    return Camera(matrix, numbers("distortion_coefficients", *_DISTORTION_COUNTS), size, str(path))


def _read_entries(path: pathlib.Path) -> dict[str, list[str]]:
    """The words under each of the keys that matter."""
    if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
        raise UserError(f"--camera={path} must be an OpenCV calibration file, below 10 MB.")
    text = "".join(read_lines(path)).strip()
    try:
        if text.startswith("<"):
            nodes = ElementTree.fromstring(text)
            pairs = [(node.tag, node.findtext("data", node.text)) for node in nodes]
        else:
            # OpenCV's first line is not YAML. This loader builds only text, lists and mappings.
            plain = re.sub(r"(?m)^%YAML.*", "", text).expandtabs()
            pairs = list(yaml.load(plain, yaml.BaseLoader).items())
    except (ElementTree.ParseError, yaml.YAMLError, AttributeError, RecursionError) as error:
        line = re.search(r"line \d+", str(error))
        raise UserError(
            f"{path}{f', {line[0]},' if line else ''} is not well-formed XML, YAML or JSON. "
            "Give the file that OpenCV's calibration wrote."
        ) from None
    entries: dict[str, list[str]] = {}
    for written, value in pairs:
        for key, pattern in _KEYS.items():
            if re.fullmatch(pattern, re.sub(r"[\W_]", "", written.lower())):
                words = list(itertools.islice(_words(value), _MOST_WORDS))
                if entries.setdefault(key, words) != words:
                    raise UserError(f"{path} gives two values for {key}. Keep one.")
    return entries


def _words(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _words(value.get("data"))
    elif isinstance(value, list):
        yield from itertools.chain.from_iterable(map(_words, value))
    elif isinstance(value, str):
        yield from value.split()
