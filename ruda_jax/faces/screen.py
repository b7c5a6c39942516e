"""Where on a screen a person looks: by a scene in 3D, by a map fitted to them, or by both."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ruda_jax import personal
from ruda_jax.errors import UserError
from ruda_jax.faces.normalisation import to_angles, to_vector


class Looks(NamedTuple):
    """What was seen of one look, or of many along a leading axis.

    Attributes:
      origin: `[..., 3]` mm, the face centre in the real camera's frame.
      rotation: `[..., 3, 3]`, from that frame to the virtual camera's.
      angles: `[..., 2]`, the model's prediction.
      features: `[..., F]`, from `Model.read`.
    """

    origin: np.ndarray
    rotation: np.ndarray
    angles: np.ndarray
    features: np.ndarray | None = None

    def select(self, which: np.ndarray) -> "Looks":
        return Looks._make(None if column is None else column[which] for column in self)

    @property
    def inputs(self) -> np.ndarray:
        """`[..., 3 + F]`, what a map reads."""
        features = self.angles[..., :0] if self.features is None else self.features
        return personal.inputs_of(self.angles, features)

    def meet(self, angles: np.ndarray, point: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """`[..., 3]` mm, where a gaze at these angles meets a plane; NaN if it leads away."""
        gaze = np.einsum("...ij,...i->...j", self.rotation, to_vector(angles))
        with np.errstate(divide="ignore", invalid="ignore"):
            reach = ((point - self.origin) @ normal) / (gaze @ normal)
        reach = np.where((reach > 0) & np.isfinite(reach), reach, np.nan)
        return self.origin + reach[..., None] * gaze


@dataclasses.dataclass(frozen=True, eq=False)
class Screen:
    """One person before one screen. A pixel is `scene_share` of the scene's, plus the map's.

    Attributes:
      corner: `[3]` mm, pixel (0, 0) in the camera's frame.
      axes: `[2, 3]` mm, one pixel's step in x and in y.
      offset, gain: `[2]` each. The model predicts `gain * angles + offset` for the true angles.
      loose_box: whether it was fitted with `FaceFinder`'s option of that name.
      map: `[3 + F, 2]` pixels for each of `Looks.inputs`, or `[3, 2]` if it reads no features.
      size_px: the screen's width and height, if they were given.
      model: the fingerprint of the model whose features the map reads, if it does.
    """

    corner: np.ndarray
    axes: np.ndarray
    offset: np.ndarray
    gain: np.ndarray
    loose_box: bool = False
    scene_share: float = 1.0
    map: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((3, 2)), repr=False)
    size_px: tuple[float, float] | None = None
    model: str | None = None

    def locate(self, looks: Looks) -> np.ndarray:
        """The `[..., 2]` pixels looked at; NaN where the gaze leads away from the screen."""
        inputs = looks.inputs
        if len(self.map) not in (3, inputs.shape[-1]):
            raise UserError(
                f"this calibration reads {len(self.map) - 3} features of the model that it was "
                f"fitted with, and got {inputs.shape[-1] - 3}. Use that model, or calibrate again."
            )
        mapped = inputs[..., : len(self.map)] @ self.map
        if not self.scene_share:
            return np.where(to_vector(looks.angles)[..., 2:] < 0, mapped, np.nan)
        angles = (looks.angles - self.offset) / self.gain
        hits = looks.meet(angles, self.corner, np.cross(*self.axes))
        return self.scene_share * (hits - self.corner) @ np.linalg.pinv(self.axes) + mapped

    def misses(self, looks: Looks, pixels: np.ndarray) -> np.ndarray:
        """`[N, 2]` radians: the predictions, less those that the scene gives for `pixels`."""
        towards = np.einsum("nij,nj->ni", looks.rotation, self._towards(looks.origin, pixels))
        return looks.angles - (self.gain * to_angles(towards) + self.offset)

    def degrees(self, origin: np.ndarray, pixels: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The angle between `[..., 2]` points, for a face at `[..., 3]` mm."""
        a, b = self._towards(origin, pixels), self._towards(origin, others)
        return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), np.sum(a * b, -1)))

    def _towards(self, origin: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        return self.corner + pixels @ self.axes - origin
