"""The one reader and writer of image files. Pictures are uint8 RGB `[H, W, 3]`."""

import pathlib
import re
import warnings

import cv2
import numpy as np
import PIL.Image

from ruda_jax.errors import Unreadable

SUFFIX = re.compile(r"\.(avif|bmp|jfif|jpe?g|p[gnp]m|png|tiff?|webp)$", re.IGNORECASE)
WRITABLE = (".jpg", ".jpeg", ".png", ".webp")
_REDUCED = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}


def read_photo(path: pathlib.Path, needed_px: int | None = None) -> np.ndarray:
    """Upright by its EXIF tag, without alpha, and in 8 bits. Raises `Unreadable`.

    Args:
      needed_px: lets a JPEG be decoded at a fraction of its size, with this longer side at least.
    """
    try:
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
        # Pillow reads the header alone, and refuses absurd sizes.
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(path) as header:
            if needed_px and header.format in ("JPEG", "MPO"):
                spare = max(header.size) / needed_px
                flags = next((mode for by, mode in _REDUCED.items() if by <= spare), flags)
        image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    except PIL.Image.DecompressionBombError:
        raise Unreadable(f"{path} has more than 178 megapixels") from None
    except (PIL.UnidentifiedImageError, cv2.error):
        image = None
    except OSError as error:
        raise Unreadable(f"{path} cannot be read ({error.strerror or error})") from None
    if image is None:
        raise Unreadable(f"{path} is cut short or is not an image")
    if image.dtype != np.uint8:
        # Infrared and industrial cameras put 10, 12 or 14 bits into 16-bit files.
        whites, brightest = [1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16))], image.max()
        white = next((white for white in whites if white >= brightest), brightest)
        image = cv2.convertScaleAbs(image, alpha=255 / float(white))
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, image)


def encode_photo(image: np.ndarray, suffix: str) -> bytes:
    """The content of a file that ends in one of `WRITABLE`. A JPEG has quality 95."""
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()
