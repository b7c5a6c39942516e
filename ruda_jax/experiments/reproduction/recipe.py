"""The tables run the paper's method. A config decides only the data, the size and the optimiser."""

import logging
from typing import Any

from ml_collections import ConfigDict

from ruda_jax import configs
from ruda_jax.settings import flatten

logger = logging.getLogger(__name__)

PHASE_SIZE = ("batch_size", "epochs", "steps", "learning_rate", "schedule", "betas")
_SIZE = (
    *("seed", "precision", "adapt.images"),
    *(
        f"model.{name}"
        for name in ("architecture", "width", "image_size", "weights", "standardise")
    ),
    *(f"{phase}.{name}" for phase in ("train", "adapt") for name in PHASE_SIZE),
)


def at_size_of(config: ConfigDict) -> ConfigDict:
    """The `paper` config, with the size fields and the top-level fields of `config`."""
    result, given = configs.load("paper"), flatten(config.to_dict())
    taken = (name for name in flatten(result.to_dict()) if name in _SIZE or "." not in name)
    result.update_from_flattened_dict({name: given[name] for name in taken})
    if unused := [
        name for name, value in flatten(result.to_dict()).items() if given[name] != value
    ]:
        logger.info(f"The tables use the paper's {', '.join(unused)}, not this config's.")
    result.adapt.report = False  # It changes no weight, and here labels judge the result.
    return result


def size(config: ConfigDict) -> dict[str, Any]:
    """The fields that `at_size_of` takes, and that change the results."""
    return {name: value for name, value in flatten(config.to_dict()).items() if name in _SIZE}


def departures(config: ConfigDict) -> dict[str, Any]:
    paper = size(configs.load("paper"))
    return {name: value for name, value in size(config).items() if value != paper[name]}


def resnet50(model: ConfigDict) -> dict[str, Any]:
    """The changes that make Table 1's second backbone. It is narrower beside a shallow first."""
    if model.architecture == "resnet50":
        return {}
    if model.weights != "random":
        return {"architecture": "resnet50", "width": 64, "weights": "imagenet"}
    width = model.width if model.architecture == "resnet18" else max(model.width // 2, 1)
    return {"architecture": "resnet50", "width": width}
