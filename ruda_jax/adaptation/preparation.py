"""What our recipe does ahead of consistency training, with forward passes alone."""

import logging

from ml_collections import ConfigDict

from ruda_jax.adaptation import filters
from ruda_jax.adaptation.evidence import observe, witnesses
from ruda_jax.data import Dataset
from ruda_jax.models import Model
from ruda_jax.training.statistics import refresh_statistics

logger = logging.getLogger(__name__)

_FEWEST_FACES = 20  # To judge a filter by.


def prepare(start: Model, faces: Dataset, config: ConfigDict) -> Model:
    """Fits the first layers to the camera."""

    def refreshed(model: Model) -> Model:
        if not config.adapt.refresh:
            return model
        return refresh_statistics(model, faces, config.adapt, config.rotation)

    def fit(model: Model) -> filters.Choice:
        model = refreshed(model)
        return filters.Choice(model, observe(model, witnesses(faces), config))

    if "stem" not in start.variables["params"]:  # Both steps work on a ResNet's first layers.
        return start
    if not config.adapt.filter or len(faces) < _FEWEST_FACES:
        return refreshed(start)
    logger.info("Trying filters for this camera.")
    model, _, names = filters.choose(start, fit)
    logger.info(f"Built in: {', '.join(names)}." if names else "None makes the views agree better.")
    return model
