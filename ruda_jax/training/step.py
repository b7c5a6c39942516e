"""The one training step. A `Method` supplies the loss; the step does all the rest."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.sharding import Mesh
from jaxtyping import Array, Float, UInt8

from ruda_jax import rotation, rotation_products
from ruda_jax.models.fast import Backend
from ruda_jax.models.network import Network, Variables
from ruda_jax.runtime import sharding

# By name, `source` or `target`: `image`, and for labelled data `gaze` and perhaps `head_pose`.
Batches = Mapping[str, Mapping[str, Array]]
Metrics = dict[str, Array]

ROTATIONS = {"gather": rotation.rotated_views, "products": rotation_products.rotated_views}


class TrainState(struct.PyTreeNode):
    """Everything that a checkpoint holds. The position in the data follows from `step`.

    Attributes:
      params: `network`, and the method's own under `extra`.
      teacher: the moving average of the network's parameters (Eq. 8), if the method has one.
      seed: all random draws come from this and `step`.
    """

    step: Array
    seed: Array
    params: dict[str, Any]
    batch_stats: Any
    teacher: Any
    optimizer: optax.OptState


class Output(NamedTuple):
    """Predictions for `[B]` images or `[B, K]` views, and the statistics after seeing them."""

    gaze: Float[Array, "*views 2"]
    features: Float[Array, "*views features"]
    batch_stats: Any


@dataclasses.dataclass(frozen=True)
class Estimator:
    """A network with its weights, as a loss sees it: the student or the teacher."""

    network: Network
    variables: Variables
    backend: Backend
    mesh: Mesh
    rotation: str = "gather"

    def __call__(
        self,
        images: UInt8[Array, "B S S 3"],
        thetas: Float[Array, "B K"] | None = None,
        *,
        train: bool = False,
    ) -> Output:
        """Predicts on the images as they are, or on each turned by each of its `thetas`.

        With `train`, BatchNorm takes its statistics from all these views together.
        """
        shape = images.shape[:1] if thetas is None else thetas.shape
        count = int(np.prod(shape))
        # Views, not images, are split: 10 images do not divide among 8 devices, but 200 views do.
        rows = np.arange(sharding.padded_size(count, self.mesh))
        view = self._split(jnp.asarray(np.minimum(rows, count - 1)))
        if thetas is None:
            views = images if len(rows) == count else images[view]
        else:
            views = ROTATIONS[self.rotation](images, view // thetas.shape[1], thetas.ravel()[view])
        mask = None if len(rows) == count else jnp.asarray(rows < count)
        gaze, features, batch_stats = self.network.apply(
            self.variables, self._split(views), self.backend, train=train, mask=mask
        )
        return Output(
            gaze[:count].reshape(*shape, 2), features[:count].reshape(*shape, -1), batch_stats
        )

    def _split(self, x: Array) -> Array:
        return jax.lax.with_sharding_constraint(x, sharding.split(self.mesh))


class Context(NamedTuple):
    """What a loss works with. Gradients flow to `student` and `extra`; `key` is new each step."""

    student: Estimator
    teacher: Estimator
    extra: Any
    key: Array
    step: Array


class Loss(NamedTuple):
    """A scalar to minimise, scalars to log, and new BatchNorm statistics (None keeps the old)."""

    value: Array
    metrics: Metrics = {}  # noqa: RUF012
    batch_stats: Any = None


@dataclasses.dataclass(frozen=True, eq=False)
class Method:
    """A way to train.

    Attributes:
      loss: a pure function.
      batch_sizes: the batches that it reads, by name.
      optimizer: updates `{"network": ..., "extra": ...}`.
      ema: the teacher's momentum, alpha of Eq. 8. Without it, the teacher is the student.
      extra: makes parameters of the method's own, such as a discriminator's, from a key and the
        number of pooled features.
      code: identifies a user's file, so that an edited method never resumes the old one's run.
    """

    loss: Callable[[Context, Batches], Loss]
    batch_sizes: Mapping[str, int]
    optimizer: optax.GradientTransformation
    ema: float | None = None
    extra: Callable[[Array, int], Any] | None = None
    code: str | None = None


def initial_state(method: Method, variables: Variables, seed: int, mesh: Mesh) -> TrainState:
    params = {"network": variables["params"], "extra": None}
    if method.extra:
        features = len(variables["params"]["head"]["kernel"])
        params["extra"] = jax.jit(method.extra, static_argnums=1)(jax.random.key(seed), features)
    state = TrainState(
        step=np.int32(0),  # type: ignore[arg-type]
        seed=np.uint32(seed),  # type: ignore[arg-type]
        params=params,
        batch_stats=variables["batch_stats"],
        teacher=None if method.ema is None else variables["params"],
        optimizer=jax.jit(method.optimizer.init)(params),
    )
    return sharding.replicate(state, mesh)


@functools.lru_cache(maxsize=1)
def make_step(
    method: Method, network: Network, backend: Backend, mesh: Mesh, rotation: str = "gather"
) -> Any:
    """Returns the jitted `step(state, batches) -> (state, metrics)`, which consumes its state.

    Batches may carry padding rows beyond the method's sizes, so that they split evenly.
    """

    def objective(params: Any, state: TrainState, batches: Batches) -> tuple[Array, Loss]:
        def estimator(weights: Any) -> Estimator:
            variables = {"params": weights, "batch_stats": state.batch_stats}
            return Estimator(network, variables, backend, mesh, rotation)

        teacher = state.params["network"] if state.teacher is None else state.teacher
        key = jax.random.fold_in(jax.random.key(state.seed), state.step)
        context = Context(
            estimator(params["network"]), estimator(teacher), params["extra"], key, state.step
        )
        loss = method.loss(context, batches)
        return loss.value, loss

    def step(state: TrainState, batches: Batches) -> tuple[TrainState, Metrics]:
        batches = {
            name: {feature: rows[:size] for feature, rows in batches[name].items()}
            for name, size in method.batch_sizes.items()
        }
        gradients, loss = jax.grad(objective, has_aux=True)(state.params, state, batches)
        updates, optimizer = method.optimizer.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        state = state.replace(step=state.step + 1, params=params, optimizer=optimizer)
        if loss.batch_stats is not None:
            state = state.replace(batch_stats=loss.batch_stats)
        if method.ema is not None:
            teacher = optax.incremental_update(params["network"], state.teacher, 1 - method.ema)
            state = state.replace(teacher=teacher)
        return state, {"loss": loss.value, **loss.metrics}

    return backend.jit(
        step,
        in_shardings=(sharding.replicated(mesh), sharding.split(mesh)),
        out_shardings=sharding.replicated(mesh),
        donate_argnums=0,
    )
