"""Camera calibrations as OpenCV's tools, NumPy, ROS, Kalibr and MPIIFaceGaze save them."""

import itertools
import os
import pathlib
import re
from collections.abc import Iterator
from xml.etree import ElementTree

import numpy as np
import yaml

from ruda_jax.errors import UserError
from ruda_jax.faces.camera import Camera, is_central
from ruda_jax.io.tables import parse_number, read_lines

# Keys are matched in lower case, without punctuation.
_KEYS = {
    "camera_matrix": r"cameramatrix|intrinsics?(matrix)?|k|mtx",
    "distortion_coefficients": r"(cam|camera)?dist(ortion)?(coef(f|fs|s|ficients))?|d",
    "image_width": r"(image)?width",
    "image_height": r"(image)?height",
    "resolution": r"(camera|image)?resolution|imagesize|dim",
    "distortion_model": r"distortionmodel",
    "fisheye_model": r"fisheye(model)?",
    "camera_model": r"cameramodel",
    "second camera": r"cam1|[mk]2|cameramatrix(2|r|right)",
}
_STANDARD = {"plumb_bob", "rational_polynomial", "radtan", "radial-tangential", "none"}
_FISHEYE = {"equidistant", "equi", "fisheye", "kannala_brandt"}
# Any other camera_model is a pinhole, or the name of a product.
_OTHER_PROJECTIONS = r"ds|e?ucm|kb4|mei|fov|.*(omni|fisheye|equi|kannala|sphere|scaramuzza).*"
_STANDARD_COUNTS = (0, 4, 5, 8, 12, 14)
_MOST_WORDS, _DEEPEST = 20, 3
_LARGEST_FILE = 10_000_000  # OpenCV's tools also save every chessboard corner.
_SHORTEST_FOCAL_PX = 30
_Pairs = list[tuple[object, object]]


def read_camera(path: str | os.PathLike[str]) -> Camera:
    """Reads one camera from XML, YAML, JSON, ROS's `ost.txt`, MATLAB or `.npz`."""
    entries = _Entries(pathlib.Path(path).expanduser())
    if "second camera" in entries.words:
        raise UserError(
            f"{entries.path} holds several cameras. Copy the one that filmed to a file of its own, "
            "as cam0, or as camera_matrix and distortion_coefficients."
        )
    if re.fullmatch(_OTHER_PROJECTIONS, entries.text("camera_model")):
        raise UserError(f"{entries.path}: calibrate again with the camera_model pinhole.")
    matrix = _matrix(entries)
    size = _size(entries, matrix[:2, 2])
    if size and not (0 < matrix[0, 2] < size[0] and 0 < matrix[1, 2] < size[1]):
        raise UserError(f"{entries.path}: camera_matrix does not fit its {size[0]}x{size[1]} size.")
    distortion, fisheye = _lens(entries)
    return Camera(matrix, distortion, size, str(entries.path), fisheye)


class _Entries:
    """The words under each of the keys that matter."""

    def __init__(self, path: pathlib.Path) -> None:
        self.path = path
        self.words: dict[str, list[str]] = {}
        for written, value in _read_pairs(path):
            if key := _key(written):
                words = list(itertools.islice(_words(value), _MOST_WORDS))
                if key == "second camera" and len(words) == 1:  # The coefficient k2.
                    continue
                if key == "resolution":  # As in 1280x720.
                    words = " ".join(words).replace("x", " ").split()
                if self.words.setdefault(key, words) != words:
                    raise UserError(f"{path} gives two values for {key}. Keep one.")

    def text(self, key: str) -> str:
        return "".join(self.words.get(key, ())).lower().strip('"')

    def numbers(self, key: str, *counts: int) -> np.ndarray:
        if key not in self.words:
            raise UserError(f"{self.path} has no {key}. Add it, as OpenCV's calibration writes it.")
        values = np.array([parse_number(word, f"{self.path}, {key}") for word in self.words[key]])
        if len(values) not in counts:
            expected = " or ".join(map(str, counts))
            raise UserError(f"{self.path}: {key} must be {expected} numbers, with decimal points.")
        return values


def _matrix(entries: _Entries) -> np.ndarray:
    counts = (4, 9) if entries.text("camera_model") == "pinhole" else (9,)
    values = entries.numbers("camera_matrix", *counts)
    if len(values) == 4:  # Kalibr's.
        fx, fy, cx, cy = values
        values = np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1])
    matrix = values.reshape(3, 3)
    focal = min(matrix[0, 0], matrix[1, 1])
    if focal <= 0 or not np.allclose(matrix[2], (0, 0, 1)):
        raise UserError(
            f"{entries.path}: camera_matrix must be fx 0 cx, 0 fy cy, 0 0 1, row by row."
        )
    if focal < _SHORTEST_FOCAL_PX:
        raise UserError(
            f"{entries.path}: a focal length of {focal:g} is normalised or in millimetres. "
            "Give camera_matrix in pixels."
        )
    return matrix


