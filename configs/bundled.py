"""How the bundled model is trained, on rendered portraits; see docs/bundled-model.md."""

from ml_collections import ConfigDict

from ruda_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.model.architecture = "resnet14"
    config.model.image_size = 160
    config.model.window = (0.15, 0.65, 0.1, 0.9)  # 80 by 128 pixels, from brows to nostrils.
    config.model.cues = True
    config.model.mirror = True
    config.train.method = "augmented"
    config.train.batch_size = 32
    config.train.epochs, config.train.steps = 30, 9000
    config.train.learning_rate = 1e-3
    config.train.max_angle_deg = 15.0
    config.train.degrade = 0.375
    config.train.occlude = 0.3
    config.checkpoint_every = 1000
    return config
