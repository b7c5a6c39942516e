"""A gaze model: a network, its weights, and all that is needed to feed it correctly."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from ruda_jax.crop import Crop
from ruda_jax.errors import UserError
from ruda_jax.io.resize import resize_face
from ruda_jax.models.fast import Backend
from ruda_jax.models.resnet import ARCHITECTURES, ResNet

Variables = dict[str, Any]  # Flax collections: `params` and `batch_stats`.

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
WHOLE_FACE = (0.0, 1.0, 0.0, 1.0)
PRECISIONS = ("auto", "float32", "bfloat16")


class Cues(NamedTuple):
    """`[yaw, pitch]` in radians, and each eye's gap between the lids over its width, left first."""

    head_pose: Float[Array, "N 2"]
    eye_opening: Float[Array, "N 2"]


@dataclasses.dataclass(frozen=True)
class Bins:
    """L2CS-Net's head: each angle is the expectation of a softmax over evenly spaced values."""

    count: int
    first_deg: float
    step_deg: float

    def expectation(self, logits: Float[Array, "N 2*count"]) -> Float[Array, "N 2"]:
        """`[yaw, pitch]` in radians, from yaw's logits followed by pitch's."""
        values = np.radians(self.first_deg + self.step_deg * np.arange(self.count, dtype="float32"))
        return (jax.nn.softmax(logits.reshape(-1, 2, self.count)) * values).sum(-1)


