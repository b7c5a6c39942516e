"""Eyelids: their outlines, how they follow the gaze, and which skin each movement brings into view.

An eye is twelve complex points in mm, whose x runs outwards from the nose. The constants below
name them.
"""

import dataclasses

import numpy as np

from ruda_jax.data_prep.rendering.canvas import ramp

INNER, OUTER = 0, 1  # The corners.
UPPER, LOWER = slice(2, 5), slice(5, 8)  # The margins between them.
CREASE, PUPIL, IRIS = 8, 9, [10, 11]
CARUNCLE = 0.13  # The usual `Lids.caruncle`.

_ALONG = np.linspace(0, 1, 33)
_ARCH = 4 * _ALONG * (1 - _ALONG)
_LASH_LINE_MM = 1.0
_CREASE_TO_BROW_MM, _LID_TO_CHEEK_MM = 11.0, 12.0


@dataclasses.dataclass(frozen=True)
class Lids:
    """The opening of one eye, in mm.

    Attributes:
      inner, outer: x of the corners.
      upper, lower: y of the margins, at even steps from the inner corner to the outer.
      fold: from the upper margin up to the crease.
      caruncle: the share of the width, at the inner corner, that is not eyeball.
    """

    inner: float
    outer: float
    upper: np.ndarray
    lower: np.ndarray
    fold: float
    caruncle: float = CARUNCLE

    @classmethod
    def of(cls, eye: np.ndarray) -> "Lids":
        inner, outer = eye[INNER].real, eye[OUTER].real

        def margin(between: np.ndarray) -> np.ndarray:
            points = np.r_[eye[INNER], between, eye[OUTER]]
            powers = np.vander((points.real - inner) / (outer - inner))
            return np.polyval(np.linalg.solve(powers, points.imag), _ALONG)

        fold = max((eye[UPPER][1] - eye[CREASE]).imag, _LASH_LINE_MM + 0.3)
        return cls(float(inner), float(outer), margin(eye[UPPER]), margin(eye[LOWER]), float(fold))

    @property
    def opening(self) -> float:
        """The widest gap between the lids, over the eye's width."""
        return float((self.lower - self.upper).max() / (self.outer - self.inner))

    def moved(self, upper_mm: float, lower_mm: float, outwards_mm: float = 0.0) -> "Lids":
        """With the middle of each margin this much lower, and the peak drawn sideways."""
        lean = 0.22 * outwards_mm * (2 * _ALONG - 1) * _ARCH
        corners = 0.12 * _ALONG + 0.04  # They follow a little, the outer more than the inner.
        share = corners + (1 - corners) * _ARCH**0.85
        lower = self.lower + lower_mm * share + 0.4 * lean
        upper = np.minimum(self.upper + upper_mm * share - lean, lower)
        upper[[0, -1]] = lower[[0, -1]] = (upper[[0, -1]] + lower[[0, -1]]) / 2
        return dataclasses.replace(self, upper=upper, lower=lower)

    def closed(self, share: float) -> "Lids":
        """Part of the way through a blink, nearly all of which is the upper lid's."""
        gap = share * (self.lower - self.upper)
        return dataclasses.replace(self, upper=self.upper + 0.9 * gap, lower=self.lower - 0.1 * gap)

    def along(self, x: np.ndarray) -> np.ndarray:
        """0 at the inner corner and 1 at the outer."""
        return (x - self.inner) / (self.outer - self.inner)

    def heights(self, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """y of the upper and the lower margin."""
        upper, lower = (np.interp(along, _ALONG, y).astype("f") for y in (self.upper, self.lower))
        return upper, lower

    def margins(self, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Complex points on the upper and the lower margin."""
        x, (upper, lower) = self.inner + along * (self.outer - self.inner), self.heights(along)
        return x + 1j * upper, x + 1j * lower


def skin_source(
    lids: Lids, photographed: Lids, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where in the photograph the skin at `(x, y)` comes from, when the eye has these lids.

    Returns:
      How far outwards and downwards that is, and the share of the skin there which the
      photograph does not show, because it lay folded in the crease.
    """
    along = lids.along(x)
    (upper, lower), (old_upper, old_lower) = lids.heights(along), photographed.heights(along)
    drop, above = upper - old_upper, np.maximum(upper - y, 0)

    # The lash line moves whole. The lid above it takes most of the movement, the brow the rest.
    old_lid = photographed.fold - _LASH_LINE_MM
    lid = np.maximum(lids.fold - _LASH_LINE_MM + 0.65 * drop, 0.2)
    brow = np.maximum(_CREASE_TO_BROW_MM + old_lid - lid + drop, 2)
    on_lid = (above - _LASH_LINE_MM) / lid
    on_brow = ramp((above - _LASH_LINE_MM - lid) / brow)
    stretch = (lid - old_lid) * ramp(on_lid)
    shift_above = (stretch - drop) * (1 - on_brow)
    shift_below = (old_lower - lower) * ramp(1 - (y - lower) / _LID_TO_CHEEK_MM)
    downwards = shift_above + (shift_below - shift_above) * ramp(
        (y - upper) / (lower - upper + 0.1)
    )

    near = ramp(4 - 4 * np.abs(along - 0.5) / 0.75)
    outwards = photographed.inner + along * (photographed.outer - photographed.inner) - x
    outwards *= (1 - on_brow) * ramp(1 - (y - lower) / _LID_TO_CHEEK_MM)
    unfolded = ramp(1 - 1.2 * old_lid / lid) * ramp(6 * on_lid * (1.15 - on_lid))
    return near * outwards, near * downwards, near * unfolded
