"""How far to trust one prediction, without its label: the spread over rotated views of the face."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from ruda_jax.io.resize import resize_face
from ruda_jax.metrics import rotation_spread
from ruda_jax.models import Model
from ruda_jax.rotation import rotate_images

# Within the range that both the default recipe and the paper train on.
THETAS = np.radians(np.linspace(-45, 45, 8, dtype=np.float32))

_spread = jax.jit(rotation_spread)


def uncertainty(
    model: Model, faces: Sequence[np.ndarray], batch_size: int | None = None
) -> np.ndarray:
    """`[N]` degrees: the RMS angle of each face's rotated-back predictions from their mean."""
    # Face by face, so that the number of faces in a frame never causes a compilation.
    views = [_views(resize_face(face, model.network.image_size)) for face in faces]
    predictions = model.predict(np.concatenate(views), batch_size).reshape(len(faces), 1, -1, 2)
    return np.concatenate([_spread(each, THETAS[None]) for each in predictions])


@jax.jit
def _views(face: UInt8[Array, "S S 3"]) -> UInt8[Array, "K S S 3"]:
    return jnp.rint(rotate_images(face[None], THETAS[None])[0]).astype(jnp.uint8)
