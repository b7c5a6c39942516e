"""A narrow ResNet that trains on rendered faces in about a minute on two cores."""

from ml_collections import ConfigDict

from ruda_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.model.architecture = "resnet8"
    config.model.width = 16
    config.model.image_size = 48
    config.model.weights = "random"
    config.model.standardise = True
    config.train.batch_size = 16
    config.train.views = 2
    config.train.steps = 1500
    config.train.learning_rate = 4e-3
    config.train.schedule = "cosine"
    config.train.betas = (0.9, 0.99)
    config.checkpoint_every = 500
    return config
