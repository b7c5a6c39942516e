"""RUDA in JAX: adapt a gaze model to a new camera by rotation consistency.

Gaze is `[yaw, pitch]` in radians. Positive yaw looks to the left of the image, positive pitch
looks up, and a positive `theta` turns an image clockwise as displayed.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ruda_jax.augmentation import degrade as degrade
    from ruda_jax.augmentation import mirror_images as mirror_images
    from ruda_jax.augmentation import occlude as occlude
    from ruda_jax.geometry import angles_to_vector as angles_to_vector
    from ruda_jax.geometry import mirror_gaze as mirror_gaze
    from ruda_jax.geometry import rotate_back as rotate_back
    from ruda_jax.geometry import rotate_gaze as rotate_gaze
    from ruda_jax.geometry import rotation_matrix as rotation_matrix
    from ruda_jax.geometry import vector_to_angles as vector_to_angles
    from ruda_jax.losses import distribution_loss as distribution_loss
    from ruda_jax.losses import pseudo_label as pseudo_label
    from ruda_jax.metrics import angular_error as angular_error
    from ruda_jax.metrics import rotation_spread as rotation_spread
    from ruda_jax.rotation import rotate_images as rotate_images
    from ruda_jax.training.library import cgda as cgda
    from ruda_jax.training.library import rat as rat

# Names load on first use, so that `ruda --help` does not wait for JAX.
_MODULE_OF = {
    "angles_to_vector": "geometry",
    "angular_error": "metrics",
    "cgda": "training.library",
    "degrade": "augmentation",
    "distribution_loss": "losses",
    "mirror_gaze": "geometry",
    "mirror_images": "augmentation",
    "occlude": "augmentation",
    "pseudo_label": "losses",
    "rat": "training.library",
    "rotate_back": "geometry",
    "rotate_gaze": "geometry",
    "rotate_images": "rotation",
    "rotation_matrix": "geometry",
    "rotation_spread": "metrics",
    "vector_to_angles": "geometry",
}
_SUBPACKAGES = ("configs", "data", "faces", "models", "prediction", "training")

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(importlib.import_module(f"ruda_jax.{_MODULE_OF[name]}"), name)
    if name in _SUBPACKAGES:
        return importlib.import_module(f"ruda_jax.{name}")
    raise AttributeError(f"module 'ruda_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_MODULE_OF, *_SUBPACKAGES]
