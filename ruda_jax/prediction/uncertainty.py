"""How far to trust one prediction, without its label: the spread over rotated views of the face."""

from collections.abc import Sequence

import numpy as np

from ruda_jax.models import Model
from ruda_jax.training.spread import over_views

# Within the range that both the default recipe and the paper train on.
THETAS = np.radians(np.linspace(-45, 45, 8, dtype=np.float32))


def uncertainty(
    model: Model, faces: Sequence[np.ndarray], batch_size: int | None = None
) -> np.ndarray:
    """`[N]` degrees: the RMS angle of each face's rotated-back predictions from their mean."""
    return over_views(model, faces, THETAS, batch_size=batch_size)[1]
