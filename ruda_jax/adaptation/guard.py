"""Keeping adaptation from doing harm: what each stage must show, without labels, to be kept.

Each `against_` function gives the reason to leave its stage out, with the figure that decided.
"""

import copy
import dataclasses
import logging

import numpy as np
from ml_collections import ConfigDict

from ruda_jax.adaptation.evidence import Evidence
from ruda_jax.data import Dataset
from ruda_jax.models import Model
from ruda_jax.training.evaluation import predict_dataset

logger = logging.getLogger(__name__)

_MOST_NOISE_GAINED = 1.15
_LEAST_SCALE, _MOST_SELF_TAUGHT_SCALE = 0.9, 1.1
_LEAST_WIDENING = 1.05
_MOST_TEACHER_NOISE = 0.25
_LEAST_FALL = 0.03  # The share of the spread that a filter must remove.
_FEWEST_FACES = 10


def within_trained_angles(config: ConfigDict, model: Model) -> ConfigDict:
    """Beyond the turns of training, pseudo labels are wrong. The guard stops there; else, warns."""
    limit = model.trained_angle_deg
    if limit >= config.adapt.max_angle_deg or config.adapt.consistency != "rotation":
        return config
    fact = f"The model was trained on faces turned by up to {limit:g} degrees"
    if not config.adapt.guard:
        logger.warning(f"{fact}. Turning them further can do harm; --config=default does not.")
        return config
    logger.info(f"{fact}, so adaptation goes no further.")
    config = copy.deepcopy(config)
    config.adapt.max_angle_deg = limit
    if not limit and config.adapt.method == "cgda":  # It has only a face and its mirror image.
        config.adapt.views = min(config.adapt.views, 2)
    return config


def against_refresh(evidence: Evidence) -> str | None:
    """A camera that a model is not used to draws its predictions together, and a refresh that helps
    spreads them again. Otherwise the statistics took in who is filmed, and where they look.
    """
    # Predictions that were mostly noise say little about what the new ones should be.
    rescued = evidence.before.noise > max(_MOST_TEACHER_NOISE, 2 * evidence.after.noise)
    limits = {"most_scale": np.inf, "least_correlation": 0.5} if rescued else {}
    if reason := implausible(evidence, **limits):
        return reason
    if evidence.scale < _LEAST_WIDENING:
        return f"it left {evidence.scale:.0%} of the range, and pays from {_LEAST_WIDENING:.0%}"
    return None


def against_filter(evidence: Evidence) -> str | None:
    """False colour moves each view differently, so a filter that helps makes the views agree."""
    if reason := implausible(evidence):
        return reason
    # What mere shrinking explains does not count.
    falls = evidence.before.spread_deg - evidence.after.spread_deg * max(1, 1 / evidence.scale)
    doubt = 2 * falls.std(ddof=1) / np.sqrt(len(falls))
    if falls.mean() <= (needed := max(doubt, _LEAST_FALL * evidence.before.spread_deg.mean())):
        return f"it took {falls.mean():z.2f} degrees off the spread, and pays from {needed:.2f}"
    return None


def against_self_training(evidence: Evidence, teacher_views: int = 1) -> str | None:
    """Such training removes disagreement between views, which accounts for no larger a move.

    Args:
      teacher_views: how many random views a pseudo label is the mean of.
    """
    spread = float(evidence.before.spread_deg.mean())
    if evidence.before.noise > (limit := _MOST_TEACHER_NOISE * teacher_views**0.5):
        return (
            f"the spread of {spread:.1f} degrees is over {limit:.0%} of the range of "
            f"{evidence.before.range_deg:.1f}, so the model is too unsure to teach itself, or the "
            "gaze varies too little"
        )
    if reason := implausible(evidence, most_scale=_MOST_SELF_TAUGHT_SCALE, most_shift_deg=spread):
        return reason
    # Shrinking is the cheapest way to agree, and one angle's loss hides in the range of both.
    for angle, scale in zip(("yaw", "pitch"), evidence.scales, strict=True):
        if scale < _LEAST_SCALE:
            return f"the predicted {angle} shrank to {scale:.0%} of its range"
    return None


def implausible(
    evidence: Evidence,
    most_scale: float = 1.8,
    least_correlation: float = 0.8,
    most_shift_deg: float | None = None,
) -> str | None:
    """What speaks against any change. By default the mean may shift as far as the new range."""
    if len(evidence.before.gaze) < _FEWEST_FACES:
        return f"it takes {_FEWEST_FACES} faces to judge, and there are {len(evidence.before.gaze)}"
    if not _LEAST_SCALE <= evidence.scale <= most_scale:
        change = "shrank" if evidence.scale < 1 else "grew"
        return f"the predictions {change} to {evidence.scale:.0%} of their range"
    if evidence.correlation < least_correlation:
        return f"the predictions correlate by only {evidence.correlation:.2f} with those before"
    if evidence.shift_deg > (limit := most_shift_deg or evidence.after.range_deg):
        return f"the predictions shifted by {evidence.shift_deg:.1f} degrees, over {limit:.1f}"
    if (gained := evidence.after.noise / evidence.before.noise) > _MOST_NOISE_GAINED:
        return f"the views of a face agree less: the spread grew by {gained - 1:.0%} for its range"
    return None


def with_same_mean_pitch(before: Model, after: Model, faces: Dataset) -> Model:
    """Undoes a drift in pitch. Unlike yaw, no view tells where its mean should be."""
    if after.network.bins or after.network.vector:  # Their bias is not an angle.
        return after
    drift = np.mean(predict_dataset(after, faces) - predict_dataset(before, faces), axis=0)[1]
    params = after.variables["params"]
    head = {**params["head"], "bias": np.float32(params["head"]["bias"] - np.array([0, drift]))}
    return dataclasses.replace(
        after, variables={**after.variables, "params": {**params, "head": head}}
    )