@dataclasses.dataclass(frozen=True)
class Network:
    """The pure function from pixels to gaze. It is hashable, so `jax.jit` can take it as static.

    Attributes:
      architecture, width: see `ResNet`.
      image_size: in pixels.
      mean, std: per RGB channel, of pixels scaled to [0, 1].
      bins: None for a head that gives the two angles directly.
      window: top, bottom, left and right of the part of the face that it looks at, as shares of
        the image's size.
      cues: whether it also tells the head's pose and how open the eyes are; see `read_cues`.
    """

    architecture: str = "resnet18"
    width: int = 64
    image_size: int = 224
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    bins: Bins | None = None
    window: tuple[float, ...] = WHOLE_FACE
    cues: bool = False

    def __post_init__(self) -> None:
        if self.architecture not in ARCHITECTURES:
            raise UserError(
                f"architecture {self.architecture!r} is none of {', '.join(ARCHITECTURES)}"
            )
        if min(map(operator.index, (self.width, self.image_size))) < 1:
            raise UserError("width and image_size must be positive")
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise UserError("mean and std need three values each, and std positive ones")
        if len(self.window) != 4 or not all(
            0 <= start < stop <= self.image_size for start, stop in self._window_pixels
        ):
            raise UserError("window needs top < bottom and left < right, each from 0 to 1")

    def init(self, seed: int) -> Variables:
        """Random weights, drawn by NumPy: compiling Flax's initialisers would take seconds."""
        rng = np.random.default_rng(seed)

        def draw(path: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
            name, shape = path[-1].key, leaf.shape
            if name != "kernel":
                return np.full(shape, name in ("scale", "var"), np.float32)
            # As in torchvision: He's by fan-out for a convolution, and less for the head.
            variance = 2 * shape[2] / leaf.size if leaf.ndim == 4 else 1 / (3 * shape[0])
            return rng.standard_normal(shape, np.float32) * variance**0.5

        return jax.tree.map_with_path(draw, self.shapes())

    def shapes(self) -> Variables:
        init = self._resnet(Backend()).init
        shapes = dict(jax.eval_shape(lambda: init(jax.random.key(0), jnp.zeros((1, 32, 32, 3)))))
        if self.cues:
            features = shapes["params"]["head"]["kernel"].shape[0]
            shapes["params"]["cues"] = {
                "kernel": jax.ShapeDtypeStruct((features, 4), jnp.float32),
                "bias": jax.ShapeDtypeStruct((4,), jnp.float32),
            }
        return shapes

    def apply(
        self, variables: Variables, images: Array, backend: Backend, **options: Any
    ) -> tuple[Float[Array, "N 2"], Float[Array, "N features"], Any]:
        """Returns gaze, pooled features and the new `batch_stats`.

        Args:
          images: RGB `[N, S, S, 3]` from 0 to 255, of any type.
          options: `train` and `mask`; see `ConvNorm`.
        """
        (top, bottom), (left, right) = self._window_pixels
        if self.window != WHOLE_FACE:
            images = images[:, top:bottom, left:right]
        mean, std = np.array([self.mean, self.std], np.float32)
        gain = 1 / (255 * std)
        standardised = images.astype(jnp.float32) * gain - mean * 255 * gain
        (outputs, features), updated = self._resnet(backend).apply(
            variables, standardised, mutable="batch_stats", **options
        )
        gaze = self.bins.expectation(outputs) if self.bins else outputs
        return gaze, features, updated["batch_stats"]

    def read_cues(self, variables: Variables, features: Float[Array, "N features"]) -> Cues:
        """What else the pooled features tell, for a network that has `cues`."""
        head = variables["params"]["cues"]
        outputs = jnp.dot(features, head["kernel"], precision="highest") + head["bias"]
        return Cues(head_pose=outputs[:, :2], eye_opening=outputs[:, 2:])

    @property
    def _window_pixels(self) -> list[list[int]]:
        return np.rint(np.reshape(self.window, (2, 2)) * self.image_size).astype(int).tolist()

    def _resnet(self, backend: Backend) -> ResNet:
        outputs = 2 * self.bins.count if self.bins else 2
        return ResNet(self.architecture, self.width, outputs, backend=backend)


@functools.cache
def _predict_step(network: Network, backend: Backend) -> Any:
    return backend.jit(lambda variables, images: network.apply(variables, images, backend)[0])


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
    crop: Crop = dataclasses.field(default_factory=Crop)
    history: tuple[dict[str, Any], ...] = dataclasses.field(default=(), repr=False)
    precision: str = "auto"

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise UserError(f"precision {self.precision!r} is none of {', '.join(PRECISIONS)}")

    def predict(
        self,
        images: UInt8[np.ndarray, "N S S 3"] | Sequence[np.ndarray],
        batch_size: int | None = None,
    ) -> Float[np.ndarray, "N 2"]:
        """`[yaw, pitch]` in radians for uint8 RGB faces of any square size.

        Args:
          images: `[N, S, S, 3]`, or a list of faces whose sizes may differ, or a single
            `[S, S, 3]` face, which gives `[2]`.
          batch_size: every batch is padded to this, so a fixed value compiles only once.
        """
        if not isinstance(images, list | tuple):
            images = np.asarray(images)
            if images.ndim != 4:
                return self.predict([images], batch_size)[0]
        if batch_size is not None and batch_size < 1:
            raise UserError(f"batch_size must be at least 1, got {batch_size}")
        backend, size = Backend.default(self.precision), self.network.image_size
        largest = 16 if backend.platform == "cpu" else 256
        batch_size = batch_size or min(largest, 2 ** (len(images) - 1).bit_length())
        gaze = np.empty((len(images), 2), np.float32)
        for start in range(0, len(images), batch_size):
            faces = [_fitted(face, size) for face in images[start : start + batch_size]]
            batch = np.stack(faces + faces[:1] * (batch_size - len(faces)))
            predictions = _predict_step(self.network, backend)(self._on_device, batch)
            gaze[start : start + batch_size] = np.asarray(predictions)[: len(faces)]
        return gaze

    @functools.cached_property
    def _on_device(self) -> Variables:
        return jax.device_put(self.variables)


def _fitted(face: np.ndarray, size: int) -> np.ndarray:
    face = np.asarray(face)
    if face.dtype != np.uint8 or face.shape != (*face.shape[:1] * 2, 3) or not face.size:
        raise UserError(
            f"each face must be a uint8 RGB square [S, S, 3], got {face.dtype} {face.shape}"
        )
    return resize_face(face, size)
