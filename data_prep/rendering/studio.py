"""The wall behind a rendered face, and the sensor before it."""

import dataclasses

import cv2
import numpy as np

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data_prep.rendering.canvas import Vector

assert XGAZE_CROP.distance_mm and XGAZE_CROP.width_mm
DISTANCE_MM, WIDTH_MM = XGAZE_CROP.distance_mm, XGAZE_CROP.width_mm


@dataclasses.dataclass(frozen=True)
class Sensor:
    """What a camera does to a picture, in this order. The default changes nothing.

    Attributes:
      cast: multiplies red, green and blue.
      gain: multiplies all three.
      haze: the share of mid grey mixed in, which lowers contrast.
      blur_mm: Gaussian deviation at the face, so that it means the same at every image size.
      noise: deviation in each pixel, in levels of 255.
    """

    cast: Vector = (1.0, 1.0, 1.0)
    gain: float = 1.0
    haze: float = 0.0
    blur_mm: float = 0.0
    noise: float = 0.0

    def record(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Takes a normalised uint8 `[S, S, 3]` face to what this camera would have saved."""
        scale = np.array(self.cast, np.float32) * self.gain * (1 - self.haze)
        image = image * scale + 128 * self.haze
        if self.blur_mm:
            image = cv2.GaussianBlur(image, (0, 0), self.blur_mm * len(image) / WIDTH_MM)
        if self.noise:
            image += self.noise * rng.standard_normal(image.shape, np.float32)
        return np.rint(image).clip(0, 255).astype(np.uint8)


def backdrop(size: int, rng: np.random.Generator) -> np.ndarray:
    """A wall of one muted colour, out of focus."""
    blotches = rng.uniform(90, 190) + rng.uniform(-25, 25, 3) + rng.uniform(-30, 30, (3, 3, 1))
    return cv2.resize(blotches.astype(np.uint8), (size, size), interpolation=cv2.INTER_CUBIC)
