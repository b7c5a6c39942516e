"""A size at which two cores can run all of `ruda reproduce --rendered`."""

from ml_collections import ConfigDict

from ruda_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.model.architecture = "resnet8"
    config.model.width = 16
    config.model.image_size = 32
    config.model.weights = "random"
    config.model.standardise = True
    config.train.batch_size = 16
    config.train.steps = 1000
    config.train.learning_rate = 4e-3
    config.train.schedule = "cosine"
    config.train.betas = (0.9, 0.99)
    config.adapt.steps = 30
    config.checkpoint_every = 250
    return config
