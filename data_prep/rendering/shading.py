"""The light and dark round an eye, drawn afresh for each person.

The portraits share one studio's light, which brightens the lower lid and hides the lids' edges.
Left as it is, a network reads gaze from that shading, which other rooms do not have.
"""

import dataclasses

import cv2
import numpy as np

from ruda_jax.data_prep.rendering.canvas import ramp
from ruda_jax.data_prep.rendering.lids import Lids

# For each band along a lid: the least and the most of its width in mm, and of its log brightness.
_BANDS = np.array(
    [
        [(0.6, 2.0), (-0.8, 0.15)],  # The upper lashes' roots, or eyeliner.
        [(1.0, 2.2), (-0.1, 0.45)],  # The upper lid, which faces the ceiling.
        [(0.5, 1.4), (-0.5, 0.15)],  # The crease.
        [(2.5, 5.0), (-0.15, 0.4)],  # The fold of skin above it.
        [(0.5, 1.3), (-0.35, 0.15)],  # The lower lashes' roots.
        [(2.0, 5.0), (-0.45, 0.08)],  # The lower lid, which faces the floor.
    ]
)
_BLOTCH_MM = 7.0


@dataclasses.dataclass(frozen=True)
class Shading:
    """What a person's two eyes share. Brightnesses are logarithms.

    Attributes:
      widths, strengths: of each of `_BANDS`.
      corner: the brightness of the inner corner.
      blotches: `[16, 16]` brightnesses that stay with the face as the lids move.
    """

    widths: list[float]
    strengths: list[float]
    corner: float
    blotches: np.ndarray

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Shading":
        widths, strengths = rng.uniform(_BANDS[..., 0], _BANDS[..., 1]).T.tolist()
        blotches = rng.uniform(0.03, 0.16) * rng.standard_normal((16, 16), np.float32)
        return cls(widths, strengths, rng.uniform(-0.7, 0.1), blotches)

    def of_lids(self, lids: Lids, lowered_mm: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log brightness at `[h, w]` places round one eye, with x running outwards."""
        along = lids.along(x)
        upper, lower = lids.heights(along)
        crease = upper - max(lids.fold + 0.65 * lowered_mm, 1)
        _, lid, _, fold, _, bag = self.widths
        middles = upper - 0.3, crease + lid, crease, crease - fold, lower + 1, lower + bag
        bands = [
            strength * np.exp(-(((y - middle) / width) ** 2))
            for middle, width, strength in zip(middles, self.widths, self.strengths, strict=True)
        ]
        bands[1] *= ramp((upper - y - 1) / 1.5)  # Only as much of the lid as the fold leaves.
        from_corner = np.hypot(x - lids.inner - 2, 1.3 * (y - float(lids.upper[2]) - 0.8))
        near = ramp(3.2 - 4.6 * np.abs(along - 0.53))
        return near * sum(bands) + self.corner * np.exp(-((from_corner / 2.6) ** 2))

    def of_face(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log brightness at `[h, w]` places, alike on both sides."""
        columns, rows = np.abs(x) / (1.6 * _BLOTCH_MM), y / _BLOTCH_MM
        return cv2.remap(self.blotches, columns, rows, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
