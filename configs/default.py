"""Our recipe. docs/recipe.md gives the reason for each change, and what it adds."""

from ml_collections import ConfigDict

from ruda_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.model.standardise = True
    for phase in (config.train, config.adapt):
        phase.mirror = True
        phase.schedule = "cosine"
        phase.betas = (0.9, 0.99)

    config.train.views = 1
    config.train.max_angle_deg = 45.0
    config.train.epochs = 30  # With a third of the views, the paper's number of passes.
    config.train.learning_rate = 6e-4
    config.train.degrade = 0.5
    config.train.ramp = (0.1, 0.4)

    config.adapt.views = 4
    config.adapt.epochs = 5
    config.adapt.max_angle_deg = 10.0
    config.adapt.learning_rate = 5e-5
    config.adapt.ema = 1.0  # A teacher that follows the student follows it into collapse.
    config.adapt.refresh = 0.5
    config.adapt.filter = True
    config.adapt.guard = True
    return config
