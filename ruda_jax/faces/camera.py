"""The real camera: calibrated, or assumed from a field of view."""

import dataclasses
import math

import numpy as np

from ruda_jax.errors import UserError
from ruda_jax.faces import lens

_MOST_OFF_CENTRE = 0.1  # Of the picture's side; further means another resolution.


def is_central(point: np.ndarray, size: np.ndarray) -> bool:
    """Whether a principal point suits pictures of this `(width, height)`."""
    return bool(np.all(np.abs(point - size / 2) <= _MOST_OFF_CENTRE * size))


@dataclasses.dataclass(frozen=True, eq=False)
class Camera:
    """A camera with one of OpenCV's lens models.

    Attributes:
      intrinsics: `[3, 3]` camera matrix, in pixels.
      distortion: OpenCV's coefficients.
      size: `(width, height)` of the pictures that it was calibrated on, if known.
      name: for messages.
      fisheye: whether the coefficients are the four of `cv2.fisheye`.
    """

    intrinsics: np.ndarray
    distortion: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(5))
    size: tuple[int, int] | None = None
    name: str = "the camera"
    fisheye: bool = False

    def at_size(self, width: int, height: int) -> "Camera":
        """This camera for pictures of that size. Only a known size of the same shape is scaled."""
        size = np.array([width, height])
        if self.size is None:
            centre = self.intrinsics[:2, 2]
            if not is_central(centre, size):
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
        return dataclasses.replace(self, intrinsics=resize @ self.intrinsics, size=(width, height))

    def describe(self) -> list[float]:
        """All its numbers, by which to tell cameras apart."""
        numbers = np.concatenate([self.intrinsics.ravel(), self.distortion, self.size or ()])
        return numbers.tolist() + [-1.0] * self.fisheye

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """The `[N, 3]` points at depth 1 that are seen at `[..., 2]` pixels."""
        return lens.to_rays(pixels, self.intrinsics, self.distortion, self.fisheye)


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
