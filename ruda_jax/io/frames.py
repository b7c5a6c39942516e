"""What photos, videos and webcams have in common."""

import dataclasses
import pathlib
import zlib

import numpy as np

from ruda_jax.errors import UserError


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """One picture.

    Attributes:
      image: uint8 RGB `[H, W, 3]`.
      source: the name of its recording.
      index: counted from 0 in that recording.
      time: seconds from its start; None for a photo.
    """

    image: np.ndarray
    source: str = ""
    index: int = 0
    time: float | None = None

    def __post_init__(self) -> None:
        image, found = self.image, type(self.image).__name__
        if isinstance(image, np.ndarray):
            if image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
                return
            found = f"{image.dtype} {image.shape}"
        raise UserError(f"a picture must be uint8 RGB [H, W, 3] in a NumPy array, got {found}")


@dataclasses.dataclass(frozen=True)
class MediaFile:
    """A photo or a video. Its frames have `name` as their source."""

    path: pathlib.Path
    name: str

    @property
    def fingerprint(self) -> str:
        """Changes with the content, at the cost of reading only the start."""
        with self.path.open("rb") as file:
            return f"{self.path.stat().st_size}-{zlib.crc32(file.read(1 << 14))}"
