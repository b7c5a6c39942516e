"""The best recipe that we have measured; docs/recipe.md says what each change adds."""

from ml_collections import ConfigDict

from ruda_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.model.standardise = True
    for phase in (config.train, config.adapt):
        phase.mirror = True
        phase.schedule = "cosine"
        phase.betas = (0.9, 0.99)

    config.train.views = 2
    config.train.epochs = 20  # With half the views, the paper's number of passes.
    config.train.learning_rate = 6e-4
    config.train.degrade = 0.5
    config.train.ramp = (0.1, 0.4)

    config.adapt.views = 8
    return config
