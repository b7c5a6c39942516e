"""Image files to RGB arrays, and faces to the bytes that a record stores."""

import pathlib

import cv2
import numpy as np

from ruda_jax.data.source import Unreadable
from ruda_jax.io.resize import resize_face

JPEG_QUALITY = 95


def decode(data: bytes) -> np.ndarray | None:
    """uint8 RGB `[H, W, 3]`, upright by its EXIF tag; None unless `data` is a whole image."""
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    except cv2.error:
        return None


def _read(path: pathlib.Path) -> tuple[bytes, np.ndarray]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Unreadable(f"{path} cannot be read ({error.strerror})") from None
    image = decode(data)
    if image is None:
        raise Unreadable(f"{path} is cut short or is not an image")
    return data, image


def read_image(path: pathlib.Path) -> np.ndarray:
    """uint8 RGB `[H, W, 3]`. Raises `Unreadable`."""
    return _read(path)[1]


def fit(image: np.ndarray, size: int) -> np.ndarray:
    """Resizes to a square. It pads with black, since stretching would change directions."""
    height, width = image.shape[:2]
    side = max(height, width)
    if height != width:
        top, left = (side - height) // 2, (side - width) // 2
        margins = (top, side - height - top, left, side - width - left)
        image = cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT)
    return resize_face(image, size)


def encode(image: np.ndarray | pathlib.Path, size: int, lossless: bool) -> bytes:
    """A JPEG, or a PNG if `lossless`. A JPEG file of the right size is kept byte for byte."""
    if isinstance(image, pathlib.Path):
        data, image = _read(image)
        # TensorFlow ignores EXIF, so it would show some such files sideways.
        plain_jpeg = data.startswith(b"\xff\xd8") and b"Exif\0\0" not in data
        if plain_jpeg and image.shape[:2] == (size, size):
            return data
    if image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise ValueError(f"images must be uint8 [H, W, 3], got {image.dtype} {image.shape}")
    bgr = cv2.cvtColor(fit(image, size), cv2.COLOR_RGB2BGR)
    if lossless:
        return cv2.imencode(".png", bgr)[1].tobytes()
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
