"""A study's plan as text, with times scaled from a few real steps on these devices."""

import dataclasses
import datetime
import functools
import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict, FrozenConfigDict

from ruda_jax import models
from ruda_jax.experiments.reproduction.plan import Run, Study
from ruda_jax.experiments.reproduction.tables import SPREAD, Table
from ruda_jax.models import Backend
from ruda_jax.runtime import faults, sharding
from ruda_jax.training import compiled, methods

_FORWARD = 1 / 3  # Of a pass forward and back.
_OVERHEAD_S = 1.0  # Loading, checkpointing and saving.
_TIMED_S = 1.0
_MOST_ON_CPU = 96  # Larger batches are no faster there, and a plan should not exhaust memory.


class Speed(NamedTuple):
    """Seconds to compile a step, and for one image's pass forward and back."""

    compiling: float
    each_pass: float


def describe(study: Study, wanted: Sequence[Table]) -> str:
    runs, measure = study.runs(wanted), functools.cache(_measure)
    seconds: dict[Run, float] = {}
    for (_, model, *_), alike in itertools.groupby((r for r in runs if not r.finished), _program):
        speed = measure(model, FrozenConfigDict(study.config.train), study.config.precision)
        for index, run in enumerate(alike):
            compiles = index == 0 and run.action not in ("evaluate", SPREAD)
            seconds[run] = _OVERHEAD_S + passes(run) * speed.each_pass + compiles * speed.compiling
    lines = [
        f"{_clock(seconds[run]) if run in seconds else 'finished':>16}  {study.name(run)}"
        for run in runs
    ]
    trainings = sum(run.action == "train" for run in runs)
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    return "\n".join(
        [
            *lines,
            f"\n{len(runs)} runs, of which {trainings} train a source model. The {len(seconds)} "
            f"unfinished should take about {_clock(sum(seconds.values()))} on {devices}.",
        ]
    )


def passes(run: Run) -> float:
    """The run's work, in passes of one image forward and back."""
    if run.action == "train":
        train = run.config.train
        views = 1 + train.views * (train.method == "rat")
        return methods.step_count(train, len(run.task.source.faces)) * train.batch_size * views
    adapt = run.config.adapt
    if run.action == SPREAD:
        return adapt.images * adapt.views * _FORWARD
    steps = 0 if run.action == "evaluate" else methods.step_count(adapt, adapt.images)
    images = sum(run.factory(adapt, 1).batch_sizes.values()) if run.factory else adapt.batch_size
    views = adapt.views * (1 + _FORWARD) if adapt.method == "cgda" else 1
    return steps * images * views + len(run.task.target.faces) * _FORWARD


def _program(run: Run) -> tuple[str, FrozenConfigDict, FrozenConfigDict]:
    """Equal for runs that share a compiled step."""
    settings = run.config.train if run.action == "train" else run.config.adapt
    return run.action, FrozenConfigDict(run.config.model), FrozenConfigDict(settings)


@faults.advice(memory="Use more devices, or lower --config.train.batch_size.")
def _measure(model: ConfigDict, train: ConfigDict, precision: str) -> Speed:
    """Times a supervised step on as many blank faces as RAT has views."""
    fresh = models.new(model.architecture, model.width, model.image_size, weights="random")
    network, mesh = fresh.network, sharding.all_devices()
    count = train.batch_size * (1 + train.views)
    if jax.default_backend() == "cpu":
        count = min(count, _MOST_ON_CPU)
    method = dataclasses.replace(methods.supervised(train, 1000), batch_sizes={"source": count})
    state = sharding.replicate(compiled.initial_state(method, network, fresh.variables, 0), mesh)
    rows = sharding.padded_size(count, mesh)
    images = np.zeros((rows, model.image_size, model.image_size, 3), np.uint8)
    faces = {"image": images, "gaze": np.zeros((rows, 2), np.float32)}
    batches = sharding.global_batch({"source": faces}, mesh)
    advance = compiled.make_step(method, network, Backend.default(precision, mesh.size), mesh)
    times: list[float] = []
    while sum(times[1:]) < _TIMED_S:
        start = time.perf_counter()
        state, _ = jax.block_until_ready(advance(state, batches))
        times.append(time.perf_counter() - start)
    return Speed(max(times[0] - times[-1], 0), min(times[1:]) / count)


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
