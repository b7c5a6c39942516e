"""The pure function from pixels to gaze: a window, a scaling, a backbone and a head."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ruda_jax.errors import UserError
from ruda_jax.geometry import angle_difference, mirror_gaze, vector_to_angles
from ruda_jax.models import backbones
from ruda_jax.models.fast import Backend
from ruda_jax.models.resnet import RESNETS

Variables = dict[str, Any]  # Flax collections: `params`, and `batch_stats`, which may be empty.

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
WHOLE_FACE = (0.0, 1.0, 0.0, 1.0)
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
    "none": lambda x: x,
}


class Cues(NamedTuple):
    """`[yaw, pitch]` in radians, and each eye's gap between the lids over its width, left first."""

    head_pose: Float[Array, "N 2"]
    eye_opening: Float[Array, "N 2"]


class Reading(NamedTuple):
    """All that one pass tells.

    Attributes:
      features: what the last layer reads. With `mirror`, the mirror image's follow the face's.
      cues: None for a network without them.
    """

    gaze: Float[Array | np.ndarray, "N 2"]
    features: Float[Array | np.ndarray, "N features"]
    cues: Cues | None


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


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """It is hashable, so `jax.jit` can take it as static. The head always works in float32.

    Attributes:
      architecture, width: the backbone's name, and what it is built with; see `backbones`.
      image_size: in pixels.
      mean, std: per RGB channel, of pixels scaled to [0, 1].
      bins: None for a head that gives the two angles directly.
      window: top, bottom, left and right of the part of the face that it looks at, as shares of
        the image's size.
      cues: whether it also tells the head's pose and how open the eyes are; see `read_cues`.
      hidden, activation: the widths of any layers before the last, and what follows each.
      vector: whether the last layer gives a direction in the camera's frame, not angles.
      mirror: outside training, average over each face and its mirror image.
      personal: outside training, a last layer reads the gaze and the features, and corrects the
        gaze. It is fitted to a few labels, and holds only while the other weights do not change.
    """

    architecture: str = "resnet18"
    width: int = 64
    image_size: int = 224
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    bins: Bins | None = None
    window: tuple[float, ...] = WHOLE_FACE
    cues: bool = False
    hidden: tuple[int, ...] = ()
    activation: str = "relu"
    vector: bool = False
    mirror: bool = False
    personal: bool = False

    def __post_init__(self) -> None:
        self._backbone  # noqa: B018
        if min(map(operator.index, (self.width, self.image_size, *self.hidden))) < 1:
            raise UserError("width, image_size and hidden must be positive")
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise UserError("mean and std need three values each, and std positive ones")
        if len(self.window) != 4 or not all(
            0 <= start < stop <= self.image_size for start, stop in self._window_pixels
        ):
            raise UserError("window needs top < bottom and left < right, each from 0 to 1")
        if self.activation not in ACTIVATIONS:
            raise UserError(f"activation {self.activation!r} is none of {', '.join(ACTIVATIONS)}")

    # The backbone's code counts too, so that one redefined in a notebook is compiled afresh.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Network":
        """Undoes `dataclasses.asdict`. Fields that an older file lacks take their defaults."""
        values: Any = {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
        bins = values.pop("bins", None)
        return cls(bins=Bins(**bins) if bins else None, **values)

    def init(self, seed: int) -> Variables:
        """Random weights. NumPy draws a ResNet's: compiling Flax's initialisers takes seconds."""
        rng = np.random.default_rng(seed)

        def draw(path: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
            name, shape = path[-1].key, leaf.shape
            if name != "kernel":
                return np.full(shape, name in ("scale", "var"), np.float32)
            # As in torchvision: He's by fan-out for a convolution, and less for the head.
            variance = 2 * shape[2] / leaf.size if leaf.ndim == 4 else 1 / (3 * shape[0])
            return rng.standard_normal(shape, np.float32) * variance**0.5

        shapes = self.shapes()
        if self.architecture in RESNETS:
            return jax.tree.map_with_path(draw, shapes)
        _, variables = jax.tree.map(np.array, jax.jit(self._init_backbone)(jax.random.key(seed)))
        head = {name: x for name, x in shapes["params"].items() if name not in variables["params"]}
        variables["params"] |= jax.tree.map_with_path(draw, head)
        return variables

    def shapes(self) -> Variables:
        try:
            features, shapes = jax.eval_shape(lambda: self._init_backbone(jax.random.key(0)))
        except Exception as error:  # A backbone may be the user's code, and raise anything.
            raise UserError(
                f"the backbone {self.architecture} failed on {self.image_size} px faces, called as "
                f"`module(images, train=..., mask=...)`: {type(error).__name__}: {error}"
            ) from error
        widths = (features.shape[-1], *self.hidden)
        outputs = 2 * self.bins.count if self.bins else 3 if self.vector else 2
        layers = {f"hidden_{i}": widths[i : i + 2] for i in range(len(self.hidden))}
        layers["head"] = (widths[-1], outputs)
        if self.cues:
            layers["cues"] = (widths[-1], 4)
        if self.personal:
            layers["personal"] = (2 + widths[-1] * (1 + self.mirror), 2)
        for name, shape in layers.items():
            shapes["params"][name] = {
                "kernel": jax.ShapeDtypeStruct(shape, jnp.float32),
                "bias": jax.ShapeDtypeStruct(shape[1:], jnp.float32),
            }
        return shapes

    def apply(
        self,
        variables: Variables,
        images: Array,
        backend: Backend = Backend(),  # noqa: B008
        *,
        train: bool = False,
        mask: Bool[Array, " N"] | None = None,
    ) -> tuple[Float[Array, "N 2"], Float[Array, "N features"], Any]:
        """Returns gaze, the features that the last layer reads, and the new `batch_stats`.

        Args:
          images: RGB `[N, S, S, 3]` from 0 to 255, of any type.
          train: BatchNorm uses and updates the batch's statistics, and dropout is on.
          mask: false for images to leave out of those statistics.
        """
        if train or not (self.mirror or self.personal):
            return self._apply(variables, images, backend, train, mask)
        gaze, features = map(jnp.asarray, self.read(variables, images, backend)[:2])
        return gaze, features[:, : features.shape[1] // (1 + self.mirror)], variables["batch_stats"]

    def read(self, variables: Variables, images: Array, backend: Backend = Backend()) -> Reading:  # noqa: B008
        """The gaze, features and cues of `images`, outside training."""
        reading = self._read(variables, images, backend)
        if not self.personal:
            return reading
        inputs = jnp.concatenate([reading.gaze, reading.features], axis=1)
        return reading._replace(gaze=reading.gaze + _dense(variables["params"]["personal"], inputs))

    def _read(self, variables: Variables, images: Array, backend: Backend) -> Reading:
        if not self.mirror:
            gaze, features, _ = self._apply(variables, images, backend, False, None)
            return Reading(
                gaze, features, self.read_cues(variables, features) if self.cues else None
            )
        # Each face stays beside its mirror image, and so on the same device.
        pairs = jax.lax.collapse(jnp.stack([images, jnp.flip(images, axis=2)], axis=1), 0, 2)
        gaze, features, _ = self._apply(variables, pairs, backend, False, None)
        gaze, features = (x.reshape(len(images), 2, x.shape[-1]) for x in (gaze, features))
        cues = None
        if self.cues:
            head_pose, opening = self.read_cues(variables, features)
            cues = Cues(_unmirrored(head_pose), (opening[:, 0] + opening[:, 1, ::-1]) / 2)
        return Reading(_unmirrored(gaze), jax.lax.collapse(features, 1), cues)

    def _apply(
        self, variables: Variables, images: Array, backend: Backend, train: bool, mask: Array | None
    ) -> tuple[Array, Array, Any]:
        (top, bottom), (left, right) = self._window_pixels
        if self.window != WHOLE_FACE:
            images = images[:, top:bottom, left:right]
        mean, std = np.array([self.mean, self.std], np.float32)
        gain = 1 / (255 * std)
        standardised = images.astype(jnp.float32) * gain - mean * 255 * gain
        # The first image seeds dropout, so the call stays pure and a resumed run repeats itself.
        rngs = {"dropout": jax.random.key(images[0].astype(jnp.uint32).sum())} if train else None
        maps, updated = self._backbone(self.width, backend).apply(
            variables, standardised, train=train, mask=mask, rngs=rngs, mutable="batch_stats"
        )
        features, params = _pooled(maps), variables["params"]
        for index in range(len(self.hidden)):
            features = ACTIVATIONS[self.activation](_dense(params[f"hidden_{index}"], features))
        gaze = _dense(params["head"], features)
        if self.bins or self.vector:
            gaze = self.bins.expectation(gaze) if self.bins else vector_to_angles(gaze)
        return gaze, features, updated.get("batch_stats", {})

    def read_cues(self, variables: Variables, features: Float[Array, "N features"]) -> Cues:
        """What else the pooled features tell, for a network that has `cues`."""
        outputs = _dense(variables["params"]["cues"], features)
        return Cues(head_pose=outputs[..., :2], eye_opening=outputs[..., 2:])

    @functools.cached_property
    def _backbone(self) -> backbones.Backbone:
        return backbones.find(self.architecture)

    @property
    def _window_pixels(self) -> list[list[int]]:
        return np.rint(np.reshape(self.window, (2, 2)) * self.image_size).astype(int).tolist()

    def _init_backbone(self, key: Array) -> tuple[Array, Variables]:
        images = jnp.zeros((1, *(stop - start for start, stop in self._window_pixels), 3))
        module = self._backbone(self.width, Backend())
        maps, variables = module.init_with_output(key, images, train=False, mask=None)
        if others := variables.keys() - {"params", "batch_stats"}:
            raise ValueError(f"its variables must be params or batch_stats, not {min(others)}")
        return _pooled(maps), {"params": {}, "batch_stats": {}, **variables}


def _unmirrored(angles: Float[Array, "N 2 2"]) -> Float[Array, "N 2"]:
    """The mean of each face's angles and of its mirror image's, mirrored back."""
    return angles[:, 0] + angle_difference(mirror_gaze(angles[:, 1]), angles[:, 0]) / 2


def _pooled(maps: Float[Array, "N *places features"]) -> Float[Array, "N features"]:
    if maps.ndim == 2:
        return maps.astype(jnp.float32)
    return maps.mean(axis=tuple(range(1, maps.ndim - 1)), dtype=jnp.float32)


def _dense(layer: Mapping[str, Array], x: Array) -> Array:
    return jnp.dot(x, layer["kernel"], precision="highest") + layer["bias"]
