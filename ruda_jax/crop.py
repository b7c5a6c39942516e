"""How a face was cut from its photograph. Every dataset and saved model records this."""

import dataclasses
import math
import numbers
from typing import Literal

from ruda_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Crop:
    """A virtual camera, a plain box round the face, or unknown.

    Attributes:
      kind: `camera` for normalised faces, `box` for a detector's square.
      distance_mm: from the virtual camera to the face centre; cameras only.
      width_mm: the square that the image covers at that distance; cameras only. An image `size`
        pixels wide has a focal length of `size * distance_mm / width_mm` pixels.
    """

    kind: Literal["camera", "box", "unknown"] = "unknown"
    distance_mm: float | None = None
    width_mm: float | None = None

    def __post_init__(self) -> None:
        lengths = (self.distance_mm, self.width_mm)
        if self.kind == "camera":
            sound = all(isinstance(mm, numbers.Real) and 0 < float(mm) < math.inf for mm in lengths)
        else:
            sound = self.kind in ("box", "unknown") and lengths == (None, None)
        if not sound:
            raise UserError("a crop is box, unknown, or camera with a positive distance and width")

    def __str__(self) -> str:
        if self.kind == "camera":
            return f"a virtual camera ({self.width_mm:g} mm wide at {self.distance_mm:g} mm)"
        return {"box": "a plain box", "unknown": "an unknown crop"}[self.kind]

    def differs_from(self, other: "Crop") -> bool:
        """Whether both crops are known and show the face differently."""
        if "unknown" in (self.kind, other.kind):
            return False
        same_width = math.isclose(self.width_mm or 0, other.width_mm or 0, rel_tol=0.01)
        return self.kind != other.kind or not same_width


# Focal length 960 at 224 px: ETH-XGaze's, and GazeHub's for MPIIFaceGaze and EyeDiap.
XGAZE_CROP = Crop("camera", distance_mm=600.0, width_mm=140.0)
# Gaze labels are only rotated into the virtual camera (Zhang 2018), or scaled too (Sugano 2014).
LABEL_FORMS = ("rotated", "scaled")
# What `--crop` can name.
CROPS = {"camera": XGAZE_CROP, "box": Crop("box"), "unknown": Crop()}
