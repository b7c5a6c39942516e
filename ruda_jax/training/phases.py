"""The two phases of RUDA, from a config to a saved model."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict, FrozenConfigDict

from ruda_jax import configs
from ruda_jax.adaptation import guard
from ruda_jax.adaptation.preparation import prepare
from ruda_jax.data import Dataset
from ruda_jax.io import files
from ruda_jax.models import Model, new, storage
from ruda_jax.runtime import faults, hosts, sharding
from ruda_jax.runtime.workdir import claim
from ruda_jax.training import loop, methods, selection
from ruda_jax.training.augmented import augmented
from ruda_jax.training.step import Method

logger = logging.getLogger(__name__)

Fit = Callable[[Model], Model]


def train(config: ConfigDict, workdir: epath.PathLike, model: Model | None = None) -> Model:
    """Trains on `config.source`, from `model` or else `config.model`, and writes `workdir/model`.

    Called again with the same arguments, it resumes, or returns the finished model.
    """
    configs.validate(config)
    source = selection.configured_dataset(config, "source")
    steps = step_count(config.train, len(source))
    factory = methods.named({**methods.TRAINING, "augmented": augmented}, config.train, "train")
    method = _method(factory, FrozenConfigDict(config.train), steps)
    model = model or new(**config.model, seed=config.seed)
    selection.report_differences(model, source)
    if source.crop.kind != "unknown":
        model = dataclasses.replace(model, crop=source.crop)
    notes = {"max_angle_deg": 0.0} if config.train.method == "supervised" else {}
    return _run("train", method, model, {"source": source}, steps, config, workdir, notes)


def adapt(
    config: ConfigDict,
    workdir: epath.PathLike,
    model: Model,
    factory: methods.MethodFactory | None = None,
) -> Model:
    """Adapts `model` to faces drawn from `config.target`, and writes `workdir/model`.

    No label of the target is read. The model's history lists the faces used under `ids`.
    `factory` makes a method other than the paper's; see `experiments.comparisons.find`.
    """
    configs.validate(config)
    target = selection.configured_dataset(config, "target")
    selection.report_differences(model, target)
    if len(target) < config.adapt.images:
        logger.warning(f"{target.path} has only {len(target)} faces, so all of them are used.")
    if config.adapt.method in methods.ADAPTATION:
        config = guard.within_trained_angles(config, model)
    faces = draw(target, config)
    steps = step_count(config.adapt, len(faces))
    factory = factory or methods.named(methods.ADAPTATION, config.adapt, "adapt")
    method = _method(factory, FrozenConfigDict(config.adapt), steps)
    datasets = {"target": faces}
    if "source" in method.batch_sizes:
        datasets["source"] = selection.configured_dataset(config, "source")
    notes = {"drawn_from": selection.split_fingerprint(target), "ids": faces.ids}
    model = dataclasses.replace(model, precision=config.precision)

    def around(fit: Fit, folder: epath.Path) -> Model:
        # A method that also reads the source needs first layers that suit the source's camera.
        adapted = fit(model if "source" in datasets else prepare(model, faces, config))
        if config.adapt.guard or config.adapt.report:
            return guard.review(model, adapted, target, faces, config, folder)
        return adapted

    return _run("adapt", method, model, datasets, steps, config, workdir, notes, around)


def _run(
    action: str,
    method: Method,
    start: Model,
    datasets: Mapping[str, Dataset],
    steps: int,
    config: ConfigDict,
    workdir: epath.PathLike,
    notes: dict[str, Any],
    around: Callable[[Fit, epath.Path], Model] | None = None,
) -> Model:
    """Fits and saves in a claimed folder. `around` may add work before and after the fitting."""
    workdir = epath.Path(workdir if files.is_remote(workdir) else os.path.abspath(workdir))
    run = {
        "action": action,
        **config[action].to_dict(),
        **({"method_code": method.code} if method.code else {}),
        "steps": steps,
        "seed": config.seed,
        "precision": config.precision,
        "network": dataclasses.asdict(start.network),
        "starting_weights": storage.fingerprint(start)[:16],
        **{role: {"count": len(d), "fingerprint": d.fingerprint} for role, d in datasets.items()},
    }
    advice = faults.advice(
        memory=f"Use more devices, or lower --config.{action}.batch_size or .views in another "
        "--workdir. Any checkpoints are intact.",
        disk=f"Make room for {workdir}, or lower --config.checkpoints_kept. Any checkpoints are "
        "intact, and the same command resumes.",
    )
    with advice, claim(workdir, run, config) as check_hold:
        if hosts.gather(hosts.is_leader() and storage.exists(workdir / "model"))[0]:
            logger.info(f"This run has already finished: its model is {workdir / 'model'}.")
            return _finished_model(workdir / "model", start, config.precision)
        faces = " and ".join(f"{len(data):,} {role} faces" for role, data in datasets.items())
        devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
        logger.info(f"{config[action].method}: {steps:,} steps on {faces}, on {devices}.")

        def fit(model: Model) -> Model:
            state = loop.fit(method, model, datasets, steps, config, workdir, check_hold)
            variables = {"params": state.params["network"], "batch_stats": state.batch_stats}
            history = (*model.history, {**run, **notes})
            return Model(
                model.network, jax.device_get(variables), model.crop, history, config.precision
            )

        model = around(fit, workdir) if around else fit(start)
        if hosts.is_leader():
            check_hold()
            storage.save(model, workdir / "model")
            logger.info(f"Wrote {workdir / 'model'}.")
        hosts.gather("saved")
        return model


def _finished_model(folder: epath.Path, start: Model, precision: str) -> Model:
    """The leader reads it for all hosts, since they need not share a disk."""
    model = storage.load(folder, precision) if hosts.is_leader() else start
    history = tuple(hosts.gather(model.history)[0])
    variables = sharding.from_leader(model.variables)
    return dataclasses.replace(model, variables=variables, history=history, precision=precision)


def step_count(settings: ConfigDict, faces: int) -> int:
    return settings.steps or math.ceil(settings.epochs * faces / settings.batch_size)


def draw(target: Dataset, config: ConfigDict) -> Dataset:
    """The faces that adaptation learns from."""
    drawn = np.random.default_rng(config.seed).permutation(len(target))[: config.adapt.images]
    return target.select(np.sort(drawn))


@functools.lru_cache(maxsize=1)
def _method(factory: methods.MethodFactory, settings: FrozenConfigDict, steps: int) -> Method:
    """Runs that differ only in seed, data or weights get one method, and so one compiled step."""
    return factory(settings, steps)
