"""A gaze model: a network, its weights, and all that is needed to feed it correctly."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float, UInt8

from ruda_jax.crop import LABEL_FORMS, Crop
from ruda_jax.errors import UserError
from ruda_jax.io.resize import resize_face
from ruda_jax.models.fast import Backend
from ruda_jax.models.network import Network, Reading, Variables

PRECISIONS = ("auto", "float32", "bfloat16")
_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """What `ruda train` and `ruda adapt` write, and `ruda_jax.models.load` returns.

    Attributes:
      crop: how the faces that it was trained on were cut.
      history: one JSON object for each thing done to it, oldest first.
      precision: of the backbone in `predict`: `auto`, `float32` or `bfloat16`.
      labels: the form of its training labels, and so of its gaze: `rotated` or `scaled`.
    """

    network: Network
    variables: Variables = dataclasses.field(repr=False)
    crop: Crop = dataclasses.field(default_factory=Crop)
    history: tuple[dict[str, Any], ...] = dataclasses.field(default=(), repr=False)
    precision: str = "auto"
    labels: str = "rotated"

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise UserError(f"precision {self.precision!r} is none of {', '.join(PRECISIONS)}")
        if self.labels not in LABEL_FORMS:
            raise UserError(f"labels must be {' or '.join(LABEL_FORMS)}, not {self.labels!r}")

    @property
    def trained_angle_deg(self) -> float:
        """How far faces were turned when it was last trained; 0 if that is unknown."""
        trainings = [entry for entry in self.history if entry.get("action") == "train"]
        last = trainings[-1] if trainings else {}
        turned = last.get("consistency", "rotation") == "rotation"
        return (last.get("max_angle_deg") or 0.0) if turned else 0.0

    @functools.cached_property
    def general(self) -> "Model":
        """A copy without any `personal` layer, which other weights or views would not suit."""
        params = {name: x for name, x in self.variables["params"].items() if name != "personal"}
        network = dataclasses.replace(self.network, personal=False)
        return dataclasses.replace(
            self, network=network, variables={**self.variables, "params": params}
        )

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
        gazes = self.predict_batches(self._batches(images, batch_size), len(images))
        return np.concatenate([np.empty((0, 2), np.float32), *gazes])

    def read(
        self,
        images: UInt8[np.ndarray, "N S S 3"] | Sequence[np.ndarray],
        batch_size: int | None = None,
    ) -> Reading:
        """As `predict` for one face or more, with the features and cues from the same pass."""
        if not len(images):
            raise UserError("`read` needs at least one face")
        step = _compiled(self.network, Backend.default(self.precision, 1), None)
        batches = self._batches(images, batch_size)
        parts = map(jax.device_get, _one_behind(step(self._on_device, x) for x in batches))
        return jax.tree.map(lambda *rows: np.concatenate(rows)[: len(images)], *parts)

    def predict_batches(
        self,
        batches: Iterable[UInt8[np.ndarray, "B S S 3"]],
        count: int,
        mesh: Mesh | None = None,
    ) -> Iterator[Float[np.ndarray, "B 2"]]:
        """Yields each batch's gaze, while the device works on the next.

        Args:
          batches: of one shape, at the network's size. With a `mesh`, this host's rows of each.
          count: how many faces there are. Rows after them are padding, and are dropped.
          mesh: devices to split the batches over. Every host gets the whole of each result.
        """
        backend = Backend.default(self.precision, mesh.size if mesh else 1)
        step = _compiled(self.network, backend, mesh)
        if mesh:
            variables = _placed(self.variables, mesh, PartitionSpec())
            batches = (_placed(batch, mesh, PartitionSpec(mesh.axis_names)) for batch in batches)
        else:
            variables = self._on_device
        for gaze in _one_behind(step(variables, batch).gaze for batch in batches):
            yield np.asarray(gaze)[:count]
            count = max(count - len(gaze), 0)

    def _batches(
        self, images: np.ndarray | Sequence[np.ndarray], batch_size: int | None
    ) -> Iterator[np.ndarray]:
        if batch_size is not None and batch_size < 1:
            raise UserError(f"batch_size must be at least 1, got {batch_size}")
        largest = 16 if jax.default_backend() == "cpu" else 256
        rows = batch_size or min(largest, 2 ** (len(images) - 1).bit_length())
        for start in range(0, len(images), rows):
            faces = [_fitted(x, self.network.image_size) for x in images[start : start + rows]]
            yield np.stack(faces + faces[:1] * (rows - len(faces)))

    @functools.cached_property
    def _on_device(self) -> Variables:
        return jax.device_put(self.variables)


@functools.lru_cache(maxsize=16)
def _compiled(network: Network, backend: Backend, mesh: Mesh | None) -> Any:
    return backend.jit(
        lambda variables, images: network.read(variables, images, backend),
        out_shardings=NamedSharding(mesh, PartitionSpec()) if mesh else None,
    )


def _placed(local: Any, mesh: Mesh, spec: PartitionSpec) -> Any:
    local = jax.tree.map(np.asarray, local)
    return jax.make_array_from_process_local_data(NamedSharding(mesh, spec), local)


def _one_behind(results: Iterable[_Result]) -> Iterator[_Result]:
    """Yields each only once the next has been started."""
    started: list[_Result] = []
    for result in results:
        yield from started
        started = [result]
    yield from started


def _fitted(face: np.ndarray, size: int) -> np.ndarray:
    face = np.asarray(face)
    if face.dtype != np.uint8 or face.shape != (*face.shape[:1] * 2, 3) or not face.size:
        raise UserError(
            f"each face must be a uint8 RGB square [S, S, 3], got {face.dtype} {face.shape}"
        )
    return resize_face(face, size)