def _size(entries: _Entries, centre: np.ndarray) -> tuple[int, int] | None:
    sizes = set()
    if "resolution" in entries.words:
        stated = entries.numbers("resolution", 2)
        # An array's shape has the height first, which the principal point gives away.
        swapped = is_central(centre, stated[::-1]) and not is_central(centre, stated)
        sizes.add(tuple(stated[::-1] if swapped else stated))
    if entries.words.keys() & {"image_width", "image_height"}:
        sizes.add((*entries.numbers("image_width", 1), *entries.numbers("image_height", 1)))
    if len(sizes) > 1:
        raise UserError(f"{entries.path} gives two sizes of picture. Keep one.")
    return next(((int(width), int(height)) for width, height in sizes), None)


def _lens(entries: _Entries) -> tuple[np.ndarray, bool]:
    """The coefficients, and whether they are a fisheye's."""
    flag = entries.text("fisheye_model")
    flagged = {"0": "plumb_bob", "false": "plumb_bob", "1": "fisheye", "true": "fisheye"}
    models = {entries.text("distortion_model"), flagged.get(flag, flag)} - {""}
    if not (models <= _STANDARD or models <= _FISHEYE):
        raise UserError(
            f"{entries.path}: the lens model {' and '.join(sorted(models))} cannot be used. "
            "Calibrate with OpenCV's standard (plumb_bob) or fisheye (equidistant) model."
        )
    if models == {"none"}:
        return np.zeros(5), False
    values = entries.numbers("distortion_coefficients", *_STANDARD_COUNTS)
    if models & _FISHEYE:
        if len(values) < 4 or values[4:].any():
            raise UserError(f"{entries.path}: a fisheye has 4 distortion_coefficients.")
        return values[:4], True
    if len(values) == 4 and not models:
        raise UserError(
            f"{entries.path} has 4 distortion_coefficients, which either lens model could have. "
            "Add a distortion_model: fisheye if cv2.fisheye made it, or else plumb_bob."
        )
    return values if len(values) else np.zeros(5), False


def _read_pairs(path: pathlib.Path) -> _Pairs:
    if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
        raise UserError(f"--camera={path} must be a calibration file, below 10 MB.")
    with path.open("rb") as file:
        start = file.read(6)
    if start.startswith((b"MATLAB", b"PK\x03\x04")):
        return _read_arrays(path, matlab=start == b"MATLAB")
    if start.startswith((b"\x80", b"\x93NUMPY")):
        raise UserError(
            f"{path} is a pickle or a single array, which is not read. Save the calibration with "
            "np.savez(file, camera_matrix=..., distortion_coefficients=...)."
        )
    text = "\n".join(line.rstrip() for line in read_lines(path)).strip()
    try:
        if text.startswith("<"):
            nodes = ElementTree.fromstring(text)
            return [(node.tag, node.findtext("data", node.text)) for node in nodes]
        if re.search(r"(?m)^\[image\]$", text):  # ROS's older format: a name, then its numbers.
            return re.findall(r"(?m)^([a-z ]+)\n([-+.\deE \t\n]+)$", text)
        # OpenCV's first line is not YAML. This loader builds only text, lists and mappings.
        plain = re.sub(r"(?m)^%YAML.*", "", text).expandtabs()
        # An echoed ROS topic is a series of documents, and Kalibr nests each camera.
        documents = filter(None, yaml.load_all(plain, yaml.BaseLoader))
        parts = [part for whole in documents for part in (whole, whole.get("cam0", {}))]
        return [pair for part in parts for pair in part.items()]
    except (SyntaxError, yaml.YAMLError, AttributeError, RecursionError, ValueError) as error:
        line = re.search(r"line \d+", str(error))
        raise UserError(
            f"{path}{f', {line[0]},' if line else ''} is not well-formed XML, YAML or JSON. "
            "Give the file that the calibration wrote."
        ) from None


def _read_arrays(path: pathlib.Path, matlab: bool) -> _Pairs:
    import scipy.io  # Workers import this module, and need not wait for SciPy.

    try:
        with path.open("rb") as file:
            arrays = scipy.io.loadmat(file) if matlab else np.load(file, allow_pickle=False)
            return [
                (name, [str(x) for x in arrays[name].flat[:_MOST_WORDS]])
                for name in filter(_key, arrays)
            ]
    except Exception as error:  # Each reader raises half a dozen kinds for a damaged file.
        raise UserError(
            f"{path} cannot be read ({error}). Save it again, from MATLAB with -v7."
        ) from None


def _key(written: object) -> str | None:
    plain = re.sub(r"[\W_]", "", str(written).lower())
    return next((key for key, pattern in _KEYS.items() if re.fullmatch(pattern, plain)), None)


def _words(value: object, depth: int = _DEEPEST) -> Iterator[str]:
    if isinstance(value, str):
        yield from value.split()
    elif isinstance(value, dict) and depth:
        yield from _words(value.get("data", [value.get("width"), value.get("height")]), depth - 1)
    elif isinstance(value, list) and depth:
        for item in value[:_MOST_WORDS]:
            yield from _words(item, depth - 1)
