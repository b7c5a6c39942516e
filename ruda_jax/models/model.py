"""A gaze model: a network, its weights, and all that is needed to feed it correctly."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from ruda_jax.crop import Crop
from ruda_jax.errors import UserError
from ruda_jax.models.fast import Backend
from ruda_jax.models.resnet import ResNet
from ruda_jax.resize import resize_face

Variables = dict[str, Any]  # Flax collections: `params` and `batch_stats`.

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclasses.dataclass(frozen=True)
class Network:
    """The pure function from pixels to gaze. It is hashable, so `jax.jit` can take it as static.

    Attributes:
      architecture, width: see `ResNet`.
      image_size: in pixels.
      mean, std: per RGB channel, of pixels scaled to [0, 1].
    """

    architecture: str = "resnet18"
    width: int = 64
    image_size: int = 224
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def init(self, seed: int) -> Variables:
        """Random weights, the same on every device."""
        return jax.device_get(_init(self._resnet(Backend()), seed))

    def shapes(self) -> Variables:
        return jax.eval_shape(functools.partial(_init, self._resnet(Backend())), 0)

    def apply(
        self, variables: Variables, images: Array, backend: Backend, **options: Any
    ) -> tuple[Float[Array, "N 2"], Float[Array, "N features"], Any]:
        """Returns gaze, pooled features and the new `batch_stats`.

        Args:
          images: RGB `[N, S, S, 3]` from 0 to 255, of any type.
          options: `train` and `mask`; see `ConvNorm`.
        """
        gain = 1 / (255 * np.float32(self.std))
        standardised = images.astype(jnp.float32) * gain - np.float32(self.mean) * 255 * gain
        (gaze, features), updated = self._resnet(backend).apply(
            variables, standardised, mutable="batch_stats", **options
        )
        return gaze, features, updated["batch_stats"]

    def _resnet(self, backend: Backend) -> ResNet:
        return ResNet(self.architecture, self.width, backend=backend)


@functools.partial(jax.jit, static_argnums=0)
def _init(resnet: ResNet, seed: int) -> Variables:
    return dict(resnet.init(jax.random.key(seed), jnp.zeros((1, 32, 32, 3))))


@functools.partial(jax.jit, static_argnums=(0, 1))
def predict_step(network: Network, backend: Backend, variables: Variables, images: Array) -> Array:
    return network.apply(variables, images, backend)[0]


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """What `ruda train` and `ruda adapt` write, and `ruda_jax.models.load` returns.

    Attributes:
      crop: how the faces that it was trained on were cut.
      history: one JSON object for each thing done to it, oldest first.
      precision: of the convolutions in `predict`: `auto`, `float32` or `bfloat16`.
    """

    network: Network
    variables: Variables = dataclasses.field(repr=False)
    crop: Crop = Crop()
    history: tuple[dict[str, Any], ...] = dataclasses.field(default=(), repr=False)
    precision: str = "auto"

    def predict(
        self, images: UInt8[np.ndarray, "N S S 3"], batch_size: int | None = None
    ) -> Float[np.ndarray, "N 2"]:
        """`[yaw, pitch]` in radians for uint8 RGB faces of any square size.

        Args:
          images: `[N, S, S, 3]`, or a single `[S, S, 3]` face, which gives `[2]`.
          batch_size: every batch is padded to this, so a fixed value compiles only once.
        """
        images = np.asarray(images)
        if images.ndim == 3:
            return self.predict(images[None], batch_size)[0]
        if images.dtype != np.uint8 or images.shape[1:] != (*images.shape[1:2] * 2, 3):
            raise UserError(
                f"faces must be uint8 RGB squares [N, S, S, 3], got {images.dtype} {images.shape}"
            )
        backend, size = Backend.default(self.precision), self.network.image_size
        largest = 16 if backend.platform == "cpu" else 256
        batch_size = batch_size or min(largest, 2 ** (len(images) - 1).bit_length())
        gaze = np.empty((len(images), 2), np.float32)
        for start in range(0, len(images), batch_size):
            faces = [resize_face(face, size) for face in images[start : start + batch_size]]
            batch = np.stack(faces + faces[:1] * (batch_size - len(faces)))
            predictions = predict_step(self.network, backend, self._on_device, batch)
            gaze[start : start + batch_size] = np.asarray(predictions)[: len(faces)]
        return gaze

    @functools.cached_property
    def _on_device(self) -> Variables:
        return jax.device_put(self.variables)
