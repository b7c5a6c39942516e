"""The one training step. A `Method` supplies the loss; the step does all the rest.

It knows a network only as a function, so the verbs and a user's own model share it.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding
from jaxtyping import Array, Float, Shaped

from ruda_jax import rotation, rotation_products

# By name, `source` or `target`: `image`, and for labelled data `gaze` and perhaps `head_pose`.
Batches = Mapping[str, Mapping[str, Array]]
Metrics = dict[str, Array]

ROTATIONS = {"gather": rotation.rotated_views, "products": rotation_products.rotated_views}


class TrainState(NamedTuple):
    """Everything that a run needs to go on. All random draws follow from `seed` and `step`.

    Attributes:
      params: the network's.
      extra: the method's own parameters, if it has any.
      average: the moving average of `params` (Eq. 8), if the method keeps one.
    """

    step: Any
    seed: Any
    params: Any
    batch_stats: Any
    extra: Any
    average: Any
    optimizer: optax.OptState

    @property
    def teacher(self) -> Any:
        return self.params if self.average is None else self.average

    @property
    def trained(self) -> dict[str, Any]:
        """What a method's optimiser updates."""
        return {"network": self.params, "extra": self.extra}


class Output(NamedTuple):
    """Predictions for `[B]` images or `[B, K]` views, and the statistics after seeing them."""

    gaze: Float[Array, "*views 2"]
    features: Any = None  # Pooled, `[*views, F]`.
    batch_stats: Any = None
    cues: Any = None  # The head's pose and the eyes' opening, from a network that tells them.


@dataclasses.dataclass(frozen=True)
class Estimator:
    """A network with its weights, as a loss sees it: the student or the teacher.

    Attributes:
      apply: `(variables, images[N, S, S, 3], train=, mask=) -> Output`.
      variables: `params` and `batch_stats`.
      sharding: how views are split over the devices.
      multiple: views are padded to a multiple of this, and `mask` is false for the padding.
    """

    apply: Callable[..., Output]
    variables: Any = None
    rotation: str = "gather"
    sharding: NamedSharding | None = None
    multiple: int = 1

    def __call__(
        self,
        images: Shaped[Array, "B S S 3"],
        thetas: Float[Array, "B K"] | None = None,
        *,
        train: bool = False,
    ) -> Output:
        """Predicts on the images as they are, or on each turned by each of its `thetas`.

        With `train`, BatchNorm takes its statistics from all these views together.
        """
        shape = images.shape[:1] if thetas is None else thetas.shape
        count = math.prod(shape)
        # Views, not images, are split: 10 images do not divide among 8 devices, but 200 views do.
        rows = np.arange(count + -count % self.multiple)
        view = self._split(jnp.asarray(np.minimum(rows, count - 1)))
        if thetas is None:
            views = images if len(rows) == count else images[view]
        else:
            views = ROTATIONS[self.rotation](images, view // thetas.shape[1], thetas.ravel()[view])
        mask = None if len(rows) == count else jnp.asarray(rows < count)
        output = self.apply(self.variables, self._split(views), train=train, mask=mask)
        each = jax.tree.map(
            lambda x: x[:count].reshape(*shape, -1), output._replace(batch_stats=None)
        )
        return each._replace(batch_stats=output.batch_stats)

    def holding(self, params: Any, batch_stats: Any) -> "Estimator":
        return dataclasses.replace(self, variables={"params": params, "batch_stats": batch_stats})

    def _split(self, x: Array) -> Array:
        return jax.lax.with_sharding_constraint(x, self.sharding) if self.sharding else x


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
      batch_sizes: the batches that the loop reads for it, by name.
      optimizer: updates `{"network": ..., "extra": ...}`.
      ema: the teacher's momentum, alpha of Eq. 8. Without it, the teacher is the student.
      extra: makes parameters of the method's own, such as a discriminator's, from a key and the
        number of pooled features.
      code: identifies a user's file, so that an edited method never resumes the old one's run.
      mirrors: its views include mirror images, so a network's own mean over them is switched off.
    """

    loss: Callable[[Context, Batches], Loss]
    batch_sizes: Mapping[str, int]
    optimizer: optax.GradientTransformation
    ema: float | None = None
    extra: Callable[[Array, int], Any] | None = None
    code: str | None = None
    mirrors: bool = False


def begin(
    method: Method, params: Any, batch_stats: Any, seed: int, extra: Any = None
) -> TrainState:
    """The state before the first step. It holds the arrays that it is given, not copies."""
    average = None if method.ema is None else params
    state = TrainState(np.int32(0), np.uint32(seed), params, batch_stats, extra, average, ())
    return state._replace(optimizer=method.optimizer.init(state.trained))


def advance(
    method: Method, estimator: Estimator, state: TrainState, batches: Batches
) -> tuple[TrainState, Metrics]:
    """One update of the weights that `state` holds, as a pure function."""

    def objective(trained: dict[str, Any]) -> tuple[Array, Loss]:
        student = estimator.holding(trained["network"], state.batch_stats)
        teacher = estimator.holding(state.teacher, state.batch_stats)
        key = jax.random.fold_in(jax.random.key(state.seed), state.step)
        loss = method.loss(Context(student, teacher, trained["extra"], key, state.step), batches)
        return loss.value, loss

    gradients, loss = jax.grad(objective, has_aux=True)(state.trained)
    updates, optimizer = method.optimizer.update(gradients, state.optimizer, state.trained)
    trained = optax.apply_updates(state.trained, updates)
    params, average = trained["network"], state.average
    if method.ema is not None:
        average = optax.incremental_update(params, average, 1 - method.ema)
    batch_stats = state.batch_stats if loss.batch_stats is None else loss.batch_stats
    state = TrainState(
        state.step + 1, state.seed, params, batch_stats, trained["extra"], average, optimizer
    )
    return state, {"loss": loss.value, **loss.metrics}
