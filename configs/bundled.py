"""How the bundled model is trained, on the faces of `ruda prepare portraits`."""

from ml_collections import ConfigDict

from ruda_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.model.architecture = "resnet14"
    config.model.image_size = 160
    config.model.window = (0.15, 0.65, 0.05, 0.95)
    config.model.cues = True
    config.train.method = "augmented"
    config.train.batch_size = 32
    config.train.steps = 12_000
    config.train.learning_rate = 1e-3
    config.train.max_angle_deg = 15.0
    config.train.degrade = 0.7
    config.train.occlude = 0.4
    config.checkpoint_every = 500
    return config
