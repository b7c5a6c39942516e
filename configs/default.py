"""Our recipe. docs/recipe.md gives the reason for each change, and what it adds."""

from ml_collections import ConfigDict

from ruda_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.model.standardise = True
    config.model.mirror = True
    for phase in (config.train, config.adapt):
        phase.mirror = True
        phase.schedule = "cosine"
        phase.betas = (0.9, 0.99)

    config.train.method = "supervised"
    config.train.epochs = 60  # With no turned views, the paper's number of passes.
    config.train.views, config.train.max_angle_deg = 1, 45.0  # If another method turns faces.
    config.train.learning_rate = 6e-4
    config.train.degrade = 0.5
    config.train.ramp = (0.1, 0.4)

    config.adapt.method = "jitter"
    config.adapt.views = 2
    config.adapt.loss = "l1"
    config.adapt.epochs = 4
    config.adapt.max_angle_deg = 5.0
    config.adapt.learning_rate = 5e-5
    config.adapt.ema = 1.0  # A moving teacher gains nothing in so few steps.
    config.adapt.refresh = 0.5
    config.adapt.filter = True
    config.adapt.guard = True
    return config
