"""A face as the bytes that a record stores."""

import pathlib

import cv2
import numpy as np

from ruda_jax.io.photos import Photo, encode_photo
from ruda_jax.io.resize import letterbox


def encode(image: np.ndarray | pathlib.Path | Photo, size: int, lossless: bool) -> bytes:
    """A JPEG, or a PNG if `lossless`. A JPEG file of the right size is kept byte for byte."""
    if isinstance(image, pathlib.Path):
        image = Photo(image, image.name)
    if isinstance(image, Photo):
        path, image = image.path, image.read()
        data = path.read_bytes() if image.shape[:2] == (size, size) else b""
        # TensorFlow ignores EXIF, so it would show some such files sideways.
        if data.startswith(b"\xff\xd8") and b"Exif\0\0" not in data:
            return data
    if image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise ValueError(f"images must be uint8 [H, W, 3], got {image.dtype} {image.shape}")
    return encode_photo(letterbox(image, size), ".png" if lossless else ".jpg")


def decode(data: bytes) -> np.ndarray | None:
    """uint8 RGB `[S, S, 3]`, from what `encode` gave."""
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
