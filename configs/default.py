"""The best recipe that we have measured."""

from ml_collections import ConfigDict

from ruda_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.model.standardise = True
    config.train.learning_rate = 6e-4
    config.train.schedule = "cosine"
    config.train.betas = (0.9, 0.99)
    return config
