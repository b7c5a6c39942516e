"""The default recipe at a laptop's size: ResNet-18 at 96 px, about 20 minutes on two cores."""

from ml_collections import ConfigDict

from ruda_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.model.image_size = 96
    config.train.batch_size = 32
    config.train.steps = 3000
    config.checkpoint_every = 100
    config.log_every = 10
    return config
