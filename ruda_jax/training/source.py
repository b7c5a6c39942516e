"""The first phase of RUDA: training on labelled faces, from a config to a saved model."""

import dataclasses
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from ruda_jax import configs, models
from ruda_jax.data import Dataset
from ruda_jax.errors import UserError
from ruda_jax.models import Model
from ruda_jax.runtime.workdir import MODEL, claim
from ruda_jax.training import loop, methods, selection
from ruda_jax.training.run import plan


def train(config: ConfigDict, workdir: epath.PathLike, model: Model | None = None) -> Model:
    """Trains on `config.source`, from `model` or else `config.model`, and writes `workdir/model`.

    Called again, it resumes, or returns the finished model. With more steps, it continues.
    """
    configs.validate(config)
    settings, source = config.train, selection.configured_dataset(config, "source")
    factory = methods.named(methods.TRAINING, settings.method, "train")
    if model is None and config.model.cues:
        _require_cues(settings.method, source)
    model = selection.to_train(model or models.new(**config.model, seed=config.seed))
    selection.report_differences(model, source)
    crop = model.crop if source.crop.kind == "unknown" else source.crop
    labels = selection.label_form(source) or model.labels
    start = dataclasses.replace(model, crop=crop, labels=labels, precision=config.precision)
    steps = methods.step_count(settings, len(source))
    method = methods.make(factory, settings, steps)
    run = plan("train", config, method, start, {"source": source}, steps)
    notes: dict[str, Any] = {"max_angle_deg": 0.0} if settings.method == "supervised" else {}
    if "made_from" in source.settings:  # Their terms carry over to the weights.
        notes["dataset"] = source.settings

    with claim(workdir, run.record, start, config.to_dict()) as work:
        return work.finished() or work.save(MODEL, loop.fit(run, start, work, notes))


def _require_cues(method: str, source: Dataset) -> None:
    if method != "augmented":
        raise UserError(
            f"the method {method} does not learn --config.model.cues. Set "
            "--config.train.method=augmented, or --config.model.cues=False."
        )
    if missing := [name for name in ("head_pose", "eye_opening") if name not in source.label_names]:
        raise UserError(
            f"--config.model.cues needs {' and '.join(missing)} labels, and {source.path} has "
            "none. Use another --config.source, or set --config.model.cues=False."
        )
