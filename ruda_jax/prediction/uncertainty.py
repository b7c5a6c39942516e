"""How far to trust one prediction, without its label: the spread over rotated views of the face."""

from collections.abc import Sequence

import numpy as np

from ruda_jax.models import Model
from ruda_jax.training.spread import over_views

_SLIGHT_DEG, _WIDEST_DEG = 10.0, 45.0  # Any model has seen heads tilt by the first.


def uncertainty(
    model: Model, faces: Sequence[np.ndarray], batch_size: int | None = None
) -> np.ndarray:
    """`[N]` degrees: the RMS angle of each face's rotated-back predictions from their mean."""
    # Beyond the turns that a model has learnt, its views disagree whatever the face.
    limit = min(model.trained_angle_deg or _SLIGHT_DEG, _WIDEST_DEG)
    thetas = np.radians(np.linspace(-limit, limit, 8, dtype=np.float32))
    if model.network.personal:  # A person's offset does not turn with the picture.
        model = model.general
    return over_views(model, faces, thetas, batch_size=batch_size)[1]
