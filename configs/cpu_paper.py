"""The paper's recipe at a laptop's size: ResNet-18 at 96 px, with the compute of `cpu`."""

from ml_collections import ConfigDict

from ruda_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.model.image_size = 96
    config.train.batch_size = 16
    config.train.steps = 1000
    config.checkpoint_every = 100
    config.log_every = 10
    return config
