"""Keeping adaptation from doing harm."""

import copy
import dataclasses
import logging

from etils import epath
from ml_collections import ConfigDict

from ruda_jax.adaptation.evidence import WITNESSES, Evidence, observe, witnesses
from ruda_jax.adaptation.report import write_report
from ruda_jax.data import Dataset
from ruda_jax.models import Model
from ruda_jax.runtime import hosts

logger = logging.getLogger(__name__)


def within_trained_angles(config: ConfigDict, model: Model) -> ConfigDict:
    """Beyond the turns of training, pseudo labels are wrong. The guard stops there; else, warns."""
    limit = model.trained_angle_deg
    if limit >= config.adapt.max_angle_deg or config.adapt.consistency != "rotation":
        return config
    fact = f"The model was trained on faces turned by up to {limit:g} degrees"
    if not config.adapt.guard:
        logger.warning(f"{fact}. Turning them further can do harm; --config=default does not.")
        return config
    logger.info(f"{fact}, so adaptation goes no further. `ruda train --model` can teach it more.")
    config = copy.deepcopy(config)
    config.adapt.max_angle_deg = limit
    if not limit:  # A face and its mirror image are then the only views.
        config.adapt.views = min(config.adapt.views, 2)
    return config


def review(
    start: Model,
    adapted: Model,
    target: Dataset,
    used: Dataset,
    max_angle_deg: float,
    undo_harm: bool,
    workdir: epath.Path,
) -> Model:
    """Writes the report, and returns the model to keep, with the report in its history."""
    unseen = target.without(used.ids)
    pool = unseen if len(unseen) >= min(len(used), WITNESSES) // 4 + 1 else used
    faces = witnesses(pool)
    evidence = Evidence(*(observe(model, faces, max_angle_deg) for model in (start, adapted)))
    harm = evidence.harm()
    kept = "starting" if harm and undo_harm else "adapted"
    verdict = {"faces": len(faces), "unseen": pool is unseen, "harm": harm, "kept": kept}
    report = {**verdict, **evidence.figures()}
    if hosts.is_leader():
        write_report(workdir, evidence, report)
    history = (*start.history, {**adapted.history[-1], "evidence": report})
    return dataclasses.replace(start if kept == "starting" else adapted, history=history)
