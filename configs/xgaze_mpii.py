"""The paper's task from ETH-XGaze to MPIIFaceGaze, with ResNet-18.

For Table 1's other backbone, add --config.model.architecture=resnet50.
"""

from ml_collections import ConfigDict

from ruda_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.source, config.source_split = "data/xgaze", "train"
    config.target = "data/mpii"
    return config
