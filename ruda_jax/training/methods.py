"""The built-in methods. Each is made from its section of the config and the run's length."""

import dataclasses
import functools
import hashlib
import math
import types
from collections.abc import Callable

import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict, FrozenConfigDict

from ruda_jax.errors import UserError
from ruda_jax.training import objectives
from ruda_jax.training.objectives import l1 as l1
from ruda_jax.training.step import Method
from ruda_jax.training.views import Views

MethodFactory = Callable[[ConfigDict, int], Method]


def rat(settings: ConfigDict, steps: int, turned: bool = True) -> Method:
    start, end = settings.ramp

    def ramp(step: Array) -> Array:
        return jnp.clip((step / steps - start) / (end - start), 0, 1)

    loss = functools.partial(
        objectives.rat,
        views=Views.of(settings)._replace(number=settings.views if turned else 0),
        loss=settings.loss,
        degrade=settings.degrade,
        ramp=ramp if end else None,
    )
    return Method(loss, {"source": settings.batch_size}, adam(settings, steps))


def supervised(settings: ConfigDict, steps: int) -> Method:
    return rat(settings, steps, turned=False)


def augmented(settings: ConfigDict, steps: int) -> Method:
    changes = {"degrade": settings.degrade, "occlude": settings.occlude}
    loss = functools.partial(objectives.augmented, views=Views.of(settings), **changes)
    return Method(loss, {"source": settings.batch_size}, adam(settings, steps))


def cgda(settings: ConfigDict, steps: int) -> Method:
    return _self_taught(settings, steps, Views.of(settings), Views.of(settings))


def jitter(settings: ConfigDict, steps: int) -> Method:
    """As `cgda`, but the teacher sees each face as it is, and the student's views are jittered."""
    upright = Views(1 + settings.mirror, 0.0, settings.mirror)
    return _self_taught(settings, steps, Views.of(settings)._replace(jittered=True), upright)


def _self_taught(settings: ConfigDict, steps: int, student: Views, teacher: Views) -> Method:
    loss = functools.partial(objectives.cgda, views=student, teacher=teacher, loss=settings.loss)
    sizes, optimizer = {"target": settings.batch_size}, adam(settings, steps)
    return Method(loss, sizes, optimizer, settings.ema, mirrors=settings.mirror)


TRAINING: dict[str, MethodFactory] = {"supervised": supervised, "rat": rat, "augmented": augmented}
ADAPTATION: dict[str, MethodFactory] = {"cgda": cgda, "jitter": jitter}


def named(methods: dict[str, MethodFactory], name: str, phase: str) -> MethodFactory:
    if name not in methods:
        raise UserError(
            f"--config.{phase}.method must be one of {', '.join(methods)}, not {name!r}."
        )
    return methods[name]


def make(factory: MethodFactory, settings: ConfigDict, steps: int) -> Method:
    """Runs that differ only in seed, data or weights get one method, and so one compiled step."""
    return _make(factory, FrozenConfigDict(settings), steps)


@functools.lru_cache(maxsize=1)
def _make(factory: MethodFactory, settings: FrozenConfigDict, steps: int) -> Method:
    return factory(settings, steps)


def identity(factory: MethodFactory, name: str) -> str | None:
    """Tells a factory that was passed in Python from any other. None for our own one of `name`."""
    comparison = getattr(factory, "__module__", None) == f"ruda_jax.experiments.comparisons.{name}"
    if comparison or factory is ADAPTATION.get(name):
        return None
    return hashlib.sha256(repr(_outline(factory, set())).encode()).hexdigest()[:8]


def _outline(value: object, seen: set[int]) -> object:
    """A function's code and the plain values that it holds, the same in every process."""
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, tuple):
        return [_outline(item, seen) for item in value]
    if isinstance(value, functools.partial):
        return _outline((value.func, value.args, *value.keywords.items()), seen)
    if isinstance(value, types.MethodType):
        return _outline((value.__func__, value.__self__), seen)
    if isinstance(value, types.CodeType):
        return _outline((value.co_code, value.co_names, value.co_consts), seen)
    if isinstance(value, types.FunctionType) and id(value) not in seen:
        seen.add(id(value))
        held = tuple(cell.cell_contents for cell in value.__closure__ or ())
        defaults = value.__defaults__, *(value.__kwdefaults__ or {}).items()
        return _outline((value.__module__, value.__code__, held, defaults), seen)
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and id(value) not in seen:
        seen.add(id(value))
        fields = (getattr(value, field.name, None) for field in dataclasses.fields(value))
        return _outline((type(value), *fields), seen)
    return (value if isinstance(value, type) else type(value)).__qualname__


def step_count(settings: ConfigDict, faces: int) -> int:
    return settings.steps or math.ceil(settings.epochs * faces / settings.batch_size)


def adam(settings: ConfigDict, steps: int) -> optax.GradientTransformation:
    rate = settings.learning_rate
    if settings.schedule == "cosine":
        rate = optax.warmup_cosine_decay_schedule(rate / 25, rate, steps // 10, steps)
    return optax.adam(rate, *settings.betas)
