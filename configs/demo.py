"""The paper's two phases with our refresh, for `ruda demo`: a ResNet that trains in a minute."""

from ml_collections import ConfigDict

from ruda_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.model.architecture = "resnet8"
    config.model.width = 16
    config.model.image_size = 32
    config.model.weights = "random"
    config.model.mirror = False
    config.train.method = "rat"
    config.train.batch_size = 32
    config.train.epochs, config.train.steps = 30, 1200
    config.train.learning_rate = 5e-3
    config.train.degrade = 0.0  # It would leave little of the other camera to adapt to.
    config.adapt.method, config.adapt.loss = "cgda", "distribution"
    config.adapt.views, config.adapt.epochs = 8, 10
    config.adapt.learning_rate = 3e-4
    config.adapt.refresh = 1.0
    # Over the whole circle, a bias that is fixed in the image averages to nothing.
    config.train.max_angle_deg = config.adapt.max_angle_deg = 180.0
    config.checkpoint_every = 500
    return config
