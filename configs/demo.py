"""The default recipe for `ruda demo`: a narrow ResNet that two cores train in half a minute."""

from ml_collections import ConfigDict

from ruda_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.model.architecture = "resnet8"
    config.model.width = 16
    config.model.image_size = 32
    config.model.weights = "random"
    config.train.batch_size = 32
    config.train.steps = 1000
    config.train.learning_rate = 5e-3
    config.train.degrade = 0.0  # It would leave little of the other camera to adapt to.
    config.adapt.learning_rate = 3e-4
    config.checkpoint_every = 500
    return config
